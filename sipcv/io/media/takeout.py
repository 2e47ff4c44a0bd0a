"""The JSON sidecars in which Google Takeout exports a photo's position and time.

Google does not document their names. The rules are those reported in github.com/ente/ente/pull/4956 and
github.com/photoprism/photoprism/issues/2133.
"""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from sipcv.io.files.archives import is_file, open_binary
from sipcv.io.tables.columns import split_words

_MAX_SIDECAR_BYTES = 1_000_000
_MAX_STEM_LENGTH = 46  # Takeout truncates a sidecar's name to this, before it appends "(1)" and ".json".
_SUFFIXES = (".supplemental-metadata", "")
# An edited copy shares the sidecar of its original. The suffix is in the account's language.
_COPY_PATTERN = re.compile(r"(.+?)(?:-(?:edited|editado|modifié|bearbeitet|modificato))?(\(\d+\))?", re.DOTALL)


def read_takeout_sidecar(path: str) -> tuple[float, float, str]:
    """Return the latitude, longitude and ISO 8601 time of a photo's sidecar. Missing values are NaN or empty."""
    directory, name = os.path.split(path)
    for sidecar_name, expected_title in dict.fromkeys(_iter_sidecar_names(name)):
        sidecar = _read_json_object(os.path.join(directory, sidecar_name))
        if "photoTakenTime" not in sidecar and "geoData" not in sidecar:
            continue
        if expected_title is None or _is_title_of(str(sidecar.get("title", "")), expected_title):
            return *_get_position(sidecar), _get_time(sidecar)
    return math.nan, math.nan, ""


def _iter_sidecar_names(name: str) -> Iterator[tuple[str, str | None]]:
    """Yield each possible sidecar name and, if other photos could share it, the title that the sidecar must have."""
    stem, extension = os.path.splitext(name)
    originals = [(stem, "")]
    if match := _COPY_PATTERN.fullmatch(stem):
        originals.append((match[1], match[2] or ""))
    for original_stem, counter in originals:
        title = original_stem + extension
        for suffix in _SUFFIXES:
            yield f"{title}{suffix}{counter}.json", None
            truncated_stem = (title + suffix)[:_MAX_STEM_LENGTH]
            yield f"{truncated_stem}{counter}.json", title if len(title) >= _MAX_STEM_LENGTH else None
        yield f"{original_stem}{counter}.json", title


def _is_title_of(title: str, name: str) -> bool:
    """Ignore punctuation, which Takeout replaces in file names. It also truncates the name of a long-named photo."""
    stem, extension = os.path.splitext(name)
    title_key = "".join(split_words(title))
    stem_key = "".join(split_words(stem))
    if len(stem) >= _MAX_STEM_LENGTH:
        return title_key.startswith(stem_key)
    return title_key in (stem_key, stem_key + extension[1:].casefold())


def _read_json_object(path: str) -> dict[str, Any]:
    if is_file(path):
        with suppress(OSError, ValueError, RecursionError), open_binary(path, _MAX_SIDECAR_BYTES) as stream:
            value = json.loads(stream.read(_MAX_SIDECAR_BYTES))
            return value if isinstance(value, dict) else {}
    return {}


def _get_position(sidecar: dict[str, Any]) -> tuple[float, float]:
    for key in ("geoData", "geoDataExif"):
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            position = float(sidecar[key]["latitude"]), float(sidecar[key]["longitude"])
            if any(position):  # Takeout writes (0, 0) for a photo without a position.
                return position
    return math.nan, math.nan


def _get_time(sidecar: dict[str, Any]) -> str:
    """Read "photoTakenTime" only, because "creationTime" is the time of the upload."""
    with suppress(KeyError, TypeError, ValueError, OverflowError, OSError):
        timestamp = int(sidecar["photoTakenTime"]["timestamp"])
        if timestamp > 0:
            return datetime.fromtimestamp(timestamp, UTC).isoformat()
    return ""
