"""Selection of the rows of a labelled dataset, and their assignment to folds."""

import logging
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sipcv.bow.folds import assign_folds, has_both_classes_in_training_folds
from sipcv.errors import OptionError
from sipcv.io.tables.table import Table

DEFAULT_FOLD_COUNT = 5
_MIN_EVENT_COUNT = 3
_logger = logging.getLogger("sipcv")


class ColumnarDataset:
    """Base class for a dataclass whose arrays, lists and dicts of arrays each contain one value per row."""

    def __len__(self) -> int:
        first_column = next(iter(vars(self).values()))
        return len(first_column)

    def select_rows(self, selection: NDArray[np.bool_] | NDArray[np.intp] | Sequence[int]) -> Self:
        """Return the dataset of the rows in ``selection``, a boolean mask or a sequence of indices."""
        indices = np.arange(len(self))[selection]

        def index_column(column: object) -> object:
            if isinstance(column, dict):
                return {name: values[indices] for name, values in column.items()}
            if isinstance(column, list):
                return [column[index] for index in indices]
            return column[indices] if isinstance(column, np.ndarray) else column

        return type(self)(*map(index_column, vars(self).values()))


def select_split(table: Table, split: str | None, default_split: str) -> Table:
    """Return the rows of ``split``, or every row if it is "all".

    If ``split`` is None and the table has a split column, ``default_split`` is used, so that test rows are never
    trained on.
    """
    if (split or "").casefold() == "all" or (split is None and "split" not in table):
        return table
    requested_split = (split or default_split).casefold()
    row_splits = table.get_optional_categories("split").tolist()
    if requested_split not in row_splits:
        available_splits = sorted(set(filter(None, row_splits)))
        error_type = OptionError if split else ValueError
        raise error_type(
            f"{table.path} has no rows in split {requested_split!r}; "
            f"set `split` to all, or one of: {', '.join(available_splits[:10]) or 'none'}"
        )
    if split is None:
        _logger.info("Using the %s split. Choose another, or all, with `split`.", requested_split)
    return table.select_rows([row_split == requested_split for row_split in row_splits])


def merge_groups(*groupings: NDArray[Any]) -> NDArray[np.intp]:
    """Return each row's connected component, where rows with equal values in any grouping are connected.

    An empty string connects no rows.
    """
    from scipy.sparse import coo_array, csgraph

    source_parts = []
    target_parts = []
    for grouping in groupings:
        _, first_indices, inverse = np.unique(grouping, return_index=True, return_inverse=True)
        grouped_rows = np.flatnonzero(grouping.astype(object) != "")
        source_parts.append(grouped_rows)
        target_parts.append(first_indices[inverse][grouped_rows])

    sources = np.concatenate(source_parts)
    targets = np.concatenate(target_parts)
    row_count = len(groupings[0])
    adjacency = coo_array((np.ones(len(sources)), (sources, targets)), shape=(row_count, row_count))
    _, components = csgraph.connected_components(adjacency, directed=False)
    return components


def choose_folds(
    labels: NDArray[np.bool_],
    groups: NDArray[np.intp],
    events: NDArray[Any],
    fold_count: int,
    seed: int,
    task_name: str,
) -> tuple[NDArray[np.intp], str]:
    """Return each row's fold, and the unit that is held out: events if there are enough of them, otherwise groups.

    ``task_name`` is the subject of the error for too few examples.
    """
    groups_by_unit = {}
    if len(set(events) - {""}) >= _MIN_EVENT_COUNT:
        # A group that spans events takes the event of its first row, so that one duplicate does not merge two events.
        _, first_indices, inverse = np.unique(groups, return_index=True, return_inverse=True)
        groups_by_unit["whole events"] = merge_groups(groups, events[first_indices][inverse])
    groups_by_unit["whole groups"] = groups

    for split_unit, unit_groups in groups_by_unit.items():
        folds = assign_folds(labels, unit_groups, fold_count, seed)
        if has_both_classes_in_training_folds(labels, folds):
            return folds, split_unit
    raise ValueError(
        f"{task_name} requires at least two distinct examples of each class, "
        f"got {labels.sum():,} yes and {(~labels).sum():,} no"
    )


def compute_balancing_weights(labels: NDArray[np.bool_], events: NDArray[Any]) -> NDArray[np.float64]:
    """Return sample weights of mean 1, under which an (event, label) stratum of n rows has a total weight ∝ √n.

    Unweighted, a model fits the appearance of the largest event rather than the concept.
    """
    _, event_indices = np.unique(events, return_inverse=True)
    strata = 2 * event_indices + labels
    weights = np.bincount(strata)[strata] ** -0.5
    return weights / weights.mean()


def select_validation_rows(labels: NDArray[Any], groups: NDArray[Any], seed: int) -> NDArray[np.bool_]:
    """Return the mask of a validation set for early stopping: about a fifth of the rows, with no group split."""
    is_validation = assign_folds(labels, groups, DEFAULT_FOLD_COUNT, seed) == 1
    if not is_validation.any():
        raise ValueError(f"too few distinct examples to hold out a validation set, got {len(np.unique(groups)):,}")
    return is_validation
