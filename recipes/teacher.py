"""The deep model: linear SVMs on SigLIP embeddings. It is the teacher from which the others are distilled."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recipes.calibration import CONCEPTS, calibrate_concept, chain_concepts
from sipcv.bow.folds import fit_in_folds
from sipcv.bow.linear_solver import fit_linear_svm
from sipcv.bow.svm_model import BinarySVM
from sipcv.deep.text import compute_prompt_directions
from sipcv.pipelines._shared.evaluation.splits import DEFAULT_FOLD_COUNT, choose_folds, compute_balancing_weights
from sipcv.pipelines.photos.encoders.deep import SIGLIP, DeepEncoder
from sipcv.pipelines.photos.model.photo_model import PhotoModel
from sipcv.pipelines.photos.training.dataset import PhotoDataset
from sipcv.pipelines.photos.training.fitting import compute_class_means

_IMAGE_SIZE = 224
_COST = 0.15
# A text prompt is free of the training data's biases, such as that most of its aerial views are floods.
_PROMPTS = ("flood water", "people", "people")
_PROMPT_WEIGHT = 0.3


class ConceptFit(NamedTuple):
    """An uncalibrated SVM, and each photo's cross-validated margin, which is NaN if the photo has no label."""

    svm: BinarySVM
    margins: NDArray[np.float64]
    class_means: NDArray[np.float32] | None


def fit_teacher_svms(photos: PhotoDataset, embeddings: NDArray[np.float32]) -> list[ConceptFit]:
    """Fit each of `CONCEPTS` to ``embeddings``, which has one row per photo."""
    directions = compute_prompt_directions(SIGLIP, _PROMPTS)
    return [
        _fit_concept(name, photos, embeddings, direction) for name, direction in zip(CONCEPTS, directions, strict=True)
    ]


def calibrate_teacher(fits: list[ConceptFit], photos: PhotoDataset, is_calibration: NDArray[np.bool_]) -> PhotoModel:
    """Return the model of ``fits``, calibrated on the photos that ``is_calibration`` selects."""
    concepts = []
    for name, fit in zip(CONCEPTS, fits, strict=True):
        margins = np.where(is_calibration, fit.margins, np.nan)
        concept = calibrate_concept(name, fit.svm, margins, photos.labels[name])
        concepts.append(replace(concept, class_means=fit.class_means))
    encoder = DeepEncoder(SIGLIP, _IMAGE_SIZE, fits[0].svm.feature_count, quantised=True)
    return PhotoModel(encoder, chain_concepts(concepts), trims=True)


def _fit_concept(
    name: str, photos: PhotoDataset, embeddings: NDArray[np.float32], prompt_direction: NDArray[np.float32]
) -> ConceptFit:
    """Fit an SVM, add ``prompt_direction`` to its weights, and cross-validate the sum."""
    is_labelled = ~np.isnan(photos.labels[name])
    vectors = embeddings[is_labelled]
    labels = photos.labels[name][is_labelled]
    events = photos.events[is_labelled]
    costs = _COST * compute_balancing_weights(labels > 0, events)

    def fit_svm(is_train: NDArray[np.bool_]) -> BinarySVM:
        svm = fit_linear_svm(vectors, 2 * labels - 1, costs * is_train)
        scale = _PROMPT_WEIGHT * svm.decision_function(vectors).std() / (vectors @ prompt_direction).std()
        return replace(svm, support_vectors=(svm.support_vectors + scale * prompt_direction).astype(np.float32))

    _, groups = np.unique(photos.groups[is_labelled], return_inverse=True)
    folds, _ = choose_folds(labels > 0, groups, events, DEFAULT_FOLD_COUNT, 0, name)
    svm, margins = fit_in_folds(fit_svm, lambda fold_svm, rows: fold_svm.decision_function(vectors[rows]), folds)
    photo_margins = np.full(len(photos), np.nan)
    photo_margins[is_labelled] = margins
    return ConceptFit(svm, photo_margins, compute_class_means(vectors, labels))
