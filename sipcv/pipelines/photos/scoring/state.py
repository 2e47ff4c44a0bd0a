"""The state that watch mode keeps between rounds, so that the cost of a round depends mainly on its new files.

It contains little more than the output rows: fingerprints and group numbers are queried from the run record.
"""

import os
import time
from collections.abc import Iterable, Sequence
from typing import cast

from sipcv.io.files.archives import get_outermost_path, is_file
from sipcv.io.files.discovery import FileEntry
from sipcv.pipelines._shared.execution.tasks import ERROR, OK
from sipcv.pipelines.photos.scoring.rows import ScoredSource

_RETRY_TIMEOUT_SECONDS = 20  # An unreadable file is retried for this long, as it may be partially written.
_MIN_ROUND_SIZE = 100
_BACKLOG_DIVISOR = 4  # Each round rewrites the outputs, so their number grows only with the logarithm of the backlog.


class WatchState:
    """The first-stage results of previous rounds, and the unreadable files that are being retried."""

    def __init__(self) -> None:
        self.round_count = 0
        self.has_backlog = False  # Whether the last round left new files to the next.
        self._results: dict[FileEntry, ScoredSource] = {}
        self._retry_start_times: dict[FileEntry, float] = {}

    @property
    def has_pending_retries(self) -> bool:
        return bool(self._retry_start_times)

    def is_retrying(self, entry: FileEntry) -> bool:
        return entry in self._retry_start_times

    def find_missing(self, entries: Sequence[FileEntry]) -> set[FileEntry]:
        """Return the files that have a cached result and are not in ``entries``."""
        return self._results.keys() - entries

    def evict_results(self, entries: Iterable[FileEntry]) -> None:
        for entry in entries:
            del self._results[entry]

    def select_uncached(self, entries: Sequence[FileEntry]) -> list[FileEntry]:
        return [entry for entry in entries if entry not in self._results]

    def finish_round(self, results: Iterable[ScoredSource]) -> None:
        """Cache ``results``, except read errors within the retry timeout, which the next round scores again."""
        previous_start_times = self._retry_start_times
        self._retry_start_times = {}
        for result in results:
            entry = cast(FileEntry, result.source)
            if result.status != OK and not entry.error and not is_file(entry.path):
                # The file disappeared during the round, and may return with the same signature.
                self._retry_start_times[entry] = time.monotonic()
                continue
            if result.status == ERROR:
                start_time = previous_start_times.get(entry) or _get_change_time(entry)
                if _is_within_retry_timeout(start_time):
                    self._retry_start_times[entry] = start_time
                    continue
            self._results[entry] = result
        self.round_count += 1

    def get_results(self, entries: Sequence[FileEntry]) -> list[ScoredSource]:
        """Return the cached results in the order of ``entries``. Files that are being retried have none."""
        return [self._results[entry] for entry in entries if entry in self._results]


def compute_round_size(backlog_size: int) -> int:
    """Return the maximum number of files that one round takes from a backlog of ``backlog_size`` files."""
    return max(_MIN_ROUND_SIZE, backlog_size // _BACKLOG_DIVISOR)


def _is_within_retry_timeout(start_time: float) -> bool:
    return time.monotonic() < start_time + _RETRY_TIMEOUT_SECONDS


def _get_change_time(entry: FileEntry) -> float:
    """Return the file's ctime on the monotonic clock, or the current time if it is unavailable or in the future."""
    try:
        age = time.time() - os.stat(get_outermost_path(entry.path)).st_ctime
    except OSError:
        age = 0
    return time.monotonic() - max(age, 0)
