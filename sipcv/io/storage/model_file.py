"""The model file: a NumPy ``.npz`` of arrays, and a JSON index that describes a tree of dataclasses.

Loading follows the type annotations of the class that the caller requests, so a file cannot name code to run, and
each class validates its own shapes. Stored tags and keys come from `register_schema`, never from names in the code.
"""

import json
import types
import typing
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from numpy.lib.npyio import NpzFile

from sipcv._schema import get_schema, has_schema
from sipcv._types import FilePath
from sipcv.io.files.outputs import open_output

FORMAT_VERSION = 3
MAX_MODEL_BYTES = 2_000_000_000
_INDEX_NAME = "sipcv"
_MAX_INDEX_BYTES = 30_000_000  # A text model's terms take a few million.
_TAG_KEY = "type"
_PIPELINE_BY_TAG = {
    "PhotoModel": "photos",
    "PassabilityModel": "passability",
    "PostModel": "posts",
    "ClipModel": "clips",
}
# Far above any real setting, and safe to compute with.
_MAX_FLOAT = 1e30
_MAX_INTEGER = 2**31

Model = TypeVar("Model")

_get_field_types = cache(typing.get_type_hints)


class _UnsupportedModelError(Exception):
    """The file is intact but cannot be used. The message continues a sentence that starts with its path."""


def write_model(model: object, path: Path) -> None:
    with open_output(path) as stream:
        serialise_model(model, stream)


def serialise_model(model: object, stream: IO[bytes]) -> None:
    arrays: dict[str, Any] = {}
    index = json.dumps({"format": FORMAT_VERSION, "model": _encode_value(model, arrays)}, allow_nan=False)
    arrays[_INDEX_NAME] = np.frombuffer(index.encode(), np.uint8)
    np.savez(stream, **arrays)  # Weights hardly compress, and inflating them would slow every start.


def read_model(path: FilePath, model_class: type[Model]) -> Model:
    """Return the model in a file, or raise a one-line ValueError if it is corrupt, of another type or too new."""
    with _open_model(path) as (tree, arrays):
        if tree[_TAG_KEY] != get_schema(model_class).tag:
            raise _UnsupportedModelError(f"is a model for {_PIPELINE_BY_TAG[tree[_TAG_KEY]]}, and not for this job")
        return _decode_value(tree, model_class, arrays, set())


def read_pipeline_name(path: FilePath) -> str:
    """Return the name of the pipeline that the model in a file belongs to."""
    with _open_model(path) as (tree, _):
        return _PIPELINE_BY_TAG[tree[_TAG_KEY]]


def read_thresholds(path: FilePath) -> dict[str, float]:
    """Return the threshold of each concept in a photo model's file, without loading its weights."""
    with _open_model(path) as (tree, _):
        return {concept["name"]: concept["threshold"] for concept in tree["concepts"]}


def get_pipeline_name(model: object) -> str | None:
    """Return the name of the pipeline that `model` belongs to, or None if it is not a complete model."""
    return _PIPELINE_BY_TAG.get(get_schema(type(model)).tag) if has_schema(type(model)) else None


@contextmanager
def _open_model(path: FilePath) -> Iterator[tuple[dict[str, Any], NpzFile]]:
    with open(path, "rb") as stream:
        try:
            with NpzFile(stream, allow_pickle=False) as arrays:
                yield _read_tree(arrays), arrays
        except _UnsupportedModelError as error:
            raise ValueError(f"{path} {error}") from None
        except Exception as error:  # zipfile, zlib, json and NumPy each raise their own exception types.
            cause = " ".join(str(error).split())
            raise ValueError(f"{path} is corrupt or not a sipcv model ({cause:.200})") from error


