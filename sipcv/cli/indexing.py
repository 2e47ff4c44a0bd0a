"""The command `sipcv index`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Option

from sipcv.cli.options import Jobs, Paths
from sipcv.cli.terminal import exit_with_error, format_count, print_message, print_run_summary, run_pipeline
from sipcv.pipelines import photos


def build_index(
    paths: Paths,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The index to create or extend (.sipcv-index).")
    ],
    jobs: Jobs = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster at this address.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a file that cannot be read as an index.")] = False,
) -> None:
    """Add photos to an index, in which search finds copies."""
    options = dict(locals())
    start_time = time.monotonic()
    summary = run_pipeline(photos.build_index, options, "Indexing")
    indexed_count = summary.added_count + summary.replaced_count
    parts = [
        f"Indexed {format_count(indexed_count, 'photo')} in {time.monotonic() - start_time:.1f} s",
        f"{len(summary.failed):,} failed",
    ]
    if summary.replaced_count:
        parts.append(f"replaced {format_count(summary.replaced_count, 'changed photo')}")
    print_run_summary(
        parts,
        non_image_count=summary.other_count,
        resumed_count=summary.unchanged_count,
        failed_rows=summary.failed,
        max_listed_failures=None,  # No other output lists them.
    )
    if not (indexed_count or summary.unchanged_count):
        exit_with_error("no photo could be indexed." if summary.failed else "found no images.")
    print_message(f"{output} has {format_count(summary.photo_count, 'photo')}.")
