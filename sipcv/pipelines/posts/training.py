"""Training and evaluation of post models."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sipcv._types import FilePath
from sipcv.errors import OptionError
from sipcv.io.storage.checkpoints import Checkpoint
from sipcv.io.storage.model_file import write_model
from sipcv.io.tables.columns import normalise_column_name
from sipcv.io.tables.posts import read_posts
from sipcv.io.tables.table import Table, TableSource
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.evaluation.cross_validation import cross_validate
from sipcv.pipelines._shared.evaluation.report import BinaryPredictions, EvaluationReport, Metrics
from sipcv.pipelines._shared.evaluation.splits import DEFAULT_FOLD_COUNT, select_split
from sipcv.pipelines._shared.model_loading import resolve_model
from sipcv.pipelines._shared.output_checks import make_model_output_type, validate_output_path
from sipcv.pipelines.options import Device, PostInputs, PostMethod, ProgressCallback, validate_options
from sipcv.pipelines.posts.config import PostTrainingConfig, get_default_method
from sipcv.pipelines.posts.dataset import BINARY_CLASSES, PostDataset, build_labelled_dataset
from sipcv.pipelines.posts.fusion import FEATURE_TYPES_BY_METHOD, FeatureCache, fit_fusion_classifier
from sipcv.pipelines.posts.model import PostModel
from sipcv.pipelines.posts.scoring import predict_probabilities

_logger = logging.getLogger("sipcv")

RANK_CUTOFFS = (50, 100, 250, 480)
"""MediaEval's values of k. It reports AP@k for the last, and the mean over all."""


