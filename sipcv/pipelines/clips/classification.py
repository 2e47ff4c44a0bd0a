"""Classify video and audio files window by window, and evaluate a model on labelled clips."""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from sipcv._types import FilePath
from sipcv.errors import Unreadable, Unusable
from sipcv.io.files.discovery import FileEntry, find_files, stat_file, validate_input_paths
from sipcv.io.files.file_types import detect_file_type
from sipcv.io.storage.run_record import TaskResult
from sipcv.io.tables.table import TableSource
from sipcv.io.tables.writers import Row, Rows
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.evaluation.report import ClassPredictions, EvaluationReport, Metrics
from sipcv.pipelines._shared.execution.resume import make_file_key, open_resume_state
from sipcv.pipelines._shared.execution.runner import catch_unreadable, run_batch, select_successes
from sipcv.pipelines._shared.execution.tasks import OK, make_failure
from sipcv.pipelines._shared.model_loading import compute_model_digest, resolve_model
from sipcv.pipelines._shared.output_checks import TIMELINE_OUTPUT, validate_output_path
from sipcv.pipelines._shared.output_schemas import TIMELINE_SCHEMA
from sipcv.pipelines.clips.dataset import read_clips
from sipcv.pipelines.clips.inference import WindowClassifier, describe_missing_content, read_windows
from sipcv.pipelines.clips.model import ClipModel
from sipcv.pipelines.options import Device, ProgressCallback, validate_options


