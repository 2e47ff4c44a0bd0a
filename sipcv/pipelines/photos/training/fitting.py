"""Fitting of a photo model's parts: codebooks to a sample of descriptors, and a calibrated SVM to each concept."""

import logging

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv.bow.calibration import MAX_KERNEL_SAMPLES, SVMFitter, fit_calibrated_svm, make_svm_fitter
from sipcv.bow.fisher import FisherCodebook, fit_channel_codebook
from sipcv.bow.kmeans import KMeansCodebook, fit_kmeans_codebook
from sipcv.bow.metrics import average_precision, find_best_threshold
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.evaluation.splits import DEFAULT_FOLD_COUNT, choose_folds, compute_balancing_weights
from sipcv.pipelines.photos.encoders.classical import ClassicalEncoder
from sipcv.pipelines.photos.encoders.deep import DeepEncoder, create_deep_encoder
from sipcv.pipelines.photos.encoders.presets import Channel, Preset, get_preset
from sipcv.pipelines.photos.model.ontology import validate_concept_names
from sipcv.pipelines.photos.model.photo_model import Concept
from sipcv.pipelines.photos.training.config import PhotoTrainingConfig
from sipcv.pipelines.photos.training.dataset import PhotoDataset
from sipcv.pipelines.photos.training.extraction import EncodedPhotos, map_photos

_CODEBOOK_PHOTO_COUNT = 1500
_CODEBOOK_DESCRIPTOR_COUNT = 120_000
_RECOMMENDED_PHOTO_COUNT = 200
_DEEP_SVM_COST = 0.15
_logger = logging.getLogger("sipcv")


def fit_encoder(
    photos: PhotoDataset, training_config: PhotoTrainingConfig, config: ExecutionConfig
) -> ClassicalEncoder | DeepEncoder:
    """Fit the encoder of a new model. The labels are validated first, so that invalid labels fail early."""
    _validate_labels(photos, config.seed)
    if len(photos) < _RECOMMENDED_PHOTO_COUNT:
        _logger.info(
            '%d photos are few for a new model. To correct one, train with `start_from="default"`.', len(photos)
        )
    preset_name = training_config.preset
    if preset_name == DeepEncoder.preset:
        return create_deep_encoder(training_config.backbone, config.device)

    config.require_cpu("training a classical model")
    preset = get_preset(preset_name)
    if preset.kernel != "linear" and len(photos) > MAX_KERNEL_SAMPLES:
        raise ValueError(
            f"the {preset_name} preset accepts at most {MAX_KERNEL_SAMPLES:,} photos, got {len(photos):,}; use dense"
        )
    level_descriptors = _sample_descriptors(photos, preset, config)
    codebooks = tuple(fit_codebook(level_descriptors[channel.level], channel, config) for channel in preset.channels)
    return ClassicalEncoder(preset_name, codebooks, tuple(channel.level for channel in preset.channels))


def fit_codebook(
    descriptors: NDArray[float32], channel: Channel, config: ExecutionConfig
) -> KMeansCodebook | FisherCodebook:
    """Fit the codebook that ``channel`` specifies."""
    if channel.component_count:
        return fit_channel_codebook(
            descriptors, channel.columns, channel.codebook_size, channel.component_count, config.seed, config.jobs
        )
    return fit_kmeans_codebook(descriptors, channel.codebook_size, config.seed, config.jobs)


def fit_concept(
    encoded: EncodedPhotos,
    name: str,
    preset_name: str,
    config: ExecutionConfig,
    fit_svm: SVMFitter | None = None,
    log_metrics: bool = True,
) -> Concept:
    """Fit an SVM to the labelled photos, and its sigmoid and F1-optimal threshold to out-of-fold predictions."""
    kernel, cost = _get_svm_parameters(preset_name)
    labels = encoded.photos.labels[name]
    is_labelled = ~np.isnan(labels)
    is_positive = labels > 0
    binary_labels = is_positive[is_labelled]
    groups = encoded.groups[is_labelled]
    events = encoded.photos.events[is_labelled]

    # An unlabelled photo is in no fold and has zero cost.
    folds = np.full(len(labels), -1)
    folds[is_labelled], split_unit = choose_folds(
        binary_labels, groups, events, DEFAULT_FOLD_COUNT, config.seed, repr(name)
    )
    costs = np.zeros(len(labels))
    costs[is_labelled] = cost * compute_balancing_weights(binary_labels, events)

    if fit_svm is None:
        fit_svm = make_svm_fitter(encoded.vectors, is_positive, kernel, invariance=encoded.invariance)
    svm, out_of_fold_scores = fit_calibrated_svm(fit_svm, encoded.vectors, is_positive, costs, folds, config.jobs)
    scores = out_of_fold_scores[is_labelled]
    threshold = find_best_threshold(binary_labels, scores)
    if log_metrics:
        _logger.info(
            f"{name}: {binary_labels.sum():,} yes and {(~binary_labels).sum():,} no; threshold {threshold:.2f}; "
            f"AP {average_precision(binary_labels, scores):.3f} in folds that hold out {split_unit}."
        )
    return Concept(name, svm, threshold, compute_class_means(encoded.vectors, labels))


def compute_class_means(
    vectors: NDArray[float32], labels: NDArray[np.float64] | NDArray[np.bool_]
) -> NDArray[float32] | None:
    """Return the mean negative and the mean positive vector, or None if either class is empty."""
    membership = np.array([labels == 0, labels == 1], float32)
    if not membership.any(axis=1).all():
        return None
    return np.einsum("cn,nd->cd", membership / membership.sum(axis=1, keepdims=True), vectors)


def _validate_labels(photos: PhotoDataset, seed: int) -> None:
    """Check that every target has a valid name, and enough examples of both classes for calibration folds."""
    validate_concept_names(list(photos.labels))
    for name, labels in photos.labels.items():
        indices = np.flatnonzero(~np.isnan(labels))
        choose_folds(labels[indices] > 0, indices, photos.events[indices], DEFAULT_FOLD_COUNT, seed, repr(name))


def _sample_descriptors(photos: PhotoDataset, preset: Preset, config: ExecutionConfig) -> list[NDArray[float32]]:
    """Return a random sample of the descriptors at each level, from a random subset of the photos."""
    permutation = np.random.default_rng(config.seed).permutation(len(photos))
    subset = photos.select_rows(permutation[:_CODEBOOK_PHOTO_COUNT])
    count_per_photo = -(-_CODEBOOK_DESCRIPTOR_COUNT // len(subset))

    def sample_photo(index: int, pixels: NDArray[np.uint8]) -> list[NDArray[float32]]:
        rng = np.random.default_rng([config.seed, index])
        return [
            level.descriptors[rng.permutation(len(level.descriptors))[:count_per_photo]]
            for level in preset.extract_levels(pixels)
        ]

    results = map_photos(sample_photo, subset, preset.area, config.disable_progress(), log_failures=False)
    photo_samples = [samples for _, samples in results]
    return [np.concatenate(level_samples) for level_samples in zip(*photo_samples, strict=True)]


def _get_svm_parameters(preset_name: str) -> tuple[str, float]:
    """Return the kernel and the cost of a preset's SVM."""
    if preset_name == DeepEncoder.preset:
        return "linear", _DEEP_SVM_COST
    preset = get_preset(preset_name)
    return preset.kernel, preset.cost
