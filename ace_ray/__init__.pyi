from .shipping import load as load
from .shipping import save as save
from .shrinking import prune as prune
