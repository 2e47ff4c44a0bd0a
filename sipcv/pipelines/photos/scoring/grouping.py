"""Numbering of near-duplicate groups. With a run record, the numbers are stable across runs."""

import sys
from datetime import UTC, datetime
from itertools import compress

from sipcv.io.storage.run_record import Arrival, RunRecord
from sipcv.pipelines.photos.scoring.rows import ScoredSource
from sipcv.retrieval.duplicates import find_duplicate_candidates, group_duplicates

_LAST_GROUP_KEY = "last group"


def assign_groups(photos: list[ScoredSource], fingerprints: list[bytes], record: RunRecord | None) -> None:
    """Set the ``group`` column of each photo and, with a ``record``, its ``first_seen`` time.

    A recorded photo keeps its group. A new photo joins the group of its duplicates, or starts the next one.
    """
    if record is None:
        for photo, label in zip(photos, group_duplicates(fingerprints).tolist(), strict=True):
            photo.row["group"] = label + 1
        return

    recorded_arrivals = record.get_arrivals(photo.photo_id for photo in photos)
    is_new = [photo.photo_id not in recorded_arrivals for photo in photos]
    new_ids = [photo.photo_id for photo in compress(photos, is_new)]
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    new_groups = _allocate_group_numbers(new_ids, list(compress(fingerprints, is_new)), record)
    record.add_arrivals(
        (photo_id, Arrival(now, group)) for photo_id, group in zip(new_ids, new_groups, strict=True) if photo_id
    )

    remaining_groups = iter(new_groups)
    for photo in photos:
        arrival = recorded_arrivals.get(photo.photo_id) or Arrival(now, next(remaining_groups))
        photo.row["group"] = arrival.group
        if photo.photo_id:
            photo.first_seen = sys.intern(arrival.first_seen)


def _allocate_group_numbers(photo_ids: list[str], fingerprints: list[bytes], record: RunRecord) -> list[int]:
    """Return the group number of each new photo, and advance the record's group counter."""
    if not photo_ids:
        return []
    recorded_groups, recorded_fingerprints = _find_recorded_candidates(set(photo_ids), fingerprints, record)
    labels = group_duplicates(recorded_fingerprints + fingerprints).tolist()
    recorded_labels = labels[: len(recorded_groups)]
    new_labels = labels[len(recorded_groups) :]

    group_by_label = dict(zip(recorded_labels, recorded_groups, strict=True))
    last_group = record.get_value(_LAST_GROUP_KEY) or 0
    for label in new_labels:
        if label not in group_by_label:
            last_group += 1
            group_by_label[label] = last_group
    record.set_value(_LAST_GROUP_KEY, last_group)
    return [group_by_label[label] for label in new_labels]


def _find_recorded_candidates(
    new_ids: set[str], new_fingerprints: list[bytes], record: RunRecord
) -> tuple[list[int], list[bytes]]:
    """Return the group numbers and fingerprints of the recorded photos that may be duplicates of the new ones."""
    recorded = (
        (photo_id, fingerprint) for photo_id, fingerprint in record.iter_fingerprints() if photo_id not in new_ids
    )
    candidates = find_duplicate_candidates(recorded, new_fingerprints)
    arrivals = record.get_arrivals(photo_id for photo_id, _ in candidates)
    groups = [arrivals[photo_id].group for photo_id, _ in candidates if photo_id in arrivals]
    fingerprints = [fingerprint for photo_id, fingerprint in candidates if photo_id in arrivals]
    return groups, fingerprints
