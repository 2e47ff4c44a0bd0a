"""Road overlay and access with GeoPandas and NetworkX: a timing baseline, and a reference for sipcv's results."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree


def overlay_roads(roads_path: Path, water_path: Path, output_path: Path) -> Any:
    """Write the roads and their flooded intervals to a GeoPackage, and return the roads with their verdicts."""
    import geopandas

    roads = geopandas.read_file(roads_path)
    water = geopandas.read_file(water_path)
    intervals = geopandas.overlay(roads.reset_index(names="road"), water, keep_geom_type=True)
    roads["flooded_metres"] = intervals.length.groupby(intervals["road"]).sum().reindex(roads.index, fill_value=0)
    roads["verdict"] = np.where(roads["flooded_metres"] > 0, "blocked", "passable")
    output_path.unlink(missing_ok=True)
    roads.to_file(output_path, layer="roads")
    intervals.to_file(output_path, layer="cuts")
    return roads


def compute_access_distances(lines: Any, is_raised: Any, flood: Any, base: Sequence[float], places: Any) -> list[float]:
    """Return the distance from ``base`` to each place, in the units of ``lines``, or infinity if it is unreachable.

    Routes use only segments that are raised or do not intersect ``flood``. Points snap to the nearest vertex.
    """
    import networkx
    import shapely

    vertices, line_indices = shapely.get_coordinates(np.asarray(lines), return_index=True)
    is_same_line = line_indices[1:] == line_indices[:-1]
    segments = np.stack([vertices[:-1], vertices[1:]], axis=1)[is_same_line]
    is_segment_raised = np.asarray(is_raised)[line_indices[1:][is_same_line]]
    shapely.prepare(flood)
    is_flooded = shapely.intersects(flood, shapely.linestrings(segments)) & ~is_segment_raised

    edges = [(tuple(start), tuple(end), math.dist(start, end)) for start, end in segments.tolist()]
    full_graph = networkx.Graph()
    full_graph.add_weighted_edges_from(edges)
    passable_graph = networkx.Graph()
    passable_graph.add_weighted_edges_from(itertools.compress(edges, ~is_flooded))

    nodes = list(max(networkx.connected_components(full_graph), key=len))
    _, node_indices = KDTree(nodes).query([base, *shapely.get_coordinates(places)])
    source, *targets = (nodes[index] for index in node_indices)
    # `access` also computes the distances before the flood, so a fair timing includes them.
    networkx.single_source_dijkstra_path_length(full_graph, source)
    distances = networkx.single_source_dijkstra_path_length(passable_graph, source)
    return [distances.get(target, math.inf) for target in targets]
