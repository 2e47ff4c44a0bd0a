"""`search_index`, the function behind `sipcv search`."""

import os
from collections.abc import Sequence
from pathlib import Path

from sipcv._types import FilePath
from sipcv.io.files.archives import close_archives
from sipcv.io.files.discovery import FileEntry, find_files, validate_input_paths
from sipcv.io.storage.run_record import get_record_path
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.execution.resume import make_file_key, open_resume_state
from sipcv.pipelines._shared.execution.runner import run_batch
from sipcv.pipelines._shared.execution.tasks import OK
from sipcv.pipelines._shared.output_checks import MATCHES_OUTPUT, MATCHES_PAGE_OUTPUT, validate_output_path
from sipcv.pipelines._shared.sources import PhotoInputs, Source, to_input_iterable
from sipcv.pipelines.options import ProgressCallback, validate_options
from sipcv.pipelines.photos.search.results import Matches, Query, build_queries
from sipcv.pipelines.retrieval.search import PhotoSearcher


@validate_options
def search_index(
    paths: PhotoInputs,
    index: FilePath,
    *,
    output: FilePath | None = None,
    top: int = 5,
    report: FilePath | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
) -> Matches:
    """Find the indexed photos that share a region with each photo, such as cropped, mirrored or captioned copies.

    A file does not match its own entry in the index, but does match an identical copy at another path.

    Parameters
    ----------
    paths : path-like, image, or iterable of these
        Photos, zip archives, directories to search for them, and in-memory images.
    index : path-like
        An index file from `build_index`.
    output : path-like, default=None
        CSV or JSON Lines file for the rows. A later call with the same ``output`` searches only for new or changed
        files, unless ``index`` or ``top`` has changed.
    top : int, default=5
        The maximum number of matches per photo.
    report : path-like, default=None
        HTML file that shows each pair side by side, with the shared region outlined.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    jobs : int, default=None
        The number of threads. None uses all cores. Matches do not depend on it.
    scheduler : str, default=None
        The address of a Dask scheduler whose workers have the same files and index at the same paths.
    progress : callable, default=None
        Called as ``progress(completed_count, total_count)``.

    Returns
    -------
    Matches
        One row per match, in input order and then best first, with the columns ``file``, ``match``, ``inlier_count``,
        ``is_mirrored``, ``file_fraction``, ``match_fraction``, ``file_time``, ``match_time``, ``status`` and
        ``error``. A photo without a match has no row. A photo that is unreadable or has too few features has one row,
        with its ``status`` and ``error``. In-memory images are named ``<image 0>``, ``<image 1>`` and so on.

    Raises
    ------
    ValueError
        If an option or ``index`` is invalid, a path does not exist, an output would replace an unrelated file, or
        another run is writing ``output``.
    OSError
        If ``index`` cannot be read, an output cannot be written, or the scheduler is unreachable.
    """
    config = ExecutionConfig(jobs=jobs, progress=progress, scheduler=scheduler)
    inputs = list(to_input_iterable(paths))
    input_paths = validate_input_paths(item for item in inputs if isinstance(item, str | os.PathLike))
    images = [item for item in inputs if not isinstance(item, str | os.PathLike)]
    searcher = PhotoSearcher(index, top)
    output_path = validate_output_path(output, MATCHES_OUTPUT, overwrite, [*input_paths, index])
    report_path = validate_output_path(report, MATCHES_PAGE_OUTPUT, overwrite, [*input_paths, index])
    excluded_paths = [path for path in (output_path, report_path, Path(index)) if path]
    if output_path:
        excluded_paths.append(get_record_path(output_path))
    try:
        sources = [*find_files(input_paths, excluded_paths), *images]
        queries, matches = _search_sources(sources, searcher, config, output_path)
        if report_path and matches.statuses[OK]:
            from sipcv.pipelines.photos.search.page import write_page  # It imports Jinja, which the rows do not need.

            write_page(report_path, queries, searcher, config)
    finally:
        close_archives()
    return matches


def _search_sources(
    sources: Sequence[Source], searcher: PhotoSearcher, config: ExecutionConfig, output: Path | None
) -> tuple[list[Query], Matches]:
    """Search for each source, and write the rows to ``output``."""
    keys = (make_file_key(source) if isinstance(source, FileEntry) else None for source in sources)
    with open_resume_state(output, "matches", lambda: searcher.identity, keys, detect_crashes=True) as resume:
        results = run_batch(searcher, sources, config, searcher.batch_size, resume)
        queries = build_queries(sources, results, searcher, config)
        matches = Matches(queries, len(resume.cached_outcomes) if resume else 0)
        # If no photo was searched, a table without rows would read as "no match", and the drive may be disconnected.
        if output and not matches.statuses[OK] and output.exists():
            reason = "{file}: {error}".format_map(matches.failed[0]) if matches.failed else "found no images"
            raise ValueError(f"{reason}; {output} is unchanged")
        if output and (matches.statuses[OK] or matches.failed):
            matches.write(output)
    return queries, matches
