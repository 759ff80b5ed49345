from .pruning import prune as prune
from .shipping import load as load
from .shipping import save as save
