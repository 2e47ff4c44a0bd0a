"""Local correction of a trained photo model from user annotations (the marks of the review page).

Updating an SVM's weights would change every score, so mostly negative annotations would lower the recall everywhere.
Instead, each misclassified photo adds an RBF term to the log-odds, which decays with the distance from that photo.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv.bow.svm_model import BinarySVM, compute_logit
from sipcv.io.tables.columns import normalise_column_name
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines.photos.encoders.classical import ClassicalEncoder
from sipcv.pipelines.photos.model.ontology import BUILT_IN_RULES, Rule, add_implied_labels, validate_concept_names
from sipcv.pipelines.photos.model.photo_model import Concept, PhotoModel, get_trainable_encoder
from sipcv.pipelines.photos.training.conflicts import mask_conflicting_labels, remove_conflicting_labels
from sipcv.pipelines.photos.training.dataset import LabelSources, PhotoDataset, iter_boolean_columns, read_labels
from sipcv.pipelines.photos.training.extraction import encode_photos
from sipcv.pipelines.photos.training.fitting import fit_concept

MAX_SUPPORT_VECTORS = 3000  # Per concept. Each adds to the scoring time of every photo.
_GAMMA = 3.0  # The kernel is exp(-gamma · distance²), and unrelated photos have a squared distance of 2.
_MARGIN = 1.0  # In log-odds from the threshold, as is the tolerance.
_TOLERANCE = 0.05
_MAX_DUAL_COEFFICIENT = 60.0  # Without a bound, duplicates with conflicting labels would diverge.
_MAX_DUPLICATE_SQUARED_DISTANCE = 0.02
_ITERATIONS_PER_SUPPORT_VECTOR = 20
_logger = logging.getLogger("sipcv")


def read_annotations(
    sources: LabelSources, base_model: PhotoModel, targets: Sequence[str], split: str | None
) -> PhotoDataset:
    """Read the annotations for ``targets``, by default the model's concepts, and warn about those that are unused."""
    names = list(map(normalise_column_name, targets)) or list(base_model.thresholds)
    rules = {name: rule for name, rule in BUILT_IN_RULES.items() if not targets and set(rule.operands) <= set(names)}
    usable_names = [*names, *rules]
    for column in iter_boolean_columns(sources):
        if column not in usable_names:
            reason = "it is not a target" if targets else "the model was not trained for it"
            _logger.warning("The marks in column %r are not used, since %s. Name it with `target`.", column, reason)

    photos = read_labels(sources, usable_names, split, "train", require_all_targets=bool(targets))
    photos = remove_conflicting_labels(photos)
    labels = add_implied_labels(photos.labels, rules)
    for name, rule in rules.items():
        if name in labels and name not in names:
            # A derived concept has no SVM, so it is corrected only through the labels that it implies.
            derived_labels = labels.pop(name)
            _warn_about_ambiguous_negatives(name, rule, derived_labels, labels)
    if not labels:
        raise ValueError("none of the marks can be used")
    return replace(photos, labels=labels)


def correct_model(base_model: PhotoModel, photos: PhotoDataset, config: ExecutionConfig) -> PhotoModel:
    """Correct the existing concepts of ``base_model`` on ``photos``, and fit any new concepts with its encoder."""
    encoder = get_trainable_encoder(base_model, "start_from")
    validate_concept_names(list(photos.labels))
    if isinstance(base_model.first_encoder, ClassicalEncoder):
        config.require_cpu("correcting a fast model")
    new_names = [name for name in photos.labels if name not in base_model.thresholds]
    encoded = encode_photos(
        photos, encoder, config, base_model.trims, recompress=bool(new_names), approximate=base_model.approximates_jpeg
    )
    encoded = replace(encoded, photos=mask_conflicting_labels(encoded.photos, encoded.duplicate_groups))
    model = apply_corrections(base_model, encoded.vectors, encoded.photos.labels)
    log_corrections(model, encoded.vectors, encoded.photos.labels)
    new_concepts = [fit_concept(encoded, name, encoder.preset, config) for name in new_names]
    return replace(model, concepts=(*model.concepts, *new_concepts))


def apply_corrections(
    model: PhotoModel, vectors: NDArray[float32], labels: dict[str, NDArray[np.float64]]
) -> PhotoModel:
    """Return ``model`` with corrections that make its decisions on ``vectors`` agree with ``labels``.

    Both stages of a cascade are corrected, because a near-duplicate may fall on the other side of the gate.
    """
    for concept in model.concepts_in_dependency_order:
        is_labelled = ~np.isnan(labels.get(concept.name, np.nan))
        if not is_labelled.any():
            continue
        labelled_vectors = vectors[is_labelled]
        is_positive = labels[concept.name][is_labelled] > 0
        threshold_log_odds = compute_logit(concept.threshold)
        margins = model.log_odds_at(labelled_vectors, passes=True)[concept.name] - threshold_log_odds
        corrected_concept = _refit_correction(concept, labelled_vectors, margins, is_positive)
        if concept.first_stage:
            first_stage_vectors = labelled_vectors[:, : concept.first_stage.svm.feature_count]
            margins = model.log_odds_at(labelled_vectors, passes=False)[concept.name] - threshold_log_odds
            first_stage = _refit_correction(concept.first_stage, first_stage_vectors, margins, is_positive)
            corrected_concept = replace(corrected_concept, first_stage=first_stage)
        concepts = tuple(corrected_concept if other is concept else other for other in model.concepts)
        model = replace(model, concepts=concepts)
    return model