@validate_options
def classify(
    paths: FilePath | Iterable[FilePath],
    model: ClipModel | FilePath,
    *,
    output: FilePath | None = None,
    device: Device = "cpu",
    overwrite: bool = False,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> Rows:
    """Assign a coarse and a fine class to each ten-second window of video and audio files.

    Parameters
    ----------
    paths : path-like or iterable of path-like
        Video files, audio files, and directories to search for them.
    model : ClipModel or path-like
        A model from `train`, or its file.
    output : path-like, default=None
        CSV or JSON Lines file for the rows. A later call with the same ``output`` classifies only new or changed files.
    device : {"cpu", "cuda"}, default="cpu"
        Device on which the networks run.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    jobs : int, default=None
        Number of threads. By default, one per core.
    progress : callable, default=None
        Called as ``progress(done, total)`` with the number of files.

    Returns
    -------
    rows : Rows
        One row per window, in order, with the columns ``file``, ``status``, ``start``, ``end``, ``coarse``,
        ``coarse_probability``, ``fine``, ``fine_probability``, ``inputs`` and ``error``. A file that cannot be
        classified has one row, with its ``status`` and ``error``.

    Raises
    ------
    OptionError
        If an option is out of range, or ``output`` would replace an unrelated file.
    ValueError
        If ``model`` is not a valid clip model.
    """
    input_paths = validate_input_paths(paths)
    output_path = validate_output_path(output, TIMELINE_OUTPUT, overwrite, input_paths)
    clip_model = resolve_model(model, ClipModel)
    entries = [
        entry
        for entry in find_files(input_paths)
        if entry.is_explicit or detect_file_type(entry.path) in ("video", "audio")
    ]
    if output_path and output_path.exists() and entries and all(entry.error for entry in entries):
        # The drive may be disconnected, so the earlier timeline is not replaced with errors.
        raise ValueError(f"{entries[0].path}: {entries[0].error}; {output_path} is unchanged")
    config = ExecutionConfig(jobs=jobs, device=device, progress=progress)
    batch_config, file_config = config.split_threads(len(entries))
    classify_files = partial(_classify_files, WindowClassifier(clip_model, file_config))

    keys = map(make_file_key, entries)
    with open_resume_state(output_path, "clips", lambda: compute_model_digest(model), keys) as resume:
        results = run_batch(classify_files, entries, batch_config, resume=resume)
        records: list[Row] = []
        for entry, result in zip(entries, results, strict=True):
            records.extend(_iter_timeline_rows(clip_model, entry.path, result))
        rows = Rows(records, TIMELINE_SCHEMA.build_columns(), len(resume.cached_outcomes) if resume else 0)
        if output_path and rows:
            rows.write(output_path)
    return rows


@validate_options
def evaluate(
    labels: TableSource,
    model: ClipModel | FilePath,
    *,
    folder: FilePath | None = None,
    split: str | None = None,
    plot: FilePath | None = None,
    output: FilePath | None = None,
    device: Device = "cpu",
    overwrite: bool = False,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> Metrics:
    """Evaluate a model on labelled clips, at the coarse and the fine level.

    A clip's prediction is the class with the highest mean probability over its windows.

    Parameters
    ----------
    labels : path-like or table
        A table with the columns ``file`` and ``fine``, or a VGGSound list.
    model : ClipModel or path-like
        A model from `train`, or its file.
    folder : path-like, default=None
        Directory of the clips. By default, that of ``labels``.
    split : str, default=None
        Value of the ``split`` column to use, or "all". By default "test", if there is such a column.
    plot : path-like, default=None
        Image file for the confusion matrices.
    output : path-like, default=None
        JSON file for the metrics.
    device : {"cpu", "cuda"}, default="cpu"
        Device on which the networks run.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    jobs : int, default=None
        Number of threads. By default, one per core.
    progress : callable, default=None
        Called as ``progress(done, total)`` with the number of clips.

    Returns
    -------
    metrics : dict
        ``coarse`` and ``fine`` each contain the accuracy, each class's precision and recall, and the confusion matrix.
        The other keys are ``method``, ``modalities``, ``clips``, ``trained_parameters``, ``frozen_parameters`` and
        ``ms_per_clip``, which includes decoding.

    Raises
    ------
    OptionError
        If an option is out of range, or ``plot`` or ``output`` would replace an unrelated file.
    ValueError
        If ``model`` or ``labels`` is invalid, or no clip can be classified.
    """
    report = EvaluationReport(output, plot, overwrite, [labels])
    clip_model = resolve_model(model, ClipModel)
    parents = np.array(clip_model.parents)
    hierarchy = dict(zip(clip_model.fine, np.take(clip_model.coarse, parents), strict=True))
    clips, _ = read_clips(labels, folder, split, "test", hierarchy)
    config = ExecutionConfig(jobs=jobs, device=device, progress=progress)
    batch_config, file_config = config.split_threads(len(clips))
    classifier = WindowClassifier(clip_model, file_config)

    start_time = time.perf_counter()
    results = run_batch(partial(_classify_files, classifier), list(map(stat_file, clips.files)), batch_config)
    elapsed_seconds = time.perf_counter() - start_time

    success_indices = select_successes(results, clips.files)
    fine_predictions = np.array([_predict_fine_class(results[index]) for index in success_indices])
    fine_labels = np.array([clip_model.fine.index(name) for name in clips.fine[success_indices]])
    summary = {
        "method": clip_model.method,
        "modalities": clip_model.modalities,
        "clips": len(fine_labels),
        "trained_parameters": classifier.trained_parameter_count,
        "frozen_parameters": classifier.frozen_parameter_count,
        "ms_per_clip": 1000 * elapsed_seconds / len(results),
    }
    predictions = {
        "coarse": ClassPredictions(clip_model.coarse, parents[fine_labels], parents[fine_predictions]),
        "fine": ClassPredictions(clip_model.fine, fine_labels, fine_predictions),
    }
    return report.report_classification(summary, predictions)


def _classify_files(classifier: WindowClassifier, entries: Sequence[FileEntry]) -> list[TaskResult]:
    results = (catch_unreadable(partial(_classify_file, classifier), entry) for entry in entries)
    return [make_failure(result) if isinstance(result, Unreadable) else result for result in results]


def _classify_file(classifier: WindowClassifier, entry: FileEntry) -> TaskResult:
    """Return each window as ``[start, end, probabilities, modalities]``, the form that the run record stores."""
    if entry.error:
        raise Unreadable(entry.error)
    modalities = classifier.model.modalities
    windows = [
        [window.start, window.end, *classifier.classify_window(window)]
        for window in read_windows(entry.path, modalities)
    ]
    if not any(probabilities for _, _, probabilities, _ in windows):
        raise Unusable(describe_missing_content(modalities))
    return TaskResult(OK, {"windows": windows})


def _predict_fine_class(result: TaskResult) -> int:
    window_probabilities = [probabilities for _, _, probabilities, _ in result.values["windows"] if probabilities]
    return int(np.mean(window_probabilities, axis=0).argmax())


def _iter_timeline_rows(model: ClipModel, path: str, result: TaskResult) -> Iterator[Row]:
    if result.status != OK:
        yield {"file": path, "status": result.status, **result.values}
    for start, end, probabilities, modalities in result.values.get("windows", []):
        row = {"file": path, "status": OK, "start": round(start, 2), "end": round(end, 2)}
        if probabilities:
            yield row | _decode_prediction(model, np.array(probabilities)) | {"inputs": "+".join(modalities)}
        else:
            yield row | {"status": "blank", "error": describe_missing_content(model.modalities)}


def _decode_prediction(model: ClipModel, probabilities: NDArray[np.float64]) -> Row:
    """Return the most probable fine class and its parent, so that the two levels are always consistent.

    The probability of a coarse class is the sum over its fine classes.
    """
    fine_index = int(probabilities.argmax())
    coarse_index = model.parents[fine_index]
    return {
        "coarse": model.coarse[coarse_index],
        "coarse_probability": round(float(probabilities[np.equal(model.parents, coarse_index)].sum()), 6),
        "fine": model.fine[fine_index],
        "fine_probability": round(float(probabilities[fine_index]), 6),
    }
