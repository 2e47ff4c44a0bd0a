"""`build_index`, which adds photo files to an index file."""

from collections.abc import Iterable
from pathlib import Path

from sipcv._types import FilePath
from sipcv.errors import OptionError
from sipcv.io.files.discovery import validate_input_paths
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines.options import ProgressCallback
from sipcv.pipelines.retrieval.indexing import IndexSummary as IndexSummary
from sipcv.pipelines.retrieval.indexing import index_files


def build_index(
    paths: FilePath | Iterable[FilePath],
    output: FilePath,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> IndexSummary:
    """Add photos to an index file, which is created if it does not exist.

    Unchanged files are skipped, changed files are indexed again, and photos whose files are gone are kept. New photos
    are committed every two seconds, so repeating an interrupted call resumes it.

    Parameters
    ----------
    paths : str, path-like or iterable of them
        Photos, zip archives, and directories to search recursively.
    output : str or path-like
        The index file, with the suffix ``.sipcv-index``. It holds at most 1,000,000 photos.
    jobs : int, optional
        The number of threads. By default, all cores are used.
    scheduler : str, optional
        The address of a Dask scheduler. Its workers must have access to the photos at the same paths.
    overwrite : bool, default=False
        Whether to replace an ``output`` that cannot be read as an index. A valid index is always extended.
    progress : callable, optional
        Called with the completed count and the total count of the new and changed files.

    Returns
    -------
    summary : IndexSummary
        The counts, and the reason for each failure. If no photo could be read, no file is created.

    Raises
    ------
    OptionError
        If ``output`` has another suffix, or an argument is invalid.
    ValueError
        If an input does not exist, if ``output`` is corrupt, is not an index or has a newer format, if another run is
        writing it, or if it would exceed the limit.
    """
    config = ExecutionConfig(jobs=jobs, scheduler=scheduler, progress=progress)
    input_paths = validate_input_paths(paths)
    output = Path(output)
    if any(path.resolve() == output.resolve() for path in input_paths):
        raise OptionError(f"{output} is also an input; pass only photos, zip files and directories as inputs")
    return index_files(input_paths, output, overwrite, config)
