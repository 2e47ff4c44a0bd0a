from .adapters import BackboneFeatures as BackboneFeatures
from .adapters import Encode as Encode
from .adapters import ImageDataset as ImageDataset
from .adapters import collate_descriptors as collate_descriptors
