"""Assembly of the review page's data: the best photos of each concept, their duplicates, the failures and the map."""

import itertools
import logging
import math
import os
import re
import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from sipcv.io.files.archives import close_archives, get_outermost_path
from sipcv.io.files.discovery import compute_content_digest
from sipcv.io.files.text import escape_formula, escape_unprintable
from sipcv.io.media.geotags import read_geotag
from sipcv.io.storage.run_record import RunMetadata
from sipcv.io.tables.table import Table
from sipcv.io.tables.writers import Row
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.execution.resume import compute_digest
from sipcv.pipelines._shared.execution.runner import iter_results
from sipcv.pipelines._shared.execution.tasks import OK
from sipcv.pipelines._shared.metadata import extract_metadata
from sipcv.pipelines._shared.model_loading import compute_model_digest
from sipcv.pipelines._shared.path_resolution import resolve_path, resolve_table_paths
from sipcv.pipelines.photos.encoders.deep import DeepEncoder
from sipcv.pipelines.photos.model.ontology import BUILT_IN_RULES
from sipcv.pipelines.photos.model.photo_model import PhotoModel, load_photo_model
from sipcv.pipelines.photos.review.brief_photos import (
    BriefTable,
    build_brief_data,
    count_flagged_groups,
    select_unranked_groups,
)
from sipcv.pipelines.photos.review.cards import LARGE_AREA, MEDIUM_AREA, SMALL_AREA, CardSpec, render_card
from sipcv.pipelines.photos.review.inputs import ReviewInput, extract_scores, get_optional_strings
from sipcv.pipelines.photos.review.map_overlay import MapLayers, build_map_data
from sipcv.pipelines.photos.review.provenance import build_provenance
from sipcv.pipelines.photos.review.version_image import render_versioned_page
from sipcv.pipelines.photos.review.video_views import build_video_views

MAX_THUMBNAILS = 5000
DEFAULT_TOP = 400
_MAX_LISTED_FAILURES = 1000
_MAX_DUPLICATES_PER_CARD = 12
_MAX_DUPLICATES_PER_PAGE = 2000
_LARGE_THUMBNAILS_PER_CONCEPT = 24  # For a reviewer who has no access to the original files.
_PHOTO_ID_PATTERN = re.compile("[0-9a-f]{24}")
_THRESHOLD_STEPS = 100  # Of the page's slider.
_DEFAULT_THRESHOLD = 0.5
_RERANKED_OFFSET = 2  # Added to a score in [0, 1], it ranks a reranked row above all others.

Ranking = list[list[int]]
"""Groups of near-duplicates as lists of row indices. Both the groups and their rows are in descending score order."""


