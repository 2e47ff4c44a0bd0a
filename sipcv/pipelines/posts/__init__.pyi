from .collection import collect as collect
from .model import PostModel as PostModel
from .scoring import score as score
from .training import evaluate as evaluate
from .training import train as train
