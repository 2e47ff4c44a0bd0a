"""One round of a scoring job: score, rank, select, join metadata, and write the outputs."""

import logging
import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from sipcv.io.files.archives import close_archives
from sipcv.io.files.discovery import FileEntry
from sipcv.io.media.geotags import GEOTAG_COLUMNS
from sipcv.io.storage.run_record import RunMetadata, RunRecord, get_record_path, open_record
from sipcv.io.storage.watch_lock import get_lock_path
from sipcv.io.tables.columns import METADATA_COLUMNS
from sipcv.io.tables.table import TableSource
from sipcv.io.tables.writers import Row, make_unique_names
from sipcv.networks._native.mobilenet import get_program
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.execution.tasks import OK, OTHER, SKIPPED
from sipcv.pipelines._shared.metadata import MetadataReader
from sipcv.pipelines._shared.model_loading import BUNDLED_MODELS, compute_model_digest
from sipcv.pipelines._shared.output_checks import COLLECTED_POSTS_OUTPUT, is_output_of_type
from sipcv.pipelines._shared.output_schemas import INDEX_COLUMNS
from sipcv.pipelines._shared.sources import Source
from sipcv.pipelines.photos.encoders.classical import JointEncoder
from sipcv.pipelines.photos.results import BEFORE_SINCE_COLUMN, Scores
from sipcv.pipelines.photos.scoring.core import ScoringResult, score_sources
from sipcv.pipelines.photos.scoring.earlier_copies import EarlierCopyFinder, SearchOutcome
from sipcv.pipelines.photos.scoring.export import PhotoExporter
from sipcv.pipelines.photos.scoring.plan import ScoringPlan
from sipcv.pipelines.photos.scoring.provenance import annotate_items
from sipcv.pipelines.photos.scoring.ranking import find_excluded_duplicates, rank_rows, select_rows
from sipcv.pipelines.photos.scoring.rows import ScoredSource, add_geotags, build_columns
from sipcv.pipelines.photos.scoring.state import WatchState
from sipcv.pipelines.photos.video_peaks import make_video_key

if TYPE_CHECKING:
    from sipcv.pipelines.photos.review.page import ReviewPageWriter

_MAX_LISTED_SKIPPED_FILES = 1000  # On the review page.
_SKIP_REASONS = {OTHER: "not an image", SKIPPED: "a video, which requires the clips extra"}


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """The options of `score` that control the selection and output of rows."""

    output: Path | None
    report: Path | None
    copy_to: Path | None
    top: int | None
    min_score: float | None
    distinct: bool
    gps: bool
    metadata: TableSource | None
    index: Path | None
    since: str | None
    watch: bool

    @property
    def output_paths(self) -> list[Path]:
        """The files and directories that the run writes, and the index, all of which file discovery must skip."""
        paths = [path for path in (self.output, self.report, self.copy_to, self.index) if path]
        if self.output:
            record_path = get_record_path(self.output)
            paths += [Path(f"{record_path}{suffix}") for suffix in ("", "-wal", "-journal")]
            paths.append(get_lock_path(self.output))
        return paths

    @property
    def provenance_columns(self) -> list[str]:
        return [*([BEFORE_SINCE_COLUMN] if self.since else []), *(INDEX_COLUMNS if self.index else ())]

    @property
    def has_selection(self) -> bool:
        return self.distinct or self.top is not None or self.min_score is not None

    @property
    def has_geotags(self) -> bool:
        return self.gps or (self.output is not None and self.output.suffix.lower() == ".geojson")


