"""Labelled Sentinel-1 chips, and their augmented features for training."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
from numpy import float32
from numpy.typing import NDArray

from benchmarks.accuracy.routes import classify_routes, sample_routes
from sipcv.water.radar import RadarScores, apply_physical_bounds
from sipcv.water.radar_features import Plane, compute_features, get_pool_size, pool_backscatter

RESOLUTION_METRES = 10

_WIND_DECIBELS = (-20, -9)  # The range of the co-polarised backscatter that wind adds to open water.
_MAX_OPEN_WATER_DECIBELS = -22  # Cross-polarised.
_WIDE_WATER_SIZE = 31  # Pixels.
_OPEN_SEA_SIZE = 256  # Pixels.
_OPEN_SEA_COPY_COUNT = 4
_OPEN_SEA_CROSS_DECIBELS = (-30, -24)  # The range of the noise floor across a swath.
_LOOK_COUNT = 5  # The shape parameter of the speckle's gamma distribution.
_SPECKLE_FILTER_SIGMAS = (0.5, 2)  # Pixels.
_STRIPE_WIDTH = 64  # Pixels.
_ROUTE_STEP = 4  # Pixels between the cells that represent a route.
_ROUTE_COUNT = 4000  # For each chip.
_FLOODED_ROUTE_REPEATS = 5  # Few flooded routes pass the physical bounds, so a batch would have hardly any.


@dataclass(frozen=True)
class Chip:
    """Backscatter in decibels by polarisation, and labels that are 1 for water, 0 for dry and -1 for neither."""

    event: str
    decibels: dict[str, Plane]
    missing: NDArray[np.bool_]
    labels: NDArray[np.int16]
    resolution_metres: int = RESOLUTION_METRES
    is_route_only: bool = False
    """Whether the chip trains only the route output: its water must not be dry, but need not be recognised."""


@dataclass(frozen=True)
class CellDataset:
    """Features and targets of labelled cells, and routes as indices of cells."""

    features: NDArray[np.float16]
    water_fractions: NDArray[float32]
    cell_events: NDArray[np.int8]
    """The index of each cell's event, or -1 for a cell that does not train the water output."""
    route_cells: NDArray[np.intp]
    is_route_flooded: NDArray[np.bool_]
    route_events: NDArray[np.int8]


def read_chips(data_directory: Path, extra_directory: Path) -> list[Chip]:
    """Read each labelled Sen1Floods11 chip once; the two directories have some in common."""
    directories = data_directory / "satellite" / "radar", extra_directory / "sen1floods11"
    paths = {path.name: path for directory in directories for path in directory.glob("*_S1Hand.tif")}
    chips = [read_chip(paths[name], paths[name].with_name(name.replace("S1", "Label"))) for name in sorted(paths)]
    return [chip for chip in chips if (chip.labels >= 0).any()]


def read_chip(image_path: Path, labels_path: Path) -> Chip:
    with rasterio.open(image_path) as image, rasterio.open(labels_path) as labels:
        planes = image.read()
        decibels = {"co": planes[0], "cross": planes[1]}
        return Chip(image_path.name.partition("_")[0], decibels, ~np.isfinite(planes).all(axis=0), labels.read(1))


def coarsen_chip(chip: Chip, factor: int) -> Chip:
    """Average ``factor``×``factor`` pixels in power, as an RTC product does. The labels keep their resolution."""
    size = len(chip.labels) // (2 * factor) * 2 * factor
    decibels = {}
    for polarisation, plane in chip.decibels.items():
        decibels[polarisation] = _to_decibels(_average_blocks(_to_power(plane[:size, :size]), factor))
    missing = _average_blocks(chip.missing[:size, :size], factor) > 0
    return Chip(chip.event, decibels, missing, chip.labels[:size, :size], chip.resolution_metres * factor)


