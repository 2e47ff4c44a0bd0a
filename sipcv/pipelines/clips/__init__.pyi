from .classification import classify as classify
from .classification import evaluate as evaluate
from .model import ClipModel as ClipModel
from .training import train as train
