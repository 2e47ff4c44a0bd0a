"""Posts as columnar arrays: texts, photo paths, labels and groups."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from sipcv.errors import OptionError, Unusable
from sipcv.io.tables.columns import normalise_column_name
from sipcv.io.tables.posts import get_post_texts
from sipcv.io.tables.table import Table
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.evaluation.splits import ColumnarDataset, merge_groups
from sipcv.pipelines._shared.execution.runner import catch_unreadable, iter_results, report_failures
from sipcv.pipelines._shared.path_resolution import resolve_table_paths
from sipcv.pipelines._shared.preprocessing import load_usable_pixels
from sipcv.pipelines.photos.encoders.presets import PRESETS
from sipcv.pipelines.photos.model.ontology import validate_concept_names
from sipcv.retrieval.duplicates import compute_fingerprint, group_duplicates

BINARY_CLASSES = ("no", "yes")
MAX_POSTS = 500_000
MAX_CLASSES = 50

_UNLABELLED = -1
_MISSING_FILE_ERROR = "no such file"


@dataclass(frozen=True)
class PostDataset(ColumnarDataset):
    """One value per post in each array.

    A missing text or photo is an empty string. A post with a non-empty entry in ``errors`` cannot be scored.
    ``labels`` are indices into ``classes``.
    """

    row_numbers: NDArray[np.int64]
    texts: NDArray[np.object_]
    paths: NDArray[np.object_]
    errors: NDArray[np.object_]
    labels: NDArray[np.int64]
    groups: NDArray[np.intp]
    events: NDArray[np.object_]
    target: str = ""
    classes: tuple[str, ...] = ()

    def has_modality(self, modality: str) -> NDArray[np.bool_]:
        """Return the mask of the posts that have ``modality``, which is "text" or "photo"."""
        return (self.texts if modality == "text" else self.paths) != ""


def build_dataset(table: Table, inputs: str) -> PostDataset:
    """Return the unlabelled posts, without opening any photo. Posts with the same text are in the same group."""
    if len(table) > MAX_POSTS:
        raise ValueError(f"{table.path} has {len(table):,} posts, and the limit is {MAX_POSTS:,}; split the table")
    empty_cells = [""] * len(table)
    texts = np.array(empty_cells if inputs == "photo" else get_post_texts(table), object)
    file_names = table.get_strings("file") if inputs != "text" and "file" in table else empty_cells
    resolved_paths = resolve_table_paths(table) if any(file_names) else empty_cells
    paths = np.array([path or "" for path in resolved_paths], object)

    errors = np.full(len(table), "", object)
    errors[(texts == "") & (paths == "")] = "no text or photo" if inputs == "both" else f"no {inputs}"
    for index, (file_name, path) in enumerate(zip(file_names, paths, strict=True)):
        if file_name and not path:
            errors[index] = f"{_MISSING_FILE_ERROR}: {file_name}"
    return PostDataset(
        row_numbers=np.array(table.row_numbers),
        texts=texts,
        paths=paths,
        errors=errors,
        labels=np.full(len(table), _UNLABELLED),
        groups=merge_groups(table.get_optional_categories("group"), texts),
        events=table.get_optional_categories("event"),
    )


def validate_photos(posts: PostDataset, config: ExecutionConfig) -> PostDataset:
    """Return ``posts`` with unusable photos removed, their errors set, and the groups of near-duplicates merged."""
    paths = posts.paths.copy()
    errors = posts.errors.copy()
    fingerprints = {}
    indices = np.flatnonzero(posts.has_modality("photo"))
    results = iter_results(partial(catch_unreadable, _read_fingerprint), paths[indices], config)
    for index, result in zip(indices, results, strict=True):
        if isinstance(result, bytes):
            fingerprints[index] = result
            continue
        paths[index] = ""
        # A blank or tiny photo adds nothing to a text, but an unreadable photo might contain the evidence.
        is_text_sufficient = isinstance(result, Unusable) and posts.texts[index]
        errors[index] = "" if is_text_sufficient else str(result)
    duplicate_groups = np.full(len(posts), "", object)
    duplicate_groups[list(fingerprints)] = group_duplicates(list(fingerprints.values())).astype(str)
    return replace(posts, paths=paths, errors=errors, groups=merge_groups(posts.groups, duplicate_groups))


def build_labelled_dataset(
    table: Table, target: str, inputs: str, config: ExecutionConfig, classes: tuple[str, ...] = ()
) -> PostDataset:
    """Return the posts that have a label in the column ``target`` and can be scored.

    By default, ``classes`` is `BINARY_CLASSES` or, for a categorical column, its sorted values.
    """
    labels, classes = _parse_labels(table, target, classes)
    is_labelled = labels != _UNLABELLED
    if not is_labelled.any():
        raise ValueError(f"{table.path} has no labels in column {target!r}")
    table = table.select_rows(is_labelled)
    posts = replace(build_dataset(table, inputs), labels=labels[is_labelled], target=target, classes=classes)
    is_missing = [error.startswith(_MISSING_FILE_ERROR) for error in posts.errors]
    table.reject_rows(is_missing, posts.errors.tolist(), "missing")

    posts = validate_photos(posts, config)
    is_valid = posts.errors == ""
    failures = [(f"row {posts.row_numbers[index]}", posts.errors[index]) for index in np.flatnonzero(~is_valid)]
    report_failures(failures, len(posts))
    return posts.select_rows(is_valid)


def _parse_labels(table: Table, target: str, classes: tuple[str, ...]) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    """Return each row's class index, or -1 for an empty cell, and the classes."""
    validate_concept_names([normalise_column_name(target)])
    if target not in table:
        raise OptionError(
            f"{table.path} has no column {target!r} for `target`; its columns are {', '.join(table.columns)}"
        )
    is_binary = classes == BINARY_CLASSES if classes else not table.is_categorical_column(target)
    if is_binary:
        labels = [_UNLABELLED if value is None else int(value) for value in table.parse_booleans(target)]
        return np.array(labels), BINARY_CLASSES

    categories = table.get_categories(target)
    classes = classes or tuple(sorted(set(categories) - {""}))
    is_unknown = [category and category not in classes for category in categories]
    table.reject_rows(is_unknown, table.get_strings(target), "a class that the model does not have")
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"{table.path}: column {target!r} has {len(classes):,} classes, and the limit is {MAX_CLASSES}"
        )
    labels = [classes.index(category) if category else _UNLABELLED for category in categories]
    return np.array(labels), classes


def _read_fingerprint(path: str) -> bytes:
    return compute_fingerprint(load_usable_pixels(path, PRESETS["dense"].area))
