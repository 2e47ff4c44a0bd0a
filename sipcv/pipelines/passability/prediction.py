"""Prediction of a verdict for each route, by overlay on water or with a trained model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.gc_control import suspend_gc
from sipcv._types import FilePath
from sipcv.errors import OptionError
from sipcv.io.provenance import DataSource
from sipcv.io.raster.flood_products import FloodMap, WaterSources, get_data_source, list_water_sources, read_flood_maps
from sipcv.io.raster.gdal import RasterSource, get_source_paths
from sipcv.io.tables.table import TableSource
from sipcv.io.vector.layer import Layer, get_layer_path
from sipcv.io.vector.routes import read_routes
from sipcv.pipelines._shared.config import ExecutionConfig, RasterConfig
from sipcv.pipelines._shared.output_checks import (
    REPORTS_OUTPUT,
    VERDICTS_OUTPUT,
    make_plot_output_type,
    validate_layer_paths,
    validate_output_path,
)
from sipcv.pipelines._shared.output_schemas import OVERLAY_COLUMNS, SOURCE_COLUMNS, VERDICTS_SCHEMA
from sipcv.pipelines.options import ProgressCallback, validate_options
from sipcv.pipelines.passability.roads.evidence import BLOCKED, UNKNOWN, Overlay
from sipcv.pipelines.passability.roads.ground_evidence import REPORT_LAYER_NAMES, apply_ground_evidence
from sipcv.pipelines.passability.roads.linear_referencing import Intervals, Roads
from sipcv.pipelines.passability.roads.overlay import (
    build_interval_layer,
    check_coverage,
    georeference_routes,
    overlay_roads,
)
from sipcv.pipelines.passability.roads.report_reading import read_reports
from sipcv.pipelines.passability.roads.stored_water import FLOOD_MAPS_LAYER, build_flood_map_layer
from sipcv.pipelines.passability.roads.summary import summarise_overlay
from sipcv.pipelines.passability.roads.verdicts import (
    IntervalColumn,
    Predictions,
    RoadConditions,
    build_predictions,
    is_vector_output,
    warn_of_omitted_reports,
    write_predictions,
)


@validate_options
def predict(
    cases: TableSource,
    model: object = None,
    *,
    output: FilePath | None = None,
    image: RasterSource | None = None,
    before: RasterSource | None = None,
    water: WaterSources | None = None,
    area: FilePath | None = None,
    reports: TableSource | Sequence[TableSource] | None = None,
    plot: FilePath | None = None,
    bands: Sequence[int | str] | None = None,
    full_scale: float | None = None,
    resolution: float | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> Predictions:
    """Classify each road as passable, blocked or unknown.

    Without ``model``, the roads are overlaid on ``water`` or else on the water that is segmented in ``image``. With
    ``model``, the model classifies the image along each route, and a later call with the same ``output`` processes only
    the images whose file or routes have changed. In both cases, ``reports`` then overrule the imagery.

    Parameters
    ----------
    cases : path or list of dict
        The roads: a vector file of lines, or a table of endpoints with the columns ``lon1, lat1, lon2, lat2`` or, in
        pixels, ``x1, y1, x2, y2``.
    model : Passability, PassabilityModel or path, optional
        A fitted model, its file, or "drone" for the bundled model.
    output : path, optional
        The .gpkg, .geojson, .csv or .jsonl file to write.
    image : path, list of paths or ndarray of shape (height, width, n_bands), optional
        The satellite or aerial image. With ``model``, a ``file`` column in ``cases`` may replace it. With ``water``,
        it is only the basemap of ``plot``.
    before : path, list of paths or ndarray, optional
        A pre-flood image. A road under its water is unknown, not blocked. Incompatible with ``water`` and ``model``.
    water : path, WaterMap or a list of them, optional
        Water maps, vector files of water polygons, or products of Copernicus EMS, GFM or OPERA DSWx as files,
        directories or zip archives. The newest observation of a position is used. Without dates, water takes precedence
        over dry ground. Incompatible with ``model``.
    area : path, optional
        Polygons of the region that the polygons of ``water`` cover. Roads outside it are unknown. By default, a
        product's own area, or else the ground within about 5 km of the polygons.
    reports : path, list of dict, or a list of those, optional
        Tables of closures and openings by position or road ID, or of scored or confirmed photos with positions.
    plot : path, optional
        The file to which a plot of the verdicts is written.
    bands : sequence of int or str, optional
        With ``model``, three bands by name or by number from 1. Otherwise the name of every band, in order.
    full_scale : float, optional
        The pixel value of white, or of a reflectance of 1.
    resolution : float, optional
        The ground resolution of the images, in metres per pixel. Requires ``model``.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    jobs : int, optional
        The number of threads. By default, one per core.
    progress : callable, optional
        Called with the number of completed items and their total.

    Returns
    -------
    Predictions
        For each road, its input columns and then the verdict with its details, reason, source and time.

    Raises
    ------
    OptionError
        If an argument is invalid or incompatible with another, or ``image``, ``water`` and ``model`` are all None.
    ValueError
        If an input is unreadable, or the coordinates of the roads do not match the image or the water.
    MissingExtra
        If an input requires the ``geo`` extra and it is not installed.
    """
    config = ExecutionConfig(jobs=jobs, progress=progress)
    raster_config = RasterConfig(bands=bands, full_scale=full_scale, resolution=resolution)
    water_sources = list_water_sources(water)
    report_tables = _list_tables(reports)
    inputs = [cases, *water_sources, area, *report_tables, *get_source_paths(image), *get_source_paths(before)]
    output = validate_output_path(output, VERDICTS_OUTPUT, overwrite, inputs)
    plot = validate_output_path(plot, make_plot_output_type("roads"), overwrite, inputs)
    if model is not None:
        if water_sources or before is not None or area:
            raise OptionError("`water`, `before` and `area` cannot be combined with `model`")
    else:
        _validate_overlay_options(image, before, bool(water_sources), area, resolution)
        validate_layer_paths(output, ["cuts", FLOOD_MAPS_LAYER], overwrite, inputs)
    field_reports = None
    if report_tables:
        _validate_report_paths(output, overwrite, inputs)
        field_reports = read_reports(report_tables)
    else:
        warn_of_omitted_reports(output)
    if model is not None:
        # The imports of a model or of water mapping take longer than a small overlay.
        from sipcv.pipelines.passability.model_prediction import predict_with_model

        return predict_with_model(cases, model, image, output, plot, raster_config, config, field_reports)

    routes = read_routes(cases)
    flood_maps: list[FloodMap]
    if water_sources:
        flood_maps = read_flood_maps(water_sources, area)
    else:
        from sipcv.pipelines.water.mapping import map_water

        flood_maps = [map_water(cast(RasterSource, image), before, raster_config, config)]
    with suspend_gc():
        roads = Roads(georeference_routes(routes, flood_maps), jobs)
        overlay = overlay_roads(roads, flood_maps)
        check_coverage(roads, overlay, flood_maps)
        overlay, report_layers = apply_ground_evidence(roads, overlay, field_reports)
        conditions = RoadConditions(roads, overlay.select_intervals(BLOCKED), overlay.select_intervals(UNKNOWN))
        sources = list(map(get_data_source, flood_maps))
        predictions = _build_overlay_predictions(conditions, overlay, sources, report_layers)
        predictions._flood_maps = flood_maps
        if is_vector_output(output):
            predictions.layers[FLOOD_MAPS_LAYER] = build_flood_map_layer(roads, flood_maps)
        write_predictions(output, predictions, cases)
    if plot:
        from sipcv.pipelines.passability.plotting.road_map import Annotations, plot_road_map

        annotations = Annotations(
            predictions.layers.get("places"), provenance=predictions.provenance, reports=report_layers.get("reports")
        )
        plot_road_map(plot, conditions, image, flood_maps, annotations)
    return predictions


def _list_tables(tables: TableSource | Sequence[TableSource] | None) -> list[TableSource]:
    """Distinguish a list of tables from one table, which may itself be a list of rows."""
    if tables is None:
        return []
    if isinstance(tables, list | tuple) and not any(isinstance(item, Mapping) for item in tables):
        return list(tables)
    return [cast(TableSource, tables)]


def _validate_overlay_options(
    image: RasterSource | None,
    before: RasterSource | None,
    has_water: bool,
    area: FilePath | None,
    resolution: float | None,
) -> None:
    if image is None and not has_water:
        raise OptionError("one of `image`, `water` and `model` is required")
    if has_water and before is not None:
        raise OptionError("`before` cannot be combined with `water`")
    if area and not has_water:
        raise OptionError("`area` requires polygons as `water`")
    if resolution:
        raise OptionError("`resolution` requires `model`")


def _validate_report_paths(output: Path | None, overwrite: bool, inputs: Sequence[object]) -> None:
    """Validate the sibling files that list the field reports, which a GeoPackage has as layers instead."""
    if output is None or output.suffix.lower() == ".gpkg":
        return
    for name in REPORT_LAYER_NAMES if output.suffix.lower() == ".geojson" else ["conflicts"]:
        validate_output_path(get_layer_path(output, name), REPORTS_OUTPUT, overwrite, inputs)


def _build_overlay_predictions(
    conditions: RoadConditions, overlay: Overlay, sources: list[DataSource], report_layers: dict[str, Layer]
) -> Predictions:
    roads, flooded, unobserved = conditions
    summary = summarise_overlay(roads, overlay)
    flooded_metres = _sum_route_lengths(roads, flooded).astype(object)
    # An unknown road has no flooded length, since 0 would imply that it is dry.
    flooded_metres[np.setdiff1d(roads.route_indices[unobserved.line], roads.route_indices[flooded.line])] = None
    flooded_at = IntervalColumn.from_intervals(roads, flooded)
    unseen_at = IntervalColumn.from_intervals(roads, unobserved)
    values_by_name = summary | {
        "flooded_metres": flooded_metres.tolist(),
        "unseen_metres": _sum_route_lengths(roads, unobserved).tolist(),
        "flooded_at": flooded_at.cells.copy(),  # Copies, so that `read_verdicts` can detect edits.
        "unseen_at": unseen_at.cells.copy(),
    }
    names = VERDICTS_SCHEMA.build_columns(details=OVERLAY_COLUMNS, provenance=SOURCE_COLUMNS)
    predictions = build_predictions(
        roads.routes,
        {name: values_by_name[name] for name in names},
        include_geometry=True,
        sources=sources,
        report_layers=report_layers,
        interval_columns={"flooded_at": flooded_at, "unseen_at": unseen_at},
    )
    predictions.layers["cuts"] = build_interval_layer(roads, flooded)
    return predictions


def _sum_route_lengths(roads: Roads, intervals: Intervals) -> NDArray[np.float64]:
    totals = np.bincount(roads.route_indices[intervals.line], intervals.lengths, minlength=len(roads.routes))
    return totals.round(1).astype(float)  # Without intervals, bincount returns integers.
