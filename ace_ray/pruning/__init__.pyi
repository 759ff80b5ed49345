from .api import Pruned as Pruned
from .api import prune as prune
from .api import remove as remove
from .criteria.scoring import rank as rank
from .graph.surgery import restore as restore
from .graph.targets import Targets as Targets
from .graph.targets import find_targets as find_targets
from .ranking import Ranking as Ranking
