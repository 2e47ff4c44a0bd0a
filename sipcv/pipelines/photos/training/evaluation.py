"""Evaluation of a photo model on labelled photos, or of a preset by cross-validation."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sipcv._types import FilePath
from sipcv.errors import OptionError
from sipcv.io.files.discovery import stat_file
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.evaluation.cross_validation import cross_validate
from sipcv.pipelines._shared.evaluation.report import BinaryPredictions, EvaluationReport, Metrics
from sipcv.pipelines._shared.evaluation.splits import merge_groups
from sipcv.pipelines._shared.execution.runner import run_batch, select_successes
from sipcv.pipelines._shared.execution.tasks import SKIPPED, make_failure
from sipcv.pipelines.options import Device, PresetName, ProgressCallback, RepeatedOption, to_list, validate_options
from sipcv.pipelines.photos.encoders.classical import AnyEncoder
from sipcv.pipelines.photos.model.ontology import (
    BUILT_IN_RULES,
    Rules,
    add_derived_probabilities,
    add_derived_thresholds,
    add_implied_labels,
    resolve_concept_name,
)
from sipcv.pipelines.photos.model.photo_model import (
    PhotoModel,
    PhotoModelLike,
    get_trainable_encoder,
    load_model_rules,
    load_photo_model,
)
from sipcv.pipelines.photos.model.prompts import add_prompt_concepts
from sipcv.pipelines.photos.scoring.scorer import PhotoScorer
from sipcv.pipelines.photos.training.config import PhotoTrainingConfig
from sipcv.pipelines.photos.training.dataset import LabelSources, PhotoDataset, read_labels, to_source_list
from sipcv.pipelines.photos.training.extraction import EncodedPhotos, encode_photos
from sipcv.pipelines.photos.training.fitting import fit_concept, fit_encoder
from sipcv.pipelines.photos.video_peaks import FRAMES_KEY
from sipcv.retrieval.duplicates import group_duplicates


@validate_options
def evaluate(
    labels: LabelSources,
    model: PhotoModelLike = None,
    *,
    target: RepeatedOption = None,
    split: str | None = None,
    prompt: RepeatedOption = None,
    concepts: FilePath | None = None,
    prevalence: float | None = None,
    folds: int | None = None,
    preset: PresetName | None = None,
    plot: FilePath | None = None,
    output: FilePath | None = None,
    device: Device = "cpu",
    seed: int = 0,
    overwrite: bool = False,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> list[Metrics]:
    """Evaluate a model on labelled photos or, with ``folds``, a preset by cross-validation.

    Parameters
    ----------
    labels : path, list of path or list of dict
        Tables with a ``file`` column, directories with one subdirectory per class, or table rows.
    model : str, PhotoModel or path, optional
        The model to evaluate. By default "default", or "deep" with ``prompt``.
    target : str or list of str, optional
        The concepts to evaluate. By default, every concept of the model that has labels.
    split : str, optional
        The value of the split column to select, or "all". By default "test", or "train" with ``folds``.
    prompt : str or list of str, optional
        Zero-shot concepts for the deep model, each as "name=a description". Incompatible with ``folds``.
    concepts : path, optional
        A TOML file of derived concepts.
    prevalence : float, optional
        Weight the rows so that the positives have this proportion, between 0 and 1 exclusive.
    folds : int, optional
        The number of cross-validation folds, from 2 to 100.
    preset : {"dense", "paper", "surf", "sift", "deep"}, optional
        The preset to cross-validate, by default the model's. Requires ``folds``, and is incompatible with ``model``.
    plot : path, optional
        The precision-recall plot to write (.png, .svg or .pdf).
    output : path, optional
        The metrics file to write (.json).
    device : {"cpu", "cuda"}, default="cpu"
        The device for scoring.
    seed : int, default=0
        The random seed.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    jobs : int, optional
        The number of threads. By default, all cores. The result does not depend on it.
    progress : callable, optional
        Called as ``progress(completed, total)`` with the number of photos.

    Returns
    -------
    list of dict
        One dict per ``concept``, with its metrics ``overall`` and for each of its ``events``. A metric that is
        undefined for the labels is NaN.

    Raises
    ------
    OptionError
        If an argument is invalid or incompatible with another, or a target is unknown.
    ValueError
        If a table is malformed or names a missing file, or there are too few labels.
    OSError
        If an input cannot be read, or an output cannot be written.
    MissingExtra
        If a deep model is used and the deep extra is not installed.
    """
    if preset and (model or not folds):
        raise OptionError("`preset` requires `folds` and cannot be combined with `model`")
    if prompt and folds:
        raise OptionError("`prompt` cannot be combined with `folds`")
    if prevalence is not None and not 0 < prevalence < 1:
        raise OptionError(f"`prevalence` must be a proportion between 0 and 1, such as 0.03, got {prevalence:g}")
    report = EvaluationReport(output, plot, overwrite, to_source_list(labels))
    config = ExecutionConfig(seed=seed, jobs=jobs, device=device, progress=progress)
    photo_model = load_photo_model(model or ("deep" if prompt else None))
    photo_model = add_prompt_concepts(photo_model, to_list(prompt), device)
    targets = to_list(target)

    if folds:
        encoder = get_trainable_encoder(photo_model, "folds")
        names = targets or list(photo_model.thresholds)
        photos = read_labels(labels, names, split, "train", require_all_targets=bool(target))
        results = _cross_validate_preset(encoder, preset or encoder.preset, photos, folds, config)
    else:
        rules = load_model_rules(concepts, photo_model)
        names = [*photo_model.thresholds, *rules]
        requested_names = [resolve_concept_name(name, names) for name in targets or names]
        photos = read_labels(labels, names, split, "test", require_all_targets=False)
        all_results = _predict_with_model(photo_model, photos, rules, config)
        results = [predictions for predictions in all_results if predictions.name in requested_names]
    if not results:
        raise ValueError(f"there are no labels for {' or '.join(targets)}")
    return report.report_rankings([predictions._replace(prevalence=prevalence) for predictions in results])


def _predict_with_model(
    model: PhotoModel, photos: PhotoDataset, rules: Rules, config: ExecutionConfig
) -> Iterator[BinaryPredictions]:
    """Yield the predictions for each concept that has labels, including labels that the rules imply."""
    scorer = PhotoScorer(model, config.enable_caching())
    entries = [stat_file(path) for path in photos.files]
    results = run_batch(scorer, entries, config, scorer.batch_size)
    video_failure = make_failure("expected a photo, got a video")
    results = [
        video_failure if FRAMES_KEY in result.values or result.status == SKIPPED else result for result in results
    ]
    scored_indices = select_successes(results, photos.origins)
    results = [results[index] for index in scored_indices]
    photos = photos.select_rows(scored_indices)

    photo_scores = [add_derived_probabilities(result.values, rules) for result in results]
    groups = merge_groups(photos.groups, group_duplicates([result.extra for result in results]))
    labels = add_implied_labels(photos.labels, BUILT_IN_RULES | rules)
    for name, threshold in add_derived_thresholds(model.thresholds, rules).items():
        is_labelled = ~np.isnan(labels.get(name, np.nan))
        if not is_labelled.any():
            continue
        scores = np.array([row[name] for row in photo_scores])[is_labelled]
        yield BinaryPredictions(
            name=name,
            labels=labels[name][is_labelled] > 0,
            scores=scores,
            decisions=scores >= threshold,
            groups=groups[is_labelled],
            events=photos.events[is_labelled],
            threshold=threshold,
        )


def _cross_validate_preset(
    encoder: AnyEncoder, preset: str, photos: PhotoDataset, fold_count: int, config: ExecutionConfig
) -> list[BinaryPredictions]:
    """Cross-validate each concept. The encoder is unsupervised, so it is fitted once to all photos."""
    if not preset == encoder.preset == "deep":
        encoder = fit_encoder(photos, PhotoTrainingConfig(preset=preset), config)
    encoded = encode_photos(photos, encoder, config)
    return [_predict_out_of_fold(encoded, name, preset, fold_count, config) for name in photos.labels]


def _predict_out_of_fold(
    encoded: EncodedPhotos, name: str, preset: str, fold_count: int, config: ExecutionConfig
) -> BinaryPredictions:
    labels = encoded.photos.labels[name]
    labelled_indices = np.flatnonzero(~np.isnan(labels))

    def predict_fold(held_out_mask: NDArray[np.bool_]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        held_out_indices = labelled_indices[held_out_mask]
        train_labels = labels.copy()
        train_labels[held_out_indices] = np.nan
        train_photos = replace(encoded.photos, labels={name: train_labels})
        concept = fit_concept(replace(encoded, photos=train_photos), name, preset, config, log_metrics=False)
        scores = concept.svm.predict_probability(encoded.vectors[held_out_indices])
        return scores, scores >= concept.threshold

    is_positive = labels[labelled_indices] > 0
    groups = encoded.groups[labelled_indices]
    events = encoded.photos.events[labelled_indices]
    scores, decisions, fold_description = cross_validate(
        predict_fold, is_positive, groups, events, fold_count, config.seed, repr(name)
    )
    return BinaryPredictions(name, is_positive, scores, decisions, groups, events, method=fold_description)
