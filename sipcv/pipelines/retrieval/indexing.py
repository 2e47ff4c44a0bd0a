"""Indexing of photo files: selection of the new and changed ones, extraction on the runner, and periodic commits."""

import dataclasses
import os
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from sipcv.io.files.archives import close_archives, get_outermost_path
from sipcv.io.files.digests import SQLITE_LOG_SUFFIXES
from sipcv.io.files.discovery import FileEntry, compute_content_digest, find_files
from sipcv.io.files.file_types import get_file_type_by_name
from sipcv.io.media.geotags import read_geotag
from sipcv.io.storage.index_photos import IndexedPhoto, resolve_photo_path
from sipcv.io.storage.index_writer import IndexWriter, check_photo_count, get_sidecar_base, lock_index, open_writer
from sipcv.io.storage.run_record import TaskResult, get_record_path, open_record
from sipcv.io.storage.watch_lock import get_lock_path
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.execution.resume import ResumeState
from sipcv.pipelines._shared.execution.runner import run_batch
from sipcv.pipelines._shared.execution.tasks import CRASHED, OK, OTHER, SKIPPED, make_failure
from sipcv.pipelines.retrieval.extraction import FEATURELESS, load_source
from sipcv.retrieval import ImageFeatures, ImageIndex
from sipcv.retrieval.segments import MAX_SEGMENT_SIZE, Segment
from sipcv.retrieval.vocabulary import Vocabulary

_BATCH_SIZE = 4
_COMMIT_INTERVAL_SECONDS = 2
_COMMITS_PER_COMPACTION = 1000  # Bounds the manifest, which lists every segment.
_NO_RESULT = TaskResult(SKIPPED, {})  # The run record does not store this status.


@dataclass(frozen=True)
class IndexSummary:
    """The result of `build_index`.

    Attributes
    ----------
    photo_count : int
        The number of photos in the index, including those of earlier runs.
    added_count : int
        The number of new photos.
    replaced_count : int
        The number of photos that were indexed again, because their files had changed.
    unchanged_count : int
        The number of photos that were already indexed.
    other_count : int
        The number of files that are not images, including videos.
    failed : list of dict
        The ``file``, ``status`` and ``error`` of each image that was not indexed.
    """

    photo_count: int
    added_count: int
    replaced_count: int
    unchanged_count: int
    other_count: int
    failed: list[dict[str, str]] = dataclasses.field(repr=False)


def index_files(paths: list[Path], output: Path, overwrite: bool, config: ExecutionConfig) -> IndexSummary:
    """Add the new and changed photos under ``paths`` to the index file ``output``."""
    sidecar_base = get_sidecar_base(output)
    record_paths = [Path(f"{get_record_path(sidecar_base)}{suffix}") for suffix in ("", *SQLITE_LOG_SUFFIXES)]
    own_paths = [output, get_lock_path(sidecar_base), *record_paths]  # Reading a locked file would release its lock.
    with lock_index(output):
        writer = open_writer(output, overwrite)
        try:
            return _index_entries(find_files(paths, skip=own_paths), writer, sidecar_base, config)
        finally:
            close_archives()


