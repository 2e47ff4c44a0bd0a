"""Ranking and classification metrics. Tied scores have the same rank, so no metric depends on the sample order."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_BOOTSTRAP_RESAMPLES = 1000

Counts = NDArray[Any]
"""Cumulative counts, one per threshold: integers, or floats after weighting."""


def compute_precision_recall(
    labels: ArrayLike, scores: ArrayLike, prevalence: float | None = None
) -> tuple[NDArray[np.float64], ...]:
    """Return the precision, recall and false-alarm rate at each distinct score, and those scores, highest first.

    ``prevalence`` is as for `average_precision`.
    """
    true_positives, false_positives, thresholds = _count_positives(labels, scores)
    false_positives = _reweight_false_positives(true_positives, false_positives, prevalence)
    precision = true_positives / (true_positives + false_positives)
    recall = _divide_or_nan(true_positives, true_positives[-1])
    false_alarm_rates = _divide_or_nan(false_positives, false_positives[-1])
    return precision, recall, false_alarm_rates, thresholds


def average_precision(truth: ArrayLike, scores: ArrayLike, prevalence: float | None = None) -> float:
    """Compute the average precision: the mean of the precision at each positive sample.

    Parameters
    ----------
    truth : array-like of shape (n_samples,)
        Binary labels: 0 and 1, -1 and 1, or booleans.
    scores : array-like of shape (n_samples,)
        Higher scores rank first.
    prevalence : float, optional
        If given, the negatives are weighted so that the positives are this fraction of the total weight.

    Returns
    -------
    float
        NaN if there is no positive sample.

    Raises
    ------
    ValueError
        If the labels are not binary, a score is NaN, the arrays are empty or differ in shape, or ``prevalence`` is
        not strictly between 0 and 1.

    Examples
    --------
    >>> round(average_precision([1, 0, 1], [0.9, 0.8, 0.7]), 3)
    0.833
    >>> round(average_precision([1, 0, 1], [0.9, 0.8, 0.7], prevalence=0.1), 3)
    0.55
    """
    true_positives, false_positives, _ = _count_positives(truth, scores)
    false_positives = _reweight_false_positives(true_positives, false_positives, prevalence)
    return _integrate_precision(true_positives, false_positives)


def average_precision_at_k(truth: ArrayLike, scores: ArrayLike, k: int) -> float:
    """Compute the mean of the precision at each positive sample in the top ``k``, as MediaEval does.

    A tie that spans rank ``k`` counts proportionally.

    Parameters
    ----------
    truth : array-like of shape (n_samples,)
        Binary labels: 0 and 1, -1 and 1, or booleans.
    scores : array-like of shape (n_samples,)
        Higher scores rank first.
    k : int
        The cut-off rank.

    Returns
    -------
    float
        0 if the top ``k`` contain no positive sample.

    Raises
    ------
    ValueError
        If ``k`` is not a positive integer, the labels are not binary, a score is NaN, or the arrays are empty or
        differ in shape.

    Examples
    --------
    >>> average_precision_at_k([0, 1, 1], [0.9, 0.8, 0.7], k=2)
    0.5
    """
    if not (isinstance(k, int | np.integer) and k >= 1):
        raise ValueError(f"`k` must be an integer of at least 1, got {k!r}")
    is_positive, score_array = _validate_inputs(truth, scores)
    if k < len(score_array):  # Only the k highest scores and their ties require sorting.
        is_selected = score_array >= np.partition(score_array, -int(k))[-int(k)]
        is_positive = is_positive[is_selected]
        score_array = score_array[is_selected]
    true_positives, false_positives, _ = _count_positives(is_positive, score_array)
    ranks = true_positives + false_positives
    clipped_ranks = np.minimum(ranks, k)
    true_positives = np.interp(clipped_ranks, np.r_[0, ranks], np.r_[0, true_positives])
    if not true_positives[-1]:
        return 0.0
    return _integrate_precision(true_positives, clipped_ranks - true_positives)


def f1(truth: ArrayLike, predicted: ArrayLike) -> float:
    """Compute the F1 score: the harmonic mean of precision and recall.

    Parameters
    ----------
    truth : array-like of shape (n_samples,)
        Binary labels: 0 and 1, -1 and 1, or booleans.
    predicted : array-like of shape (n_samples,)
        Binary predictions, in any of the same encodings.

    Returns
    -------
    float
        0 if there is no true positive.

    Raises
    ------
    ValueError
        If the values are not binary, or the arrays are empty or differ in shape.

    Examples
    --------
    >>> f1([1, 1, 0], [1, 0, 1])
    0.5
    """
    labels, predictions = _validate_inputs(truth, predicted)
    predictions = _to_booleans(predictions)
    return float(2 * (labels & predictions).sum() / max(labels.sum() + predictions.sum(), 1))


def false_alarm_rate(truth: ArrayLike, scores: ArrayLike, recall: float = 0.8) -> float:
    """Compute the false positive rate at the highest threshold that achieves ``recall``.

    Parameters
    ----------
    truth : array-like of shape (n_samples,)
        Binary labels: 0 and 1, -1 and 1, or booleans.
    scores : array-like of shape (n_samples,)
        Higher scores rank first.
    recall : float, default=0.8
        The minimum recall.

    Returns
    -------
    float
        NaN if either class is absent or ``recall`` is above 1.

    Raises
    ------
    ValueError
        If the labels are not binary, a score is NaN, or the arrays are empty or differ in shape.

    Examples
    --------
    >>> false_alarm_rate([1, 0, 1, 0], [0.9, 0.8, 0.7, 0.6])
    0.5
    """
    _, recalls, rates, _ = compute_precision_recall(truth, scores)
    return float(rates[np.argmax(recalls >= recall)]) if recalls[-1] >= recall else float("nan")


def find_best_threshold(labels: ArrayLike, scores: ArrayLike) -> float:
    """Return the threshold that maximises F1, midway between two consecutive scores."""
    true_positives, false_positives, thresholds = _count_positives(labels, scores)
    best_index = np.argmax(true_positives / (true_positives[-1] + true_positives + false_positives))
    return float(thresholds[best_index : best_index + 2].mean())


def compute_bootstrap_interval(
    labels: ArrayLike, scores: ArrayLike, groups: ArrayLike | None = None, prevalence: float | None = None
) -> tuple[float, float]:
    """Return a 95% confidence interval for the average precision, by resampling ``groups`` with a fixed seed."""
    is_positive, score_array = _validate_inputs(labels, scores)
    order = np.argsort(-score_array, kind="stable")
    is_positive = is_positive[order]
    threshold_indices = _find_threshold_indices(score_array[order])
    group_ids = np.arange(len(order)) if groups is None else np.asarray(groups)
    group_indices = np.unique(group_ids, return_inverse=True)[1][order]
    group_count = group_indices.max() + 1

    rng = np.random.default_rng(0)
    estimates = []
    for _ in range(_BOOTSTRAP_RESAMPLES):
        drawn_groups = rng.integers(group_count, size=group_count)
        sample_weights = np.bincount(drawn_groups, minlength=group_count)[group_indices]
        true_positives = np.cumsum(sample_weights * is_positive)[threshold_indices]
        false_positives = np.cumsum(sample_weights * ~is_positive)[threshold_indices]
        false_positives = _reweight_false_positives(true_positives, false_positives, prevalence)
        estimates.append(_integrate_precision(true_positives, false_positives))
    if not is_positive.any():
        return np.nan, np.nan
    lower, upper = np.nanquantile(estimates, [0.025, 0.975])
    return float(lower), float(upper)


def _validate_inputs(labels: ArrayLike, scores: ArrayLike) -> tuple[NDArray[np.bool_], NDArray[Any]]:
    is_positive = _to_booleans(np.asarray(labels))
    score_array = np.asarray(scores, float)
    if is_positive.ndim != 1 or is_positive.shape != score_array.shape or not is_positive.size:
        raise ValueError(
            "labels and scores must be non-empty 1-D arrays of the same length, "
            f"got shapes {is_positive.shape} and {score_array.shape}"
        )
    if np.isnan(score_array).any():
        raise ValueError("`scores` contains NaN; exclude the rows that were not scored")
    return is_positive, score_array


def _to_booleans(labels: NDArray[Any]) -> NDArray[np.bool_]:
    if labels.dtype == bool:
        return labels
    is_binary = np.isin(labels, (-1, 0, 1))
    if not is_binary.all():
        raise ValueError(f"labels must be 0 and 1, -1 and 1, or False and True, got {labels[~is_binary].tolist()[0]!r}")
    return labels > 0


def _find_threshold_indices(sorted_scores: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return the last index of each run of tied scores."""
    return np.flatnonzero(np.r_[sorted_scores[1:] != sorted_scores[:-1], True])


