"""Reachability of places from a base, over the roads that `predict` has classified."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.gc_control import suspend_gc
from sipcv._types import FilePath
from sipcv.io.provenance import AccessParameters
from sipcv.io.raster.flood_products import FloodMap, WaterSources, get_data_source, list_water_sources, read_flood_maps
from sipcv.io.raster.gdal import RasterSource, get_source_paths
from sipcv.io.tables.table import TableSource
from sipcv.io.tables.writers import Row, Rows
from sipcv.io.vector.layer import Layer, add_id_column, import_shapely, to_rows
from sipcv.pipelines._shared.output_checks import (
    ACCESS_OUTPUT,
    make_plot_output_type,
    validate_layer_paths,
    validate_output_path,
)
from sipcv.pipelines._shared.output_schemas import ROUTE_SCHEMA
from sipcv.pipelines.options import ProgressCallback, validate_options
from sipcv.pipelines.passability.roads.connectors import classify_connectors
from sipcv.pipelines.passability.roads.destinations import (
    SnappedPoints,
    check_coordinate_order,
    find_points_on_closed_roads,
    get_place_names,
    read_embedded_places,
    read_places,
    resolve_base,
    resolve_target,
    snap_points,
    validate_point,
)
from sipcv.pipelines.passability.roads.evidence import BLOCKED
from sipcv.pipelines.passability.roads.graph import RoadGraph, ShortestPaths, find_junctions
from sipcv.pipelines.passability.roads.linear_referencing import Roads
from sipcv.pipelines.passability.roads.overlay import overlay_roads
from sipcv.pipelines.passability.roads.place_access import (
    CUT_OFF,
    NO_ROAD,
    Obstacle,
    PlaceAccess,
    classify_places,
    find_limited_places,
    list_obstacles,
    search_graph,
)
from sipcv.pipelines.passability.roads.population import add_packed_population, read_populations
from sipcv.pipelines.passability.roads.reopening import rank_cuts
from sipcv.pipelines.passability.roads.stored_water import read_stored_flood_maps
from sipcv.pipelines.passability.roads.verdicts import (
    Predictions,
    RoadConditions,
    merge_columns,
    read_provenance,
    read_report_layer,
    read_verdicts,
    write_result,
)


class Access(Rows):
    """The result of `access`: a list with one dict per place.

    Attributes
    ----------
    reopen : list of dict
        One row for each of up to 20 cuts that would reconnect a place if reopened, by descending population and
        then number of places.
    counts : collections.Counter
        The number of places of each status.
    names : dict of str to list of str
        The names of the places of each status, by descending population. An unnamed place is "unnamed".
    population : collections.Counter
        The number of people in the places of each status, as far as they have a population.
    missing_population : collections.Counter
        The number of places of each status that have no population.
    target : dict or None
        The output columns of the place ``to``, if that was specified.
    layers : dict of str to Layer
        The layers ``places``, ``route`` and ``reopen``, with their geometry.
    """

    reopen: list[Row]
    counts: Counter[str]
    names: dict[str, list[str]]
    population: Counter[str]
    missing_population: Counter[str]
    target: Row | None
    layers: dict[str, Layer]


class _Network(NamedTuple):
    """The graph, with a node at each snapped point. The first point is the base."""

    graph: RoadGraph
    snapped: SnappedPoints
    nodes: NDArray[np.intp]
    is_usable: NDArray[np.bool_]


@validate_options
def access(
    verdicts: FilePath | Predictions,
    base: Sequence[float] | str,
    *,
    places: TableSource | None = None,
    to: Sequence[float] | str | None = None,
    on_foot: bool = False,
    output: FilePath | None = None,
    plot: FilePath | None = None,
    image: RasterSource | None = None,
    water: WaterSources | None = None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> Access:
    """Classify each place by its reachability from ``base``.

    A place is ``reachable`` over roads that were observed to be dry, ``uncertain`` if every unflooded path includes an
    unobserved road, ``cut off`` if every path is flooded, and ``no road`` if it had no path before the flood. The
    straight lines from the base and the place to their roads are part of the path. Roads are preferred to tracks.

    Parameters
    ----------
    verdicts : path or Predictions
        The result of `predict`, or its GeoPackage or GeoJSON file.
    base : sequence of float or str
        The longitude and latitude at which every path starts, or the name of a place.
    places : path or list of dict, optional
        A vector file, or a table with longitude and latitude columns and optionally ``population``. By default, the
        places in ``verdicts``, which `predict` copies from an OpenStreetMap extract.
    to : sequence of float or str, optional
        The longitude and latitude of a destination, or the name of a place. Its path becomes the layer ``route``.
    on_foot : bool, default=False
        Whether to use paths, steps and cycleways too.
    output : path, optional
        The .gpkg, .geojson, .csv or .jsonl file to write.
    plot : path, optional
        The file to which a map is written.
    image : path or list of paths, optional
        A georeferenced image. It is only the basemap of ``plot``.
    water : path, WaterMap or list of these, optional
        Flood maps to draw in ``plot``, instead of those that `predict` stored in ``verdicts``. The water of both cuts
        off the places in it. It does not change the verdicts of the roads.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    progress : callable, optional
        Called once, on completion, with the number of places as both the count and the total.

    Returns
    -------
    Access
        For each place, its input columns and then ``access``, ``metres_before``, ``metres_now``,
        ``metres_to_road`` and ``reason``.

    Raises
    ------
    OptionError
        If an argument is invalid, ``base`` is more than 2 km from every road, a name does not match exactly one
        place, ``to`` has swapped coordinates, or there are no places.
    ValueError
        If an input is unreadable, most ``places`` have swapped coordinates, or ``verdicts`` lacks geometry, valid
        verdicts or usable roads.
    MissingExtra
        If the ``geo`` extra is not installed.
    """
    inputs = [verdicts, places, *list_water_sources(water), *get_source_paths(image)]
    output = validate_output_path(output, ACCESS_OUTPUT, overwrite, inputs)
    plot = validate_output_path(plot, make_plot_output_type("roads"), overwrite, inputs)
    validate_layer_paths(output, ["route", "reopen"], overwrite, inputs)
    if not isinstance(base, str):  # An invalid point is rejected before the verdicts are read.
        validate_point("base", base)
    with suspend_gc():
        roads, flooded, unobserved = read_verdicts(verdicts)
    flooded = roads.add_destroyed_lines(flooded)
    conditions = RoadConditions(roads, flooded, unobserved)
    place_layer = add_packed_population(read_embedded_places(verdicts) if places is None else read_places(places))
    populations = read_populations(place_layer)
    base_point = resolve_base(place_layer, base)
    place_layer, target_index = resolve_target(place_layer, to)
    stored_maps = verdicts._flood_maps if isinstance(verdicts, Predictions) else read_stored_flood_maps(verdicts)
    extra_maps = [] if water is None else read_flood_maps(water)

    points = np.vstack([base_point, import_shapely().get_coordinates(place_layer.geometries)])
    network = _build_network(conditions, points, on_foot)
    graph, snapped, nodes, _ = network
    base_node = nodes[0]
    place_nodes = nodes[1:]
    is_swapped = check_coordinate_order(roads, place_layer, np.isfinite(snapped.distances[1:]), len(populations))
    obstacles = _find_obstacles(conditions, network, points, stored_maps, extra_maps)
    obstacles.insert(0, Obstacle(is_swapped, NO_ROAD, "latitude and longitude appear to be swapped"))

    midpoints = graph.edges.midpoints
    edge_intervals = flooded.find_containing(midpoints)
    paths = search_graph(graph, base_node, edge_intervals >= 0, unobserved.find_containing(midpoints) >= 0)
    place_access = classify_places(paths, place_nodes, snapped.distances[1:], obstacles)
    route = _build_route_layer(roads, graph, paths, place_nodes, place_access, target_index)

    # Reopening a road does not help a place that water separates from it. The point `to` has no population.
    can_reconnect = (place_access.statuses == CUT_OFF) & ~find_limited_places(obstacles, CUT_OFF)
    weights = None if np.isnan(populations).all() else np.r_[populations, np.nan][np.flatnonzero(can_reconnect)]
    reopen = rank_cuts(roads, graph, flooded, edge_intervals, base_node, place_nodes[can_reconnect], weights)

    result = _build_result(place_layer, place_access, populations, target_index, route, reopen)
    provenance = read_provenance(verdicts, roads.routes)
    sources = tuple(dict.fromkeys([*provenance.sources, *map(get_data_source, extra_maps)]))
    parameters = AccessParameters(tuple(base_point.tolist()), bool(on_foot), conditions.compute_digest())
    write_result(output, ACCESS_OUTPUT, result, result.layers, replace(provenance, sources=sources, access=parameters))
    if plot:
        from sipcv.pipelines.passability.plotting.captions import format_place_counts
        from sipcv.pipelines.passability.plotting.road_map import Annotations, plot_road_map

        statuses = place_access.statuses.tolist()
        annotations = Annotations(
            place_layer,
            statuses,
            base_point,
            route,
            reopen,
            provenance=provenance,
            reports=read_report_layer(verdicts),
            summary=format_place_counts(statuses) + _format_cut_off_population(result),
        )
        plot_road_map(plot, conditions, image, extra_maps or stored_maps, annotations)
    if progress:
        progress(len(place_layer), len(place_layer))
    return result


def _build_network(conditions: RoadConditions, points: NDArray[np.float64], on_foot: bool) -> _Network:
    """Snap on a graph of the junctions only, then split its edges at the snapped points and the interval ends."""
    roads, flooded, unobserved = conditions
    is_usable = roads.find_usable_lines(on_foot)
    junctions = find_junctions(roads, is_usable)
    snapped = snap_points(roads, RoadGraph(roads, junctions, np.empty(0), is_usable), points)
    split_measures = np.r_[snapped.measures, flooded.start, flooded.end, unobserved.start, unobserved.end]
    graph = RoadGraph(roads, junctions, split_measures, is_usable, roads.compute_cost_factors(on_foot))
    return _Network(graph, snapped, graph.get_nodes(snapped.measures), is_usable)


def _find_obstacles(
    conditions: RoadConditions,
    network: _Network,
    points: NDArray[np.float64],
    stored_maps: Sequence[FloodMap],
    extra_maps: Sequence[FloodMap],
) -> list[Obstacle]:
    """Return what separates each place, or the base, from its road. ``points`` starts with the base."""
    logger = logging.getLogger("sipcv")
    snapped = network.snapped
    if not (stored_maps or extra_maps):
        logger.warning("The verdicts contain no flood map, so water off the roads is not detected; specify `water`.")
    connectors = classify_connectors(conditions, points, snapped, stored_maps)
    if extra_maps:
        extra_connectors = classify_connectors(conditions, points, snapped, extra_maps, connectors.is_overruled)
        connectors = connectors.add_water(extra_connectors) if stored_maps else extra_connectors
        _warn_of_unblocked_water(conditions, stored_maps, extra_maps)
    is_base_road_flooded = conditions.flooded.find_containing(snapped.measures[:1])[0] >= 0
    if is_base_road_flooded:
        logger.warning("The road at the base is itself flooded, so nothing can be reached from it.")
    elif connectors.crosses_water[0]:
        logger.warning("The base is under water, or across water from its road, so nothing can be reached from it.")

    is_closed = find_points_on_closed_roads(conditions.roads, points[1:], snapped.distances[1:], network.is_usable)
    is_at_flooded_base = is_base_road_flooded & (network.nodes[1:] == network.nodes[0])
    return [
        *list_obstacles(connectors),
        Obstacle(is_at_flooded_base, CUT_OFF, "the road at the base is flooded"),
        Obstacle(is_closed, NO_ROAD, "the nearest road is closed or not built"),
    ]


def _warn_of_unblocked_water(
    conditions: RoadConditions, stored_maps: Sequence[FloodMap], extra_maps: Sequence[FloodMap]
) -> None:
    """Warn if ``extra_maps`` flood a road where neither its verdict nor ``stored_maps`` show water."""
    roads = conditions.roads
    water = overlay_roads(roads, extra_maps).select_intervals(BLOCKED)
    is_new = conditions.flooded.find_containing(water.midpoints) < 0
    if stored_maps and is_new.any():
        is_new &= overlay_roads(roads, stored_maps).select_intervals(BLOCKED).find_containing(water.midpoints) < 0
    if is_new.any():
        road_count = len(np.unique(roads.route_indices[water.line[is_new]]))
        logging.getLogger("sipcv").warning(
            f"`water` floods {road_count:,} of the roads where the verdicts do not, and routes still use them. "
            "Run passability predict with this map first."
        )


def _format_cut_off_population(result: Access) -> str:
    """Return a suffix for the map's summary, which is empty if no place that is cut off has a population."""
    if CUT_OFF not in result.population:
        return ""
    qualifier = "at least " if result.missing_population[CUT_OFF] else ""
    return f". Population cut off: {qualifier}{result.population[CUT_OFF]:,}"


