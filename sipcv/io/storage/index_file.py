"""The content of an index file, and read-only access to it.

The first block is the vocabulary. Each commit appends a segment and a manifest, which lists the current segments.
"""

import bisect
import itertools
import mmap
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from sipcv._types import FilePath
from sipcv.io.storage.block_file import (
    HEADER_BYTES,
    Arrays,
    Commit,
    CorruptIndexError,
    from_arrays,
    read_block,
    read_commit,
    to_arrays,
    translate_format_errors,
)
from sipcv.io.storage.index_photos import IndexedPhoto, PhotoTable, decode_photo
from sipcv.io.storage.index_photos import resolve_photo_path as resolve_photo_path
from sipcv.retrieval.index import ImageIndex
from sipcv.retrieval.segments import Segment
from sipcv.retrieval.vocabulary import Vocabulary

INDEX_SUFFIX = ".sipcv-index"
MAX_PHOTOS = 1_000_000

_MAX_CACHED_INDEXES = 4


@dataclass(frozen=True, eq=False)
class SegmentBlock:
    """A segment, and one photo for each of its images."""

    segment: Segment
    photos: PhotoTable

    def __post_init__(self) -> None:
        if len(self.segment) != len(self.photos):
            raise ValueError(f"a segment has {len(self.segment)} images but {len(self.photos)} photos")

    def to_arrays(self) -> Arrays:
        return to_arrays(self.segment) | {"photo_text": self.photos.text, "photo_offsets": self.photos.row_offsets}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        segment_arrays = dict(arrays)
        photos = PhotoTable(segment_arrays.pop("photo_text"), segment_arrays.pop("photo_offsets"))
        return cls(from_arrays(Segment, segment_arrays), photos)


@dataclass(frozen=True, eq=False)
class Manifest:
    """The offsets of the segments' blocks, and the indices of the removed images, counted across the segments."""

    segment_offsets: NDArray[np.int64]
    removed_indices: NDArray[np.int64]

    def __post_init__(self) -> None:
        for values in (self.segment_offsets, self.removed_indices):
            if values.dtype != np.int64 or values.ndim != 1 or (np.diff(values, prepend=-1) <= 0).any():
                raise ValueError("`segment_offsets` and `removed_indices` must be increasing int64 vectors from 0 up")

    def check_image_count(self, image_count: int) -> None:
        if (self.removed_indices >= image_count).any():
            raise ValueError(f"`removed_indices` must be less than the image count, {image_count}")


class StoredIndex:
    """A memory-mapped snapshot of an index file. Later commits do not change it.

    Attributes
    ----------
    path : Path
        The resolved path of the file.
    identity : str
        A value that changes with every commit.
    index : ImageIndex
        The images. Their names are the paths that `get_photo` returns.
    """

    def __init__(self, path: Path, previous: "StoredIndex | None" = None) -> None:
        """Map the file and verify its blocks, except those that ``previous`` verified before an append."""
        self.path = path
        with open_index_stream(path, "rb") as stream:
            self._commit = read_commit(stream, path)
            self._status = os.fstat(stream.fileno())
            check_complete(self._commit, self._status.st_size, path)
            self._mapping = mmap.mmap(stream.fileno(), self._commit.end_offset, access=mmap.ACCESS_READ)
        self.identity = self._commit.identifier.hex()
        verified_end = previous._commit.end_offset if previous and self._is_extension_of(previous) else 0
        with translate_format_errors(path):
            manifest = Manifest(**read_block(self._read_range, self._commit.block_offset))
            vocabulary = from_arrays(Vocabulary, read_block(self._read_range, HEADER_BYTES))
            blocks = [self._load_segment(offset, offset < verified_end) for offset in manifest.segment_offsets.tolist()]
            self._photos = _PhotoPaths([block.photos for block in blocks], path)
            segments = [block.segment for block in blocks]
            self.index = ImageIndex.from_segments(vocabulary, segments, self._photos, manifest.removed_indices.tolist())

    def get_photo(self, image_index: int) -> IndexedPhoto:
        """Return the photo whose `Match.index` is ``image_index``."""
        return self._photos.get_photo(image_index)

    def is_current(self) -> bool:
        with open_index_stream(self.path, "rb") as stream:
            commit = read_commit(stream, self.path)
            status = os.fstat(stream.fileno())
        is_unmodified = (status.st_size, status.st_mtime_ns) == (self._status.st_size, self._status.st_mtime_ns)
        return commit == self._commit and is_unmodified and os.path.samestat(status, self._status)

    def _is_extension_of(self, previous: "StoredIndex") -> bool:
        is_same_file = os.path.samestat(self._status, previous._status)
        return is_same_file and self._commit.end_offset > previous._commit.end_offset

    def _read_range(self, offset: int, size: int) -> memoryview:
        return memoryview(self._mapping)[offset : offset + size]

    def _load_segment(self, offset: int, is_verified: bool) -> SegmentBlock:
        block = SegmentBlock.from_arrays(read_block(self._read_range, offset, is_verified))
        if hasattr(mmap, "MADV_DONTNEED"):
            self._mapping.madvise(mmap.MADV_DONTNEED)  # Otherwise verification would make the entire file resident.
        return block


class _PhotoPaths(Sequence[str]):
    """The paths of the photos of consecutive segments. They are decoded on access, so that opening is fast."""

    def __init__(self, tables: list[PhotoTable], index_path: Path) -> None:
        self._tables = tables
        self._index_path = index_path
        self._start_indices = [0, *itertools.accumulate(map(len, tables))]

    def __len__(self) -> int:
        return self._start_indices[-1]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        return self.get_photo(index).path

    def get_photo(self, index: int) -> IndexedPhoto:
        index = range(len(self))[index]
        table_index = bisect.bisect_right(self._start_indices, index) - 1
        row = self._tables[table_index].get_row(index - self._start_indices[table_index])
        with translate_format_errors(self._index_path):
            return decode_photo(row, self._index_path.parent)


_cache: dict[Path, StoredIndex] = {}
_cache_lock = threading.Lock()


def open_index(path: FilePath) -> StoredIndex:
    """Return the last commit of an index file. It is cached until the file changes."""
    resolved_path = Path(path).resolve()
    with _cache_lock:
        stored = _cache.pop(resolved_path, None)
        if not (stored and stored.is_current()):
            stored = StoredIndex(resolved_path, stored)
        _cache[resolved_path] = stored
        if len(_cache) > _MAX_CACHED_INDEXES:
            del _cache[next(iter(_cache))]
        return stored


def evict_cached_index(path: Path) -> None:
    """Release this process's cached mapping of ``path``, because Windows cannot replace a mapped file."""
    with _cache_lock:
        _cache.pop(path, None)


def open_index_stream(path: Path, mode: str) -> IO[bytes]:
    if path.exists() and not path.is_file():  # Opening a pipe would block.
        raise ValueError(f"{path} is not a sipcv index: it is not a regular file")
    return open(path, mode, buffering=0)


def check_complete(commit: Commit, file_size: int, path: Path) -> None:
    if file_size < commit.end_offset:
        raise CorruptIndexError(
            f"{path} is truncated: it has {file_size:,} of {commit.end_offset:,} bytes. "
            "Copy it again, or index the photos again to repair it"
        )
