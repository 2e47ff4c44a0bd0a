"""Image retrieval on arrays: find edited copies of an image by its local features."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