def _read_tree(arrays: NpzFile) -> dict[str, Any]:
    members = typing.cast(zipfile.ZipFile, arrays.zip).infolist()
    if sum(member.file_size for member in members) > MAX_MODEL_BYTES:
        raise _UnsupportedModelError(f"is larger than the limit of {MAX_MODEL_BYTES // 10**9} GB")
    index_bytes = sum(member.file_size for member in members if _INDEX_NAME in member.filename)
    if not 0 < index_bytes <= _MAX_INDEX_BYTES:
        raise _UnsupportedModelError("is not a sipcv model")
    index = json.loads(arrays[_INDEX_NAME].tobytes())
    if index["format"] > FORMAT_VERSION:
        raise _create_upgrade_error(f"the newer model format {int(index['format'])}")
    tree = index["model"]
    if tree[_TAG_KEY] not in _PIPELINE_BY_TAG:
        raise _create_upgrade_error(f"the unknown model type {tree[_TAG_KEY]!r:.40}")
    return tree


def _create_upgrade_error(feature: str) -> _UnsupportedModelError:
    return _UnsupportedModelError(f"has {feature}; upgrade sipcv to read it")


def _encode_value(value: object, arrays: dict[str, Any]) -> object:
    """Return `value` as JSON data, in which each array is replaced by its new name in `arrays`."""
    if has_schema(type(value)):
        schema = get_schema(type(value))
        fields = {key: _encode_value(getattr(value, name), arrays) for name, key in schema.keys.items()}
        return {_TAG_KEY: schema.tag, **fields}
    if isinstance(value, np.ndarray):
        name = f"array{len(arrays)}"
        arrays[name] = value
        return name
    if isinstance(value, tuple):
        return [_encode_value(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode_value(value: Any, annotation: Any, arrays: NpzFile, used_arrays: set[str]) -> Any:
    origin = typing.get_origin(annotation)
    type_arguments = typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        if value is None and type(None) in type_arguments:
            return None
        return _decode_value(value, _select_union_member(value, type_arguments), arrays, used_arrays)
    if has_schema(annotation):
        return _decode_dataclass(value, annotation, arrays, used_arrays)
    if origin is tuple and isinstance(value, list):
        return tuple(_decode_value(item, type_arguments[0], arrays, used_arrays) for item in value)
    if origin is np.ndarray:
        return _decode_array(value, typing.get_args(type_arguments[1])[0], arrays, used_arrays)
    if getattr(origin, "__name__", "") == "NDArray":  # NumPy 2.5 defines it as a type alias.
        return _decode_array(value, type_arguments[-1], arrays, used_arrays)
    return _decode_scalar(value, annotation)


def _select_union_member(value: Any, members: tuple[Any, ...]) -> Any:
    for member in members:
        if member is not type(None) and (not has_schema(member) or get_schema(member).tag == value[_TAG_KEY]):
            return member
    raise _create_upgrade_error(f"the unknown component {value[_TAG_KEY]!r:.40}")


def _decode_dataclass(value: Any, cls: Any, arrays: NpzFile, used_arrays: set[str]) -> Any:
    schema = get_schema(cls)
    if value[_TAG_KEY] != schema.tag:
        raise _create_upgrade_error(f"the unknown component {value[_TAG_KEY]!r:.40}")
    field_names = {key: name for name, key in schema.keys.items()}
    field_types = _get_field_types(cls)
    fields = {}
    for key, item in value.items():
        if key in field_names:
            name = field_names[key]
            fields[name] = _decode_value(item, field_types[name], arrays, used_arrays)
        elif key != _TAG_KEY:
            raise _create_upgrade_error(f"the unknown field {key!r:.40} in {schema.tag}")
    return cls(**fields)


def _decode_array(name: str, dtype: Any, arrays: NpzFile, used_arrays: set[str]) -> Any:
    if name in used_arrays:  # Repeated references would let a small file exhaust memory.
        raise ValueError(f"{name} is referenced twice")
    used_arrays.add(name)
    array = arrays[name]
    if (dtype is not Any and array.dtype != dtype) or not np.isfinite(array).all():
        raise ValueError(f"{name} has the wrong type or is not finite")
    return np.asarray(array, order="C")


def _decode_scalar(value: Any, annotation: Any) -> Any:
    if annotation is float and type(value) in (int, float) and abs(value) < _MAX_FLOAT:
        return float(value)
    if annotation is int and type(value) is int and abs(value) < _MAX_INTEGER:
        return value
    if annotation in (str, bool) and type(value) is annotation:
        return value
    raise ValueError(f"unexpected value {value!r:.40}")
