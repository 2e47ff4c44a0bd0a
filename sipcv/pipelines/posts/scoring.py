"""Scoring of posts with a trained or the bundled model."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from sipcv._types import FilePath
from sipcv.io.files.discovery import compute_content_digest
from sipcv.io.files.text import truncate_text
from sipcv.io.storage.run_record import RunMetadata, TaskResult
from sipcv.io.tables.columns import METADATA_COLUMNS, normalise_column_name
from sipcv.io.tables.posts import read_posts
from sipcv.io.tables.table import Table, TableSource
from sipcv.io.tables.writers import Row, Rows
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.execution.resume import ResumeKey, compute_digest, open_resume_state
from sipcv.pipelines._shared.execution.runner import run_batch
from sipcv.pipelines._shared.execution.tasks import OK, make_failure
from sipcv.pipelines._shared.metadata import extract_metadata
from sipcv.pipelines._shared.model_loading import BUNDLED_POST_MODEL, compute_model_digest, resolve_model
from sipcv.pipelines._shared.output_checks import POST_SCORES_OUTPUT, validate_output_path
from sipcv.pipelines._shared.output_schemas import POST_SCORES_SCHEMA
from sipcv.pipelines.options import Device, ProgressCallback, validate_options
from sipcv.pipelines.photos.results import Scores
from sipcv.pipelines.posts.dataset import BINARY_CLASSES, PostDataset, build_dataset, validate_photos
from sipcv.pipelines.posts.fusion import FusionClassifier
from sipcv.pipelines.posts.joint_classifier import JointClassifier, PostScore
from sipcv.pipelines.posts.model import PostModel

_BATCH_SIZE = 2000
_MAX_OUTPUT_TEXT_LENGTH = 2000
_MAJORITY_PROBABILITY = 0.5  # Above it, a class is certain to be the most probable one.
_PROBABILITIES_KEY = "chances"  # Stored in run records.


@validate_options
def score(
    posts: TableSource,
    model: PostModel | FilePath | None = None,
    *,
    output: FilePath | None = None,
    photos: FilePath | None = None,
    device: Device = "cpu",
    overwrite: bool = False,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> Rows:
    """Score posts by their text and photo.

    Parameters
    ----------
    posts : path or list of dict
        A table with text columns or a "file" column, JSON lines, or DIRSM's JSON.
    model : PostModel or path, optional
        A model from `train`. By default, the bundled model "posts", whose "flood" column is the probability that the
        text reports a flood or the photo shows one. It needs neither Torch nor a download.
    output : path, optional
        A .csv or .jsonl file for the rows. A later call with the same ``output`` scores only new posts.
    photos : path, optional
        A directory of photos that are named after their posts' IDs.
    device : {"cpu", "cuda"}, default="cpu"
        Where the networks run.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    jobs : int, optional
        The number of threads. By default, all cores.
    progress : callable, optional
        Called with the completed count and the total count.

    Returns
    -------
    Rows
        A row for each post. A binary model adds the probability and sorts by it, highest first. Any other model adds
        the predicted class and the probability of each class, and keeps the input order.

    Raises
    ------
    OptionError
        If an option is invalid, or ``output`` may not be replaced.
    ValueError, OSError
        If ``posts`` or ``model`` cannot be read, or no post can be scored.
    MissingExtra
        If the model requires Torch and it is not installed.
    """
    output_path = validate_output_path(output, POST_SCORES_OUTPUT, overwrite, [posts])
    config = ExecutionConfig(jobs=jobs, device=device, progress=progress)
    model = model or BUNDLED_POST_MODEL
    post_model = resolve_model(model, PostModel)
    table = read_posts(posts, photos=photos)
    dataset = build_dataset(table, post_model.inputs)
    keys = map(_make_resume_key, dataset.texts, dataset.paths, dataset.errors)
    with open_resume_state(output_path, "posts", partial(_compute_identity, model, post_model), keys) as resume:
        # The batches run serially, and each uses all threads.
        score_batch = partial(_score_batch, post_model, dataset, config.disable_progress())
        results = run_batch(score_batch, range(len(dataset)), replace(config, jobs=1), _BATCH_SIZE, resume)
        if not any(result.status == OK for result in results):
            raise ValueError(f"{table.path}: no post can be scored: {results[0].values['error']}")
        rows = _build_rows(post_model, table, dataset, results)
        rows.resumed = len(resume.cached_outcomes) if resume else 0
        rows.run_metadata = RunMetadata(
            thresholds=_get_thresholds(post_model), base_directory=table.path.parent.absolute()
        )
        if output_path:
            rows.write(output_path)
        if output_path and resume:
            resume.record.write_metadata(output_path, rows.run_metadata)
    return rows


def predict_probabilities(model: PostModel, posts: PostDataset, config: ExecutionConfig) -> NDArray[np.float64]:
    """Return the class probabilities, of shape (n_posts, n_classes)."""
    classifier = model.classifier
    if isinstance(classifier, JointClassifier):
        # A post without a score ranks last, as it does in the output of `score`.
        scores = np.array([item.probability or 0 for item in classifier.score_posts(posts, model.threshold, config)])
        return np.column_stack([1 - scores, scores])
    if not isinstance(classifier, FusionClassifier):
        from sipcv.pipelines.posts.networks import predict_with_network

        return predict_with_network(classifier, posts, config)
    batches = np.array_split(np.arange(len(posts)), math.ceil(len(posts) / _BATCH_SIZE))
    return np.concatenate([classifier.predict_probabilities(posts.select_rows(batch), config) for batch in batches])


def _compute_identity(source: PostModel | FilePath, model: PostModel) -> str:
    """Return the digest of a model, including that of the photo model that it refers to."""
    digest = compute_model_digest(source)
    if isinstance(model.classifier, JointClassifier):
        return compute_digest(digest, compute_model_digest(model.classifier.photo_model))
    return digest


def _make_resume_key(text: str, path: str, error: str) -> ResumeKey:
    """Identify a post by its content, so that reordering the rows does not invalidate stored results."""
    if error:
        return None
    if not path:
        return compute_digest(text, ""), ""
    return compute_digest(text, os.path.abspath(path)), compute_content_digest(path)


def _score_batch(
    model: PostModel, posts: PostDataset, config: ExecutionConfig, indices: Sequence[int]
) -> list[TaskResult]:
    if isinstance(model.classifier, JointClassifier):
        post_scores = model.classifier.score_posts(posts.select_rows(indices), model.threshold, config)
        return [_to_task_result(post_score) for post_score in post_scores]
    batch = validate_photos(posts.select_rows(indices), config)
    valid_posts = batch.select_rows(batch.errors == "")
    probabilities = predict_probabilities(model, valid_posts, config).round(6).tolist() if len(valid_posts) else []
    successes = (TaskResult(OK, {_PROBABILITIES_KEY: values}) for values in probabilities)
    return [make_failure(error) if error else next(successes) for error in batch.errors]


def _to_task_result(post_score: PostScore) -> TaskResult:
    if post_score.probability is None:
        return make_failure(post_score.reason)
    probabilities = [round(value, 6) for value in (1 - post_score.probability, post_score.probability)]
    return TaskResult(OK, {_PROBABILITIES_KEY: probabilities, "error": post_score.reason or None})


def _build_rows(model: PostModel, table: Table, posts: PostDataset, results: list[TaskResult]) -> Scores:
    is_binary = model.classes == BINARY_CLASSES
    class_columns = [] if is_binary else _list_class_columns(model)
    identifiers = {name: table.get_strings(name) for name in ("id", "file") if name in table}
    metadata = extract_metadata(table)
    available_columns = set().union(*metadata) - {"text", model.target}
    metadata_columns = [name for name in METADATA_COLUMNS if name in available_columns]

    rows = []
    for index, result in enumerate(results):
        row: Row = {"row": table.row_numbers[index]}
        row |= {name: cells[index] for name, cells in identifiers.items()}
        row["status"] = result.status
        row["text"] = truncate_text(posts.texts[index], _MAX_OUTPUT_TEXT_LENGTH)
        row["error"] = result.values.get("error")
        row |= {name: metadata[index].get(name) for name in metadata_columns}
        probabilities = result.values.get(_PROBABILITIES_KEY)
        if probabilities:
            row[model.target] = probabilities[1] if is_binary else _select_class(model, probabilities)
            row |= dict(zip(class_columns, probabilities, strict=False))
        rows.append(row)
    if is_binary:
        rows.sort(key=lambda row: -row.get(model.target, -1))  # Unscored posts go last.
    columns = POST_SCORES_SCHEMA.build_columns(
        identifiers=identifiers, scores=[model.target, *class_columns], metadata=metadata_columns
    )
    scores = Scores(rows, columns, Counter(result.status for result in results), resumed=0)
    scores.failed = [row for row in rows if row["status"] != OK]
    return scores


def _select_class(model: PostModel, probabilities: list[float]) -> str:
    if len(model.classes) == 2:
        return model.classes[probabilities[1] >= model.threshold]
    return model.classes[np.argmax(probabilities)]


def _list_class_columns(model: PostModel) -> list[str]:
    return [f"{model.target}_{normalise_column_name(name)}" for name in model.classes]


def _get_thresholds(model: PostModel) -> dict[str, float]:
    """Return the threshold of each probability column. With two classes, these flag what `evaluate` predicts."""
    if model.classes == BINARY_CLASSES:
        return {model.target: model.threshold}
    columns = _list_class_columns(model)
    if len(columns) == 2:
        return dict(zip(columns, (1 - model.threshold, model.threshold), strict=True))
    return dict.fromkeys(columns, _MAJORITY_PROBABILITY)
