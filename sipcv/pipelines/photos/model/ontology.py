"""The ontology: concept names, and rules that derive concepts by conjunction (all_of) and disjunction (any_of)."""

import math
import re
import tomllib
from collections.abc import Collection, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv._types import FilePath
from sipcv.errors import OptionError
from sipcv.io.files.text import read_text
from sipcv.io.media.geotags import GEOTAG_COLUMNS
from sipcv.io.tables.columns import normalise_column_name

MAX_CONCEPTS = 200
RESERVED_NAMES = ("file", "status", "group", "error", *GEOTAG_COLUMNS, "seconds", "frames", "model", "split", "event")
_MAX_FILE_BYTES = 100_000
_MAX_DOTS_PER_LINE = 100  # tomllib parses a dotted key in quadratic time.


class Rule(NamedTuple):
    """A derived concept: the conjunction or the disjunction of the concepts in ``operands``."""

    is_conjunction: bool
    operands: tuple[str, ...]


Rules = dict[str, Rule]
"""Rules by concept name, in topological order: each follows the rules that it depends on."""

BUILT_IN_RULES = {"people_in_flood": Rule(is_conjunction=True, operands=("flood", "person"))}


def validate_concept_names(names: list[str]) -> None:
    """Check that the names are unique, and valid and unreserved as output column names."""
    for name in names:
        if not re.fullmatch(r"\w{1,60}", name) or name != normalise_column_name(name) or name in RESERVED_NAMES:
            raise OptionError(
                f"{name!r:.80} cannot name a concept: use letters, digits and _, "
                f"and none of {', '.join(RESERVED_NAMES)}"
            )
    if len(names) > MAX_CONCEPTS:
        raise OptionError(f"there may be at most {MAX_CONCEPTS} concepts, got {len(names):,}")
    if len(set(names)) < len(names):
        duplicate = max(names, key=names.count)
        raise OptionError(f"concepts must have different names, got {duplicate!r} more than once")


def resolve_concept_name(name: str, available_names: Sequence[str]) -> str:
    """Return the normalised ``name``, which must be in ``available_names``."""
    normalised_name = normalise_column_name(name)
    if normalised_name not in available_names:
        raise OptionError(f"unknown concept {name!r}; choose from {', '.join(available_names)}")
    return normalised_name


def load_rules(path: FilePath | None, model_concepts: Collection[str]) -> Rules:
    """Return the built-in rules that apply to ``model_concepts``, and the rules in the TOML file at ``path``."""
    rules = {
        name: rule
        for name, rule in BUILT_IN_RULES.items()
        if name not in model_concepts and set(rule.operands) <= set(model_concepts)
    }
    if path is None:
        return rules
    text = read_text(Path(path), _MAX_FILE_BYTES)
    try:
        rules |= _parse_rules(text, model_concepts)
        return _sort_rules(rules, model_concepts)
    except CycleError as error:
        raise ValueError(f"{path}: concepts are built from each other: {' -> '.join(error.args[1])}") from error
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from error


def add_derived_probabilities(probabilities: dict[str, float], rules: Rules) -> dict[str, float]:
    """Return a copy of ``probabilities`` with each rule's concept added, assuming independent operands."""
    probabilities = dict(probabilities)
    for name, (is_conjunction, operands) in rules.items():
        if is_conjunction:
            probabilities[name] = math.prod(probabilities[operand] for operand in operands)
        else:
            probabilities[name] = 1 - math.prod(1 - probabilities[operand] for operand in operands)
    return probabilities


def add_derived_thresholds(thresholds: dict[str, float], rules: Rules) -> dict[str, float]:
    """Return a copy of ``thresholds`` with each rule's concept added.

    A rule's threshold is the minimum score of a photo that satisfies the rule at its operands' thresholds.
    """
    thresholds = dict(thresholds)
    for name, (is_conjunction, operands) in rules.items():
        operand_thresholds = [thresholds[operand] for operand in operands]
        thresholds[name] = math.prod(operand_thresholds) if is_conjunction else min(operand_thresholds)
    return thresholds


def add_implied_labels(labels: dict[str, NDArray[np.float64]], rules: Rules) -> dict[str, NDArray[np.float64]]:
    """Return a copy of ``labels`` in which the missing values that the rules imply are filled in.

    For example, a true conjunction implies that each operand is true, and one false operand implies that it is false.
    """
    labels = dict(labels)
    row_count = len(next(iter(labels.values())))
    unlabelled = np.full(row_count, np.nan)

    def fill_missing(name: str, row_mask: NDArray[np.bool_], value: bool) -> None:
        if row_mask.any():
            current_labels = labels.get(name, unlabelled)
            labels[name] = np.where(row_mask & np.isnan(current_labels), value, current_labels)

    # The identity element is true for a conjunction and false for a disjunction.
    for name, (identity, operands) in reversed(rules.items()):
        for operand in operands:
            fill_missing(operand, labels.get(name, unlabelled) == identity, identity)
    for name, (identity, operands) in rules.items():
        operand_labels = np.array([labels.get(operand, unlabelled) for operand in operands])
        fill_missing(name, (operand_labels == identity).all(axis=0), identity)
        fill_missing(name, (operand_labels == (not identity)).any(axis=0), not identity)
    return labels


def _parse_rules(text: str, model_concepts: Collection[str]) -> Rules:
    if any(line.count(".") > _MAX_DOTS_PER_LINE for line in text.split("\n")):
        raise ValueError(f"a line has more than {_MAX_DOTS_PER_LINE} dots")
    tables = tomllib.loads(text)
    protected_names = [name for name in model_concepts if name not in BUILT_IN_RULES]
    validate_concept_names([*protected_names, *map(normalise_column_name, tables)])
    return {normalise_column_name(name): _parse_rule(name, table) for name, table in tables.items()}


def _parse_rule(name: str, table: object) -> Rule:
    if isinstance(table, dict) and len(table) == 1:
        ((key, operands),) = table.items()
        operator = normalise_column_name(key)
        is_name_list = isinstance(operands, list) and all(isinstance(operand, str) for operand in operands)
        if operator in ("all_of", "any_of") and is_name_list and operands:
            unique_operands = dict.fromkeys(map(normalise_column_name, operands))
            return Rule(is_conjunction=operator == "all_of", operands=tuple(unique_operands))
    raise ValueError(f'[{name}] needs one line, all_of = ["a", "b"] or any_of = ["a", "b"]')


def _sort_rules(rules: Rules, model_concepts: Collection[str]) -> Rules:
    dependencies = {name: rule.operands for name, rule in rules.items()}
    unknown_names = set().union(*dependencies.values()) - {*model_concepts, *rules}
    if unknown_names:
        raise ValueError(f"unknown concept {min(unknown_names)!r}; the model has {', '.join(model_concepts)}")
    order = TopologicalSorter(dependencies).static_order()
    return {name: rules[name] for name in order if name in rules}
