"""The default model: classical SVMs and a coarse network score every photo, and gate the full network."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from recipes.calibration import calibrate_concept, chain_concepts
from recipes.classical import ClassicalFit
from recipes.dataset import DistillationDataset
from recipes.student import LOG_ODDS_SCALE, TrainedStudent
from sipcv._compute.threads import map_in_threads
from sipcv.bow.svm_model import BinarySVM
from sipcv.networks._native.mobilenet import compute_embedding
from sipcv.networks.mobilenet import MobileNet
from sipcv.pipelines.photos.encoders.classical import ClassicalEncoder, JointEncoder
from sipcv.pipelines.photos.model.photo_model import Concept, PhotoModel
from sipcv.pipelines.photos.training.fitting import compute_class_means

_GATE_RECALL = 0.985
_PERSON_UNCERTAINTY_MARGIN = 1.0  # In log-odds. It recovers half of the AP that the first stage lacks.
_logger = logging.getLogger("sipcv")


class _BaseModel(NamedTuple):
    """One input of a stack, for one concept: a linear function of a part of the joint vector.

    ``scores`` are its values on the held-out rows, from a fit that excluded them.
    """

    scores: NDArray[np.float64]
    weights: NDArray[float32]
    bias: float
    class_means: NDArray[float32]


def build_cascade(
    classical: ClassicalFit, coarse: TrainedStudent, full: TrainedStudent, dataset: DistillationDataset
) -> PhotoModel:
    """Stack the final networks with the classical model. The validation networks give weights, gate and calibration."""
    validation = dataset.select_rows(dataset.is_held_out)
    base_models = zip(
        _describe_classical(classical),
        _describe_student(coarse, validation),
        _describe_student(full, validation),
        strict=True,
    )
    concepts = []
    first_stage_margins = []
    for classical_concept, bases, labels in zip(
        classical.model.concepts, base_models, validation.labels.T, strict=True
    ):
        first_stage, margins = _stack_models(classical_concept.name, bases[:2], labels)
        concept, _ = _stack_models(classical_concept.name, bases, labels)
        uncertainty_margin = _PERSON_UNCERTAINTY_MARGIN if concept.name == "person" else 0.0
        concepts.append(replace(concept, first_stage=first_stage, uncertainty_margin=uncertainty_margin))
        first_stage_margins.append(margins)

    assert concepts[0].first_stage
    gate = _fit_gate(concepts[0].first_stage, first_stage_margins[0], validation.labels[:, 0])
    assert isinstance(classical.model.encoder, ClassicalEncoder)
    encoder = JointEncoder(classical.model.encoder, full.final_network, coarse.final_network)
    return PhotoModel(encoder, chain_concepts(concepts), trims=True, gate=gate, approximates_jpeg=True)


def _describe_classical(classical: ClassicalFit) -> list[_BaseModel]:
    base_models = []
    for concept, margins in zip(classical.model.concepts, classical.margins.T, strict=True):
        assert concept.class_means is not None
        base_models.append(_BaseModel(margins, concept.svm.support_vectors[0], concept.svm.bias, concept.class_means))
    return base_models


def _describe_student(student: TrainedStudent, validation: DistillationDataset) -> list[_BaseModel]:
    log_odds = _embed_images(student.validation_network, validation.images) / LOG_ODDS_SCALE
    final_outputs = _embed_images(student.final_network, validation.images)
    weights = np.eye(student.final_network.output_length, dtype=float32) / LOG_ODDS_SCALE
    base_models = []
    for index, labels in enumerate(validation.labels.T):
        class_means = compute_class_means(final_outputs, labels)
        assert class_means is not None
        base_models.append(_BaseModel(log_odds[:, index].astype(float), weights[index], 0.0, class_means))
    return base_models


def _embed_images(network: MobileNet, images: list[NDArray[np.uint8]]) -> NDArray[float32]:
    return np.array(list(map_in_threads(partial(compute_embedding, network), images, None)))


def _stack_models(
    name: str, bases: Sequence[_BaseModel], labels: NDArray[np.float64]
) -> tuple[Concept, NDArray[np.float64]]:
    """Return a weighted sum of ``bases`` as a calibrated linear SVM, and its margins on the held-out rows."""
    scores = np.column_stack([base.scores for base in bases])
    is_labelled = ~np.isnan(labels)
    factors = LogisticRegression().fit(scores[is_labelled], labels[is_labelled]).coef_[0].clip(0)
    _logger.info("%s: stacking weights %s", name, factors.round(2))
    weights = np.concatenate([factor * base.weights for factor, base in zip(factors, bases, strict=True)])
    bias = float(factors @ [base.bias for base in bases])
    svm = BinarySVM("linear", weights[None].astype(float32), np.ones(1, float32), bias)
    margins = scores @ factors
    concept = calibrate_concept(name, svm, margins, labels)
    return replace(concept, class_means=np.hstack([base.class_means for base in bases])), margins


def _fit_gate(flood: Concept, margins: NDArray[np.float64], labels: NDArray[np.float64]) -> BinarySVM:
    """Shift the flood SVM's bias so that its margin is non-negative for `_GATE_RECALL` of the floods."""
    threshold = float(np.quantile(margins[labels == 1], 1 - _GATE_RECALL))
    _logger.info("The gate passes %.1f%% of the held-out non-floods.", 100 * (margins[labels == 0] >= threshold).mean())
    return replace(flood.svm, bias=flood.svm.bias - threshold)
