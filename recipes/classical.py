"""The classical models: the sum of a linear and an RBF SVM on Fisher vectors, fitted to the teacher's log-odds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from recipes.calibration import CONCEPTS, calibrate_concept, chain_concepts
from recipes.dataset import DistillationDataset
from recipes.views import make_progressive_copy, sample_view
from sipcv._compute.threads import map_in_threads
from sipcv.bow.kmeans import fit_kmeans_codebook
from sipcv.bow.linear_solver import InvariancePenalty, fit_linear_svm
from sipcv.bow.nystroem import NystroemMap
from sipcv.bow.svm_model import BinarySVM, compute_sigmoid
from sipcv.errors import Unusable
from sipcv.pipelines.photos.encoders.classical import ClassicalEncoder
from sipcv.pipelines.photos.model.photo_model import PhotoModel
from sipcv.pipelines.photos.training.augmentation import make_recompressed_copies
from sipcv.pipelines.photos.training.fitting import compute_class_means

_COST = 0.3
_MIN_VIEW_SCALE = 0.6
_RECOMPRESSED_PHOTO_COUNT = 1200
_RECOMPRESSION_COST = 3.0
_MIN_LOG_ODDS = -12
_MAX_LOG_ODDS = 6
_MIN_FLOOD_PROBABILITY = 0.3  # For a row to train people_in_flood.
_AXIS_COUNT = 32
_LANDMARK_COUNT = 1024
_GAMMA = 0.5
_RIDGE = 0.1
_KERNEL_WEIGHT = 0.75


@dataclass(frozen=True)
class ClassicalFit:
    """A model fitted to all rows, and the held-out rows' margins from SVMs that were fitted without them.

    ``margins`` has shape (n_held_out_rows, n_concepts).
    """

    model: PhotoModel
    margins: NDArray[np.float64]


def train_classical(
    encoder: ClassicalEncoder, dataset: DistillationDataset, view_count: int, use_kernel: bool = True
) -> ClassicalFit:
    """Fit the SVMs twice: without the held-out rows for calibration, and then on all rows.

    The training set is ``dataset`` and ``view_count`` random views of it. Without ``use_kernel``, the SVMs are linear.
    """
    validation_rows = np.flatnonzero(dataset.is_held_out)
    extended, vectors = _encode_with_views(encoder, dataset, view_count)
    invariance = _build_recompression_penalty(encoder, dataset, vectors)

    def fit_svms(costs: NDArray[np.float64]) -> tuple[NystroemMap | None, NDArray[float32], list[BinarySVM]]:
        if use_kernel:
            return _fit_kernel_svms(vectors, extended, costs, invariance)
        return None, vectors[:, :0], _fit_linear_svms(vectors, extended, costs, invariance, 1)

    _, similarities, svms = fit_svms(np.where(extended.is_held_out, 0, _COST))
    validation_features = np.hstack([vectors[validation_rows], similarities[validation_rows]])
    margins = np.column_stack([svm.decision_function(validation_features) for svm in svms])

    nystroem, similarities, svms = fit_svms(np.full(len(extended), _COST))
    features = np.hstack([vectors, similarities])
    concepts = []
    for name, svm, concept_margins, labels in zip(CONCEPTS, svms, margins.T, extended.labels.T, strict=True):
        concept = calibrate_concept(name, svm, concept_margins, labels[validation_rows])
        concepts.append(replace(concept, class_means=compute_class_means(features, labels)))
    encoder = replace(encoder, landmarks=nystroem)
    return ClassicalFit(PhotoModel(encoder, chain_concepts(concepts), trims=True, approximates_jpeg=True), margins)


def _encode_with_views(
    encoder: ClassicalEncoder, dataset: DistillationDataset, view_count: int
) -> tuple[DistillationDataset, NDArray[float32]]:
    """Return the dataset with a row appended for each view, and the vector of every row."""
    all_rows = np.arange(len(dataset))
    view_rows = dataset.sample_rows(all_rows, view_count, np.random.default_rng(0))
    extended = dataset.select_rows(np.r_[all_rows, view_rows])

    def encode_row(row: int) -> NDArray[float32]:
        pixels = extended.images[row]
        if row >= len(dataset):
            pixels = sample_view(pixels, _MIN_VIEW_SCALE, np.random.default_rng(row)).pixels
        return encoder.encode(pixels)

    vectors = map_in_threads(encode_row, range(len(extended)), None)
    return extended, np.fromiter(vectors, (float32, encoder.output_length), len(extended))


def _iter_concept_targets(
    dataset: DistillationDataset, costs: NDArray[np.float64]
) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float64]]]:
    """Yield each concept's regression targets and costs."""
    all_targets = dataset.log_odds.T.clip(_MIN_LOG_ODDS, _MAX_LOG_ODDS) / _MAX_LOG_ODDS
    is_likely_flood = compute_sigmoid(dataset.log_odds[:, 0]) > _MIN_FLOOD_PROBABILITY
    for name, targets in zip(CONCEPTS, all_targets, strict=True):
        yield targets, costs * is_likely_flood if name == "people_in_flood" else costs