@validate_options
def train(
    posts: TableSource,
    output: FilePath | None = None,
    *,
    target: str = "flood",
    method: PostMethod | None = None,
    inputs: PostInputs | None = None,
    labels: TableSource | None = None,
    photos: FilePath | None = None,
    split: str | None = None,
    epochs: int | None = None,
    vectors: FilePath | None = None,
    centre_crop: bool = False,
    device: Device = "cpu",
    seed: int = 0,
    overwrite: bool = False,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> PostModel:
    """Train a classifier on labelled posts.

    Parameters
    ----------
    posts : path or list of dict
        A table with text columns or a "file" column, JSON lines, or DIRSM's JSON.
    output : path, optional
        The .npz file for the model. With it, the interrupted training of a network resumes from a checkpoint.
    target : str, default="flood"
        The label column.
    method : {"fusion", "tfidf", "counts", "inception-bilstm", "resnet50"}, optional
        By default, "fusion" if Torch is installed, otherwise "tfidf". Only the last two accept more than two classes.
    inputs : {"both", "text", "photo"}, optional
        The modalities to use. By default "both", or "photo" for "resnet50".
    labels : path or list of dict, optional
        Labels by post ID, as in DIRSM's ground truth.
    photos : path, optional
        A directory of photos that are named after their posts' IDs.
    split : str, optional
        The value of the "split" column to use, or "all". By default, "train" if that column exists.
    epochs : int, optional
        The maximum number of epochs for "inception-bilstm" (default 30), or the number of fine-tuning epochs for
        "resnet50" (default 6).
    vectors : path, optional
        For "inception-bilstm": pretrained word vectors in GloVe's text format.
    centre_crop : bool, default=False
        For "resnet50": crop each photo to a square, instead of changing its aspect ratio.
    device : {"cpu", "cuda"}, default="cpu"
        Where the networks run.
    seed : int, default=0
        The seed of the folds and of training.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    jobs : int, optional
        The number of threads. By default, all cores.
    progress : callable, optional
        Called with the completed count and the total count.

    Returns
    -------
    PostModel
        The trained model.

    Raises
    ------
    OptionError
        If an option is invalid or incompatible with ``method``, or ``output`` may not be replaced.
    ValueError, OSError
        If an input cannot be read, or a class has too few posts.
    MissingExtra
        If ``method`` requires Torch and it is not installed.
    """
    config = ExecutionConfig(seed=seed, jobs=jobs, device=device, progress=progress)
    output_path = validate_output_path(output, make_model_output_type("posts"), overwrite, [posts])
    training_config = PostTrainingConfig(
        method=method or get_default_method(), epochs=epochs, vectors=vectors, centre_crop=centre_crop
    )
    table = read_posts(posts, labels, target, photos)
    dataset = _build_training_dataset(table, target, inputs, split, training_config.method, config)
    checkpoint = _create_checkpoint(output_path, dataset, training_config, config) if output_path else None
    model = _fit_model(dataset, training_config, config, feature_cache={}, checkpoint=checkpoint)
    _logger.info(f"Trained {training_config.method} on {len(dataset):,} posts.")
    if output_path and checkpoint:
        write_model(model, output_path)
        checkpoint.delete_file()
    return model


@validate_options
def evaluate(
    posts: TableSource,
    model: PostModel | FilePath | None = None,
    *,
    target: str | None = None,
    method: PostMethod | None = None,
    inputs: PostInputs | None = None,
    folds: int | None = None,
    labels: TableSource | None = None,
    photos: FilePath | None = None,
    split: str | None = None,
    epochs: int | None = None,
    vectors: FilePath | None = None,
    centre_crop: bool = False,
    plot: FilePath | None = None,
    output: FilePath | None = None,
    device: Device = "cpu",
    seed: int = 0,
    overwrite: bool = False,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> list[Metrics]:
    """Evaluate a model on labelled posts, or cross-validate a method.

    Parameters
    ----------
    posts : path or list of dict
        A table with text columns or a "file" column, JSON lines, or DIRSM's JSON.
    model : PostModel or path, optional
        The model to evaluate, or "posts" for the bundled one. Without it, ``method`` is cross-validated.
    target : str, optional
        The label column. By default, the model's target, or "flood".
    method : {"fusion", "tfidf", "counts", "inception-bilstm", "resnet50"}, optional
        By default, "fusion" if Torch is installed, otherwise "tfidf". Only the last two accept more than two classes.
    inputs : {"both", "text", "photo"}, optional
        The modalities to use. By default "both", or "photo" for "resnet50".
    folds : int, optional
        The number of cross-validation folds. By default, 5.
    labels : path or list of dict, optional
        Labels by post ID, as in DIRSM's ground truth.
    photos : path, optional
        A directory of photos that are named after their posts' IDs.
    split : str, optional
        The value of the "split" column to use, or "all". If that column exists, the default is "test" with ``model``
        and "train" without.
    epochs : int, optional
        The maximum number of epochs for "inception-bilstm" (default 30), or the number of fine-tuning epochs for
        "resnet50" (default 6).
    vectors : path, optional
        For "inception-bilstm": pretrained word vectors in GloVe's text format.
    centre_crop : bool, default=False
        For "resnet50": crop each photo to a square, instead of changing its aspect ratio.
    plot : path, optional
        An image file for the precision-recall curves.
    output : path, optional
        A .json file for the metrics.
    device : {"cpu", "cuda"}, default="cpu"
        Where the networks run.
    seed : int, default=0
        The seed of the folds and of training.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    jobs : int, optional
        The number of threads. By default, all cores.
    progress : callable, optional
        Called with the completed count and the total count.

    Returns
    -------
    list of dict
        The metrics of `photos.evaluate`, and AP@k under "retrieval": one dict for a binary target, otherwise one per
        class.

    Raises
    ------
    OptionError
        If an option is invalid, a training option is combined with ``model``, or an output may not be replaced.
    ValueError, OSError
        If an input cannot be read, or a class has too few posts.
    MissingExtra
        If the model or ``method`` requires Torch and it is not installed.
    """
    if model and any((method, inputs, folds, epochs, vectors, centre_crop)):
        raise OptionError(
            "`model` cannot be combined with `method`, `inputs`, `folds`, `epochs`, `vectors` or `centre_crop`"
        )
    config = ExecutionConfig(seed=seed, jobs=jobs, device=device, progress=progress, use_cache=True)
    report = EvaluationReport(output, plot, overwrite, [posts])
    if model:
        post_model = resolve_model(model, PostModel)
        target = target or post_model.target
        table = select_split(read_posts(posts, labels, target, photos), split, "test")
        dataset = build_labelled_dataset(table, target, post_model.inputs, config, post_model.classes)
        return report.report_rankings(_predict_with_model(post_model, dataset, config))

    training_config = PostTrainingConfig(
        method=method or get_default_method(), epochs=epochs, vectors=vectors, centre_crop=centre_crop
    )
    target = target or "flood"
    table = read_posts(posts, labels, target, photos)
    dataset = _build_training_dataset(table, target, inputs, split, training_config.method, config)
    return report.report_rankings(_predict_out_of_fold(dataset, folds or DEFAULT_FOLD_COUNT, training_config, config))


def _build_training_dataset(
    table: Table, target: str, inputs: str | None, split: str | None, method: str, config: ExecutionConfig
) -> PostDataset:
    if method == "resnet50":
        if inputs not in (None, "photo"):
            raise OptionError(f"`inputs` must be photo for `method` resnet50, got {inputs}")
        inputs = "photo"
    return build_labelled_dataset(select_split(table, split, "train"), target, inputs or "both", config)


def _create_checkpoint(
    output_path: Path, posts: PostDataset, training_config: PostTrainingConfig, config: ExecutionConfig
) -> Checkpoint:
    vectors_path = training_config.vectors and Path(training_config.vectors)
    # This text is part of the checkpoint format. The class names in it do not refer to code.
    identity_text = (
        f"[Recipe(method={training_config.method!a}, target={posts.target!a}, classes={posts.classes!a}, "
        f"settings=Settings(seed={config.seed}, jobs=None, device={config.device!a}), "
        f"options=NetworkOptions(epochs={training_config.epochs}, vectors={vectors_path!a}, "
        f"centre_crop={training_config.centre_crop})), {posts.texts.tolist()!a}, {posts.labels.tolist()}]"
    )
    return Checkpoint(output_path, identity_text, posts.paths)


def _fit_model(
    posts: PostDataset,
    training_config: PostTrainingConfig,
    config: ExecutionConfig,
    feature_cache: FeatureCache,
    checkpoint: Checkpoint | None = None,
) -> PostModel:
    class_sizes = np.bincount(posts.labels, minlength=len(posts.classes))
    if len(class_sizes) < 2 or class_sizes.min() < 2:
        summary = ", ".join(f"{size} {name}" for name, size in zip(posts.classes, class_sizes, strict=True))
        raise ValueError(f"training requires at least two classes with two posts each, got {summary}")
    method = training_config.method
    target = normalise_column_name(posts.target)
    inputs = _detect_inputs(posts)
    if method not in FEATURE_TYPES_BY_METHOD:
        from sipcv.pipelines.posts.networks import train_network

        return PostModel(target, posts.classes, inputs, train_network(posts, training_config, config, checkpoint))
    if len(posts.classes) > 2:
        raise ValueError(
            f"`method` {method} requires two classes, got {', '.join(posts.classes)}; "
            "inception-bilstm and resnet50 accept more"
        )
    classifier, threshold = fit_fusion_classifier(posts, method, config, feature_cache)
    return PostModel(target, posts.classes, inputs, classifier, threshold)


def _detect_inputs(posts: PostDataset) -> str:
    """Return the modality that occurs in ``posts``, or "both"."""
    modalities = [modality for modality in ("text", "photo") if posts.has_modality(modality).any()]
    return "both" if len(modalities) == 2 else modalities[0]


def _classify_posts(
    model: PostModel, posts: PostDataset, config: ExecutionConfig
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return the class probabilities and the predicted class indices."""
    probabilities = predict_probabilities(model, posts, config)
    if len(model.classes) == 2:
        return probabilities, (probabilities[:, 1] >= model.threshold).astype(np.intp)
    return probabilities, probabilities.argmax(axis=1)


def _predict_with_model(model: PostModel, posts: PostDataset, config: ExecutionConfig) -> list[BinaryPredictions]:
    probabilities, predictions = _classify_posts(model, posts, config)
    posts = replace(posts, target=model.target)
    return _split_by_class(posts, probabilities, predictions, model.threshold, model.inputs)


def _predict_out_of_fold(
    posts: PostDataset, fold_count: int, training_config: PostTrainingConfig, config: ExecutionConfig
) -> list[BinaryPredictions]:
    feature_cache: FeatureCache = {}

    def predict_fold(is_held_out: NDArray[np.bool_]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        model = _fit_model(posts.select_rows(~is_held_out), training_config, config, feature_cache)
        return _classify_posts(model, posts.select_rows(is_held_out), config)

    probabilities, predictions, fold_description = cross_validate(
        predict_fold, posts.labels, posts.groups, posts.events, fold_count, config.seed, "Training"
    )
    description = f"{training_config.method}, {_detect_inputs(posts)}; {fold_description}"
    return _split_by_class(posts, probabilities, predictions, None, description)


def _split_by_class(
    posts: PostDataset,
    probabilities: NDArray[np.float64],
    predictions: NDArray[np.intp],
    threshold: float | None,
    description: str,
) -> list[BinaryPredictions]:
    """Return the one-vs-rest predictions of each class or, for a binary target, only of the positive class."""
    is_binary = posts.classes == BINARY_CLASSES
    class_names = {1: normalise_column_name(posts.target)} if is_binary else dict(enumerate(posts.classes))
    return [
        BinaryPredictions(
            name=name,
            labels=posts.labels == index,
            scores=probabilities[:, index],
            decisions=predictions == index,
            groups=posts.groups,
            events=posts.events,
            threshold=threshold if is_binary else None,
            method=description,
            cutoffs=RANK_CUTOFFS,
        )
        for index, name in class_names.items()
    ]
