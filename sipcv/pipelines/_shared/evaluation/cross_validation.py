"""Cross-validation in which each fold is predicted by a model that was fitted and calibrated without it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv.bow.folds import assign_folds
from sipcv.pipelines._shared.evaluation.splits import choose_folds

FoldPredictor = Callable[[NDArray[np.bool_]], tuple[NDArray[np.float64], NDArray[Any]]]
"""Takes the mask of the held-out rows, trains on the other rows, and returns the held-out scores and decisions."""


def cross_validate(
    predict_fold: FoldPredictor,
    labels: NDArray[Any],
    groups: NDArray[np.intp],
    events: NDArray[np.object_],
    fold_count: int,
    seed: int,
    task_name: str,
) -> tuple[NDArray[np.float64], NDArray[Any], str]:
    """Return the out-of-fold scores and decisions in row order, and a description of the folds.

    ``labels`` are booleans or class indices. ``task_name`` is the subject of the error for too few examples.
    """
    if labels.max() > 1:
        folds = assign_folds(labels, groups, fold_count, seed)
        split_unit = "whole groups"
    else:
        folds, split_unit = choose_folds(labels > 0, groups, events, fold_count, seed, task_name)

    fold_ids = np.unique(folds)
    fold_results = [predict_fold(folds == fold_id) for fold_id in fold_ids]
    scores, decisions = map(np.concatenate, zip(*fold_results, strict=True))
    fold_order = np.argsort(folds, kind="stable")
    inverse_order = np.argsort(fold_order)
    return scores[inverse_order], decisions[inverse_order], f"{len(fold_ids)} folds that hold out {split_unit}"
