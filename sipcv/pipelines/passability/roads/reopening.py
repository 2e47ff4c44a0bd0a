"""Ranking of cuts by the population and the number of places that reopening each would reconnect.

A cut is a maximal chain of flooded intervals: it continues from one line to the next unless it branches there.
"""

from typing import cast

import numpy as np
from numpy.typing import NDArray

from sipcv.io.vector.layer import Layer, import_shapely
from sipcv.pipelines._shared.output_schemas import REOPEN_POPULATION_COLUMN, REOPEN_SCHEMA
from sipcv.pipelines.passability.roads.graph import RoadGraph, label_components
from sipcv.pipelines.passability.roads.linear_referencing import Intervals, Roads

_MAX_RANKED_CUTS = 20


def rank_cuts(
    roads: Roads,
    graph: RoadGraph,
    flooded: Intervals,
    edge_intervals: NDArray[np.intp],
    base_node: int,
    cut_off_nodes: NDArray[np.intp],
    populations: NDArray[np.float64] | None,
) -> Layer:
    """Return the cuts that would each reconnect a place, by descending population and place count, then by length.

    ``edge_intervals`` is the index of the flooded interval that contains each edge, or -1. ``cut_off_nodes`` is the
    node of each place that is cut off, and ``populations``, if there are any, has NaN for a place without one.
    """
    interval_count = len(flooded.line)
    is_flooded = edge_intervals >= 0
    flooded_edge_nodes = graph.edge_nodes[is_flooded]

    # The incidences of nodes and flooded intervals, sorted by node.
    nodes, intervals = _find_unique_pairs(flooded_edge_nodes, edge_intervals[is_flooded, None], interval_count)

    # Two intervals belong to one cut if they meet at a node that has no other flooded edge.
    flooded_degrees = np.bincount(flooded_edge_nodes.ravel(), minlength=graph.node_count)
    is_continuation = (nodes[1:] == nodes[:-1]) & (flooded_degrees[nodes[1:]] == 2)
    consecutive_intervals = np.column_stack([intervals[:-1], intervals[1:]])
    interval_cuts = label_components(interval_count, consecutive_intervals[is_continuation])
    cut_lengths = np.bincount(interval_cuts, flooded.lengths, minlength=interval_count)

    # Reopening a cut joins all components of the unflooded graph that it touches.
    node_components = label_components(graph.node_count, graph.edge_nodes[~is_flooded])
    cuts, components = _find_unique_pairs(interval_cuts[intervals], node_components[nodes], graph.node_count)

    def sum_by_cut(place_weights: NDArray[np.float64] | None) -> NDArray[np.intp]:
        component_sums = np.bincount(node_components[cut_off_nodes], place_weights, minlength=graph.node_count)
        return np.bincount(cuts, component_sums[components], minlength=interval_count).astype(np.intp)

    place_counts = sum_by_cut(None)
    cut_populations = np.zeros_like(place_counts) if populations is None else sum_by_cut(np.nan_to_num(populations))

    candidates = cuts[components == node_components[base_node]]
    candidates = candidates[place_counts[candidates] > 0]
    order = np.lexsort((cut_lengths[candidates], -place_counts[candidates], -cut_populations[candidates]))
    top_cuts = candidates[order[:_MAX_RANKED_CUTS]]
    cut_intervals = [flooded.select_rows(interval_cuts == cut) for cut in top_cuts]
    layer = _build_cut_layer(roads, cut_intervals, cut_lengths[top_cuts], place_counts[top_cuts])
    if populations is not None:
        layer.columns[REOPEN_POPULATION_COLUMN] = cut_populations[top_cuts].tolist()
    return layer


def _find_unique_pairs(
    first: NDArray[np.intp], second: NDArray[np.intp], second_bound: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the sorted unique pairs of two broadcastable index arrays, where ``second < second_bound``."""
    keys = np.unique(first.astype(np.int64) * second_bound + second)
    return np.divmod(keys, max(second_bound, 1))


def _build_cut_layer(
    roads: Roads, cuts: list[Intervals], lengths: NDArray[np.number], place_counts: NDArray[np.intp]
) -> Layer:
    """Return one feature per cut, named after the road of its longest interval."""
    shapely = import_shapely()
    geometries = np.array([shapely.multilinestrings(roads.build_geometries(cut)) for cut in cuts], object)
    main_lines = np.array([cut.line[np.argmax(cut.lengths)] for cut in cuts], np.intp)
    values = (
        list(range(1, len(cuts) + 1)),
        roads.get_road_ids(main_lines),
        roads.get_road_names(main_lines),
        lengths.round(1).tolist(),
        place_counts.tolist(),
    )
    columns = dict(zip(REOPEN_SCHEMA.build_columns(), values, strict=True))
    return Layer(geometries, cast(str, roads.routes.crs), columns)
