"""Intervals along routes, and their text format in result columns: ``12.5..80.0 300.0..310.2``."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_INTERVAL_PATTERN = re.compile(r"(\d+\.\d)\.\.(\d+\.\d)")


@dataclass(frozen=True)
class RouteIntervals:
    """Intervals in metres from the start of their routes. All arrays have shape (n_intervals,)."""

    route_indices: NDArray[np.intp]
    start: NDArray[np.float64]
    end: NDArray[np.float64]

    def select_routes(self, route_mask: NDArray[np.bool_]) -> "RouteIntervals":
        """Return the intervals of the routes where ``route_mask``, of shape (n_routes,), is true."""
        mask = route_mask[self.route_indices]
        return RouteIntervals(self.route_indices[mask], self.start[mask], self.end[mask])

    def round_endpoints(self) -> "RouteIntervals":
        """Round to the 0.1 m of the text format, so that results in memory and from a file are identical."""
        return RouteIntervals(self.route_indices, _round_to_decimetres(self.start), _round_to_decimetres(self.end))


def format_intervals(intervals: RouteIntervals, route_count: int) -> list[str | None]:
    """Return one cell per route, which is None for a route without intervals."""
    cells: list[str | None] = [None] * route_count
    records = zip(intervals.route_indices.tolist(), intervals.start.tolist(), intervals.end.tolist(), strict=True)
    for index, start, end in records:
        text = f"{start:.1f}..{end:.1f}"
        cells[index] = f"{cells[index]} {text}" if cells[index] else text
    return cells


def parse_intervals(cells: Sequence[Any], route_mask: NDArray[np.bool_]) -> RouteIntervals:
    """Parse the cells of the routes where ``route_mask`` is true. Text in any other format is ignored."""
    records = []
    for index in np.flatnonzero(route_mask).tolist():
        for start, end in _INTERVAL_PATTERN.findall(str(cells[index])):
            records.append((index, start, end))
    route_indices, starts, ends = np.array(records, float).reshape(-1, 3).T
    return RouteIntervals(route_indices.astype(np.intp), starts, ends)


def _round_to_decimetres(metres: NDArray[np.float64]) -> NDArray[np.float64]:
    # The built-in rounds as string formatting does; np.round can differ near ties.
    return np.array([round(value, 1) for value in metres.tolist()], float)
