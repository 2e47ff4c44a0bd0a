"""Fusion of the overlays of several flood maps. The result does not depend on their order."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sipcv.pipelines.passability.roads.evidence import BLOCKED, PASSABLE, UNKNOWN, Observation, Overlay

OUT_OF_BOUNDS_REASON = "the road lies partly or wholly outside the area that was mapped"
_MAX_DRY_AGE_HOURS = 24  # Shorter than the interval between a pre-flood and a flood image of one satellite.
_EXPIRED_REASON = (
    f"part of the road was last seen dry over {_MAX_DRY_AGE_HOURS} hours before a map that does not show it"
)
_NONE = -1  # In place of an observation's index.


def fuse_overlays(overlays: Sequence[Overlay]) -> Overlay:
    """Combine overlays of the same roads, position by position.

    Of the dated observations of water or dry ground, the newest is kept. Between that and the undated ones, and at
    equal times, water takes precedence over dry ground, and dry ground over an absence of data. Dry ground is unknown
    if a much newer map covers it without observing it, since the older map may predate the flood. Ground that is only
    assumed to be dry is unknown if any map covers it without observing it.
    """
    if len(overlays) == 1:
        return overlays[0]
    observations = sorted({item for overlay in overlays for item in overlay.observations}, key=_get_precedence)
    index_by_observation = {observation: index for index, observation in enumerate(observations)}
    boundaries = np.concatenate([overlay.intervals.start for overlay in overlays])
    intervals = overlays[0].split_intervals(boundaries).intervals

    # The observations are sorted by precedence, so the maximum index is the best of each group.
    group_indices = np.array(list(map(_get_group, observations)))
    best = np.full((3, len(intervals.line)), _NONE)
    columns = np.arange(len(intervals.line))
    for overlay in overlays:
        rows = np.searchsorted(overlay.intervals.start, intervals.start, "right") - 1
        indices = np.array([index_by_observation[item] for item in overlay.observations])
        indices = indices[overlay.observation_indices[rows]]
        groups = group_indices[indices]
        best[groups, columns] = np.maximum(best[groups, columns], indices)
    unobserved, undated, dated = list(best)

    # The last entry of each table is for _NONE.
    is_water = np.array([item.verdict == BLOCKED for item in observations] + [False])
    coverage_times = np.array([_get_coverage_time(item) for item in observations] + [math.nan])
    is_assumed = np.array([item.is_assumed for item in observations] + [False])
    is_covered = np.array([item.reason != OUT_OF_BOUNDS_REASON for item in observations] + [False])
    selected: NDArray[np.intp] = np.where((dated == _NONE) | (is_water[undated] & ~is_water[dated]), undated, dated)
    selected = np.where((selected == _NONE) | (is_assumed[selected] & is_covered[unobserved]), unobserved, selected)
    fused = Overlay(intervals, selected, tuple(observations))

    age_seconds = coverage_times[unobserved] - coverage_times[selected]
    is_expired = fused.has_verdict(PASSABLE) & (age_seconds > _MAX_DRY_AGE_HOURS * 3600)
    for index in np.unique(unobserved[is_expired]):
        expired = Observation(UNKNOWN, observations[index].source, _EXPIRED_REASON)
        fused = fused.replace_rows(is_expired & (unobserved == index), expired)
    return fused


def _get_group(observation: Observation) -> int:
    """Return 0 if the ground was not observed, 1 if it was at an unknown time, and 2 if at a known time."""
    if observation.verdict == UNKNOWN:
        return 0
    return 1 if math.isnan(observation.timestamp) else 2


def _get_coverage_time(observation: Observation) -> float:
    return math.nan if observation.reason == OUT_OF_BOUNDS_REASON else observation.timestamp


def _get_precedence(observation: Observation) -> tuple[bool, float, bool, bool, str]:
    timestamp = observation.timestamp
    return (
        observation.reason != OUT_OF_BOUNDS_REASON,
        -math.inf if math.isnan(timestamp) else timestamp,
        observation.verdict == BLOCKED,
        not observation.is_assumed,
        f"{observation.source} {observation.reason}",  # Breaks ties.
    )
