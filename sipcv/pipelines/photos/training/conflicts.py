"""Removal of contradictory labels, such as two reviewers' opposite marks on one photo."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv.io.files.discovery import compute_content_digest
from sipcv.pipelines.photos.model.ontology import BUILT_IN_RULES
from sipcv.pipelines.photos.training.dataset import PhotoDataset

_MAX_REPORTED_PHOTOS = 100
_logger = logging.getLogger("sipcv")


def remove_conflicting_labels(photos: PhotoDataset) -> PhotoDataset:
    """Remove the labels that conflict among files with identical content, and the rows that lose every label."""
    digests = np.array([compute_content_digest(path) or path for path in photos.files])
    masked_photos = mask_conflicting_labels(photos, digests)
    return masked_photos.select_rows(_find_labelled_rows(masked_photos) | ~_find_labelled_rows(photos))


def mask_conflicting_labels(photos: PhotoDataset, photo_keys: NDArray[Any]) -> PhotoDataset:
    """Set to NaN the labels that conflict among rows with equal ``photo_keys``, and name their photos in a warning.

    Raise a ValueError if no label remains.
    """
    photo_indices = np.unique(photo_keys, return_inverse=True)[1]
    conflicts = _find_conflicts(photos.labels, photo_indices)
    if not any(mask.any() for mask in conflicts.values()):
        return photos
    labels = {name: np.where(conflicts[name][photo_indices], np.nan, values) for name, values in photos.labels.items()}
    masked_photos = replace(photos, labels=labels)
    details = _format_conflicts(photos, photo_indices, conflicts)
    if not _find_labelled_rows(masked_photos).any():
        raise ValueError(f"all marks conflict; import them into the review page and settle them: {details}")
    _logger.warning(f"Conflicting marks are not used; import them into the review page and settle them: {details}")
    return masked_photos


def _find_labelled_rows(photos: PhotoDataset) -> NDArray[np.bool_]:
    return np.asarray(~np.isnan(list(photos.labels.values())).all(axis=0))


def _find_conflicts(
    labels: dict[str, NDArray[np.float64]], photo_indices: NDArray[np.intp]
) -> dict[str, NDArray[np.bool_]]:
    """Return, for each concept, a mask of the photos whose label is contradicted directly or through a rule."""

    def find_photos(name: str, label: bool) -> NDArray[np.bool_]:
        mask = np.zeros(len(photo_indices), bool)
        if name in labels:
            mask[photo_indices[labels[name] == label]] = True
        return mask

    conflicts = {name: find_photos(name, True) & find_photos(name, False) for name in labels}
    # The identity element is true for a conjunction and false for a disjunction.
    for name, (identity, operands) in BUILT_IN_RULES.items():
        if name not in labels:
            continue
        is_implied = np.all([find_photos(operand, identity) for operand in operands], axis=0)
        is_joint_conflict = is_implied & find_photos(name, not identity)
        for operand in labels.keys() & operands:
            is_conflict = is_joint_conflict | (find_photos(name, identity) & find_photos(operand, not identity))
            conflicts[name] |= is_conflict
            conflicts[operand] |= is_conflict
    return conflicts


def _format_conflicts(
    photos: PhotoDataset, photo_indices: NDArray[np.intp], conflicts: dict[str, NDArray[np.bool_]]
) -> str:
    """List the paths and the concepts of each photo that has a conflict."""
    conflict_indices = np.flatnonzero(np.any(list(conflicts.values()), axis=0))
    entries = []
    for index in conflict_indices[:_MAX_REPORTED_PHOTOS]:
        paths = dict.fromkeys(photos.files[photo_indices == index])
        concept_names = [name for name, mask in conflicts.items() if mask[index]]
        entries.append(f"{' and '.join(paths)} ({', '.join(concept_names)})")
    if len(conflict_indices) > _MAX_REPORTED_PHOTOS:
        entries.append(f"and {len(conflict_indices) - _MAX_REPORTED_PHOTOS:,} more")
    return "; ".join(entries)