def filter_speckle(chip: Chip, sigma: float) -> Chip:
    """Blur the backscatter in power, which approximates the speckle filter of a user's preprocessing."""
    decibels = {
        polarisation: _to_decibels(cv2.GaussianBlur(_to_power(plane), (0, 0), sigma))
        for polarisation, plane in chip.decibels.items()
    }
    return replace(chip, decibels=decibels, missing=~np.isfinite(decibels["co"] + decibels["cross"]))


def add_wind(chip: Chip, rng: np.random.Generator, min_width: int) -> Chip:
    """Raise the co-polarised backscatter of open water at least ``min_width`` pixels wide."""
    kernel = np.ones((min_width, min_width), np.uint8)
    is_open_water = cv2.morphologyEx(_find_dark_water(chip), cv2.MORPH_OPEN, kernel)
    speckle = rng.gamma(_LOOK_COUNT, 1 / _LOOK_COUNT, chip.labels.shape)
    wind_power = 10 ** (rng.uniform(*_WIND_DECIBELS) / 10) * speckle * is_open_water
    co_polarised = _to_decibels(_to_power(chip.decibels["co"]) + wind_power.astype(float32))
    return replace(chip, decibels=chip.decibels | {"co": co_polarised})


def mask_stripes(chip: Chip, rng: np.random.Generator) -> Chip:
    """Mark every third stripe as no data, so that the model learns the features at the edge of a swath or mask."""
    stripe_indices = (np.indices(chip.labels.shape)[rng.integers(2)] + rng.integers(3 * _STRIPE_WIDTH)) // _STRIPE_WIDTH
    return replace(chip, missing=chip.missing | (stripe_indices % 3 == 0))


