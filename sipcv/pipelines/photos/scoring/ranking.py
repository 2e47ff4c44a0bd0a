"""Ranking and selection of scored rows."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from sipcv.errors import Unreadable
from sipcv.io.media.image import open_image
from sipcv.io.tables.writers import Row
from sipcv.pipelines._shared.execution.tasks import OK


def rank_rows(rows: Iterable[Row], concept: str) -> list[Row]:
    """Sort rows by descending score, with unscored rows last.

    Reranked rows come first, because the scores of the two models are not comparable.
    """
    return sorted(rows, key=lambda row: (row[concept] is None, row.get("model") != "deep", -(row[concept] or 0)))


def select_rows(
    ranked_rows: list[Row], concept: str, top: int | None, min_score: float | None, distinct: bool
) -> list[Row]:
    """Return the best ``top`` rows that score at least ``min_score``, with one row per group if ``distinct``."""
    selected = [row for row in ranked_rows if row["status"] == OK and row[concept] >= (min_score or 0)]
    if distinct:
        selected = rank_rows(_drop_duplicates(selected), concept)
    return selected[:top]


def find_excluded_duplicates(selected_rows: list[Row], rows: list[Row]) -> list[Row]:
    """Return the ``rows`` that are not selected, and share their group with a row that is."""
    groups = {row["group"] for row in selected_rows}
    selected_ids = set(map(id, selected_rows))
    return [row for row in rows if row["group"] in groups and id(row) not in selected_ids]


def _drop_duplicates(rows: list[Row]) -> list[Row]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["group"]].append(row)
    return [max(group, key=_get_duplicate_priority) if len(group) > 1 else group[0] for group in groups.values()]


def _get_duplicate_priority(row: Row) -> tuple[bool, int]:
    """Prefer a reranked duplicate, without which its group would drop in rank, and then the one with most pixels."""
    pixel_count = 0
    if row["file"]:
        with suppress(Unreadable), open_image(row["file"]) as image:
            pixel_count = image.width * image.height
    return row.get("model") == "deep", pixel_count
