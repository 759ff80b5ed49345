from .building import architecture as architecture
from .building import build as build
from .building import skeleton as skeleton
from .errors import ModelError as ModelError
from .weights import Weights as Weights
from .weights import fetch_weights as fetch_weights
from .weights import load_weights as load_weights
from .weights import normalisation as normalisation
