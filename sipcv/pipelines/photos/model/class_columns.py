"""The names of the score columns for the class labels of a scikit-learn classifier."""

import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from sipcv.errors import OptionError
from sipcv.io.tables.columns import normalise_column_name
from sipcv.io.tables.table import BOOLEANS
from sipcv.pipelines.photos.model.ontology import RESERVED_NAMES

ConceptNames = str | Mapping[Any, str] | None
"""The name of the positive class, or the column name of each class label."""

_POSITIVE_COLUMN = "positive"


def name_class_columns(classes: Sequence[object], concept: ConceptNames) -> tuple[dict[int, str], bool]:
    """Return the column name by class index, in column order, and whether the first column is a known positive class.

    Two classes have a single column if exactly one of them is positive. Otherwise each class has a column.
    """
    default_names = [_format_class_name(label) for label in classes]
    selected_names = _select_classes(classes, default_names, concept)
    if len(classes) == 2 and len(selected_names) == 1:
        return selected_names, True
    other_names = {index: name for index, name in enumerate(default_names) if index not in selected_names}
    names = selected_names | other_names
    if len(set(names.values())) < len(names):
        raise OptionError(
            f"the classes {list(classes)!r:.200} need distinct column names, got {', '.join(names.values()):.200}; "
            "pass `concept` as a dict from label to name"
        )
    return names, len(selected_names) == 1


def _select_classes(classes: Sequence[object], default_names: list[str], concept: ConceptNames) -> dict[int, str]:
    """Return the names, by class index, of the classes that ``concept`` or a boolean label selects."""
    if isinstance(concept, Mapping) and concept and all(isinstance(name, str) for name in concept.values()):
        for label in concept:
            if label not in classes:
                raise OptionError(f"`concept` has the label {label!r}, but the classes are {list(classes)!r:.200}")
        return {classes.index(label): normalise_column_name(name) for label, name in concept.items()}

    positive_index = _find_positive_index(classes)
    if concept is None:
        return {} if positive_index is None else {positive_index: _POSITIVE_COLUMN}
    if not isinstance(concept, str):
        raise OptionError(f"`concept` must be a name or a dict from label to name, got {concept!r:.80}")
    class_name = _format_class_name(concept)
    if default_names.count(class_name) > 1:
        return {}  # The caller reports the duplicate names.
    if class_name in default_names:
        return {default_names.index(class_name): class_name}
    if positive_index is None:
        raise OptionError(
            f"`concept` must be one of the classes {list(classes)!r:.200}, or a dict from label to name such as "
            f"{{{classes[-1]!r}: {concept!r}}}, got {concept!r}"
        )
    return {positive_index: normalise_column_name(concept)}


def _find_positive_index(classes: Sequence[object]) -> int | None:
    """Return the index of the true label if the classes are a boolean pair, such as 0/1, -1/1 or no/yes."""
    values = [_parse_boolean(label) for label in classes]
    return values.index(True) if values in ([False, True], [True, False]) else None


def _parse_boolean(label: object) -> bool | None:
    if isinstance(label, str):
        return BOOLEANS.get(label.strip().casefold())
    numeric_labels: dict[object, bool] = {1: True, 0: False, -1: False}
    return numeric_labels.get(label)


def _format_class_name(label: object) -> str:
    """Return a valid column name, such as ``flooded_road`` for "Flooded road" and ``class_2`` for 2."""
    if isinstance(label, Real):
        return f"class_{int(float(label))}".replace("-", "minus_")
    name = re.sub(r"\W+", "_", normalise_column_name(str(label))).strip("_")
    return f"class_{name}" if not name or name.isdigit() or name in RESERVED_NAMES else name
