"""Road passability: the classifiers compared with scikit-learn, and road networks with GeoPandas and NetworkX."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import SVC

from sipcv.bench.baselines.geopandas_roads import compute_access_distances, overlay_roads
from sipcv.bench.context import SuiteContext, make_mosaic
from sipcv.bench.timing import SIPCV, Measure, Tools
from sipcv.errors import import_optional
from sipcv.io.crs import LON_LAT, reproject_points
from sipcv.io.vector.layer import import_shapely
from sipcv.pipelines import passability
from sipcv.pipelines.passability.classifier.estimator import Passability

_CRS = "EPSG:32630"
_GRID_ORIGIN = (600_000, 4_200_000)


def benchmark_classifiers(context: SuiteContext) -> Iterator[Measure]:
    """Time prediction with the paper's methods and the route method. Labels are arbitrary, as only speed matters."""
    scene_size = 600 if context.smoke_test else 4000
    pair_count = 60 if context.smoke_test else 10_000
    train_count = 60 if context.smoke_test else 700
    scene = make_mosaic(context.photos, scene_size, scene_size).clip(10, 190)
    rng = np.random.default_rng(0)
    starts = rng.integers(250, scene_size - 250, (pair_count, 2))
    pairs = np.stack([starts, starts + rng.integers(-200, 200, (pair_count, 2))], axis=1)
    cases = [(scene, pair) for pair in pairs]
    labels = starts[:train_count, 0] > scene_size / 2

    histograms = _compute_histograms(scene, pairs[:train_count])
    baseline_svms = {
        "concat": [SVC().fit(histograms.reshape(train_count, -1), labels)],
        "sep": [SVC().fit(histograms[:, endpoint], labels) for endpoint in (0, 1)],
        "join": [SVC().fit(histograms.reshape(-1, 48), labels.repeat(2))] * 2,
    }
    for method in (*baseline_svms, "route"):
        estimator = Passability(method).fit(cases[:train_count], labels)
        tools: Tools = {SIPCV: partial(estimator.predict, cases)}
        if method in baseline_svms:
            tools["NumPy + scikit-learn"] = partial(_predict_with_sklearn, scene, pairs, baseline_svms[method])
        warm_up = [partial(estimator.predict, cases[:train_count])]
        yield from context.time_tools(f"{method}, {pair_count:,} pairs", tools, warm_up=warm_up)


def _compute_histograms(scene: NDArray[np.uint8], pairs: NDArray[np.int64]) -> Any:
    """Return the colour histogram of the 50×50 patch at each endpoint, with shape (n_pairs, 2, 48)."""
    counts = []
    for x, y in pairs.reshape(-1, 2):
        patch = scene[y - 25 : y + 25, x - 25 : x + 25]
        counts.append([np.histogram(patch[..., channel], 16, (0, 256))[0] for channel in range(3)])
    return np.reshape(counts, (-1, 2, 48)) / 2500


def _predict_with_sklearn(scene: NDArray[np.uint8], pairs: NDArray[np.int64], svms: list[Any]) -> Any:
    histograms = _compute_histograms(scene, pairs)
    if len(svms) == 1:
        return svms[0].predict(histograms.reshape(len(histograms), -1))
    return svms[0].predict(histograms[:, 0]) & svms[1].predict(histograms[:, 1])


def benchmark_road_network(context: SuiteContext) -> Iterator[Measure]:
    """Time `predict` and `access` on GeoPackage files, and measure their agreement with the baselines."""
    geopandas = import_optional("geopandas", "test", "This suite")
    paths, base = _write_synthetic_region(geopandas, context.temporary_directory, 20 if context.smoke_test else 224)
    verdicts_path = context.temporary_directory / "verdicts.gpkg"
    baseline_path = context.temporary_directory / "baseline.gpkg"
    base_lon_lat = reproject_points(np.array([base]), _CRS, LON_LAT)[0].tolist()
    baseline_distances: list[float] = []

    def compute_baseline_access() -> None:
        roads = geopandas.read_file(paths["roads"]).geometry
        flood = geopandas.read_file(paths["water"]).geometry.union_all()
        places = geopandas.read_file(paths["places"]).geometry
        baseline_distances[:] = compute_access_distances(roads, np.zeros(len(roads), bool), flood, base, places)

    predict = partial(passability.predict, paths["roads"], water=paths["water"], output=verdicts_path)
    overlay = partial(overlay_roads, paths["roads"], paths["water"], baseline_path)
    access = partial(passability.access, verdicts_path, base_lon_lat, places=paths["places"])
    # These calls also warm up the tools.
    verdicts = predict().verdicts
    baseline_verdicts = overlay()["verdict"]
    is_reachable = [row["access"] == "reachable" for row in access()]

    description = f"{len(verdicts):,} roads"
    tools: Tools = {SIPCV: predict, "GeoPandas overlay": overlay}
    yield from context.time_tools(f"predict, {description}", tools, min_rounds=3, warm_up=())
    tools = {SIPCV: access, "NetworkX": compute_baseline_access}
    yield from context.time_tools(f"access, {description}", tools, warm_up=())

    yield Measure("the same verdicts", SIPCV, 100 * float(np.mean(baseline_verdicts == verdicts)), "%")
    access_agreement = float(np.mean(np.isfinite(baseline_distances) == is_reachable))
    yield Measure("the same places reached", SIPCV, 100 * access_agreement, "%")


def _write_synthetic_region(
    geopandas: ModuleType, output_directory: Path, grid_size: int
) -> tuple[dict[str, Path], list[float]]:
    """Write a grid of winding 200 m roads, water polygons and places. Return each layer's path, and a dry base."""
    shapely = import_shapely()
    rng = np.random.default_rng(0)
    junctions = np.indices((grid_size + 1, grid_size + 1)).T * 200.0 + _GRID_ORIGIN
    starts = np.tile(junctions[:-1, :-1].reshape(-1, 2), (2, 1))
    ends = np.vstack([junctions[1:, :-1].reshape(-1, 2), junctions[:-1, 1:].reshape(-1, 2)])
    vertices = np.linspace(starts, ends, 8, axis=1)
    vertices[:, 1:-1] += rng.uniform(-8, 8, (len(vertices), 6, 2))
    base = starts[0]

    pond_count = grid_size**2 // 12
    pond_centres = shapely.points(rng.uniform(0, 200 * grid_size, (pond_count, 2)) + _GRID_ORIGIN)
    ponds = shapely.buffer(pond_centres, rng.gamma(2, 80, pond_count))
    flood = shapely.union_all(ponds).difference(shapely.Point(base).buffer(150 * grid_size**0.5))

    road_names = [f"Road {index}" for index in range(len(vertices))]
    layers = {
        "roads": geopandas.GeoDataFrame({"name": road_names}, geometry=shapely.linestrings(vertices)),
        "water": geopandas.GeoDataFrame(geometry=shapely.get_parts(flood)),
        "places": geopandas.GeoDataFrame(geometry=shapely.points(rng.choice(starts, 2 * grid_size))),
    }
    paths = {name: output_directory / f"{name}.gpkg" for name in layers}
    for name, layer in layers.items():
        layer.set_crs(_CRS).to_file(paths[name])
    return paths, base.tolist()
