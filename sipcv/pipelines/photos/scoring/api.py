"""`sipcv.pipelines.photos.score`, which validates its arguments and runs a scoring job once or in watch mode."""

import logging
import os
from datetime import date
from pathlib import Path

from sipcv._types import FilePath
from sipcv.errors import OptionError
from sipcv.io.files.discovery import find_files, validate_input_paths
from sipcv.io.storage.watch_lock import check_not_watched
from sipcv.io.tables.table import TableSource
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.metadata import MetadataReader
from sipcv.pipelines._shared.output_checks import (
    EXPORT_MANIFEST_OUTPUT,
    REVIEW_PAGE_OUTPUT,
    SCORES_OUTPUT,
    validate_output_path,
)
from sipcv.pipelines._shared.sources import PhotoInputs, to_input_iterable
from sipcv.pipelines.options import Device, ProgressCallback, RepeatedOption, to_list, validate_options
from sipcv.pipelines.photos.capture_times import parse_since
from sipcv.pipelines.photos.model.photo_model import PhotoModelLike
from sipcv.pipelines.photos.results import Scores
from sipcv.pipelines.photos.scoring.export import MANIFEST_NAME
from sipcv.pipelines.photos.scoring.job import OutputOptions, ScoringJob
from sipcv.pipelines.photos.scoring.plan import plan_scoring
from sipcv.pipelines.photos.scoring.precompilation import precompile_kernels
from sipcv.pipelines.photos.scoring.watch import watch_paths


