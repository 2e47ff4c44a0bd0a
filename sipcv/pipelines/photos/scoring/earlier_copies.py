"""The search of an index for the scored photos, and the choice of each photo's earlier copy among its matches."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

from sipcv.io.files.discovery import FileEntry
from sipcv.io.storage.index_file import IndexedPhoto, open_index
from sipcv.io.storage.run_record import RunRecord, TaskResult
from sipcv.io.tables.writers import Row
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.execution.resume import ResumeState
from sipcv.pipelines._shared.execution.runner import run_batch
from sipcv.pipelines._shared.execution.tasks import ERROR, OK
from sipcv.pipelines._shared.sources import Source
from sipcv.pipelines.photos.capture_times import CaptureTime, is_before, parse_capture_times
from sipcv.pipelines.photos.results import (
    EARLIER_COPY_COLUMN,
    EARLIER_COPY_ID_COLUMN,
    EARLIER_COPY_TIME_COLUMN,
    INDEX_SEARCH_COLUMN,
    LATER_MATCH,
    MATCH,
    NO_MATCH,
    NOT_SEARCHED,
)
from sipcv.pipelines.photos.scoring.core import make_resume_keys
from sipcv.pipelines.photos.scoring.rows import ScoredSource
from sipcv.pipelines.photos.scoring.state import compute_round_size
from sipcv.pipelines.retrieval.search import PhotoSearcher

_MAX_MATCHES = 10  # The best matches may all be later than the photo.


class SearchOutcome(NamedTuple):
    """The indexed photos that match one photo, best first, or the reason why it was not searched."""

    matches: tuple[IndexedPhoto, ...] = ()
    failure: str = ""
    is_transient: bool = False


_PENDING_OUTCOME = SearchOutcome(failure="the search is pending")


class EarlierCopyFinder:
    """Searches an index for scored photos. In watch mode, it keeps the outcomes until the index changes.

    Attributes
    ----------
    has_backlog : bool
        Whether the last round left photos to the next.
    """

    def __init__(self, index_path: Path, config: ExecutionConfig, is_watching: bool) -> None:
        self.has_backlog = False
        self._index_path = index_path
        self._config = config
        self._is_watching = is_watching
        self._round_count = 0
        self._index_state = self._read_index_state()
        self._identity = PhotoSearcher(index_path, _MAX_MATCHES).identity  # Rejects an invalid index before scoring.
        self._outcomes: dict[FileEntry, SearchOutcome] = {}
        self._stale_entries: set[FileEntry] = set()  # Their outcomes are from an earlier state of the index.

    def poll_index(self) -> bool:
        """Return whether the index has changed since the last call."""
        previous_state = self._index_state
        self._index_state = self._read_index_state()
        return self._index_state != previous_state

    def search_items(self, items: Sequence[ScoredSource], record: RunRecord | None) -> list[SearchOutcome]:
        """Return the outcome of each item. Results in ``record`` are reused while the index is unchanged."""
        sources = [cast(Source, item.source) for item in items if not _get_exclusion_reason(item)]
        if self._is_watching:
            outcomes = iter(self._run_watch_round(cast(list[FileEntry], sources), record))
        else:
            outcomes = iter(self._search_sources(PhotoSearcher(self._index_path, _MAX_MATCHES), sources, record))
        reasons = map(_get_exclusion_reason, items)
        return [SearchOutcome(failure=reason) if reason else next(outcomes) for reason in reasons]

    def _read_index_state(self) -> str | None:
        try:
            return open_index(os.path.abspath(self._index_path)).identity
        except (OSError, ValueError):
            return None

    def _run_watch_round(self, entries: list[FileEntry], record: RunRecord | None) -> list[SearchOutcome]:
        self.has_backlog = False
        self._outcomes = {entry: self._outcomes[entry] for entry in entries if entry in self._outcomes}
        self._stale_entries &= self._outcomes.keys()
        try:
            searcher = PhotoSearcher(self._index_path, _MAX_MATCHES)
        except (OSError, ValueError) as error:  # New photos must still be scored.
            logging.getLogger("sipcv").warning(f"New photos are not searched until `index` is readable: {error}")
            return self._get_outcomes(entries, SearchOutcome(failure="the index is unreadable"))
        if searcher.identity != self._identity:
            self._identity = searcher.identity
            self._stale_entries = set(self._outcomes)

        due_entries = [entry for entry in entries if entry not in self._outcomes]
        due_entries += [entry for entry in entries if entry in self._stale_entries]
        round_size = len(due_entries)
        if self._round_count:  # A new photo must not wait until all others have been searched again.
            round_size = compute_round_size(len(due_entries))
        failed_entries = [entry for entry, outcome in self._outcomes.items() if outcome.is_transient]
        round_entries = list(dict.fromkeys(due_entries[:round_size] + failed_entries))
        self._outcomes.update(zip(round_entries, self._search_sources(searcher, round_entries, record), strict=True))
        self._stale_entries.difference_update(round_entries)
        self.has_backlog = len(due_entries) > round_size
        self._round_count += 1
        return self._get_outcomes(entries, _PENDING_OUTCOME)

    def _get_outcomes(self, entries: list[FileEntry], default: SearchOutcome) -> list[SearchOutcome]:
        """Return the cached outcomes. A stale one is valid only if it has matches, since the index may have grown."""
        outcomes = []
        for entry in entries:
            outcome = self._outcomes.get(entry, default)
            outcomes.append(default if entry in self._stale_entries and not outcome.matches else outcome)
        return outcomes

    def _search_sources(
        self, searcher: PhotoSearcher, sources: Sequence[Source], record: RunRecord | None
    ) -> list[SearchOutcome]:
        if not sources:
            return []
        resume = None
        if record:
            search_record = record.open_index_search(searcher.identity)
            keys = make_resume_keys(sources)
            resume = ResumeState(search_record, keys, detect_crashes=True, is_incremental=self._round_count > 0)
        results = run_batch(searcher, sources, self._config, searcher.batch_size, resume)
        return [_convert_result(searcher, result) for result in results]


def build_index_cells(outcome: SearchOutcome, time: CaptureTime | None) -> Row:
    """Return the cells of `INDEX_COLUMNS`. The earlier copy is the best match not known to be later than ``time``."""
    photo = next((photo for photo in outcome.matches if not _is_later(photo, time)), None)
    if photo:
        summary = MATCH
    elif outcome.failure:
        summary = f"{NOT_SEARCHED}: {outcome.failure}"
    else:
        summary = LATER_MATCH if outcome.matches else NO_MATCH
    return {
        EARLIER_COPY_COLUMN: photo.path if photo else None,
        EARLIER_COPY_TIME_COLUMN: photo.capture_time if photo else None,
        EARLIER_COPY_ID_COLUMN: photo.content_digest if photo else None,
        INDEX_SEARCH_COLUMN: summary,
    }


def _is_later(photo: IndexedPhoto, time: CaptureTime | None) -> bool:
    [indexed_time] = parse_capture_times([photo.capture_time])
    return bool(indexed_time and is_before(time, min(indexed_time.readings)))


def _get_exclusion_reason(item: ScoredSource) -> str:
    if item.status != OK:
        return "it was not scored"
    return "it is a video" if item.row.get("seconds") is not None else ""


def _convert_result(searcher: PhotoSearcher, result: TaskResult) -> SearchOutcome:
    if result.status != OK:
        return SearchOutcome(failure=result.values.get("error", "not an image"), is_transient=result.status == ERROR)
    return SearchOutcome(tuple(match.photo for match in searcher.get_matches(result)))
