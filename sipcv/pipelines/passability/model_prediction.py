"""Prediction of a verdict for each route with a trained model."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv.io.crs import LON_LAT
from sipcv.io.files.discovery import stat_file
from sipcv.io.files.sidecars import SidecarIndex
from sipcv.io.provenance import DataSource
from sipcv.io.raster.drivers import detect_driver, is_product
from sipcv.io.raster.gdal import RasterSource, get_source_paths, open_raster
from sipcv.io.tables.table import TableSource
from sipcv.io.vector.layer import Columns, Layer
from sipcv.io.vector.routes import Routes
from sipcv.pipelines._shared.config import ExecutionConfig, RasterConfig
from sipcv.pipelines._shared.execution.resume import ResumeKey, compute_digest, make_file_key, open_resume_state
from sipcv.pipelines._shared.model_loading import compute_model_digest, resolve_model
from sipcv.pipelines._shared.output_schemas import MODEL_COLUMNS, VERDICTS_SCHEMA, WORST_POSITION_COLUMNS
from sipcv.pipelines.passability.classifier.model import PassabilityModel, Verdicts, classify_routes
from sipcv.pipelines.passability.dataset import RouteDataset, concatenate_points, read_cases
from sipcv.pipelines.passability.roads.evidence import Observation, Overlay
from sipcv.pipelines.passability.roads.ground_evidence import apply_ground_evidence
from sipcv.pipelines.passability.roads.linear_referencing import Roads
from sipcv.pipelines.passability.roads.report_reading import FieldReport
from sipcv.pipelines.passability.roads.summary import summarise_overlay, summarise_routes
from sipcv.pipelines.passability.roads.verdicts import (
    UNKNOWN,
    Predictions,
    build_predictions,
    is_vector_output,
    write_predictions,
)


def predict_with_model(
    cases: TableSource,
    model: object,
    image: RasterSource | None,
    output: Path | None,
    plot: Path | None,
    raster_config: RasterConfig,
    config: ExecutionConfig,
    reports: Sequence[FieldReport] | None,
) -> Predictions:
    image_paths = get_source_paths(image)
    if len(image_paths) == 1:
        image = image_paths[0]
    fitted_model = resolve_model(model, PassabilityModel)
    dataset, routes = read_cases(cases, image)
    sidecar_index = SidecarIndex()
    resume_keys = (_make_resume_key(dataset, indices, sidecar_index) for indices in dataset.group_by_image())

    def compute_run_digest() -> str:
        options = (raster_config.bands, raster_config.full_scale, raster_config.resolution)
        return compute_digest(compute_model_digest(model), *options)

    with open_resume_state(output, "images", compute_run_digest, resume_keys) as resume:
        verdicts = classify_routes(fitted_model, dataset, raster_config, config, resume)
        if routes.crs is None and (is_vector_output(output) or reports is not None):
            routes = replace(routes, points=_georeference_endpoints(dataset), crs=LON_LAT)
        sources = _read_image_sources(dataset)
        summary, report_layers = _summarise_routes(routes, verdicts, sources, reports)
        columns = _build_model_columns(dataset, verdicts) | summary
        predictions = build_predictions(routes, columns, routes.crs is not None, sources, report_layers)
        predictions.threshold = fitted_model.threshold
        predictions.resumed = len(resume.cached_outcomes) if resume else 0
        write_predictions(output, predictions, cases)
    if plot:
        from sipcv.pipelines.passability.plotting.route_plot import plot_verdicts

        plot_verdicts(plot, fitted_model, dataset, verdicts, raster_config)
    return predictions


def _make_resume_key(dataset: RouteDataset, indices: NDArray[np.intp], sidecar_index: SidecarIndex) -> ResumeKey:
    """Identify one image, its sidecars and its routes. Only an image that is a single file can be resumed."""
    image = dataset.images[indices[0]]
    if not (isinstance(image, str | os.PathLike) and os.path.isfile(image)) or detect_driver(image) == "VRT":
        return None
    file_key = make_file_key(stat_file(os.fspath(image)))
    if file_key is None:
        return None
    path, signature = file_key
    try:
        sidecar_keys = [make_file_key(stat_file(sidecar)) for sidecar in sidecar_index.find_paths(path)]
    except OSError:
        return None
    routes = [dataset.lines[index] for index in indices]
    vertex_counts = [list(map(len, lines)) for lines in routes]
    points_digest = hashlib.sha256(concatenate_points(routes).tobytes()).digest()
    return path, compute_digest(signature, dataset.crs, vertex_counts, points_digest, *sidecar_keys)


def _read_image_sources(dataset: RouteDataset) -> list[DataSource]:
    """Return the source of each route's image."""
    sources = np.empty(len(dataset), object)
    for indices in dataset.group_by_image():
        image = dataset.images[indices[0]]
        paths = get_source_paths(image)
        source = DataSource(Path(paths[0]).name if paths else "the image")
        if any(map(is_product, paths)):
            with suppress(ValueError, OSError), open_raster(image) as raster:  # The route's reason has the error.
                source = raster.source or source
        sources[indices] = source
    return sources.tolist()


