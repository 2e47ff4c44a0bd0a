"""Resolution of a ``model`` argument, which may be a model, the path of its file, or the name of a bundled model."""

import hashlib
import io
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import cast

from sipcv._schema import get_schema
from sipcv._types import FilePath
from sipcv.errors import OptionError
from sipcv.io.storage.model_file import Model, read_model, serialise_model

BUNDLED_MODELS = ("default", "classical", "sift", "deep")
"""The bundled photo models."""
BUNDLED_ROAD_MODELS = ("drone",)
BUNDLED_POST_MODEL = "posts"
_BUNDLED_DIRECTORY = Path(__file__).parents[2] / "models"
_read_cached_model: Callable[..., object] = cache(read_model)


def _is_bundled(name: FilePath) -> bool:
    return name in BUNDLED_MODELS or name in BUNDLED_ROAD_MODELS or name == BUNDLED_POST_MODEL


def resolve_model_path(name: FilePath) -> Path:
    """Return the path of a bundled model, or ``name`` itself if it is an existing file."""
    if _is_bundled(name):
        return _BUNDLED_DIRECTORY / f"{name}.npz"
    if not os.path.isfile(name):
        raise OptionError(
            f"no model file {os.fspath(name)!r}; for photos, the bundled models are {', '.join(BUNDLED_MODELS)}, "
            f"for posts {BUNDLED_POST_MODEL!r}, and for roads {', '.join(BUNDLED_ROAD_MODELS)}"
        )
    return Path(name)


def resolve_model(source: object, model_class: type[Model]) -> Model:
    """Return ``source`` as an instance of ``model_class``, loading it if it is a path. Bundled models are cached."""
    if isinstance(source, str | os.PathLike):
        if source in BUNDLED_ROAD_MODELS and get_schema(model_class).tag != "PassabilityModel":
            raise OptionError(
                f"{source!r} is a road model, for passability predict and evaluate; "
                f"the bundled photo models are {', '.join(BUNDLED_MODELS)}"
            )
        reader = _read_cached_model if _is_bundled(source) else read_model
        return cast(Model, reader(resolve_model_path(source), model_class))
    model = unwrap_estimator(source)
    if not isinstance(model, model_class):
        raise OptionError(f"expected a trained {model_class.__name__} or its path, got {type(source).__name__}")
    return model


def unwrap_estimator(model: object) -> object:
    """Return the ``model_`` attribute of a fitted estimator, or any other object unchanged."""
    return getattr(model, "model_", model)


def compute_model_digest(source: object) -> str:
    """Return the SHA-256 of a model's file. A model in memory is serialised first."""
    if isinstance(source, str | os.PathLike):
        with resolve_model_path(source).open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    buffer = io.BytesIO()
    serialise_model(unwrap_estimator(source), buffer)
    return hashlib.sha256(buffer.getbuffer()).hexdigest()
