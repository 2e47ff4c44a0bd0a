"""Torch networks, their input features, and adapters between Torch and sipcv's arrays. Requires the ``deep`` extra."""

import lazy_loader

from sipcv.errors import import_optional

import_optional("torch", "deep", "This")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