def _build_route_layer(
    roads: Roads,
    graph: RoadGraph,
    paths: dict[str, ShortestPaths],
    place_nodes: NDArray[np.intp],
    place_access: PlaceAccess,
    target_index: int | None,
) -> Layer:
    """Return the path to the target as one feature. The layer is empty if there is no path of positive length."""
    crs = cast(str, roads.routes.crs)
    column_names = ROUTE_SCHEMA.build_columns()
    if target_index is None or not 0 < place_access.distances_now[target_index] < np.inf:
        return Layer(np.empty(0, object), crs, {name: [] for name in column_names})
    status = place_access.statuses[target_index]
    edges, is_reversed = graph.trace_path(paths[status], place_nodes[target_index])

    shapely = import_shapely()
    geometries = roads.build_geometries(edges)
    geometries[is_reversed] = shapely.reverse(geometries[is_reversed])
    line = shapely.remove_repeated_points(shapely.linestrings(shapely.get_coordinates(geometries)))
    values = ([status], [round(place_access.distances_now[target_index])])
    return Layer(np.array([line]), crs, dict(zip(column_names, values, strict=True)))


def _build_result(
    places: Layer,
    place_access: PlaceAccess,
    populations: NDArray[np.float64],
    target_index: int | None,
    route: Layer,
    reopen: Layer,
) -> Access:
    output_columns = place_access.to_columns()
    places = replace(places, columns=merge_columns(places.columns, output_columns))
    row_columns = add_id_column(places.columns, places.ids)
    result = Access(to_rows(row_columns), row_columns)
    result.reopen = to_rows(reopen.columns)
    result.layers = {"places": places, "route": route, "reopen": reopen}
    result.counts = Counter(output_columns["access"])
    result.names = {status: [] for status in result.counts}
    names = get_place_names(places)
    for index in np.argsort(-populations, kind="stable").tolist():  # NaN sorts last.
        result.names[output_columns["access"][index]].append(names[index] or "unnamed")
    result.population = Counter()
    result.missing_population = Counter()
    for status, population in zip(output_columns["access"], populations.tolist(), strict=False):  # Excludes `to`.
        if math.isnan(population):
            result.missing_population[status] += 1
        else:
            result.population[status] += int(population)
    result.target = None
    if target_index is not None:
        result.target = {name: values[target_index] for name, values in output_columns.items()}
    return result
