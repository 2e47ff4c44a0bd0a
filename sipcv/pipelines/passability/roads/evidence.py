"""The state of every part of every road, with the source and time of its evidence."""

import math
from collections.abc import Sequence
from datetime import UTC
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv.io.provenance import DataSource
from sipcv.pipelines.passability.roads.linear_referencing import Intervals, Roads

PASSABLE = "passable"
BLOCKED = "blocked"
UNKNOWN = "unknown"
VERDICTS_BY_SEVERITY = (PASSABLE, UNKNOWN, BLOCKED)


class Observation(NamedTuple):
    """What one source says about an interval. ``is_assumed`` marks dry ground outside any declared mapped area."""

    verdict: str
    source: DataSource | None = None
    reason: str = ""
    is_assumed: bool = False

    @property
    def timestamp(self) -> float:
        """The time in POSIX seconds, or NaN if it is unknown. A time without a zone counts as UTC."""
        time = self.source.time if self.source else None
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp() if time else math.nan


class Overlay(NamedTuple):
    """A partition of all lines into sorted intervals, each with the index of its entry in ``observations``.

    An interval has zero length only if its line has.
    """

    intervals: Intervals
    observation_indices: NDArray[np.intp]
    observations: tuple[Observation, ...]

    @classmethod
    def from_lines(
        cls, roads: Roads, observation_indices: NDArray[np.intp], observations: Sequence[Observation]
    ) -> "Overlay":
        """Assign one observation to each complete line."""
        return cls(roads.lines, observation_indices, tuple(observations))

    @classmethod
    def from_observation(cls, roads: Roads, observation: Observation) -> "Overlay":
        return cls.from_lines(roads, np.zeros(len(roads.route_indices), np.intp), [observation])

    def has_verdict(self, verdict: str) -> NDArray[np.bool_]:
        return np.array([observation.verdict == verdict for observation in self.observations])[self.observation_indices]

    def select_intervals(self, verdict: str) -> Intervals:
        """Return the intervals that have ``verdict``, with adjacent ones merged."""
        return merge_intervals(self.intervals, self.has_verdict(verdict))

    def split_intervals(self, measures: NDArray[np.float64]) -> "Overlay":
        """Return the same content with an additional boundary at each of ``measures``."""
        intervals, parent_indices = split_intervals(self.intervals, measures)
        return Overlay(intervals, self.observation_indices[parent_indices], self.observations)

    def replace_rows(self, rows: NDArray[Any], observation: Observation) -> "Overlay":
        """Assign ``observation`` to the intervals that ``rows``, a mask or indices, selects."""
        observation_indices = self.observation_indices.copy()
        observation_indices[rows] = len(self.observations)
        return Overlay(self.intervals, observation_indices, (*self.observations, observation))

    def overwrite_intervals(
        self, intervals: Intervals, observation_indices: NDArray[np.intp], observations: Sequence[Observation]
    ) -> "Overlay":
        """Assign ``observations[observation_indices]`` to ``intervals``, which are sorted and disjoint."""
        if not len(intervals.line):
            return self
        split = self.split_intervals(np.r_[intervals.start, intervals.end])
        rows = np.searchsorted(intervals.start, split.intervals.start, "right") - 1
        is_covered = (rows >= 0) & (split.intervals.end <= intervals.end[rows])
        new_indices = observation_indices[rows] + len(self.observations)
        merged_indices = np.where(is_covered, new_indices, split.observation_indices)
        return Overlay(split.intervals, merged_indices, (*self.observations, *observations))


def split_intervals(intervals: Intervals, measures: NDArray[np.float64]) -> tuple[Intervals, NDArray[np.intp]]:
    """Split at each of ``measures`` that is interior to an interval. Also return the index of each part's parent."""
    boundaries = np.unique(measures)
    rows = np.searchsorted(intervals.start, boundaries, "right") - 1
    is_interior = (boundaries > intervals.start[rows]) & (boundaries < intervals.end[rows])
    rows = rows[is_interior]
    boundaries = boundaries[is_interior]
    parent_indices = np.insert(np.arange(len(intervals.line)), rows + 1, rows)
    starts = np.insert(intervals.start, rows + 1, boundaries)
    ends = np.insert(intervals.end, rows, boundaries)
    return Intervals(intervals.line[parent_indices], starts, ends), parent_indices


def merge_intervals(intervals: Intervals, is_selected: NDArray[np.bool_]) -> Intervals:
    """Merge each run of consecutive selected intervals on one line, and discard the unselected ones."""
    continues = is_selected[1:] & is_selected[:-1] & (intervals.line[1:] == intervals.line[:-1])
    is_first = is_selected & ~np.r_[False, continues]
    is_last = is_selected & ~np.r_[continues, False]
    return Intervals(intervals.line[is_first], intervals.start[is_first], intervals.end[is_last])
