"""Decoding, resizing and extractor look-up, shared by `Descriptors` and saved pipelines. It imports no scikit-learn."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import sipcv
from sipcv import features
from sipcv._compute.gpu import match_device, to_host
from sipcv._compute.image_conversion import MAX_PIXELS, ImageLike, resize_to_area, to_uint8
from sipcv._types import FilePath
from sipcv.errors import Unreadable, check_integer
from sipcv.features.keypoints import Features

Extractor = Callable[..., Features]
ImageSource = FilePath | ImageLike

EXTRACTOR_NAMES = ("colour_sipf", "dense_sift", "dense_sipf", "local_colour", "sift", "sipf", "surf")
_MIN_AREA = 40 * 40  # Also rejects most side lengths that are passed as an area.
_MAX_CHANNEL_COUNT = 4


def get_extractor(method: str | Extractor) -> Extractor:
    """Return the function of `sipcv.features` that ``method`` names, or ``method`` itself if it is callable."""
    if callable(method):
        return method
    if method not in EXTRACTOR_NAMES:
        raise ValueError(f"`method` must be a callable or one of {', '.join(EXTRACTOR_NAMES)}, got {method!r}")
    return getattr(features, method)


def validate_option_names(extractor: Extractor, names: Iterable[str]) -> None:
    """Raise ValueError unless ``extractor`` accepts each of ``names`` as a keyword argument."""
    try:
        parameters = list(inspect.signature(extractor).parameters.values())
    except ValueError:  # An extension function may have no signature, and then validates its own arguments.
        return
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return
    accepted_names = [parameter.name for parameter in parameters[1:]]
    for name in names:
        if name not in accepted_names:
            extractor_name = getattr(extractor, "__name__", "the extractor")
            raise ValueError(f"{extractor_name} has no option {name!r}; it has {', '.join(accepted_names) or 'none'}")


def validate_area(area: int | None) -> None:
    """Raise `OptionError` unless ``area`` is None or a usable pixel count."""
    if area is not None:
        check_integer("area", area, _MIN_AREA, MAX_PIXELS)


def iter_image_sources(X: Any) -> Iterator[ImageSource]:
    """Yield the paths and images in ``X`` by position. A table must have a single column."""
    if isinstance(X, str | os.PathLike):
        raise ValueError(f"`X` must be a sequence of paths or images, got the single path {os.fspath(X)!r}")
    if isinstance(X, np.ndarray) and X.ndim == 3 and X.shape[2] <= _MAX_CHANNEL_COUNT:
        raise ValueError(f"`X` must be a sequence of paths or images, got a single image of shape {X.shape}; pass [X]")
    is_path_table = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "OSUT"
    if is_path_table or hasattr(X, "columns"):  # Iterating over a DataFrame would yield its column names.
        if X.shape[1] != 1:
            raise ValueError(f"`X` must have a single column of paths or images, got {X.shape[1]} columns")
        X = np.asarray(X)[:, 0]
    for index, source in enumerate(X):
        if isinstance(source, str | bytes | os.PathLike):
            yield os.fsdecode(source)
        elif source is None or isinstance(source, float) or type(source).__name__ == "NAType":
            raise ValueError(f"`X` must contain paths or images, got {source} at position {index}")
        else:
            yield source


def load_image(source: ImageSource, area: int | None = None) -> ImageLike:
    """Decode ``source`` if it is a path, and resize it to about ``area`` pixels unless that is None."""
    image = _read_file(source, area) if isinstance(source, str | os.PathLike) else source
    if area is None:
        return image
    pixels = to_uint8(to_host(image), check_scale=True)
    short_side, long_side = sorted(pixels.shape[:2])
    is_too_narrow = 4 * area * short_side <= long_side  # The resized short side would round to 0 pixels.
    return match_device(pixels[:0, :0] if is_too_narrow else resize_to_area(pixels, area), image)


def _read_file(path: FilePath, area: int | None) -> ImageLike:
    try:
        # `io` is a higher layer, so the decoder is looked up in the lazy top-level namespace, only for a path.
        return sipcv.read_image(path, area)
    except Unreadable as error:
        raise Unreadable(f"cannot read {os.fspath(path)}: {error}") from error
