"""The names of all kinds of stage, which are the store's folders."""

from sweeps.stages.evaluate import EvaluateStage
from sweeps.stages.features import FeaturesStage
from sweeps.stages.inspect import InspectStage
from sweeps.stages.locate import LocateStage
from sweeps.stages.probe import ProbeStage
from sweeps.stages.prune import PruneStage
from sweeps.stages.quantize import QuantizeStage
from sweeps.stages.score import ScoreStage
from sweeps.stages.screen import ScreenStage
from sweeps.stages.shards import ShardsStage
from sweeps.stages.teach import TeachStage
from sweeps.stages.time import TimeStage
from sweeps.stages.train import TrainStage
from sweeps.stages.weights import WeightsStage
from sweeps.stages.widths import WidthsStage

KINDS = (
    LocateStage.KIND,
    ProbeStage.KIND,
    InspectStage.KIND,
    WeightsStage.KIND,
    ShardsStage.KIND,
    ScreenStage.KIND,
    FeaturesStage.KIND,
    TrainStage.KIND,
    TeachStage.KIND,
    ScoreStage.KIND,
    WidthsStage.KIND,
    PruneStage.KIND,
    QuantizeStage.KIND,
    EvaluateStage.KIND,
    TimeStage.KIND,
)
