"""`report`, which writes the review page for a table of scores, and the page for a teacher model's scores."""

import os
from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sipcv._types import FilePath
from sipcv.errors import OptionError, check_integer
from sipcv.io.tables.table import TableSource
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.execution.tasks import OK
from sipcv.pipelines._shared.output_checks import REVIEW_PAGE_OUTPUT, validate_output_path
from sipcv.pipelines.options import ProgressCallback, validate_options
from sipcv.pipelines.photos.capture_times import parse_since
from sipcv.pipelines.photos.review.inputs import ReviewInput, TypedTable
from sipcv.pipelines.photos.review.map_overlay import MapLayers
from sipcv.pipelines.photos.review.page import DEFAULT_TOP, MAX_THUMBNAILS, ReviewPageWriter

_TEACHER_TOP = 96


@validate_options
def report(
    scores: TableSource,
    output: FilePath,
    *,
    top: int = DEFAULT_TOP,
    gps: bool = False,
    since: str | date | None = None,
    water: FilePath | None = None,
    roads: FilePath | None = None,
    access: FilePath | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> int:
    """Write an offline HTML page on which to review and annotate scored photos or posts.

    Parameters
    ----------
    scores : path or sequence of dict
        The rows that `score` or `posts.score` returned, or their CSV file. Any positions in it are shown on a map.
    output : path
        The .html file to write.
    top : int, default=400
        The number of cards per concept, from 1 to 5,000. It is reduced if the page would exceed 5,000 cards.
    gps : bool, default=False
        Also read positions from the files.
    since : str or date, default=None
        Mark the photos taken before this date or time as old. None selects the ``since`` of `score` if it had one, and
        otherwise 30 days before the newest photos.
    water : path, default=None
        A water map to draw on the map. None draws the water that is stored in ``roads``.
    roads : path, default=None
        An output of `passability.predict`, whose roads are drawn on the map.
    access : path, default=None
        An output of `passability.access`, whose cut-off and uncertain places are drawn on the map.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    jobs : int, default=None
        The number of threads. None uses all cores.
    progress : callable, default=None
        Called as ``progress(completed_count, total_count)`` while thumbnails are rendered.

    Returns
    -------
    int
        The number of cards on the page.

    Raises
    ------
    ValueError
        If an option or map layer is invalid, ``scores`` has no column of values from 0 to 1, or ``output`` would
        replace an unrelated file.
    OSError
        If ``scores`` cannot be read or ``output`` cannot be written.
    """
    check_integer("top", top, 1, MAX_THUMBNAILS)
    validate_output_path(output, REVIEW_PAGE_OUTPUT, overwrite, [scores])
    config = ExecutionConfig(jobs=jobs, progress=progress)
    if isinstance(scores, str | os.PathLike):
        _validate_scores_path(Path(scores))
        review_input = ReviewInput.from_csv(Path(scores))
    else:
        review_input = ReviewInput.from_rows(scores, Path(output))
    if since is not None:
        run_metadata = replace(review_input.run_metadata, since=parse_since(since))
        review_input = replace(review_input, run_metadata=run_metadata)
    writer = ReviewPageWriter(top, gps, MapLayers(water, roads, access))
    return writer.write_page(review_input, Path(output), config)


def write_teacher_page(
    files: Iterable[str],
    scores: dict[str, NDArray[np.float64]],
    groups: NDArray[np.intp],
    output: Path,
    config: ExecutionConfig,
) -> None:
    """Write the review page for the photos that a teacher model scored highest."""
    paths = [os.path.abspath(file) for file in files]
    columns = {"file": paths, "status": [OK] * len(paths), **scores, "group": groups}
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    review_input = ReviewInput(
        table=TypedTable(output, list(columns), rows, list(range(len(rows)))),
        source_path=output,
        training_command="the same sipcv teach command, with --marks marks.csv",
        heat_map_note="These are the teacher's scores, which have no heat maps.",
    )
    ReviewPageWriter(_TEACHER_TOP).write_page(review_input, output, config)


def _validate_scores_path(path: Path) -> None:
    if path.is_dir():
        raise OptionError(f"{path} is a directory; first score it with a CSV as the `output`, and report that")
    if path.suffix.lower() in (".jsonl", ".geojson", ".xmi"):
        raise OptionError(
            f"the report reads CSV; score again with `output` {path.with_suffix('.csv')}, which rescores nothing"
        )
