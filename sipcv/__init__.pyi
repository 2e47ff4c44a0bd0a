from . import bow as bow
from . import features as features
from . import opencv as opencv
from . import pipelines as pipelines
from . import retrieval as retrieval
from . import sip as sip
from .errors import MissingExtra as MissingExtra
from .errors import NotAPicture as NotAPicture
from .errors import OptionError as OptionError
from .errors import Unreadable as Unreadable
from .errors import Unusable as Unusable
from .io.media.image import read_image as read_image
from .io.tables.writers import Rows as Rows
from .pipelines.model_io import load_model as load_model
from .pipelines.model_io import save_model as save_model
from .pipelines.passability.classifier.estimator import Passability as Passability
from .pipelines.photos.model.attribution import heat_map as heat_map
from .pipelines.photos.scoring.streaming import score as score
from .pipelines.retrieval.index_io import load_index as load_index
from .pipelines.retrieval.index_io import save_index as save_index

__version__: str
