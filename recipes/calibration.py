"""Calibrate probabilities and thresholds for a real feed, from an SVM's margins on held-out photos."""

import logging
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sipcv.bow.calibration import fit_sigmoid
from sipcv.bow.metrics import average_precision, false_alarm_rate, find_best_threshold
from sipcv.bow.svm_model import BinarySVM, compute_sigmoid
from sipcv.pipelines.photos.model.photo_model import Concept

CONCEPTS = ("flood", "person", "people_in_flood")
"""The last is trained on flood photos only, and its probability is multiplied by that of a flood."""
FLOOD_PREVALENCE = 0.03
_TARGET_FALSE_ALARM_RATE = 0.0125
_MIN_RECALL = 0.85
_logger = logging.getLogger("sipcv")


def calibrate_concept(name: str, svm: BinarySVM, margins: NDArray[np.float64], labels: NDArray[np.float64]) -> Concept:
    """Fit a sigmoid and a threshold to held-out ``margins``. Rows whose margin or label is NaN are ignored."""
    is_valid = ~np.isnan(margins + labels)
    margins = margins[is_valid]
    is_positive = labels[is_valid] > 0
    prevalence = FLOOD_PREVALENCE if name == "flood" else is_positive.mean()
    slope, intercept = fit_sigmoid(margins, is_positive)
    intercept += _to_log_odds(prevalence) - _to_log_odds(is_positive.mean())
    probabilities = compute_sigmoid(slope * margins + intercept)
    if name == "flood":
        threshold = _find_flood_threshold(is_positive, probabilities)
    else:
        threshold = find_best_threshold(is_positive, probabilities)
    _logger.info(
        "%s, held out: AP %.3f, %.2f%% false alarms at 80%% recall, threshold %.3f",
        name,
        average_precision(is_positive, margins, prevalence),
        100 * false_alarm_rate(is_positive, margins),
        threshold,
    )
    return Concept(name, replace(svm, slope=slope, intercept=intercept), threshold)


def chain_concepts(concepts: list[Concept]) -> tuple[Concept, ...]:
    """Make people_in_flood conditional on flood. ``concepts`` is in the order of `CONCEPTS`."""
    flood, person, people_in_flood = concepts
    joint_threshold = flood.threshold * people_in_flood.threshold
    return flood, person, replace(people_in_flood, prerequisite=flood.name, threshold=joint_threshold)


def _find_flood_threshold(is_flood: NDArray[np.bool_], probabilities: NDArray[np.float64]) -> float:
    """Return the threshold for the target false alarm rate, lowered if necessary to reach the minimum recall."""
    false_alarm_threshold = np.quantile(probabilities[~is_flood], 1 - _TARGET_FALSE_ALARM_RATE)
    recall_threshold = np.quantile(probabilities[is_flood], 1 - _MIN_RECALL)
    return float(min(false_alarm_threshold, recall_threshold))


def _to_log_odds(probability: float) -> float:
    return float(np.log(probability / (1 - probability)))
