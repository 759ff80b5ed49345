"""Training a model from its start."""

from dataclasses import dataclass

from sweeps.stages.context import Context
from sweeps.stages.lesson import Lesson
from sweeps.stages.model import ModelFacts, ModelStage
from sweeps.stages.nets import Start
from sweeps.store.store import Attempt


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainStage(ModelStage):
    KIND = "train"

    start: Start
    lesson: Lesson

    @property
    def origin(self) -> Start:
        return self.start

    @property
    def subject(self) -> str:
        return self.start.net.code.name

    @property
    def epochs(self) -> int:
        return self.lesson.recipe.epochs

    def run(self, context: Context, attempt: Attempt) -> ModelFacts:
        model = self.start.load(context)
        history = self.lesson.teach(model, self, context)
        return self.keep(model, history, self.lesson.train.side, context, attempt)
