"""The table of an index segment's photos, and their paths, which stay valid when the index moves."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv._types import FilePath
from sipcv.io.files.archives import get_outermost_path


class IndexedPhoto(NamedTuple):
    """A photo of an index.

    Attributes
    ----------
    path : str
        The absolute path, which may lead into a zip archive and may no longer exist. For an image that was saved from
        memory, it is the image's name.
    signature : str
        `FileEntry.signature` at the time of indexing. It is empty for an image that was saved from memory.
    content_digest : str
        The result of `compute_content_digest`.
    capture_time : str or None
        The ISO 8601 time in the file's metadata.
    indexed_time : str
        The ISO 8601 time at which this content was first indexed at this path.
    """

    path: str
    signature: str = ""
    content_digest: str = ""
    capture_time: str | None = None
    indexed_time: str = ""


@dataclass(frozen=True, eq=False)
class PhotoTable:
    """One JSON list of strings per photo: the path relative to the index, and then the fields of `IndexedPhoto`."""

    text: NDArray[np.uint8]
    row_offsets: NDArray[np.int64]

    def __post_init__(self) -> None:
        offsets = self.row_offsets
        if (self.text.dtype, self.text.ndim, offsets.dtype, offsets.ndim) != (np.uint8, 1, np.int64, 1):
            raise ValueError("`text` must be a uint8 vector, and `row_offsets` an int64 vector")
        if not (len(offsets) and offsets[0] == 0 and offsets[-1] == len(self.text)):
            raise ValueError("`row_offsets` must span `text`")
        if (offsets[1:] <= offsets[:-1]).any():
            raise ValueError("`row_offsets` must increase")

    def __len__(self) -> int:
        return len(self.row_offsets) - 1

    def get_row(self, index: int) -> bytes:
        return self.text[self.row_offsets[index] : self.row_offsets[index + 1]].tobytes()


def build_photo_table(rows: Sequence[bytes]) -> PhotoTable:
    return PhotoTable(np.frombuffer(b"".join(rows), np.uint8), np.cumsum([0, *map(len, rows)], dtype=np.int64))


def resolve_photo_path(path: FilePath) -> str:
    """Return the path under which a file is indexed: absolute, with the links in its directory resolved."""
    directory, name = os.path.split(path)
    return os.path.join(os.path.realpath(directory), name)


def encode_photo(photo: IndexedPhoto, index_directory: Path) -> bytes:
    relative_path = _compute_relative_path(photo.path, index_directory) if photo.signature else ""
    return json.dumps([relative_path, *(value or "" for value in photo)], separators=(",", ":")).encode()


def decode_photo(row: bytes, index_directory: Path) -> IndexedPhoto:
    """Locate the photo relative to the index, unless it exists only at its original path."""
    values = json.loads(row)
    if not (isinstance(values, list) and all(isinstance(value, str) for value in values)):
        raise ValueError("a photo's row is not a list of strings")
    relative_path, path, signature, content_digest, capture_time, indexed_time = values
    if relative_path:
        moved_path = os.path.normpath(os.path.join(index_directory, relative_path))
        if moved_path != path and (_is_present(moved_path) or not _is_present(path)):
            path = moved_path
    return IndexedPhoto(path, signature, content_digest, capture_time or None, indexed_time)


def _compute_relative_path(path: str, directory: Path) -> str:
    try:
        return os.path.relpath(path, directory).replace(os.sep, "/")
    except ValueError:  # On Windows, the paths are on different drives.
        return ""


def _is_present(path: str) -> bool:
    return os.path.isfile(get_outermost_path(path))
