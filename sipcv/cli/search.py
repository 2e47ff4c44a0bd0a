"""The `sipcv search` command."""

import time
from pathlib import Path
from typing import Annotated

from typer import Option

from sipcv.cli.options import Jobs, Overwrite, Paths, RowsOutput
from sipcv.cli.tables import print_rows
from sipcv.cli.terminal import exit_with_error, format_count, print_message, print_run_summary, run_pipeline
from sipcv.pipelines import photos


def search_index(
    paths: Paths,
    index: Annotated[Path, Option(metavar="FILE", help="An index from sipcv index.")],
    output: RowsOutput = None,
    top: Annotated[int, Option(metavar="N", help="List at most N matches per photo.")] = 5,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a page (.html) that shows each pair.")
    ] = None,
    jobs: Jobs = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster at this address.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Find copies of photos in an index, including cropped, mirrored and captioned ones."""
    options = dict(locals())
    start_time = time.monotonic()
    matches = run_pipeline(photos.search_index, options, "Searching")
    if not (matches.statuses["ok"] or matches.failed):
        exit_with_error("found no images.")
    if not output:
        print_rows(matches)
    _print_summary(matches, time.monotonic() - start_time)
    if output:
        print_message(f"Wrote {format_count(len(matches), 'row')} to {output}.")
    if not matches.statuses["ok"]:
        exit_with_error("no photo could be searched.")
    if report:
        print_message(f"Wrote {report}. Open it in a browser.")


def _print_summary(matches: "photos.Matches", elapsed_seconds: float) -> None:
    parts = [
        f"Searched for {format_count(matches.statuses['ok'], 'photo')} in {elapsed_seconds:.1f} s",
        f"{matches.matched_count:,} had a match",
        f"{len(matches.failed):,} could not be searched",
    ]
    print_run_summary(
        parts, non_image_count=matches.statuses["other"], resumed_count=matches.resumed, failed_rows=matches.failed
    )
