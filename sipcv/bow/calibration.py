"""SVM fitting, with sigmoid calibration on out-of-fold decision values."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv.bow.folds import fit_in_folds
from sipcv.bow.linear_solver import InvariancePenalty, fit_linear_svm
from sipcv.bow.svm_model import BinarySVM, compute_distances, compute_sigmoid, validate_kernel

MAX_KERNEL_SAMPLES = 20_000
"""χ² and RBF SVMs store the full Gram matrix during fitting. Linear SVMs have no limit."""

_MIN_SLOPE = 0.25  # Noisy out-of-fold decision values must not reverse the ranking.

SVMFitter = Callable[[NDArray[np.float64]], BinarySVM]
"""Fits an SVM to fixed samples, given the cost of each. Samples whose cost is 0 are excluded."""


def make_svm_fitter(
    vectors: NDArray[float32],
    labels: NDArray[np.bool_],
    kernel: str,
    gamma: float | None = None,
    invariance: InvariancePenalty | None = None,
) -> SVMFitter:
    """Precompute what all folds share. By default ``gamma`` is the inverse of the mean distance between samples."""
    validate_kernel(kernel)
    if kernel == "linear":
        targets = np.where(labels, 1.0, -1.0)
        return lambda costs: fit_linear_svm(vectors, targets, costs, invariance=invariance)
    if len(vectors) > MAX_KERNEL_SAMPLES:
        raise ValueError(
            f"the {kernel} kernel accepts at most {MAX_KERNEL_SAMPLES:,} samples, got {len(vectors):,}; "
            "use the linear kernel"
        )
    if kernel == "chi2" and vectors.min() < 0:
        raise ValueError("Negative values in data: the chi2 kernel requires non-negative features, such as histograms")
    from sklearn.svm import SVC

    gram = compute_distances(vectors, vectors.T, kernel)
    if gamma is None:
        gamma = 1 / max(float(gram.mean(dtype=float)), 1e-12)
    np.multiply(gram, -gamma, out=gram)
    np.exp(gram, out=gram)

    def fit_kernel_svm(costs: NDArray[np.float64]) -> BinarySVM:
        indices = np.flatnonzero(costs > 0)
        svc = SVC(kernel="precomputed")
        svc.fit(gram[np.ix_(indices, indices)], labels[indices], sample_weight=costs[indices])
        support_vectors = vectors[indices[svc.support_]]
        return BinarySVM(kernel, support_vectors, svc.dual_coef_[0].astype(float32), float(svc.intercept_[0]), gamma)

    return fit_kernel_svm


def fit_calibrated_svm(
    fit_svm: SVMFitter,
    vectors: NDArray[float32],
    labels: NDArray[np.bool_],
    costs: NDArray[np.float64],
    folds: NDArray[np.intp],
    n_jobs: int | None = 1,
    weights: NDArray[np.float64] | None = None,
) -> tuple[BinarySVM, NDArray[np.float64]]:
    """Return a calibrated SVM fitted to all samples, and the out-of-fold probability of each sample.

    The sigmoid is fitted to the out-of-fold decision values, with the sample ``weights`` if they are given. Samples in
    fold -1 are never held out, and their probability is NaN.
    """
    svm, decision_values = fit_in_folds(
        lambda training_mask: fit_svm(costs * training_mask),
        lambda fold_svm, indices: fold_svm.decision_function(vectors[indices]),
        folds,
        n_jobs,
    )
    is_held_out = folds >= 0
    held_out_values = decision_values[is_held_out]
    held_out_weights = None if weights is None else weights[is_held_out]
    slope, intercept = fit_sigmoid(held_out_values, labels[is_held_out], held_out_weights)
    probabilities = np.full(len(folds), np.nan)
    probabilities[is_held_out] = compute_sigmoid(slope * held_out_values + intercept)
    return replace(svm, slope=slope, intercept=intercept), probabilities


def fit_sigmoid(
    decision_values: NDArray[np.float64], labels: NDArray[np.bool_], weights: NDArray[np.float64] | None = None
) -> tuple[float, float]:
    """Return the slope and intercept of Platt (1999) scaling. Its smoothed targets limit overfitting to few samples."""
    from scipy.optimize import minimize

    sample_weights = np.ones(len(labels)) if weights is None else weights / weights.mean()
    positive_weight = sample_weights[labels].sum()
    negative_weight = sample_weights[~labels].sum()
    targets = np.where(labels, (positive_weight + 1) / (positive_weight + 2), 1 / (negative_weight + 2))
    normalised_weights = sample_weights / len(labels)

    def compute_loss_and_gradient(parameters: NDArray[np.float64]) -> tuple[float, list[float]]:
        log_odds = parameters[0] * decision_values + parameters[1]
        residuals = normalised_weights * (compute_sigmoid(log_odds) - targets)
        loss = (normalised_weights * (np.logaddexp(0, log_odds) - targets * log_odds)).sum()
        return loss, [(residuals * decision_values).sum(), residuals.sum()]

    result = minimize(compute_loss_and_gradient, [1.0, 0.0], jac=True, bounds=[(_MIN_SLOPE, None), (None, None)])
    slope, intercept = result.x
    return float(slope), float(intercept)