def _fit_linear_svms(
    vectors: NDArray[float32],
    dataset: DistillationDataset,
    costs: NDArray[np.float64],
    invariance: InvariancePenalty,
    target_scale: float,
) -> list[BinarySVM]:
    return [
        fit_linear_svm(vectors, target_scale * targets, concept_costs, hinge=False, invariance=invariance)
        for targets, concept_costs in _iter_concept_targets(dataset, costs)
    ]


def _fit_kernel_svms(
    vectors: NDArray[float32], dataset: DistillationDataset, costs: NDArray[np.float64], invariance: InvariancePenalty
) -> tuple[NystroemMap, NDArray[float32], list[BinarySVM]]:
    """Return a Nyström map, each row's similarities to its landmarks, and each concept's SVM.

    An SVM's input is a Fisher vector followed by its similarities.
    """
    nystroem = _fit_nystroem_map(vectors, dataset.project_embeddings(_AXIS_COUNT), costs, invariance)
    similarities = nystroem.compute_similarities(vectors @ nystroem.axes.T)
    linear_svms = _fit_linear_svms(vectors, dataset, costs, invariance, 1 - _KERNEL_WEIGHT)
    svms = []
    for linear, (targets, concept_costs) in zip(linear_svms, _iter_concept_targets(dataset, costs), strict=True):
        is_used = concept_costs > 0
        weights, bias = _fit_kernel_svm(nystroem, similarities[is_used], _KERNEL_WEIGHT * targets[is_used])
        combined_weights = np.hstack([linear.support_vectors, weights[None]])
        svms.append(replace(linear, support_vectors=combined_weights, bias=linear.bias + bias))
    return nystroem, similarities, svms


def _fit_nystroem_map(
    vectors: NDArray[float32], embeddings: NDArray[float32], costs: NDArray[np.float64], invariance: InvariancePenalty
) -> NystroemMap:
    """The projection is a regression onto the teacher's embedding, so that distances in it reflect the content."""

    def fit_axis(targets: NDArray[np.float64]) -> NDArray[float32]:
        std = targets.std()  # The solver's tolerance assumes targets of unit scale.
        svm = fit_linear_svm(vectors, targets / std, costs, hinge=False, invariance=invariance)
        return svm.support_vectors[0] * std

    axes = np.array(list(map_in_threads(fit_axis, embeddings.T.astype(float), None)), float32)
    projected = (vectors @ axes.T)[costs > 0]
    scale = np.sqrt(projected.var(axis=0).sum())
    landmarks = fit_kmeans_codebook(projected / scale, _LANDMARK_COUNT, 0, None).centres
    return NystroemMap(axes / scale, np.ascontiguousarray(landmarks.T), _GAMMA)


def _fit_kernel_svm(
    nystroem: NystroemMap, similarities: NDArray[float32], targets: NDArray[np.float64]
) -> tuple[NDArray[float32], float]:
    """Return the weights and the bias of a least-squares SVM."""
    mean = similarities.mean(axis=0, dtype=float)
    centred = similarities - mean
    gram = nystroem.compute_similarities(nystroem.landmarks.T).astype(float)
    jitter = 1e-4 * gram[0, 0] * np.eye(len(gram))
    penalty = _RIDGE * (gram + jitter) * gram[0, 0]
    weights = np.linalg.solve(centred.T @ centred + penalty, centred.T @ targets)
    return weights.astype(float32), float(targets.mean() - weights @ mean)


def _build_recompression_penalty(
    encoder: ClassicalEncoder, dataset: DistillationDataset, vectors: NDArray[float32]
) -> InvariancePenalty:
    """Return a penalty on the changes that recompression causes in the vectors of a random sample of rows."""

    def compute_perturbations(row: int) -> list[NDArray[float32]]:
        pixels = dataset.images[row]
        rng = np.random.default_rng(row)
        copies = [*make_recompressed_copies(pixels, rng), make_progressive_copy(pixels, rng)]
        try:
            return [encoder.encode(copy) - vectors[row] for copy in copies]
        except Unusable:
            return []

    rows = np.random.default_rng(0).permutation(len(dataset))[:_RECOMPRESSED_PHOTO_COUNT].tolist()
    perturbations = []
    sample_indices = []
    for row, row_perturbations in zip(rows, map_in_threads(compute_perturbations, rows, None), strict=True):
        perturbations += row_perturbations
        sample_indices += [row] * len(row_perturbations)
    return InvariancePenalty(np.array(perturbations), np.array(sample_indices), _RECOMPRESSION_COST)
