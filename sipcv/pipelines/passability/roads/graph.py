"""The road graph. Its nodes are at measures on the roads' axis, and its edges are the intervals between them."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from sipcv.io.vector.layer import find_column
from sipcv.pipelines.passability.roads.intersections import find_intersections
from sipcv.pipelines.passability.roads.linear_referencing import Intervals, Roads, compute_point_keys

_SNAP_TOLERANCE_METRES = 0.5  # A manually digitised road may end just short of the road that it joins.


class Junctions(NamedTuple):
    """The measures of all line ends and junctions, and the pairs of measures that are at the same location."""

    measures: NDArray[np.float64]
    coincident_pairs: NDArray[np.float64]


class ShortestPaths(NamedTuple):
    """For each node, the length in metres of its least-cost path over ``edge_mask``, and its predecessor."""

    distances: NDArray[np.float64]
    predecessors: NDArray[np.int32]
    edge_mask: NDArray[np.bool_]


class RoadGraph:
    """An undirected graph of the usable lines, with nodes at ``junctions`` and at ``extra_measures``.

    A path minimises the sum of its edges' lengths, each multiplied by its line's entry of ``cost_factors``.

    Attributes
    ----------
    edges : Intervals
        The interval that each edge covers.
    edge_nodes : ndarray of shape (n_edges, 2)
        The nodes at the start and the end of each edge.
    edge_lengths : ndarray of shape (n_edges,)
        The length of each edge, in metres.
    """

    def __init__(
        self,
        roads: Roads,
        junctions: Junctions,
        extra_measures: NDArray[np.float64],
        is_usable: NDArray[np.bool_],
        cost_factors: NDArray[np.float64] | None = None,
    ) -> None:
        measures = np.union1d(junctions.measures, extra_measures)
        nodes = label_components(len(measures), np.searchsorted(measures, junctions.coincident_pairs))
        lines = roads.find_lines(measures)
        edge_starts = np.flatnonzero((lines[1:] == lines[:-1]) & is_usable[lines[1:]])
        self._measures = measures
        self._nodes = nodes
        self.node_count = int(nodes.max()) + 1
        self.edges = Intervals(lines[edge_starts], measures[edge_starts], measures[edge_starts + 1])
        self.edge_nodes = np.column_stack([nodes[edge_starts], nodes[edge_starts + 1]])
        self.edge_lengths = self.edges.lengths
        self._edge_costs = self.edge_lengths
        if cost_factors is not None and (cost_factors != 1).any():
            self._edge_costs = self.edge_lengths * cost_factors[self.edges.line]

    def get_nodes(self, measures: NDArray[np.float64]) -> NDArray[np.intp]:
        """Return the nodes at ``measures``, which must be among those passed to the constructor."""
        return self._nodes[np.searchsorted(self._measures, measures)]

    def compute_shortest_paths(self, source: int, edge_mask: NDArray[np.bool_]) -> ShortestPaths:
        edges = self._deduplicate_edges(edge_mask)
        distances, predecessors = self._run_dijkstra(source, edges, self._edge_costs)
        if self._edge_costs is not self.edge_lengths:
            # Measure the tree of least-cost paths again, in metres.
            start_nodes, end_nodes = self.edge_nodes[edges].T
            is_in_tree = (predecessors[end_nodes] == start_nodes) | (predecessors[start_nodes] == end_nodes)
            distances, _ = self._run_dijkstra(source, edges[is_in_tree], self.edge_lengths)
        return ShortestPaths(distances, predecessors, edge_mask)

    def _run_dijkstra(
        self, source: int, edges: NDArray[np.intp], weights: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
        adjacency = csr_array((weights[edges], tuple(self.edge_nodes[edges].T)), (self.node_count, self.node_count))
        return dijkstra(adjacency, directed=False, indices=source, return_predecessors=True)

    def trace_path(self, paths: ShortestPaths, target: int) -> tuple[Intervals, NDArray[np.bool_]]:
        """Return the edges from the source to ``target``, and whether each is traversed from its end to its start."""
        nodes = [target]
        while paths.predecessors[nodes[-1]] >= 0:
            nodes.append(paths.predecessors[nodes[-1]])
        nodes.reverse()
        node_pairs = np.column_stack([nodes[:-1], nodes[1:]]).astype(np.int64)
        edges = self._deduplicate_edges(paths.edge_mask)
        edge_keys = self._encode_pairs(self.edge_nodes[edges])
        path_edges = edges[np.searchsorted(edge_keys, self._encode_pairs(node_pairs))]
        is_reversed = self.edge_nodes[path_edges, 0] != node_pairs[:, 0]
        return self.edges.select_rows(path_edges), is_reversed

    def _encode_pairs(self, node_pairs: NDArray[Any]) -> NDArray[np.int64]:
        """Return one integer key for each unordered pair of nodes."""
        return np.minimum(*node_pairs.T).astype(np.int64) * self.node_count + np.maximum(*node_pairs.T)

    @cached_property
    def _sorted_edges(self) -> NDArray[np.intp]:
        """The edge indices, sorted by node pair and then by cost."""
        return np.lexsort((self._edge_costs, self._encode_pairs(self.edge_nodes)))

    def _deduplicate_edges(self, edge_mask: NDArray[np.bool_]) -> NDArray[np.intp]:
        """Select the cheapest of parallel edges in ``edge_mask``, since a sparse matrix would sum their costs."""
        edges = self._sorted_edges[edge_mask[self._sorted_edges]]
        is_first_of_pair = np.diff(self._encode_pairs(self.edge_nodes[edges]), prepend=-1) != 0
        return edges[is_first_of_pair]


def label_components(node_count: int, node_pairs: NDArray[Any]) -> NDArray[np.intp]:
    """Return the connected component of each node, given undirected edges of shape (n_edges, 2)."""
    weights = np.ones(len(node_pairs), bool)
    adjacency = csr_array((weights, tuple(node_pairs.T)), (node_count, node_count))
    _, labels = connected_components(adjacency, directed=False)
    return labels


def find_junctions(roads: Roads, is_usable: NDArray[np.bool_]) -> Junctions:
    pairs = np.concatenate([_find_shared_vertices(roads, is_usable), _find_at_grade_crossings(roads, is_usable)])
    return Junctions(np.r_[roads.lines.start, roads.lines.end, pairs.ravel()], pairs)


def _find_shared_vertices(roads: Roads, is_usable: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return pairs of measures at shared vertices, except where a bridge or tunnel passes a road on the ground."""
    vertex_counts = np.diff(roads.line_starts)
    degrees = np.full(len(roads.measures), 2)
    degrees[roads.first_vertices] = 1
    degrees[roads.last_vertices] = 1

    # Group the vertices by location. Most locations have one vertex, and are dropped first.
    vertices = np.flatnonzero(np.repeat(is_usable, vertex_counts))
    keys = compute_point_keys(roads.lon_lat)[vertices]
    order = np.argsort(keys)
    is_repeat = np.diff(keys[order], prepend=-1) == 0
    is_shared = is_repeat | np.roll(is_repeat, -1)
    vertices = vertices[order[is_shared]]
    locations = np.cumsum(~is_repeat[is_shared])

    # A location that roads pass through on both levels is split into two groups.
    is_separated = np.repeat(roads.is_grade_separated, vertex_counts)[vertices]
    separated_degrees = np.bincount(locations, degrees[vertices] * is_separated)
    ground_degrees = np.bincount(locations, degrees[vertices] * ~is_separated)
    is_overpass = (separated_degrees >= 2) & (ground_degrees >= 2)
    if find_column(roads.routes.columns, "osmid"):
        is_overpass[:] = False  # OSMnx edges meet only at junctions, and each direction is a separate line.
    groups = 2 * locations + (is_separated & is_overpass[locations])

    order = np.argsort(groups, kind="stable")
    pair_starts = np.flatnonzero(np.diff(groups[order]) == 0)
    vertex_pairs = vertices[np.column_stack([order[pair_starts], order[pair_starts + 1]])]
    return roads.measures[vertex_pairs]


def _find_at_grade_crossings(roads: Roads, is_usable: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return pairs of measures where roads on the ground cross without a shared vertex."""
    segments = roads.find_segments(is_usable & ~roads.is_grade_separated & ~roads.ways["has_nonzero_layer"])
    pairs, fractions = find_intersections(roads.get_segment_coordinates(segments), None, _SNAP_TOLERANCE_METRES)
    return roads.interpolate_measures(segments[pairs], fractions)