@validate_options
def score(
    paths: PhotoInputs,
    model: PhotoModelLike = None,
    *,
    prompt: RepeatedOption = None,
    rerank: int | None = None,
    output: FilePath | None = None,
    concepts: FilePath | None = None,
    sort: str | None = None,
    top: int | None = None,
    min_score: float | None = None,
    distinct: bool = False,
    gps: bool = False,
    metadata: TableSource | None = None,
    metadata_column: RepeatedOption = None,
    index: FilePath | None = None,
    since: str | date | None = None,
    copy_to: FilePath | None = None,
    report: FilePath | None = None,
    watch: bool = False,
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    device: Device = "cpu",
    progress: ProgressCallback | None = None,
) -> Scores:
    """Rank photos by flood water, people and other concepts.

    Parameters
    ----------
    paths : path, image, or iterable of paths and images
        Files, directories, zip archives, Pillow images, and arrays of shape (height, width) or (height, width, 3) in
        RGB order. A 4-D array is a batch.
    model : {"default", "classical", "sift", "deep"}, PhotoModel or path, default=None
        None selects "deep" if there is a ``prompt`` and no ``rerank``, and "default" otherwise.
    prompt : str or sequence of str, default=None
        Additional concepts, each as "name=a description", which the deep model scores without labels.
    rerank : int, default=None
        Rescore this many of the best photos with the deep model.
    output : path, default=None
        A .csv, .jsonl, .geojson or .xmi file for the rows. A later call with the same output scores only new and
        changed files. If the inputs contain no image, an existing output is left unchanged.
    concepts : path, default=None
        A TOML file of concepts derived from others.
    sort : str, default=None
        The concept to rank by. None selects the model's first.
    top : int, default=None
        Select at most this many rows.
    min_score : float, default=None
        Select the rows whose ``sort`` concept scores at least this, from 0 to 1.
    distinct : bool, default=False
        Select one row from each group of near-duplicates.
    gps : bool, default=False
        Add the ``latitude``, ``longitude`` and ``time`` columns. A .geojson ``output`` implies it.
    metadata : path or sequence of dict, default=None
        A table of location, time and text, joined by file name.
    metadata_column : str or sequence of str, default=None
        Columns of ``metadata`` to use instead of the detected ones, each as "key=heading". The keys are file,
        position, latitude, longitude, time, date, place and text.
    index : path, default=None
        An index from `build_index`. It adds ``earlier_copy``, the indexed photo of which each photo is a copy,
        ``earlier_copy_time``, ``earlier_copy_id`` (its content digest), and ``index_search``, which tells a photo
        without a copy from one that was not searched.
    since : str or date, default=None
        Add the ``time`` and ``before_since`` columns, and mark the photos taken before this date or time as old on the
        review page. With None, the page marks those taken over 30 days before the newest photos.
    copy_to : path, default=None
        A directory into which the selected files are copied.
    report : path, default=None
        An .html file for the review page.
    watch : bool, default=False
        Update ``output``, ``report`` and ``copy_to`` as files arrive, and return after a KeyboardInterrupt, which
        ``progress`` may also raise. Requires ``output``, and no in-memory images.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    jobs : int, default=None
        The number of threads. None uses all cores. Scores do not depend on it.
    scheduler : str, default=None
        The address of a Dask scheduler whose workers have the same files at the same paths.
    device : {"cpu", "cuda"}, default="cpu"
        The device on which features are computed.
    progress : callable, default=None
        Called as ``progress(completed_count, total_count)``.

    Returns
    -------
    Scores
        One row per selected image, in rank order.

    Raises
    ------
    ValueError
        If an option, model or table is invalid, a path does not exist, an output would replace an unrelated file, or
        another run is writing ``output``. An unreadable photo yields a row with an ``error``.
    OSError
        If an output cannot be written, or the scheduler is unreachable.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_images
    >>> best = score(load_sample_images().images, top=1)
    >>> len(best), best.statuses["ok"]
    (1, 2)
    """
    config = ExecutionConfig(jobs=jobs, device=device, progress=progress, scheduler=scheduler)
    inputs = list(to_input_iterable(paths))
    input_paths = validate_input_paths(item for item in inputs if isinstance(item, str | os.PathLike))
    images = [item for item in inputs if not isinstance(item, str | os.PathLike)]
    if watch and (images or not output):
        raise OptionError("`watch` requires an `output`, and paths rather than in-memory images")
    if output:
        check_not_watched(Path(output))
    if copy_to and Path(copy_to).exists():
        _validate_copy_directory(Path(copy_to), input_paths, overwrite)
    options = OutputOptions(
        output=validate_output_path(output, SCORES_OUTPUT, overwrite, [*input_paths, metadata]),
        report=validate_output_path(report, REVIEW_PAGE_OUTPUT, overwrite, input_paths),
        copy_to=Path(copy_to) if copy_to else None,
        top=top,
        min_score=min_score,
        distinct=distinct,
        gps=gps,
        metadata=metadata,
        index=None if index is None else Path(index),
        since=None if since is None else parse_since(since),
        watch=watch,
    )
    if metadata_column and metadata is None:
        raise OptionError("`metadata_column` requires `metadata`")
    metadata_reader = None if metadata is None else MetadataReader(metadata, to_list(metadata_column))
    if metadata_reader and not options.has_geotags and metadata_reader.has_positions:
        logging.getLogger("sipcv").warning("The positions in `metadata` are omitted from the output; specify `gps`.")

    is_selecting = top is not None or min_score is not None
    plan = plan_scoring(model, to_list(prompt), rerank, concepts, sort, config, is_selecting)
    job = ScoringJob(plan, options, config, metadata_reader)
    with precompile_kernels(jobs):
        if watch:
            return watch_paths(job, input_paths)
        scores = job.run_once([*find_files(input_paths, options.output_paths), *images])
    job.write_report(scores)
    return scores


def _validate_copy_directory(directory: Path, input_paths: list[Path], overwrite: bool) -> None:
    if not directory.is_dir() or any(map(directory.samefile, input_paths)):
        raise OptionError(f"`copy_to` must be a directory other than those being scored, got {directory}")
    validate_output_path(directory / MANIFEST_NAME, EXPORT_MANIFEST_OUTPUT, overwrite)
    if any(directory.resolve().is_relative_to(path.resolve()) for path in input_paths):
        logging.getLogger("sipcv").info("%s receives the copies, so the files in it are not scored.", directory)
