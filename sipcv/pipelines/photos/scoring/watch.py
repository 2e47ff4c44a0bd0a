"""Watch mode: reruns a scoring job as files are added, changed and removed."""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from sipcv.io.files.atomic import ReplaceError
from sipcv.io.files.outputs import get_result_path
from sipcv.io.storage.run_record import RecordAccessError, get_record_path
from sipcv.io.storage.watch_lock import WatchLock
from sipcv.io.tables.table import TableSource
from sipcv.pipelines._shared.execution.tasks import OK
from sipcv.pipelines.photos.results import Scores
from sipcv.pipelines.photos.scoring.events import Changes, iter_changes
from sipcv.pipelines.photos.scoring.file_index import FileIndex
from sipcv.pipelines.photos.scoring.job import ScoringJob

_RETRY_INTERVAL_SECONDS = 3
_EXPIRY_INTERVAL_SECONDS = 3600
_CARD_TIMEOUT_SECONDS = 1.5  # Per write of the review page. The remaining cards follow in later writes.
_logger = logging.getLogger("sipcv")


def watch_paths(job: ScoringJob, paths: list[Path]) -> Scores:
    """Keep the outputs of ``job`` up to date until a KeyboardInterrupt, and return the last round's scores."""
    assert job.options.output
    with closing(WatchLock(job.options.output)) as lock:
        lock.acquire()
        watcher = Watcher(job, paths, lock)
        with suppress(KeyboardInterrupt), closing(iter_changes(paths)) as events:
            for changes in events:
                watcher.apply_changes(changes)
        watcher.flush_outputs()
    if watcher.scores:
        output_paths = map(get_result_path, filter(None, (job.options.output, job.options.report)))
        _logger.info(f"The last results are in {' and '.join(map(str, output_paths))}.")
    return watcher.scores


@dataclass
class _Step:
    """One part of an update. It fails and is retried independently of the others, and logs each error once."""

    description: str
    function: Callable[[], None]
    is_pending: bool = False
    _last_error_key: tuple[type, int | None] | None = None
    _retry_time: float = 0.0

    def run_if_due(self, is_fatal: Callable[[Exception], bool] = lambda error: False) -> None:
        if not self.is_pending or time.monotonic() < self._retry_time:
            return
        try:
            self.function()
        except (OSError, ValueError) as error:
            if is_fatal(error):
                raise
            self._handle_error(error)
            return
        self.is_pending = False
        if self._last_error_key:
            _logger.info(f"Updated {self.description} again.")
        self._last_error_key = None

    def _handle_error(self, error: Exception) -> None:
        # The text of one error may vary between attempts, for example with the name of the file being copied.
        error_key = (type(error), getattr(error, "errno", None))
        if isinstance(error, ReplaceError):
            message = f"{error.filename} {error.strerror}"
            self.is_pending = not error.is_edited  # The fallback file is up to date, and an edit does not go away.
        else:
            reason = str(error.__cause__ if isinstance(error, RecordAccessError) else error).rstrip(".")
            message = f"Cannot update {self.description}: {reason}. Trying again until it succeeds."
        if error_key != self._last_error_key:
            _logger.warning(message)
        self._last_error_key = error_key
        if self.is_pending:
            self._retry_time = time.monotonic() + _RETRY_INTERVAL_SECONDS


