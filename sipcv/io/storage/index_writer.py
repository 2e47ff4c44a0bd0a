"""Creation, extension and compaction of an index file.

The writer holds few segments in memory and maps none, since Windows cannot replace a mapped file.
"""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from sipcv.errors import OptionError
from sipcv.io.files.atomic import open_atomic, remove_stale_partial_files
from sipcv.io.storage.block_file import (
    HEADER_BYTES,
    Commit,
    ReadRange,
    from_arrays,
    iter_complete_blocks,
    read_block,
    read_block_size,
    read_commit,
    read_stream_range,
    to_arrays,
    translate_format_errors,
    write_block,
    write_commit,
)
from sipcv.io.storage.index_file import (
    INDEX_SUFFIX,
    MAX_PHOTOS,
    Manifest,
    SegmentBlock,
    evict_cached_index,
    open_index_stream,
)
from sipcv.io.storage.index_photos import IndexedPhoto, build_photo_table, decode_photo, encode_photo
from sipcv.io.storage.watch_lock import WatchLock
from sipcv.retrieval.segments import MAX_SEGMENT_SIZE, Segment
from sipcv.retrieval.vocabulary import Vocabulary, load_bundled_vocabulary

_MIN_EXCESS_SEGMENTS = 4
_MAX_UNUSED_FRACTION = 0.1
_logger = logging.getLogger("sipcv")


def get_sidecar_base(path: Path) -> Path:
    """Return the output path from which the lock and run record are named, so that no other output shares them."""
    return Path(f"{path.resolve()}.tmp")