@dataclass
class ReviewPageWriter:
    """Writes review pages. It caches the cards of the last page, so that watch mode renders only new ones.

    Attributes
    ----------
    card_timeout : float
        No card is started after this many seconds of one write. The newest photos are rendered first.
    has_pending_cards : bool
        Whether the last write reached ``card_timeout``, so that another would add thumbnails.
    """

    top: int = DEFAULT_TOP
    gps: bool = False
    map_layers: MapLayers = field(default_factory=MapLayers)
    card_timeout: float = math.inf
    has_pending_cards: bool = field(default=False, init=False)
    _card_cache: dict[CardSpec, dict[str, Any]] = field(default_factory=dict, init=False)

    def write_page(self, review_input: ReviewInput, output: Path, config: ExecutionConfig) -> int:
        """Write the page to ``output``, and return its number of cards."""
        table = review_input.table
        run_metadata = review_input.run_metadata
        is_scored = [status == OK for status in table.get_categories("status")]
        scored_table = table.select_rows(is_scored)
        failed_table = table.select_rows([not flag for flag in is_scored])
        scores = extract_scores(scored_table, run_metadata)
        groups = _group_rows(scored_table)
        is_reranked = np.array([name == "deep" for name in get_optional_strings(scored_table, "model")], bool)
        model, heat_map_note = _load_heat_map_model(review_input, bool(is_reranked.any()))

        top = min(self.top, MAX_THUMBNAILS // len(scores))
        offsets = _RERANKED_OFFSET * is_reranked
        rankings = {name: _rank_groups(values + offsets, groups, top) for name, values in scores.items()}
        areas_by_row = _assign_thumbnail_areas(list(rankings.values()))
        photo_indices = {row_index: index for index, row_index in enumerate(sorted(areas_by_row))}
        shown_table = scored_table.select_rows([index in photo_indices for index in range(len(scored_table))])
        ranked_rows = {row_index for ranking in rankings.values() for group in ranking for row_index in group}
        ranked_groups = [group for group in groups if group[0] in ranked_rows]
        specs_by_row = _make_row_specs(scored_table, ranked_rows, areas_by_row, list(scores), review_input)
        provenance = build_provenance(scored_table, ranked_groups, specs_by_row, run_metadata, config.jobs)
        earlier_copies = [evidence["earlierCopy"] for evidence in provenance.groups if "earlierCopy" in evidence]
        copy_specs = [_make_earlier_copy_spec(copy["path"], copy["id"], table.path.parent) for copy in earlier_copies]
        specs = [specs_by_row[row_index] for row_index in photo_indices]
        unique_specs = list(dict.fromkeys(filter(None, specs + copy_specs)))
        self._update_card_cache(unique_specs, model, review_input.first_seen, config)
        for copy, spec in zip(earlier_copies, copy_specs, strict=True):
            copy["path"] = escape_unprintable(copy["path"])
            if spec:
                copy["url"] = _build_file_data(spec, {})["url"]
                copy |= self._card_cache.get(spec, {"isPending": True})
        evidence_indices = {row_index: index for index, group in enumerate(ranked_groups) for row_index in group}
        photos = self._build_photos(shown_table, specs, review_input.first_seen)
        for row_index, photo in zip(photo_indices, photos, strict=True):
            photo["scores"] = {name: values[row_index] for name, values in scores.items()}
            photo["provenanceIndex"] = evidence_indices[row_index]
            if row_index in provenance.times:
                photo.setdefault("time", provenance.times[row_index].iso_text)

        unranked_groups = select_unranked_groups(groups, ranked_rows, scores)
        unranked_rows = set(itertools.chain(*unranked_groups))
        unranked_specs = _make_row_specs(scored_table, unranked_rows, {}, list(scores), review_input)
        brief_table = BriefTable(scored_table, ranked_groups, unranked_groups, specs_by_row | unranked_specs)
        coordinates = [photo["coordinates"] for photo in photos if "coordinates" in photo]
        page_data = _build_run_data(review_input) | {
            "scoredCount": len(scored_table),
            "distinctCount": len(groups),
            "failedCount": len(failed_table),
            "failedFiles": _list_failures(failed_table),
            "heatMapNote": heat_map_note,
            "brief": build_brief_data(brief_table, provenance.summary["since"], run_metadata, self.gps, config.jobs),
            "map": build_map_data(coordinates, self.map_layers),
            "concepts": _build_concepts(scores, groups, rankings, photo_indices, run_metadata),
            "photos": photos,
            "provenance": provenance.summary | {"groups": provenance.groups},
        }
        render_versioned_page(output, page_data)
        close_archives()
        return sum(area > SMALL_AREA for area in areas_by_row.values())

    def _build_photos(
        self, table: Table, specs: list[CardSpec | None], first_seen: dict[str, str]
    ) -> list[dict[str, Any]]:
        """Return the page data of each row, except for its scores."""
        photos = []
        for name, spec, metadata in zip(_get_file_names(table), specs, extract_metadata(table), strict=True):
            if spec and self.gps:
                geotag = read_geotag(spec.path)._asdict()
                metadata = {key: value for key, value in geotag.items() if value is not None} | metadata
            photo = _build_caption_data(name, metadata)
            if spec:
                photo |= _build_file_data(spec, first_seen)
                photo |= self._card_cache.get(spec, {"isPending": True})
            elif "text" in photo and not name:
                photo["id"] = compute_digest(photo["text"])
            photos.append(photo)
        missing_count = sum(
            bool(photo["name"]) and not photo.keys() & {"image", "stills", "isPending"} for photo in photos
        )
        if missing_count:
            logging.getLogger("sipcv").warning(
                f"{missing_count:,} of the photos could not be found as they were scored, and have no thumbnail."
            )
        return photos

    def _update_card_cache(
        self, specs: list[CardSpec], model: PhotoModel | None, first_seen: dict[str, str], config: ExecutionConfig
    ) -> None:
        """Render the cards that are not cached, until `card_timeout`, and evict those that are not in ``specs``."""
        new_specs = [spec for spec in specs if spec not in self._card_cache]
        new_specs.sort(key=lambda spec: (first_seen.get(spec.photo_id, ""), spec.area), reverse=True)
        deadline = time.monotonic() + self.card_timeout

        def render_before_deadline(spec: CardSpec) -> dict[str, Any] | None:
            is_due = spec is new_specs[0] or time.monotonic() < deadline
            return render_card(spec, model) if is_due else None

        with threadpool_limits(1):  # Heat maps call BLAS from the runner's threads.
            for spec, card in zip(new_specs, iter_results(render_before_deadline, new_specs, config), strict=True):
                if card is not None:
                    self._card_cache[spec] = card
        self.has_pending_cards = any(spec not in self._card_cache for spec in specs)
        self._card_cache = {spec: self._card_cache[spec] for spec in specs if spec in self._card_cache}


def _get_file_names(table: Table) -> list[str]:
    return table.get_raw_cells("file") if "file" in table else [""] * len(table)


def _group_rows(table: Table) -> list[list[int]]:
    """Return the row indices of each group of near-duplicates. A row without a group forms its own."""
    groups: dict[str | int, list[int]] = defaultdict(list)
    for row_index, group in enumerate(get_optional_strings(table, "group")):
        groups[group or row_index].append(row_index)
    return list(groups.values())


def _rank_groups(scores: NDArray[np.float64], groups: list[list[int]], top: int) -> Ranking:
    get_score = scores.tolist().__getitem__
    best_groups = sorted(groups, key=lambda group: max(map(get_score, group)), reverse=True)[:top]
    return [sorted(group, key=get_score, reverse=True) for group in best_groups]


def _assign_thumbnail_areas(rankings: list[Ranking]) -> dict[int, int]:
    """Return the thumbnail area of each row that is shown. The duplicates of the best groups take priority."""
    groups_by_rank = itertools.chain.from_iterable(itertools.zip_longest(*rankings))
    groups = [group for group in groups_by_rank if group]
    duplicates = dict.fromkeys(index for group in groups for index in group[1 : _MAX_DUPLICATES_PER_CARD + 1])
    areas = dict.fromkeys(itertools.islice(duplicates, _MAX_DUPLICATES_PER_PAGE), SMALL_AREA)
    for group in groups:
        areas[group[0]] = MEDIUM_AREA
    for ranking in rankings:
        for group in ranking[:_LARGE_THUMBNAILS_PER_CONCEPT]:
            areas[group[0]] = LARGE_AREA
    return areas


def _make_row_specs(
    table: Table, row_indices: set[int], areas_by_row: dict[int, int], concepts: list[str], review_input: ReviewInput
) -> dict[int, CardSpec | None]:
    """Return the card specifications of ``row_indices``. A duplicate without a thumbnail has an area of 0."""
    sorted_indices = sorted(row_indices)
    selected_table = table.select_rows([index in row_indices for index in range(len(table))])
    areas = [areas_by_row.get(index, 0) for index in sorted_indices]
    return dict(zip(sorted_indices, _make_card_specs(selected_table, areas, concepts, review_input), strict=True))


def _make_earlier_copy_spec(name: str, indexed_digest: str, directory: Path) -> CardSpec | None:
    """Return the card specification of an indexed file, or None if it is absent or its content has changed."""
    path = resolve_path(name, directory)
    if not path or compute_content_digest(path) != indexed_digest:
        return None
    return CardSpec(path, indexed_digest, MEDIUM_AREA, has_heat_maps=False)


def _make_card_specs(
    table: Table, areas: list[int], concepts: list[str], review_input: ReviewInput
) -> list[CardSpec | None]:
    """Return the card specification of each row, or None if its file is absent or is another photo."""
    paths = resolve_table_paths(table) if "file" in table else [None] * len(table)
    views = build_video_views(table, paths, concepts, review_input.run_metadata.sort_concept, review_input.video_peaks)
    specs = [
        CardSpec(path, compute_content_digest(path), area, row_views) if path else None
        for path, area, row_views in zip(paths, areas, views, strict=True)
    ]
    photo_ids = get_optional_strings(table, "photo_id")
    return [
        None if spec and _PHOTO_ID_PATTERN.fullmatch(photo_id) and photo_id != spec.photo_id else spec
        for spec, photo_id in zip(specs, photo_ids, strict=True)
    ]


def _build_caption_data(name: str, metadata: Row) -> dict[str, Any]:
    caption: dict[str, Any] = {"name": escape_unprintable(name)}
    for key in ("time", "place", "text"):
        if key in metadata:
            caption[key] = escape_unprintable(metadata[key], keep="\n")
    if "latitude" in metadata:
        caption["coordinates"] = (metadata["longitude"], metadata["latitude"])
    return caption


def _build_file_data(spec: CardSpec, first_seen: dict[str, str]) -> dict[str, Any]:
    path = os.path.abspath(spec.path)
    outermost_path = get_outermost_path(path)
    return {
        "id": spec.photo_id,
        "path": escape_formula(path, is_path=True),
        "firstSeen": first_seen.get(spec.photo_id, ""),
        "url": Path(outermost_path).as_uri(),
        "inZip": outermost_path != path,
        "seconds": spec.video_views[0].seconds if spec.video_views else None,
    }


def _build_concepts(
    scores: dict[str, NDArray[np.float64]],
    groups: list[list[int]],
    rankings: dict[str, Ranking],
    photo_indices: dict[int, int],
    run_metadata: RunMetadata,
) -> list[dict[str, Any]]:
    # A built-in rule constrains annotations even if the model scores its concept directly.
    rules: dict[str, Any] = {
        name: rule for name, rule in BUILT_IN_RULES.items() if {name, *rule.operands} <= scores.keys()
    }
    rules.update(run_metadata.rules)
    slider_thresholds = np.arange(_THRESHOLD_STEPS + 1) / _THRESHOLD_STEPS
    thresholds = run_metadata.thresholds or {}
    concepts = []
    for name, values in scores.items():
        threshold = thresholds.get(name, _DEFAULT_THRESHOLD)
        flagged_counts = len(values) - np.searchsorted(np.sort(values), slider_thresholds)
        concept = {
            "name": name,
            "threshold": threshold,
            "flaggedCount": int((values >= threshold).sum()),
            "flaggedCountByStep": flagged_counts.tolist(),
            "initialThreshold": threshold,
            "flaggedGroupCounts": count_flagged_groups(values, groups, [*slider_thresholds, threshold]),
            "isDerived": name in run_metadata.rules,
            "ranking": [_build_group_data(group, photo_indices) for group in rankings[name]],
        }
        if name in rules:
            is_conjunction, operands = rules[name]
            concept["rule"] = {"isAllOf": is_conjunction, "operands": operands}
        concepts.append(concept)
    return concepts


def _build_group_data(group: list[int], photo_indices: dict[int, int]) -> dict[str, Any]:
    shown_rows = [index for index in group[: _MAX_DUPLICATES_PER_CARD + 1] if index in photo_indices]
    return {"photoIndices": [photo_indices[index] for index in shown_rows], "count": len(group)}


def _build_run_data(review_input: ReviewInput) -> dict[str, Any]:
    run_metadata = review_input.run_metadata
    model_name = shlex.quote(run_metadata.model or "default")
    default_command = f"sipcv train marks.csv --start-from {model_name} -o corrected.npz"
    first_seen_times = sorted(set(review_input.first_seen.values()))
    return {
        "title": escape_unprintable(review_input.source_path.name),
        "tablePath": escape_unprintable(str(review_input.source_path.resolve())),
        "trainingCommand": escape_unprintable(review_input.training_command or default_command),
        "sortConcept": run_metadata.sort_concept,
        "excludedCounts": run_metadata.excluded_counts,
        "firstSeenRange": first_seen_times[:1] + first_seen_times[-1:],
        "previousFirstSeen": first_seen_times[-2] if len(first_seen_times) > 1 else "",
        "arrivalCounts": sorted(Counter(review_input.first_seen.values()).items()),
        "skippedCount": run_metadata.skipped_count,
        "skippedFiles": _escape_file_list(run_metadata.skipped_files),
    }


def _list_failures(failed_table: Table) -> list[tuple[str, str]]:
    reasons = failed_table.get_strings("error" if "error" in failed_table else "status")
    names = _get_file_names(failed_table)[:_MAX_LISTED_FAILURES]
    return _escape_file_list(zip(names, reasons, strict=False))


def _escape_file_list(files: Iterable[Sequence[str]]) -> list[tuple[str, str]]:
    return [(escape_unprintable(name), escape_unprintable(reason)) for name, reason in files]


def _load_heat_map_model(review_input: ReviewInput, is_reranked: bool) -> tuple[PhotoModel | None, str]:
    """Return the model that produced the scores, verified by its digest, or None and the reason for no heat maps."""
    run_metadata = review_input.run_metadata
    if is_reranked:
        return None, "No heat maps: the deep model gave the best scores. Its photos come first."
    if review_input.heat_map_note:
        return None, review_input.heat_map_note
    if run_metadata.thresholds is None:
        return None, "No heat maps: these scores have no run record. Use sipcv score with -o."
    if run_metadata.model is None:
        return None, "No heat maps: these are scores of posts."
    try:
        if compute_model_digest(run_metadata.model) != run_metadata.model_digest:
            return None, "No heat maps: the model has changed since it gave these scores."
        model = load_photo_model(run_metadata.model)
    except (ValueError, OSError):
        return None, "No heat maps: the model that gave these scores cannot be found."
    if isinstance(model.encoder, DeepEncoder):
        return None, "No heat maps: the deep model has none."
    return model, ""
