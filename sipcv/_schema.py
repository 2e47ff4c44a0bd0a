"""Stored names of the dataclasses in a model file, declared separately from their names in the code."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar

StoredClass = TypeVar("StoredClass", bound=type)


class Schema(NamedTuple):
    """A stored dataclass's type tag, and the stored key of each field, in field order."""

    tag: str
    keys: dict[str, str]


_SCHEMAS: dict[type, Schema] = {}


def register_schema(tag: str, /, **renamed_keys: str) -> Callable[[StoredClass], StoredClass]:
    """Declare a dataclass's stored `tag`, and ``field="stored key"`` for each field stored under another name.

    Tags, keys, key order and defaults are part of the model format: changing one needs a new format number.
    """

    def register_class(cls: StoredClass) -> StoredClass:
        field_names = [field.name for field in dataclasses.fields(cls)]
        unknown_names = sorted(renamed_keys.keys() - field_names)
        if unknown_names:
            raise TypeError(f"{cls.__name__} has no fields named {unknown_names}")
        _SCHEMAS[cls] = Schema(tag, {name: renamed_keys.get(name, name) for name in field_names})
        return cls

    return register_class


def get_schema(cls: type) -> Schema:
    return _SCHEMAS[cls]


def has_schema(cls: object) -> bool:
    return cls in _SCHEMAS