def _count_positives(labels: ArrayLike, scores: ArrayLike) -> tuple[Counts, Counts, NDArray[np.float64]]:
    """Return the true and false positives at each distinct score, and those scores, highest first."""
    is_positive, score_array = _validate_inputs(labels, scores)
    order = np.argsort(-score_array)
    sorted_scores = score_array[order]
    threshold_indices = _find_threshold_indices(sorted_scores)
    true_positives = np.cumsum(is_positive[order])[threshold_indices]
    false_positives = threshold_indices + 1 - true_positives
    return true_positives, false_positives, sorted_scores[threshold_indices]


def _reweight_false_positives(true_positives: Counts, false_positives: Counts, prevalence: float | None) -> Counts:
    """Scale ``false_positives`` to match ``prevalence``, if it is given and both classes are present."""
    if prevalence is None:
        return false_positives
    if not 0 < prevalence < 1:
        raise ValueError(f"`prevalence` must be a fraction between 0 and 1, such as 0.03, got {prevalence:g}")
    positive_count = true_positives[-1]
    negative_count = false_positives[-1]
    if not (positive_count and negative_count):
        return false_positives
    return false_positives * (positive_count / negative_count * (1 - prevalence) / prevalence)


def _divide_or_nan(counts: Counts, total: int) -> NDArray[np.float64]:
    return counts / (total or np.nan)


def _integrate_precision(true_positives: Counts, false_positives: Counts) -> float:
    """Return the area under the stepwise precision-recall curve."""
    increments = np.diff(true_positives, prepend=0)
    weighted_precisions = increments * true_positives / np.maximum(true_positives + false_positives, 1)
    return float(_divide_or_nan(weighted_precisions.sum(), true_positives[-1]))
