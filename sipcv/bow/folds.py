"""Stratified group folds, and the cross-validation loop."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.threads import map_in_threads

Model = TypeVar("Model")

_PREDICTION_BATCH_SIZE = 256  # Indexing copies the selected rows.


def assign_folds(labels: NDArray[Any], groups: NDArray[Any], fold_count: int, seed: int = 0) -> NDArray[np.intp]:
    """Return each sample's fold. Each group, largest first, goes to the fold with the fewest samples of its classes.

    scikit-learn's StratifiedGroupKFold does the same, but takes about 0.25 ms per group.
    """
    _, class_indices = np.unique(labels, return_inverse=True)
    _, group_indices = np.unique(groups, return_inverse=True)
    group_count = group_indices.max() + 1
    class_count = class_indices.max() + 1
    counts = np.zeros((group_count, class_count))
    np.add.at(counts, (group_indices, class_indices), 1)
    group_fractions = counts / counts.sum(axis=0)

    shuffled_groups = np.random.default_rng(seed).permutation(group_count)
    size_order = np.argsort(-counts[shuffled_groups].sum(axis=1), kind="stable")
    fold_fractions = np.zeros((fold_count, class_count))
    group_folds = np.empty(group_count, np.intp)
    for group in shuffled_groups[size_order]:
        # The second term breaks ties in favour of the smallest fold.
        fold = np.argmin(fold_fractions @ group_fractions[group] + 1e-9 * fold_fractions.sum(axis=1))
        group_folds[group] = fold
        fold_fractions[fold] += group_fractions[group]
    return group_folds[group_indices]


def has_both_classes_in_training_folds(labels: NDArray[np.bool_], folds: NDArray[np.intp]) -> bool:
    """Return whether the training set contains both classes, whichever fold is held out."""
    return all(len(np.unique(folds[labels == value])) > 1 for value in (False, True))


def fit_in_folds(
    fit: Callable[[NDArray[np.bool_]], Model],
    predict: Callable[[Model, NDArray[np.intp]], NDArray[np.float64]],
    folds: NDArray[np.intp],
    n_jobs: int | None = 1,
) -> tuple[Model, NDArray[np.float64]]:
    """Return the model fitted to all samples, and the out-of-fold prediction for each sample.

    ``fit`` receives a mask of the training samples, and ``predict`` a model and sample indices. Samples in fold -1
    are never held out, and their prediction is NaN.
    """
    fold_ids = np.unique(folds[folds >= 0])
    training_masks = [folds != fold_id for fold_id in fold_ids]
    *fold_models, full_model = map_in_threads(fit, [*training_masks, np.ones(len(folds), bool)], n_jobs)
    predictions = np.full(len(folds), np.nan)
    for fold_id, model in zip(fold_ids, fold_models, strict=True):
        indices = np.flatnonzero(folds == fold_id)
        for batch in np.array_split(indices, len(indices) // _PREDICTION_BATCH_SIZE + 1):
            predictions[batch] = predict(model, batch)
    return full_model, predictions
