"""The status of each place, from the paths to its road and the ground between it and that road."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv.io.vector.layer import Columns
from sipcv.pipelines._shared.output_schemas import ACCESS_SCHEMA
from sipcv.pipelines.passability.roads.connectors import Connectors
from sipcv.pipelines.passability.roads.graph import RoadGraph, ShortestPaths

REACHABLE = "reachable"
UNCERTAIN = "uncertain"
CUT_OFF = "cut off"
NO_ROAD = "no road"


class Obstacle(NamedTuple):
    """A condition off the road that limits the places in ``place_mask`` to the status ``best_status``."""

    place_mask: NDArray[np.bool_]
    best_status: str
    reason: str


class PlaceAccess(NamedTuple):
    """For each place, its status, its distances in metres, which are infinite without a path, and any obstacle."""

    statuses: NDArray[np.object_]
    distances_before: NDArray[np.float64]
    distances_now: NDArray[np.float64]
    distances_to_road: NDArray[np.float64]
    reasons: NDArray[np.object_]

    def to_columns(self) -> Columns:
        values = (
            self.statuses.tolist(),
            _round_distances(self.distances_before),
            _round_distances(self.distances_now),
            _round_distances(self.distances_to_road),
            self.reasons.tolist(),
        )
        return dict(zip(ACCESS_SCHEMA.build_columns(details=["reason"]), values, strict=True))


def search_graph(
    graph: RoadGraph, base_node: int, is_flooded: NDArray[np.bool_], is_unobserved: NDArray[np.bool_]
) -> dict[str, ShortestPaths]:
    """Search successively smaller subsets of the edges, keyed by the status that a path in each subset implies."""
    paths = {CUT_OFF: graph.compute_shortest_paths(base_node, np.ones(len(is_flooded), bool))}
    previous = paths[CUT_OFF]
    for status, is_excluded in ((UNCERTAIN, is_flooded), (REACHABLE, is_unobserved)):
        if is_excluded.any():
            previous = graph.compute_shortest_paths(base_node, previous.edge_mask & ~is_excluded)
        paths[status] = previous
    return paths


def list_obstacles(connectors: Connectors) -> list[Obstacle]:
    """Return the obstacles in ``connectors``, whose first point is the base, in descending order of precedence."""
    obstacles = []
    for point_mask, best_status, reason in (
        (connectors.is_under_water, CUT_OFF, "the {} is under water"),
        (connectors.crosses_water, CUT_OFF, "water lies between the {} and its road"),
        (connectors.is_unobserved, UNCERTAIN, "the ground between the {} and its road was not seen to be dry"),
    ):
        obstacles.append(Obstacle(point_mask[1:], best_status, reason.format("place")))
        obstacles.append(Obstacle(np.full(len(point_mask) - 1, point_mask[0]), best_status, reason.format("base")))
    return obstacles


def find_limited_places(obstacles: list[Obstacle], status: str) -> NDArray[np.bool_]:
    """Return whether each place has an obstacle whose best status is ``status``."""
    return np.logical_or.reduce([obstacle.place_mask & (obstacle.best_status == status) for obstacle in obstacles])


def classify_places(
    paths: dict[str, ShortestPaths],
    place_nodes: NDArray[np.intp],
    distances_to_road: NDArray[np.float64],
    obstacles: list[Obstacle],
) -> PlaceAccess:
    """Promote each place from `NO_ROAD` towards `REACHABLE`, until it has no path or meets an obstacle."""
    place_count = len(place_nodes)
    distances_before = np.full(place_count, np.inf)
    distances_now = np.full(place_count, np.inf)
    statuses = np.full(place_count, NO_ROAD, object)
    is_promoted = np.isfinite(distances_to_road)
    for previous_status, status in ((NO_ROAD, CUT_OFF), (CUT_OFF, UNCERTAIN), (UNCERTAIN, REACHABLE)):
        distances = paths[status].distances[place_nodes]
        is_promoted &= np.isfinite(distances) & ~find_limited_places(obstacles, previous_status)
        statuses[is_promoted] = status
        np.copyto(distances_before if status == CUT_OFF else distances_now, distances, where=is_promoted)

    reasons = np.full(place_count, None, object)
    for place_mask, best_status, reason in reversed(obstacles):
        # Water at a place without a road is reported too.
        reasons[place_mask & ((statuses == best_status) | (best_status == CUT_OFF))] = reason
    return PlaceAccess(statuses, distances_before, distances_now, distances_to_road, reasons)


def _round_distances(distances: NDArray[np.float64]) -> list[int | None]:
    return [round(distance) if math.isfinite(distance) else None for distance in distances.tolist()]