def _summarise_routes(
    routes: Routes, verdicts: Verdicts, sources: list[DataSource], reports: Sequence[FieldReport] | None
) -> tuple[Columns, dict[str, Layer]]:
    """Apply the evidence from the ground. Return the final verdicts with their sources, and the layers of reports."""
    reasons = [reason or "" for reason in verdicts.reason.tolist()]
    index_by_observation: dict[Observation, int] = {}
    route_observations = map(Observation, verdicts.verdict.tolist(), sources, reasons)
    indices = np.array(
        [index_by_observation.setdefault(item, len(index_by_observation)) for item in route_observations]
    )
    observations = list(index_by_observation)
    if routes.crs is None:
        return summarise_routes(np.arange(len(routes)), indices, observations), {}
    roads = Roads(routes)
    overlay = Overlay.from_lines(roads, indices[roads.route_indices], observations)
    overlay, report_layers = apply_ground_evidence(roads, overlay, reports)
    return summarise_overlay(roads, overlay), report_layers


def _build_model_columns(dataset: RouteDataset, verdicts: Verdicts) -> Columns:
    # An unknown route has no probability, since a low value would imply that it is passable.
    is_known = verdicts.verdict != UNKNOWN
    probabilities = np.where(is_known, verdicts.probability, np.nan)
    worst_pixels = np.where(is_known[:, None], verdicts.worst, np.nan)
    detail_names = list(MODEL_COLUMNS)
    details = [probabilities.round(6), *worst_pixels.round(1).T]
    worst_lon_lat = _georeference_pixels(dataset, worst_pixels)
    if not np.isnan(worst_lon_lat).all():
        detail_names.extend(WORST_POSITION_COLUMNS)
        details.extend(worst_lon_lat.round(7).T)
    values = (verdicts.verdict.tolist(), *map(_to_nullable_list, details), verdicts.reason.tolist())
    return dict(zip(VERDICTS_SCHEMA.build_columns(details=detail_names), values, strict=True))


def _to_nullable_list(values: NDArray[np.float64]) -> list[Any]:
    return np.where(np.isnan(values), np.array(None), values).tolist()


def _georeference_pixels(dataset: RouteDataset, pixels: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert one pixel per route to longitude and latitude, which are NaN if its image has no CRS."""
    lon_lat = np.full(pixels.shape, np.nan)
    for indices in dataset.group_by_image():
        image = dataset.images[indices[0]]
        valid_indices = indices[~np.isnan(pixels[indices, 0])]
        if len(valid_indices) and any(map(is_product, get_source_paths(image))):
            with open_raster(image) as raster:
                if raster.crs:
                    lon_lat[valid_indices] = raster.to_lon_lat(pixels[valid_indices])
    return lon_lat


def _georeference_endpoints(dataset: RouteDataset) -> NDArray[np.float64]:
    """Convert routes in pixels, which are always pairs of endpoints, to longitude and latitude."""
    endpoints = np.empty((len(dataset), 2, 2))
    for indices in dataset.group_by_image():
        pixels = concatenate_points(dataset.lines[index] for index in indices)
        with open_raster(dataset.images[indices[0]]) as raster:
            endpoints[indices] = raster.to_lon_lat(pixels).reshape(-1, 2, 2)
    return endpoints.reshape(-1, 2)
