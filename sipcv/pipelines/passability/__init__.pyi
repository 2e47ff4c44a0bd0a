from .classifier.model import PassabilityModel as PassabilityModel
from .prediction import predict as predict
from .reachability import Access as Access
from .reachability import access as access
from .roads.verdicts import Predictions as Predictions
from .training import evaluate as evaluate
from .training import train as train
from .water_mapping import water as water
