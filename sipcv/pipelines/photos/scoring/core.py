"""`score_sources`, the implementation of both `sipcv.score` and `sipcv.pipelines.photos.score`."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from sipcv.io.files.discovery import FileEntry
from sipcv.io.files.text import escape_unprintable
from sipcv.io.storage.run_record import RETENTION_DAYS, RunRecord, get_photo_id
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.execution.resume import ResumeKey, ResumeState, make_file_key
from sipcv.pipelines._shared.execution.runner import run_batch
from sipcv.pipelines._shared.execution.tasks import OK
from sipcv.pipelines._shared.model_loading import compute_model_digest
from sipcv.pipelines._shared.sources import Source
from sipcv.pipelines.photos.scoring.grouping import assign_groups
from sipcv.pipelines.photos.scoring.plan import ScoringPlan
from sipcv.pipelines.photos.scoring.rows import ScoredSource, build_row, compute_scores, compute_video_peaks
from sipcv.pipelines.photos.scoring.scorer import PhotoScorer
from sipcv.pipelines.photos.scoring.state import WatchState, compute_round_size


class ScoringResult(NamedTuple):
    """One item per source, in input order, and the number of first-stage results read from the run record."""

    items: list[ScoredSource]
    resumed_count: int


def score_sources(
    sources: Iterable[Source],
    plan: ScoringPlan,
    config: ExecutionConfig,
    record: RunRecord | None = None,
    watch_state: WatchState | None = None,
) -> ScoringResult:
    """Score the sources, group near-duplicates, and rerank the best if ``plan`` has a reranker.

    Parameters
    ----------
    sources : iterable of FileEntry or image
        Without a ``record``, an iterator is consumed lazily, and its images are retained only for reranking.
    plan : ScoringPlan
        The models and concepts.
    config : ExecutionConfig
        The threads, device, scheduler and progress callback.
    record : RunRecord, optional
        Supplies the results and group numbers of earlier runs, and stores the new ones.
    watch_state : WatchState, optional
        The results of previous rounds. It requires a ``record``, and all sources must be files.

    Returns
    -------
    ScoringResult
        The items, in input order. Files that ``watch_state`` is retrying are omitted.
    """
    if watch_state:
        assert record
        items, resumed_count = _run_watch_round(cast(list[FileEntry], list(sources)), plan, config, record, watch_state)
    else:
        items, resumed_count = _run_first_stage(sources, plan, config, record)
        if record:
            record.prune_arrivals()
    if plan.reranker:
        _rerank_items(items, plan.reranker, plan, config, record)
    return ScoringResult(items, resumed_count)


def _run_first_stage(
    sources: Iterable[Source],
    plan: ScoringPlan,
    config: ExecutionConfig,
    record: RunRecord | None,
    is_incremental: bool = False,
) -> ScoringResult:
    retained_sources: list[Source | None] = []
    if record or isinstance(sources, Sequence):
        sources = list(sources)  # The resume keys and the progress total require the complete list.
        retained_sources.extend(sources)
    else:
        sources = _retain_sources(sources, retained_sources, retain_images=plan.reranker is not None)
    keys = make_resume_keys(retained_sources) if record else []
    resume = ResumeState(record, keys, detect_crashes=True, is_incremental=is_incremental) if record else None
    if resume:
        _warn_missing_files(resume.missing_names)
    results = run_batch(plan.scorer, sources, config, plan.scorer.batch_size, resume)
    fingerprints = [result.extra for result in results if result.status == OK]

    # The results and keys are popped, so that their memory is reused for the rows.
    items = []
    for source in reversed(retained_sources):
        result = results.pop()
        key = keys.pop() if keys else None
        photo_id = get_photo_id(key[1]) if key else ""
        row = build_row(plan, source, result)
        video_peaks = compute_video_peaks(result.values, plan)
        items.append(ScoredSource(source, sys.intern(result.status), row, photo_id, video_peaks=video_peaks))
    items.reverse()

    resumed_count = len(resume.cached_outcomes) if resume else 0
    del resume  # Release the cached results before grouping, which needs the most memory.
    assign_groups([item for item in items if item.status == OK], fingerprints, record)
    return ScoringResult(items, resumed_count)


def _run_watch_round(
    entries: list[FileEntry], plan: ScoringPlan, config: ExecutionConfig, record: RunRecord, state: WatchState
) -> ScoringResult:
    """Run the first stage on the new files, and mark the results of the files that no longer exist as missing."""
    is_first_round = state.round_count == 0
    missing_entries = state.find_missing(entries)
    record.mark_missing([os.path.join(os.getcwd(), entry.path) for entry in missing_entries])
    uncached_entries = state.select_uncached(entries)
    new_entries = uncached_entries if is_first_round else _select_round_entries(uncached_entries, record, state)
    new_items, resumed_count = _run_first_stage(new_entries, plan, config, record, is_incremental=not is_first_round)
    if missing_entries or is_first_round:
        record.prune_arrivals()
    record.commit_changes()  # If the disk is full, `state` stays unchanged and the next round repeats this one.
    state.has_backlog = len(new_entries) < len(uncached_entries)
    if missing_entries:
        missing_paths = {entry.path for entry in missing_entries}.difference(entry.path for entry in entries)
        _warn_missing_files(sorted(missing_paths))
    state.evict_results(missing_entries)
    state.finish_round(new_items)
    return ScoringResult(state.get_results(entries), resumed_count)


def _warn_missing_files(paths: Sequence[str]) -> None:
    if paths:
        logging.getLogger("sipcv").warning(
            f"Files that were scored earlier are missing: {len(paths):,}, such as {escape_unprintable(paths[0])}. "
            f"New results omit their rows; the run record keeps them for {RETENTION_DAYS} days."
        )


def _select_round_entries(entries: list[FileEntry], record: RunRecord, state: WatchState) -> list[FileEntry]:
    """Return the recorded and retried files and the last of the others, so that a new photo waits for no batch."""
    untried = [entry for entry in entries if not state.is_retrying(entry)]
    unrecorded = [entry for entry in untried if not record.has_item(os.path.join(os.getcwd(), entry.path))]
    round_size = compute_round_size(len(unrecorded))
    deferred_entries = set(unrecorded[:-round_size])
    return [entry for entry in entries if entry not in deferred_entries]


def _rerank_items(
    items: list[ScoredSource],
    reranker: PhotoScorer,
    plan: ScoringPlan,
    config: ExecutionConfig,
    record: RunRecord | None,
) -> None:
    """Replace the best ``items`` with rescored copies. The originals, which watch mode caches, are not modified."""
    scored_indices = [index for index, item in enumerate(items) if item.status == OK]
    scored_indices.sort(key=lambda index: -items[index].row[plan.sort_concept])
    best_indices = scored_indices[: plan.rerank_count]
    sources = [cast(Source, items[index].source) for index in best_indices]
    resume = None
    if record:
        rerank_record = record.open_second_stage(plan.format_record_identity(compute_model_digest("deep")))
        resume = ResumeState(rerank_record, make_resume_keys(sources), detect_crashes=True)
    results = run_batch(reranker, sources, config, reranker.batch_size, resume)
    for index, result in zip(best_indices, results, strict=True):
        if result.status == OK:
            row = items[index].row | compute_scores(result.values, plan) | {"model": "deep"}
            items[index] = replace(items[index], row=row, video_peaks=compute_video_peaks(result.values, plan))


def _retain_sources(sources: Iterable[Source], retained: list[Source | None], retain_images: bool) -> Iterator[Source]:
    """Yield ``sources`` and append each to ``retained``, with None for an in-memory image unless ``retain_images``."""
    for source in sources:
        retained.append(source if retain_images or isinstance(source, FileEntry) else None)
        yield source


def make_resume_keys(sources: Iterable[Source | None]) -> list[ResumeKey]:
    return [make_file_key(source) if isinstance(source, FileEntry) else None for source in sources]
