"""Hypothesis strategies and helpers that corrupt files, for the fuzz tests."""

import contextlib
import json
import traceback
from pathlib import Path

import numpy as np
from helpers import ROOT
from hypothesis import strategies as st

TOKENS = [
    *",;\t|\"'\n\r\0 .=-[]{}<>&#:\\/\ufeff²٣",
    "file",
    "flood",
    "1e999",
    "9" * 5000,
    "null",
    "\\ud800",
    "&#",
    "x1",
]
# Each edit is (relative position, number of deleted characters, inserted token, repeat count).
TEXT_EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(["", *TOKENS]), st.sampled_from([1, 1, 1, 3, 2000])),
    max_size=5,
)
NUMBERS = [0, 1, -1, 2, 0.5, 1e-45, 1e-300, 1e30, -1e30, 1e308, 10**9, 2**63, 10**400]
JSON_VALUES = st.recursive(
    st.sampled_from([*NUMBERS, None, True, "", "array0", "linear", "rbf", "chi2", "deep", "words", "\ud800", "\0"]),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.sampled_from(["type", "text", "a"]), children),
    max_leaves=4,
)
JSON_REPLACEMENTS = st.lists(st.tuples(st.integers(0, 999), JSON_VALUES), max_size=2)
ARRAY_TRANSFORMS = [
    lambda array: array[:0],
    lambda array: array[..., :0],
    lambda array: array[:1],
    lambda array: array[None],
    lambda array: array.T,
    lambda array: array.ravel(),
    lambda array: array.flat[0],
    lambda array: np.concatenate([array, array]),
    lambda array: array.astype(array.dtype.newbyteorder()),
    *(lambda array, value=value: np.full_like(array, value) for value in (0, -1, 1e-44, 1e20, 3e38)),
]
ARRAY_MUTATIONS = st.lists(
    st.tuples(st.integers(0, 99), st.sampled_from(ARRAY_TRANSFORMS)), max_size=2, unique_by=lambda mutation: mutation[0]
)
BYTE_STRINGS = st.sampled_from([b"\xff" * 4, b"\0" * 4, b"\xff\xff\xff\x7f"]) | st.binary(min_size=1, max_size=4)
OVERWRITES = st.lists(st.tuples(st.integers(0, 10**6), BYTE_STRINGS), max_size=4)
LENGTH_FRACTIONS = st.sampled_from([1, 1, 1, 1, 0.99, 0.9, 0.5, 0.05])
_DATES = ["2024-10-30", "30/10/2024", "01.02.24", "2024:10:30", "30 Oct 2024", "1730282400", "2024-W44-3", ""]
_PLACEHOLDER_DATES = ["0001-01-01", "9999-12-31", "0000-00-00", "1899-12-30", "1970-01-01", "2024-02-30"]
_CLOCKS = ["", "T00:00:00", " 14:05", "T23:59:59.9999999", " 24:00", " 2pm", " 14h05", " 1e999", " ²", " 99:99"]
_ZONES = ["", "Z", "+01:00", "-23:59", "+99:00", " UTC+2", " CET", " IST", "+00:00:00.5", " (x)"]
TIME_CELLS = st.tuples(*map(st.sampled_from, (_DATES + _PLACEHOLDER_DATES, _CLOCKS, _ZONES))).map("".join)
_POSITION_TOKENS = [*"NSEW-+°'\",. ²٣\u2212", "39", "0", "25", "39.42", "-0.4", "180", "1e999", "nan", "deg", "9" * 400]
POSITION_CELLS = st.lists(st.sampled_from(_POSITION_TOKENS), max_size=6).map("".join)


def write_corrupt_bytes(path, data, overwrites, length_fraction):
    """Overwrite bytes and truncate. Two thirds of the offsets are near the ends, where formats have their headers."""
    data = bytearray(data)
    for position, replacement in overwrites:
        distance = position // 3 % min(len(data), 600)
        offset = (distance, -1 - distance, position)[position % 3] % len(data)
        data[offset : offset + len(replacement)] = replacement
    path.write_bytes(data[: round(length_fraction * len(data))])
    return path


def write_corrupt_model(source, target, replacements, mutations):
    arrays = dict(np.load(source))
    index = replace_json_values(json.loads(arrays.pop("sipcv").tobytes()), replacements)
    names = list(arrays)
    mutated_arrays = {}
    for position, transform in mutations:
        name = names[position % len(names)]
        mutated_arrays[name] = transform(arrays[name])
    np.savez(target, **arrays | mutated_arrays, sipcv=np.frombuffer(json.dumps(index).encode(), np.uint8))
    return target


def write_edited_text(path, text, edits):
    for position, deleted_count, token, repeat_count in edits:
        offset = int(position * len(text))
        text = text[:offset] + (token * repeat_count)[:20_000] + text[offset + deleted_count :]
    path.write_text(text, encoding="utf-8", newline="")
    return path


def iter_json_slots(node):
    """Yield the container and the key of every value in a JSON tree."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from iter_json_slots(node[key])


def replace_json_values(root, replacements):
    """Return a copy of a JSON tree with some of its values replaced."""
    root = json.loads(json.dumps(root))
    for position, value in replacements:
        slots = list(iter_json_slots(root))
        container, key = slots[position % len(slots)]
        container[key] = json.loads(json.dumps(value))
    return root


def is_raised_by_sipcv(error):
    """Return whether `error` comes from a raise statement in sipcv, and not from a library or an operator."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return Path(frame.filename).is_relative_to(ROOT / "sipcv") and frame.line.startswith("raise")


@contextlib.contextmanager
def allow_rejection(path):
    """Suppress a ValueError that names the file, which an unhandled error from a library would not do."""
    try:
        yield
    except ValueError as error:
        assert path.name in str(error)


@contextlib.contextmanager
def allow_rejection_if(is_modified):
    try:
        yield
    except ValueError as error:
        assert is_modified, error
        assert is_raised_by_sipcv(error), error