class _FeatureExtractor:
    """The picklable batch function. A result has the file's content digest and capture time, and its features."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._index = ImageIndex(vocabulary)
        self._base_directory = os.getcwd()  # A Dask worker has a different working directory.

    def __call__(self, entries: Sequence[FileEntry]) -> list[TaskResult]:
        return [self._extract_entry(entry) for entry in entries]

    def _extract_entry(self, entry: FileEntry) -> TaskResult:
        pixels = load_source(entry, self._base_directory)
        if isinstance(pixels, TaskResult):
            return pixels
        features = self._index.extract(pixels)
        if not features.is_searchable:
            return make_failure("too few features to be found: it is smooth, blurred or small", FEATURELESS)
        path = os.path.join(self._base_directory, entry.path)
        values = {"content_digest": compute_content_digest(path), "capture_time": read_geotag(path).time}
        return TaskResult(OK, values, features.to_bytes())


class _SegmentBuffer:
    """Collects the results of ``entries``, and commits them at intervals."""

    def __init__(self, writer: IndexWriter, entries: Sequence[FileEntry]) -> None:
        self.counts: Counter[str] = Counter()
        self._writer = writer
        self._entries = entries
        self._pending: list[tuple[ImageFeatures, IndexedPhoto]] = []
        self._last_commit_time = time.monotonic()

    def consume_result(self, index: int, result: TaskResult) -> TaskResult:
        if result.status == OK:
            self._pending.append((ImageFeatures.from_bytes(result.extra), self._create_photo(index, result)))
        is_due = time.monotonic() >= self._last_commit_time + _COMMIT_INTERVAL_SECONDS
        if is_due or len(self._pending) == MAX_SEGMENT_SIZE:
            self.commit_pending()
        return _NO_RESULT if result.status == OK else result

    def commit_pending(self) -> None:
        pending = self._pending
        self._pending = []  # A commit that fails or is interrupted is not repeated.
        if not pending:
            return
        records, photos = zip(*pending, strict=True)
        self._writer.append_segment(Segment.from_features(records), photos)
        self.counts["commits"] += 1
        if self.counts["commits"] % _COMMITS_PER_COMPACTION == 0:
            self._writer.compact_if_needed()
        self._last_commit_time = time.monotonic()

    def _create_photo(self, index: int, result: TaskResult) -> IndexedPhoto:
        entry = self._entries[index]
        indexed_time = datetime.now(UTC).isoformat(timespec="seconds")
        path = resolve_photo_path(entry.path)
        photo = IndexedPhoto(path, entry.signature, indexed_time=indexed_time, **result.values)
        previous = self._writer.get_photo(photo.path)
        self.counts["replaced" if previous else "added"] += 1
        if previous and previous.content_digest == photo.content_digest:
            return photo._replace(indexed_time=previous.indexed_time)
        return photo


def _index_entries(
    entries: list[FileEntry], writer: IndexWriter, sidecar_base: Path, config: ExecutionConfig
) -> IndexSummary:
    pending_entries, unchanged_count = _select_pending_entries(entries, writer)
    buffer = _SegmentBuffer(writer, pending_entries)
    # The run record only identifies a file that crashes the decoder. The index itself records what is complete.
    with open_record(sidecar_base, "index", has_watch_lock=True) as record:
        keys = [(os.path.abspath(entry.path), entry.signature) for entry in pending_entries]
        resume = ResumeState(record, keys, detect_crashes=True)
        extractor = _FeatureExtractor(writer.vocabulary)
        try:
            results = run_batch(extractor, pending_entries, config, _BATCH_SIZE, resume, buffer.consume_result)
        finally:
            buffer.commit_pending()
    if not any(result.status == CRASHED for result in results):
        get_record_path(sidecar_base).unlink()
    writer.compact_if_needed()
    failed = [
        {"file": entry.path, "status": result.status, "error": result.values["error"]}
        for entry, result in zip(pending_entries, results, strict=True)
        if result.status not in (SKIPPED, OTHER)
    ]
    other_count = sum(result.status == OTHER for result in results)
    counts = buffer.counts
    return IndexSummary(writer.photo_count, counts["added"], counts["replaced"], unchanged_count, other_count, failed)


def _select_pending_entries(entries: list[FileEntry], writer: IndexWriter) -> tuple[list[FileEntry], int]:
    """Return the new and changed files, each once, and the number of unchanged ones."""
    entries_by_path = {_resolve_entry_path(entry): entry for entry in entries}
    new_paths = (path for path in entries_by_path if not writer.get_photo(path))
    check_photo_count(writer.photo_count + sum(get_file_type_by_name(path) == "image" for path in new_paths))
    pending = [entry for path, entry in entries_by_path.items() if not _is_unchanged(entry, writer.get_photo(path))]
    return pending, len(entries_by_path) - len(pending)


def _resolve_entry_path(entry: FileEntry) -> str:
    return entry.path if entry.error else resolve_photo_path(entry.path)


def _is_unchanged(entry: FileEntry, photo: IndexedPhoto | None) -> bool:
    if photo is None or photo.signature != entry.signature:
        return False
    # A replaced file may have the same size and mtime. The signature of a zip member has a CRC instead.
    return get_outermost_path(entry.path) != entry.path or compute_content_digest(entry.path) == photo.content_digest
