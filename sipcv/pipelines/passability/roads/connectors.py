"""The state of each connector, which is the straight line from a place to its position on a road."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv.io.crs import LON_LAT
from sipcv.io.raster.flood_products import FloodMap
from sipcv.io.vector.layer import Layer, import_shapely
from sipcv.io.vector.routes import Routes
from sipcv.pipelines.passability.roads.destinations import SnappedPoints
from sipcv.pipelines.passability.roads.evidence import BLOCKED, PASSABLE, UNKNOWN
from sipcv.pipelines.passability.roads.linear_referencing import Roads
from sipcv.pipelines.passability.roads.overlay import overlay_roads
from sipcv.pipelines.passability.roads.verdicts import RoadConditions

_ROADSIDE_METRES = 25


class Connectors(NamedTuple):
    """Masks with one entry per point. A point that is under water also crosses water.

    ``is_overruled`` marks the points beside a passable road at which the flood maps do not show dry ground.
    """

    is_under_water: NDArray[np.bool_]
    crosses_water: NDArray[np.bool_]
    is_unobserved: NDArray[np.bool_]
    is_overruled: NDArray[np.bool_]

    def add_water(self, other: "Connectors") -> "Connectors":
        return self._replace(
            is_under_water=self.is_under_water | other.is_under_water,
            crosses_water=self.crosses_water | other.crosses_water,
        )


def classify_connectors(
    conditions: RoadConditions,
    lon_lat: NDArray[np.float64],
    snapped: SnappedPoints,
    flood_maps: Sequence[FloodMap],
    overrule_mask: NDArray[np.bool_] | bool = True,
) -> Connectors:
    """Overlay the connectors of the points ``lon_lat`` on ``flood_maps``, which may be empty.

    Outside ``overrule_mask``, a passable road does not overrule the maps, since its verdict may be older than they are.
    """
    roads, flooded, unobserved = conditions
    if not flood_maps:
        return Connectors(*np.zeros((4, len(lon_lat)), bool))
    has_road = np.isfinite(snapped.distances)
    road_points = np.where(has_road[:, None], roads.interpolate_lon_lat(snapped.measures), lon_lat)
    lines = import_shapely().linestrings(np.stack([lon_lat, road_points], axis=1))
    overlay = overlay_roads(Roads(Routes.from_layer(Layer(lines, LON_LAT, {}), Path("the places"))), flood_maps)
    first_rows = np.searchsorted(overlay.intervals.line, np.arange(len(lon_lat)))
    last_rows = np.r_[first_rows[1:], len(overlay.intervals.line)] - 1

    # If a field report or an edit has overruled the map at the road, that also applies to a point at the roadside.
    is_road_passable = np.maximum(*(part.find_containing(snapped.measures) for part in (flooded, unobserved))) < 0
    follows_road = is_road_passable & overrule_mask & (snapped.distances <= _ROADSIDE_METRES)

    def find_connectors(verdict: str) -> NDArray[np.bool_]:
        has_verdict = overlay.has_verdict(verdict)
        return np.logical_or.reduceat(has_verdict, first_rows) & ~(follows_road & has_verdict[last_rows])

    crosses_water = find_connectors(BLOCKED)
    is_under_water = crosses_water & overlay.has_verdict(BLOCKED)[first_rows]
    is_overruled = follows_road & ~overlay.has_verdict(PASSABLE)[last_rows]
    return Connectors(is_under_water, crosses_water, find_connectors(UNKNOWN), is_overruled)