class ScoringJob:
    """Scores sources and writes the outputs. Watch mode runs many rounds of one job."""

    def __init__(
        self,
        plan: ScoringPlan,
        options: OutputOptions,
        config: ExecutionConfig,
        metadata_reader: MetadataReader | None = None,
    ) -> None:
        self.options = options
        self._metadata_reader = metadata_reader
        self._post_readers: dict[str, MetadataReader | None] = {}
        self.watch_state = WatchState() if options.watch else None
        self._plan = plan
        self._config = config
        self._model_digest = compute_model_digest(plan.model)
        self._exporter = PhotoExporter(options.copy_to) if options.copy_to else None
        self._page_writer: ReviewPageWriter | None = None
        self._entries: list[FileEntry] = []  # Those of the last round.
        self._copy_finder = EarlierCopyFinder(options.index, config, options.watch) if options.index else None

    @property
    def has_backlog(self) -> bool:
        """Whether the last round of a watch left files to the next, for scoring or for the search of the index."""
        return any(stage.has_backlog for stage in (self.watch_state, self._copy_finder) if stage)

    @property
    def has_pending_cards(self) -> bool:
        """Whether the last review page lacks thumbnails because of its ``card_timeout``."""
        return self._page_writer is not None and self._page_writer.has_pending_cards

    def poll_index(self) -> bool:
        """Return whether the ``index`` has changed since the last call."""
        return self._copy_finder is not None and self._copy_finder.poll_index()

    def run_once(self, sources: Sequence[Source]) -> Scores:
        """Score ``sources``, write the output table and copy the selected files."""
        output = self.options.output
        if not (sources or (output and get_record_path(output).exists())):
            return Scores([], [], Counter(), 0)
        with _close_archives_on_exit(), self._open_record() if output else nullcontext() as record:
            result = self._score_sources(sources, record)
            scores = self._build_scores(result, record)
            if self._would_discard_table(result):
                if scores.failed:
                    first_row = scores.failed[0]
                    raise ValueError(f"{first_row['file']}: {first_row['error']}; {output} is unchanged")
            elif output and record and any(item.row for item in result.items):
                scores.write(output)
                record.write_metadata(output, scores.run_metadata)
            self.export_files(scores)
        return scores

    def score_files(self, entries: Sequence[FileEntry]) -> Scores | None:
        """Run one round of a watch, without its outputs. Return None if the existing table must be left unchanged."""
        with _close_archives_on_exit():
            with self._open_record() as record:
                result = self._score_sources(entries, record)
            return None if self._would_discard_table(result) else self._build_scores(result)

    def write_table(self, scores: Scores) -> None:
        assert self.options.output
        scores.write(self.options.output)
        with self._open_record() as record:
            record.write_metadata(self.options.output, scores.run_metadata)

    def export_files(self, scores: Scores) -> None:
        if self._exporter and (scores.statuses[OK] or scores.failed):
            with _close_archives_on_exit():
                scores.copied = self._exporter.export_rows(scores, self._entries, self._plan.sort_concept)

    def expire_missing_files(self) -> None:
        """Start or end the retention period of each recorded file, and erase the expired ones."""
        assert self.options.output
        if get_record_path(self.options.output).exists():
            with _close_archives_on_exit(), self._open_record() as record:
                record.update_missing(())

    def write_report(self, scores: Scores, card_timeout: float = math.inf) -> None:
        """Write the review page. Cards that are not rendered within ``card_timeout`` seconds have no thumbnail."""
        if self._page_writer:
            self._page_writer.has_pending_cards &= bool(scores)
        if not (self.options.report and scores):
            return
        # Imported lazily, to keep the start-up of runs without a report fast.
        from sipcv.pipelines.photos.review.inputs import ReviewInput
        from sipcv.pipelines.photos.review.page import ReviewPageWriter

        if self._page_writer is None:
            self._page_writer = ReviewPageWriter()
        self._page_writer.card_timeout = card_timeout
        review_input = ReviewInput.from_rows(scores, self.options.report, source_path=self.options.output)
        self._page_writer.write_page(review_input, self.options.report, self._config.disable_progress())

    def _open_record(self) -> AbstractContextManager[RunRecord]:
        assert self.options.output
        identity = self._plan.format_record_identity(self._model_digest)
        return open_record(self.options.output, identity, has_watch_lock=self.options.watch)

    def _score_sources(self, sources: Sequence[Source], record: RunRecord | None) -> ScoringResult:
        with ThreadPoolExecutor(1) as executor:
            encoder = self._plan.scorer.model.encoder
            if isinstance(encoder, JointEncoder):
                # Pack the networks' weights in the background, while the kernels load for the first photo.
                for network in encoder.networks:
                    executor.submit(get_program, network)
            return score_sources(sources, self._plan, self._config, record, self.watch_state)

    def _would_discard_table(self, result: ScoringResult) -> bool:
        """Return whether the output exists and no image is accessible, as when a drive is disconnected."""
        output = self.options.output
        if not (output and output.exists() and output.stat().st_size):
            return False
        sources = (item.source for item in result.items if item.row)
        return all(isinstance(source, FileEntry) and source.error for source in sources)

    def _build_scores(self, result: ScoringResult, record: RunRecord | None = None) -> Scores:
        options = self.options
        sort_concept = self._plan.sort_concept
        items = [item for item in result.items if item.row]
        rows = [item.row for item in items]
        statuses = Counter(item.status for item in result.items)
        skipped_files = [
            (item.source.path, _SKIP_REASONS[item.status])
            for item in result.items
            if not item.row and isinstance(item.source, FileEntry)
        ]

        selected_rows = rank_rows(rows, sort_concept)
        excluded_counts = None
        if options.has_selection:
            selected_rows = select_rows(selected_rows, sort_concept, options.top, options.min_score, options.distinct)
            excluded_counts = {"scored": statuses[OK] - len(selected_rows), "failed": len(rows) - statuses[OK]}

        extra_columns = []
        if options.watch:
            extra_columns += ["photo_id", "first_seen"]
            for item in items:
                item.row["photo_id"] = item.photo_id or None
                item.row["first_seen"] = item.first_seen
        duplicates = find_excluded_duplicates(selected_rows, rows) if options.has_selection else []
        if options.has_geotags:
            add_geotags(selected_rows, self._config.jobs)
        columns = []
        duplicate_times: dict[str, str] = {}
        if rows or options.watch:
            tables = self._find_metadata_tables([path for path, _ in skipped_files])
            joined_rows = selected_rows + duplicates
            extra_columns += self._join_metadata(joined_rows, rows, tables)
            if options.since or options.index or duplicates:
                items_by_row_id = {id(item.row): item for item in items}
                joined_items = [
                    replace(items_by_row_id[id(row)], row=joined_row)
                    for row, joined_row in zip(selected_rows + duplicates, joined_rows, strict=True)
                ]
                outcomes = self._search_index(joined_items, record)
                selected_rows, duplicate_times = annotate_items(
                    joined_items, len(selected_rows), options.since, outcomes, self._config.jobs
                )
            else:
                selected_rows = joined_rows
            extra_columns += options.provenance_columns
            columns = build_columns(self._plan, rows, extra_columns)

        scores = Scores(selected_rows, columns, statuses, result.resumed_count)
        scores.failed = [row for row in (rows if options.has_selection else selected_rows) if row["status"] != OK]
        scores.run_metadata = self._build_run_metadata(excluded_counts, skipped_files, duplicate_times)
        self._entries = [item.source for item in items if isinstance(item.source, FileEntry)]
        scores.first_seen = {item.photo_id: item.first_seen for item in items if item.first_seen}
        scores.video_peaks = {
            make_video_key(item.row["file"], item.video_peaks): item.video_peaks for item in items if item.video_peaks
        }
        return scores

    def _search_index(self, items: list[ScoredSource], record: RunRecord | None) -> list[SearchOutcome] | None:
        if self._copy_finder is None:
            return None
        # A watch locks the run record only while it needs it, so that `report` can read it in between.
        with self._open_record() if self.options.watch else nullcontext(record) as open_run_record:
            return self._copy_finder.search_items(items, open_run_record)

    def _build_run_metadata(
        self,
        excluded_counts: dict[str, int] | None,
        skipped_files: list[tuple[str, str]],
        duplicate_times: dict[str, str],
    ) -> RunMetadata:
        model_name = self._plan.model_name
        return RunMetadata(
            model=model_name if model_name in BUNDLED_MODELS else os.path.realpath(model_name),
            model_digest=self._model_digest,
            thresholds=self._plan.thresholds,
            rules=self._plan.rules,
            sort_concept=self._plan.sort_concept,
            excluded_counts=excluded_counts,
            skipped_files=skipped_files[:_MAX_LISTED_SKIPPED_FILES],
            skipped_count=len(skipped_files),
            since=self.options.since,
            duplicate_times=duplicate_times,
        )

    def _find_metadata_tables(self, skipped_paths: list[str]) -> list[MetadataReader]:
        """Return the outputs of `posts collect` among the inputs, followed by the ``metadata`` option."""
        candidates = [path for path in skipped_paths if os.path.basename(path) == "posts.csv" and os.path.isfile(path)]
        self._post_readers = {
            path: self._post_readers.get(path) or self._open_post_reader(path)
            for path in candidates
            if is_output_of_type(Path(path), COLLECTED_POSTS_OUTPUT)
        }
        tables = list(filter(None, self._post_readers.values()))
        if self._metadata_reader:
            tables.append(self._metadata_reader)
        return tables

    def _join_metadata(self, selected_rows: list[Row], all_rows: list[Row], tables: list[MetadataReader]) -> list[str]:
        """Join ``tables`` to ``selected_rows`` and return the names of the location, time and text columns.

        A table overrides a file's geotag. Rows are replaced with copies, because watch mode caches the originals and
        a table may change between rounds.
        """
        keys = set(GEOTAG_COLUMNS) if self.options.has_geotags else set()
        if self.options.since:
            keys.add("time")
        if tables:
            keys |= {"time", "text"}
            if self.options.has_geotags or self.options.metadata is not None:
                keys.add("place")
        ordered_keys = [key for key in METADATA_COLUMNS if key in keys]
        column_names = make_unique_names(ordered_keys, self._plan.thresholds, "source_")
        for table in tables:
            metadata_by_path = table.join_photos([row["file"] for row in all_rows if row["file"]])
            for index, row in enumerate(selected_rows):
                metadata = metadata_by_path.get(row["file"])
                if metadata is not None:
                    values = {
                        column_names[key]: value
                        for key, value in metadata.values.items()
                        if key in keys and not (key in metadata.fallback_keys and row.get(key) is not None)
                    }
                    selected_rows[index] = row | values
        return list(column_names.values())

    def _open_post_reader(self, path: str) -> MetadataReader | None:
        """Return None if the table is unreadable, as while `posts collect` writes it. That is reported once."""
        try:
            return MetadataReader(path, has_shared_photos=True)
        except (OSError, ValueError) as error:
            if path not in self._post_readers:
                logging.getLogger("sipcv").warning(f"Skipped a table of posts: {error}")
            return None


@contextmanager
def _close_archives_on_exit() -> Iterator[None]:
    try:
        yield
    finally:
        close_archives()
