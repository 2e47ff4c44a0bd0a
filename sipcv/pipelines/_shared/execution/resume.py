"""Checkpointing of task results in the run record, so that a repeated run processes only the remaining items."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sipcv.io.files.discovery import FileEntry, compute_content_digest
from sipcv.io.files.file_types import get_file_type_by_name
from sipcv.io.storage.run_record import RunRecord, TaskResult, open_record
from sipcv.pipelines._shared.execution.tasks import ERROR, OTHER, SKIPPED

ResumeKey = tuple[str, str] | None
"""An item's name in the run record and a signature that changes with the item, or None if it is not recorded."""

_COMMIT_INTERVAL_SECONDS = 1
_UNRECORDED_STATUSES = (ERROR, SKIPPED, OTHER)  # The next run may be able to read these items.


class ResumeState:
    """The stored results of a run's items, and the recording of new ones.

    Parameters
    ----------
    record : RunRecord
        The open run record.
    keys : sequence of ResumeKey
        One key per item.
    detect_crashes : bool, default=False
        Whether the runner marks items as started before it processes them.
    is_incremental : bool, default=False
        Whether the items extend an earlier batch of this process. If so, the other items of ``record`` are not
        checked for missing files, and an unfinished item is not a crash suspect.

    Attributes
    ----------
    cached_outcomes : dict of int to TaskResult
        The stored results of unchanged items, by index.
    suspect_indices : set of int
        The items that a previous run started and never finished. One of them may have crashed it.
    missing_names : list of str
        The recorded items that this run is the first to miss.
    """

    def __init__(
        self,
        record: RunRecord,
        keys: Sequence[ResumeKey],
        *,
        detect_crashes: bool = False,
        is_incremental: bool = False,
    ) -> None:
        self.record = record
        self.detect_crashes = detect_crashes
        self.cached_outcomes: dict[int, TaskResult] = {}
        self.suspect_indices: set[int] = set()
        self.missing_names: list[str] = []
        self._keys = keys
        self._started_indices: set[int] = set()
        self._load_results()
        if is_incremental:
            self.suspect_indices.clear()
        else:
            self.missing_names = record.update_missing({key[0] for key in keys if key})
        self._last_commit_time = time.monotonic()

    def mark_started(self, indices: list[int]) -> None:
        self._started_indices.update(indices)
        self.record.mark_started(filter(None, (self._keys[index] for index in indices)))

    def store_result(self, index: int, result: TaskResult) -> None:
        self._started_indices.discard(index)
        key = self._keys[index]
        if key:
            name, signature = key
            if result.status in _UNRECORDED_STATUSES:
                self.record.delete_result(name)
            else:
                self.record.store_result(name, signature, result)
        if time.monotonic() > self._last_commit_time + _COMMIT_INTERVAL_SECONDS:
            self.record.commit_changes()
            self._last_commit_time = time.monotonic()

    def clear_started(self) -> None:
        """Delete the records of unfinished items, so that the next run does not treat them as crash suspects."""
        for index in list(self._started_indices):
            self.store_result(index, TaskResult(SKIPPED, {}))

    def _load_results(self) -> None:
        stored_results = self.record.load_results(self._keys)
        for index, key in enumerate(self._keys):
            if key is None or key not in stored_results:
                continue
            result = stored_results[key]
            if result is None:
                self.suspect_indices.add(index)
            else:
                self.cached_outcomes[index] = result


def make_file_key(entry: FileEntry) -> ResumeKey:
    """Return a file's key. It includes a content digest, since a replacement may have the same size and mtime."""
    if entry.error or get_file_type_by_name(entry.path) == "raw":
        return None
    content_digest = compute_content_digest(entry.path)
    if not content_digest:  # The drive may have been disconnected, so the stored result must not be replaced.
        return None
    return os.path.join(os.getcwd(), entry.path), f"{entry.signature}:{content_digest}"


def compute_digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


@contextmanager
def open_resume_state(
    output: Path | None,
    table: str,
    get_identity: Callable[[], str],
    keys: Iterable[ResumeKey],
    detect_crashes: bool = False,
) -> Iterator[ResumeState | None]:
    """Open the run record of ``output``. If that is None, yield None without evaluating the identity or ``keys``."""
    if output is None:
        yield None
        return
    with open_record(output, get_identity(), table) as record:
        yield ResumeState(record, list(keys), detect_crashes=detect_crashes)