@contextmanager
def lock_index(path: Path) -> Iterator[None]:
    """Validate an output path, create its directory, and exclude other writers until the block or process exits."""
    if path.suffix.lower() != INDEX_SUFFIX:
        raise OptionError(f"{path}: the output's name must end in {INDEX_SUFFIX}")
    if path.exists() and not path.is_file():
        raise OptionError(f"{path} exists and is not a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not all(os.access(target, os.W_OK) for target in (path, path.resolve().parent) if target.exists()):
        raise ValueError(f"{path} cannot be written: permission denied")
    lock = WatchLock(get_sidecar_base(path))
    try:
        lock.acquire()
    except ValueError as error:
        raise ValueError(f"another run is writing {path}; wait for it, or choose another output") from error
    try:
        remove_stale_partial_files(path.resolve().parent)
        yield
    finally:
        lock.close()


def check_photo_count(photo_count: int) -> None:
    if photo_count > MAX_PHOTOS:
        raise ValueError(f"an index holds at most {MAX_PHOTOS:,} photos, not {photo_count:,}; use several indexes")


class IndexWriter:
    """Writes the index at ``path``, which the caller has locked. Unless `load_file` is called, it replaces the file.

    Attributes
    ----------
    vocabulary : Vocabulary
        The vocabulary for new segments. `load_file` replaces it with the file's.
    """

    def __init__(self, path: Path, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._path = path.resolve()
        self._commit: Commit | None = None
        self._segment_offsets: list[int] = []
        self._segment_sizes: list[int] = []
        self._photos: list[IndexedPhoto] = []
        self._removed_indices: set[int] = set()
        self._indices_by_path: dict[str, int] = {}

    @property
    def photo_count(self) -> int:
        return len(self._photos) - len(self._removed_indices)

    @property
    def has_file_photos(self) -> bool:
        return any(photo.signature for photo in self._photos)

    def get_photo(self, path: str) -> IndexedPhoto | None:
        index = self._indices_by_path.get(path)
        return None if index is None else self._photos[index]

    def load_file(self) -> None:
        """Verify the existing file and continue it. If it is truncated, revert it to its last complete commit."""
        with open_index_stream(self._path, "rb") as stream, _open_blocks(stream, self._path) as (commit, read_range):
            file_size = os.fstat(stream.fileno()).st_size
            is_truncated = file_size < commit.end_offset
            block_offset = _find_last_manifest(read_range, file_size) if is_truncated else commit.block_offset
            end_offset = block_offset + read_block_size(read_range, block_offset)
            if not is_truncated and end_offset != commit.end_offset:
                raise ValueError("the commit does not end with its manifest")
            self._load_manifest(read_range, Manifest(**read_block(read_range, block_offset)))
        self._commit = commit
        if is_truncated:
            with self._path.open("r+b") as stream:
                self._commit = write_commit(stream, block_offset, end_offset)
            _logger.warning(
                f"{self._path} was truncated. Recovered its first {self.photo_count:,} photos; "
                "the others must be indexed again."
            )

    def append_segment(self, segment: Segment, photos: Sequence[IndexedPhoto]) -> None:
        """Commit a segment. In the same commit, remove the earlier photos that have one of its paths."""
        known_paths = [photo.path for photo in photos if photo.path in self._indices_by_path]
        replaced_indices = {self._indices_by_path[path] for path in known_paths}
        check_photo_count(self.photo_count + len(photos) - len(replaced_indices))
        block = self.create_block(segment, photos)
        if self._commit is None:
            self.replace_file([block])
        else:
            self._append_block(block, self._removed_indices | replaced_indices)
            self._removed_indices |= replaced_indices
        self._add_photos(photos)

    def create_block(self, segment: Segment, photos: Iterable[IndexedPhoto]) -> SegmentBlock:
        return SegmentBlock(segment, build_photo_table([encode_photo(photo, self._path.parent) for photo in photos]))

    def replace_file(self, blocks: Iterable[SegmentBlock]) -> None:
        """Replace the file atomically. A manifest follows each segment, so that a truncated copy is recoverable."""
        evict_cached_index(self._path)
        offsets: list[int] = []
        sizes = []
        with open_atomic(self._path) as stream:
            stream.seek(HEADER_BYTES)
            write_block(stream, to_arrays(self.vocabulary))
            manifest_offset = _write_manifest(stream, offsets, ())
            for block in blocks:
                offsets.append(write_block(stream, block.to_arrays()))
                sizes.append(len(block.photos))
                manifest_offset = _write_manifest(stream, offsets, ())
            commit = write_commit(stream, manifest_offset, stream.tell())
        self._commit = commit
        self._segment_offsets = offsets
        self._segment_sizes = sizes

    def compact_if_needed(self) -> None:
        """Merge small segments and erase removed photos. The thresholds keep the amortised cost per photo constant."""
        is_retained = np.ones(len(self._photos), bool)
        is_retained[list(self._removed_indices)] = False
        masks = np.split(is_retained, list(itertools.accumulate(self._segment_sizes)))[:-1]
        groups = _group_segments([int(mask.sum()) for mask in masks])
        is_fragmented = len(masks) - len(groups) >= max(_MIN_EXCESS_SEGMENTS, len(groups) // 2)
        if not is_fragmented and len(self._removed_indices) <= _MAX_UNUSED_FRACTION * len(self._photos):
            return
        try:
            self.replace_file(self._iter_merged_blocks(groups, masks))
        except OSError as error:  # The disk is full or, on Windows, another process has mapped the file.
            _logger.warning(f"{self._path} is complete, but was not compacted ({error.strerror}). A later run retries.")
            return
        retained_photos = list(itertools.compress(self._photos, is_retained))
        self._photos = []
        self._removed_indices = set()
        self._indices_by_path = {}
        self._add_photos(retained_photos)

    def _load_manifest(self, read_range: ReadRange, manifest: Manifest) -> None:
        self.vocabulary = from_arrays(Vocabulary, read_block(read_range, HEADER_BYTES))
        self._segment_offsets = manifest.segment_offsets.tolist()
        self._removed_indices = set(manifest.removed_indices.tolist())
        directory = self._path.parent
        for offset in self._segment_offsets:
            table = SegmentBlock.from_arrays(read_block(read_range, offset)).photos
            self._segment_sizes.append(len(table))
            self._add_photos(decode_photo(table.get_row(index), directory) for index in range(len(table)))
        manifest.check_image_count(len(self._photos))

    def _add_photos(self, photos: Iterable[IndexedPhoto]) -> None:
        for index, photo in enumerate(photos, len(self._photos)):
            self._photos.append(photo)
            if photo.signature and index not in self._removed_indices:
                self._indices_by_path[photo.path] = index

    def _append_block(self, block: SegmentBlock, removed_indices: Iterable[int]) -> None:
        assert self._commit
        with self._path.open("r+b") as stream:
            self._check_unchanged(stream)
            with suppress(PermissionError):  # Windows cannot shorten a mapped file, but the excess is never read.
                stream.truncate(self._commit.end_offset)
            stream.seek(self._commit.end_offset)
            offsets = [*self._segment_offsets, write_block(stream, block.to_arrays())]
            manifest_offset = _write_manifest(stream, offsets, removed_indices)
            self._commit = write_commit(stream, manifest_offset, stream.tell())
        self._segment_offsets = offsets
        self._segment_sizes.append(len(block.photos))

    def _check_unchanged(self, stream: IO[bytes]) -> None:
        """Detect a writer that the lock did not exclude, such as a sync client."""
        commit = read_commit(stream, self._path)
        if commit != self._commit or os.fstat(stream.fileno()).st_size < commit.end_offset:
            raise ValueError(f"{self._path} was changed by another program during this run; run it again")

    def _iter_merged_blocks(self, groups: list[list[int]], masks: list[np.ndarray]) -> Iterator[SegmentBlock]:
        with self._path.open("rb") as stream:
            for group in groups:
                with _open_blocks(stream, self._path) as (_, read_range):
                    offsets = [self._segment_offsets[index] for index in group]
                    blocks = [SegmentBlock.from_arrays(read_block(read_range, offset)) for offset in offsets]
                    merged_block = merge_blocks(blocks, np.concatenate([masks[index] for index in group]))
                yield merged_block
        with self._path.open("rb") as stream:
            self._check_unchanged(stream)


def open_writer(path: Path, overwrite: bool) -> IndexWriter:
    """Return a writer that continues the index at ``path``, or one that starts a new index."""
    vocabulary = load_bundled_vocabulary()
    writer = IndexWriter(path, vocabulary)
    try:
        if path.exists() and path.stat().st_size:
            writer.load_file()
    except ValueError as error:
        if not overwrite:
            raise ValueError(f"{error}. It is left unchanged; `overwrite` discards it") from error
        return IndexWriter(path, vocabulary)
    return writer


@contextmanager
def _open_blocks(stream: IO[bytes], path: Path) -> Iterator[tuple[Commit, ReadRange]]:
    commit = read_commit(stream, path)
    with translate_format_errors(path):
        yield commit, partial(read_stream_range, stream)


def _write_manifest(stream: IO[bytes], segment_offsets: list[int], removed_indices: Iterable[int]) -> int:
    manifest = Manifest(np.array(segment_offsets, np.int64), np.array(sorted(removed_indices), np.int64))
    return write_block(stream, to_arrays(manifest))


def _find_last_manifest(read_range: ReadRange, file_size: int) -> int:
    """Return the offset of the last complete manifest. Every second block is one."""
    manifest_ranges = list(iter_complete_blocks(read_range, file_size))[1::2]
    if not manifest_ranges:
        raise ValueError("truncated before its first commit")
    offset, _ = manifest_ranges[-1]
    return offset


def _group_segments(retained_counts: list[int]) -> list[list[int]]:
    """Partition the indices of the non-empty segments into runs of at most `MAX_SEGMENT_SIZE` images."""
    groups: list[list[int]] = []
    free_count = 0
    for index, count in enumerate(retained_counts):
        if count > free_count:
            groups.append([])
            free_count = MAX_SEGMENT_SIZE
        if count:
            groups[-1].append(index)
            free_count -= count
    return groups


def merge_blocks(blocks: list[SegmentBlock], is_retained: np.ndarray) -> SegmentBlock:
    """Concatenate ``blocks``, without the images for which ``is_retained`` is False."""
    if len(blocks) == 1 and is_retained.all():
        return blocks[0]
    rows = (block.photos.get_row(index) for block in blocks for index in range(len(block.photos)))
    segment = Segment.merge([block.segment for block in blocks], is_retained)
    return SegmentBlock(segment, build_photo_table(list(itertools.compress(rows, is_retained))))