class Watcher:
    """Decides at each poll which steps of a scoring job to run.

    Attributes
    ----------
    scores : Scores
        The result of the last round that had any readable file.
    """

    def __init__(self, job: ScoringJob, paths: list[Path], lock: WatchLock) -> None:
        assert job.watch_state and job.options.output
        self.scores = Scores([], [], Counter(), 0)
        self._job = job
        self._state = job.watch_state
        self._lock = lock
        self._file_index = FileIndex(paths, job.options.output_paths)
        self._metadata_signature = _get_table_signature(job.options.metadata)
        self._unavailable_roots: set[str] = set()
        self._has_new_input = False
        self._has_skipped_cards = False
        self._next_retry_time = 0.0
        self._next_expiry_time = time.monotonic() + _EXPIRY_INTERVAL_SECONDS
        record_description = f"the run record {get_record_path(job.options.output)}"
        self._scoring_step = _Step(f"the scores and {record_description}", self._score_files)
        self._expiry_step = _Step(record_description, job.expire_missing_files)
        self._table_step = _Step("the table", lambda: job.write_table(self.scores))
        self._page_step = _Step("the review page", self._write_page)
        self._copy_step = _Step("the copies", lambda: job.export_files(self.scores))

    def apply_changes(self, changes: Changes) -> None:
        """Score the changed files and update the outputs. A step that fails is retried at a later call."""
        self._has_new_input |= self._file_index.apply_changes(changes.paths, changes.needs_rescan)
        self._has_new_input |= self._poll_metadata()
        self._has_new_input |= self._job.poll_index()
        self._log_unavailable_roots()
        if time.monotonic() > self._next_expiry_time:
            self._next_expiry_time = time.monotonic() + _EXPIRY_INTERVAL_SECONDS
            self._expiry_step.is_pending = True
        self._expiry_step.run_if_due()
        if self._file_index.is_unavailable:
            return

        is_retry_due = self._state.has_pending_retries and time.monotonic() > self._next_retry_time
        self._scoring_step.is_pending = self._has_new_input or is_retry_due
        self._scoring_step.run_if_due(self._is_startup_error)
        self._table_step.run_if_due()
        # A file that is stable at the next poll must not wait for the thumbnails of older photos.
        self._has_skipped_cards = self._file_index.has_pending_files and not self._has_skipped_cards
        self._page_step.is_pending |= self._job.has_pending_cards and not self._has_skipped_cards
        self._page_step.run_if_due()
        if not self._job.has_backlog:  # A selection such as `top` is provisional until the backlog is scored.
            self._copy_step.run_if_due()

    def flush_outputs(self) -> None:
        """Write the outputs that are out of date, with all cards. An error is raised, as there is no later retry."""
        if self._file_index.is_unavailable:
            return
        if self._page_step.is_pending or self._job.has_pending_cards:
            self._job.write_report(self.scores)
        for step in (self._table_step, self._copy_step):
            if step.is_pending:
                step.function()

    def _score_files(self) -> None:
        self._lock.acquire()  # The lock file is lost if the output's drive was disconnected.
        scores = self._job.score_files(list(self._file_index.iter_entries()))
        if scores is not None and (self._has_new_input or scores.statuses != self.scores.statuses):
            self.scores = scores
            for step in (self._table_step, self._page_step, self._copy_step):
                step.is_pending = True
            counts = f"{scores.statuses[OK]:,} scored, {len(scores.failed):,} failed"
            _logger.info(f"{time.strftime('%X')}: {counts}. Watching; Ctrl-C ends it.")
        elif scores is None and self._has_new_input:
            _logger.warning(f"Found no images, so {self._job.options.output} is unchanged. Watching; Ctrl-C ends it.")
        self._has_new_input = self._job.has_backlog
        self._next_retry_time = time.monotonic() + _RETRY_INTERVAL_SECONDS

    def _write_page(self) -> None:
        self._job.write_report(self.scores, 0 if self._job.has_backlog else _CARD_TIMEOUT_SECONDS)

    def _is_startup_error(self, error: Exception) -> bool:
        """Return whether the job has never run, for a reason other than a full disk."""
        return self._state.round_count == 0 and not isinstance(error, RecordAccessError)

    def _poll_metadata(self) -> bool:
        """Return whether the metadata table has changed. Events would stop once it is replaced by a rename."""
        previous_signature = self._metadata_signature
        self._metadata_signature = _get_table_signature(self._job.options.metadata)
        return self._metadata_signature != previous_signature

    def _log_unavailable_roots(self) -> None:
        roots = self._file_index.unavailable_roots
        for root in sorted(roots - self._unavailable_roots):
            _logger.warning(
                f"All files of {root or 'the input'} have disappeared; is a drive disconnected? "
                "Their rows are kept until a file appears there."
            )
        self._unavailable_roots = set(roots)


def _get_table_signature(table: TableSource | None) -> tuple[int, ...] | None:
    if not isinstance(table, str | os.PathLike):
        return None
    try:
        status = os.stat(table)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
