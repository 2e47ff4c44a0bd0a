from .model.photo_model import PhotoModel as PhotoModel
from .results import Scores as Scores
from .review.api import report as report
from .scoring.api import score as score
from .training.api import train as train
from .training.evaluation import evaluate as evaluate
from .training.prompt_distillation import Taught as Taught
from .training.prompt_distillation import teach as teach