def log_corrections(model: PhotoModel, vectors: NDArray[float32], labels: dict[str, NDArray[np.float64]]) -> None:
    """Log the number of annotations for each concept, and warn if any are still misclassified."""
    for name, log_odds in model.log_odds(vectors).items():
        concept_labels = labels.get(name, np.array(np.nan))
        if np.isnan(concept_labels).all():
            continue
        positive_count = (concept_labels == 1).sum()
        negative_count = (concept_labels == 0).sum()
        _logger.info("%s: corrected with %d yes and %d no.", name, positive_count, negative_count)
        is_predicted_negative = log_odds < compute_logit(model.thresholds[name])
        error_count = (concept_labels == is_predicted_negative).sum()
        if error_count:
            _logger.warning(
                f"{name}: {error_count} marked photos are still misclassified. Either similar photos have opposite "
                f"marks, or there are more than {MAX_SUPPORT_VECTORS} errors to correct; then train a new model."
            )


def _warn_about_ambiguous_negatives(
    name: str, rule: Rule, derived_labels: NDArray[np.float64], labels: dict[str, NDArray[np.float64]]
) -> None:
    """Warn about negative labels of a conjunction for which no operand is labelled negative."""
    is_ambiguous = derived_labels == 0
    for operand in rule.operands:
        if operand in labels:
            is_ambiguous &= labels[operand] != 0
    if is_ambiguous.any():
        _logger.warning(
            f"This model computes {name} as the product of {' and '.join(rule.operands)}, so "
            f'{is_ambiguous.sum()} marks of "no" on it are not used. Mark the concept that is absent.'
        )


def _refit_correction(
    concept: Concept, vectors: NDArray[float32], margins: NDArray[np.float64], is_positive: NDArray[np.bool_]
) -> Concept:
    """Fit a new correction to these annotations, and to the previous support vectors that they do not supersede."""
    sketches = concept.compute_sketches(vectors)
    signs = np.where(is_positive, 1.0, -1.0)
    violations = _MARGIN - signs * margins

    previous = concept.correction
    if previous:
        min_squared_distances = 2 - 2 * (previous.support_vectors @ sketches.T).max(axis=1)
        is_retained = min_squared_distances > _MAX_DUPLICATE_SQUARED_DISTANCE
        retained_sketches = previous.support_vectors[is_retained]
        retained_signs = np.sign(previous.coefficients[is_retained])
        # `margins` include the previous correction, which is being replaced. Retained photos keep their correction.
        new_violations = violations + signs * previous.decision_function(sketches)
        retained_violations = retained_signs * previous.decision_function(retained_sketches)
        violations = np.r_[new_violations, retained_violations]
        sketches = np.vstack([sketches, retained_sketches])
        signs = np.r_[signs, retained_signs]

    alphas = _solve_dual(sketches, signs, violations)
    if not alphas.any():
        return replace(concept, correction=None)
    is_support = alphas > 0
    coefficients = (alphas * signs)[is_support].astype(float32)
    return replace(concept, correction=BinarySVM("rbf", sketches[is_support], coefficients, bias=0.0, gamma=_GAMMA))


def _solve_dual(
    sketches: NDArray[float32], signs: NDArray[np.float64], violations: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the dual coefficients of a hard-margin SVM that removes ``violations``, by greedy coordinate ascent."""
    alphas = np.zeros(len(signs))
    violations = violations.copy()
    max_iterations = _ITERATIONS_PER_SUPPORT_VECTOR * min(len(signs) + 100, MAX_SUPPORT_VECTORS)
    for _ in range(max_iterations):
        steps = (alphas + violations).clip(0, _MAX_DUAL_COEFFICIENT) - alphas
        if np.count_nonzero(alphas) >= MAX_SUPPORT_VECTORS:
            steps[alphas == 0] = 0
        index = np.argmax(np.abs(steps))
        if abs(steps[index]) < _TOLERANCE:
            break
        alphas[index] += steps[index]
        squared_distances = 2 - 2 * (sketches @ sketches[index])
        violations -= steps[index] * signs[index] * signs * np.exp(-_GAMMA * squared_distances)
    return alphas
