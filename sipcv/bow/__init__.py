"""Bag of visual words: vocabularies, encoders and SVMs as scikit-learn estimators, and ranking metrics."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