def create_sea_chips(chip: Chip, rng: np.random.Generator) -> list[Chip]:
    """Mirror the largest square of open water into chips without land, with random wind and noise floors.

    Without these, the only wide regions that are dark in the cross-polarised band alone would be dry sand.
    """
    distances = cv2.distanceTransform(np.pad(_find_dark_water(chip), 1), cv2.DIST_C, 3)[1:-1, 1:-1]
    row, column = np.unravel_index(distances.argmax(), distances.shape)
    radius = min(int(distances.max()) - 1, _OPEN_SEA_SIZE // 2)
    if 2 * radius < _WIDE_WATER_SIZE:
        return []
    square = np.s_[row - radius : row + radius, column - radius : column + radius]
    padding = (0, _OPEN_SEA_SIZE - 2 * radius)
    decibels = {name: np.pad(plane[square], padding, "symmetric") for name, plane in chip.decibels.items()}
    labels = np.ones((_OPEN_SEA_SIZE, _OPEN_SEA_SIZE), np.int16)
    sea_chips = []
    for cross_level in rng.uniform(*_OPEN_SEA_CROSS_DECIBELS, _OPEN_SEA_COPY_COUNT):
        cross_polarised = decibels["cross"] + float32(cross_level - np.median(decibels["cross"]))
        sea_chip = Chip(chip.event, decibels | {"cross": cross_polarised}, np.zeros(labels.shape, bool), labels)
        sea_chips.append(add_wind(sea_chip, rng, 1))
    return sea_chips


def _find_dark_water(chip: Chip) -> NDArray[np.uint8]:
    cross_mean = cv2.blur(np.nan_to_num(chip.decibels["cross"], posinf=0, neginf=0), (5, 5))
    return np.asarray((chip.labels == 1) & (cross_mean < _MAX_OPEN_WATER_DECIBELS) & ~chip.missing, np.uint8)


def augment_chips(chips: list[Chip], polarisations: tuple[str, ...]) -> list[Chip]:
    """Return each chip, two copies with wind, and open sea. Some also have a filtered, coarser or masked copy."""
    rng = np.random.default_rng(0)
    windy_chips = [add_wind(chip, rng, _WIDE_WATER_SIZE) for chip in chips]
    # Narrow rough water resembles dry sand. As a target for the water output, it adds false alarms.
    windy_chips += [replace(add_wind(chip, rng, 1), is_route_only=True) for chip in chips]
    filtered_chips = [filter_speckle(chip, rng.uniform(*_SPECKLE_FILTER_SIGMAS)) for chip in chips[::4]]
    coarse_chips = [coarsen_chip(chip, int(rng.integers(2, 4))) for chip in chips[2::4]]
    masked_chips = [mask_stripes(chip, rng) for chip in chips[1::2]]
    # In the co-polarised band alone, rough sea is indistinguishable from uniform land.
    sea_chips = [sea for chip in chips if "cross" in polarisations for sea in create_sea_chips(chip, rng)]
    return chips + windy_chips + filtered_chips + coarse_chips + masked_chips + sea_chips


def build_cell_dataset(chips: list[Chip], polarisations: tuple[str, ...], events: list[str]) -> CellDataset:
    datasets = []
    cell_count = 0
    for seed, chip in enumerate(chips):
        dataset = _build_chip_dataset(chip, polarisations, events.index(chip.event), seed)
        datasets.append(replace(dataset, route_cells=dataset.route_cells + cell_count))
        cell_count += len(dataset.features)
    columns = zip(*(vars(dataset).values() for dataset in datasets), strict=True)
    return CellDataset(*map(np.concatenate, columns))


def _build_chip_dataset(chip: Chip, polarisations: tuple[str, ...], event_index: int, seed: int) -> CellDataset:
    pool_size = get_pool_size(chip.resolution_metres)
    missing = chip.missing if chip.missing.any() else None
    samples = {name: pool_backscatter(chip.decibels[name], name, missing, pool_size) for name in polarisations}
    features = compute_features(samples)
    row_cell_count = features.shape[2]
    cell_size = len(chip.labels) // row_cell_count
    is_valid = (_average_blocks(chip.labels < 0, cell_size) == 0) & (_average_blocks(chip.missing, 2 * pool_size) == 0)

    rows, columns = sample_routes(chip.labels.shape, count=_ROUTE_COUNT, seed=seed)
    is_flooded, is_dry = classify_routes(chip.labels[rows, columns])
    route_cells = (rows // cell_size * row_cell_count + columns // cell_size)[:, 1::_ROUTE_STEP]
    is_selected = is_flooded | (is_dry & is_valid.ravel()[route_cells].all(axis=1))
    # The model cannot change the verdict of a route that has no data, or that a physical bound rejects.
    is_rejected = _find_bounded_samples(samples) | (_average_blocks(chip.missing, pool_size) > 0)
    is_selected &= ~is_rejected[2 * rows // cell_size, 2 * columns // cell_size].any(axis=1)
    route_indices = np.flatnonzero(is_selected).repeat(np.where(is_flooded[is_selected], _FLOODED_ROUTE_REPEATS, 1))
    return CellDataset(
        features=np.ascontiguousarray(features.reshape(len(features), -1).T, np.float16),
        water_fractions=_average_blocks(chip.labels == 1, cell_size).ravel(),
        cell_events=np.where(is_valid & (not chip.is_route_only), event_index, -1).astype(np.int8).ravel(),
        route_cells=route_cells[route_indices],
        is_route_flooded=is_flooded[route_indices],
        route_events=np.full(len(route_indices), event_index, np.int8),
    )


def _find_bounded_samples(samples: dict[str, Plane]) -> NDArray[np.bool_]:
    """Return the samples that cannot be dry, whatever the model predicts."""
    shape = next(iter(samples.values())).shape
    scores = RadarScores(np.zeros(shape, float32), np.zeros(shape, float32), pool_size=1)
    apply_physical_bounds(scores, samples)
    return np.asarray(np.isinf(scores.route_logits))


def _average_blocks(plane: NDArray[Any], size: int) -> Plane:
    return cv2.resize(plane.astype(float32), None, fx=1 / size, fy=1 / size, interpolation=cv2.INTER_AREA)


def _to_power(decibels: Plane) -> Plane:
    return np.exp(decibels * float32(np.log(10) / 10))


def _to_decibels(power: Plane) -> Plane:
    return 10 * np.log10(np.maximum(power, float32(1e-10)))
