"""Accuracy of `sipcv water` on optical floods, on land without floods, and with a pre-flood image.

python -m benchmarks.accuracy.water DATA RASTERS [-o results.json]
"""

import itertools
import logging
import warnings
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import rasterio
from PIL import Image

from benchmarks.accuracy.routes import MapCounts, evaluate_map
from benchmarks.output import create_parser, report_results
from sipcv.bench.timing import Measure
from sipcv.pipelines.passability import water
from sipcv.water import optical

BANDS = ["blue", "green", "nir", "swir1"]
# The index of each of `BANDS` in a data set's stack.
SENTINEL_2_INDICES = [1, 2, 7, 11]
EUROSAT_INDICES = [1, 2, 7, 10]
CONTEST_INDICES = [1, 2, 4, 5]
CONTEST_ROUTE_LENGTH = 10  # Pixels of 30 m.
OMBRIA_BANDS = ["swir1", "nir", "green"]

CONTRAST_WEIGHTS = (0, 0.125, 0.25, 0.5)
THRESHOLD_OFFSETS = np.arange(-0.4, 0.11, 0.05)  # From the wetness of 1.6 standard deviations of contrast.
MAX_FLOODED_PASSABLE_RATE = 0.01  # Half of the 2% target, as a margin for other events.


class Chip(NamedTuple):
    """``pixels`` has shape (height, width, 4), with `BANDS` as reflectance × 10,000."""

    pixels: np.ndarray
    labels: np.ndarray


def read_mask(path):
    return (np.asarray(Image.open(path)) > 0).astype(int)


def read_raster(path):
    with rasterio.open(path) as dataset:
        return np.moveaxis(dataset.read(), 0, 2).squeeze()


def map_pixels(pixels, band_count=4):
    return water(pixels[..., :band_count], bands=BANDS[:band_count], full_scale=10_000, jobs=1).codes


def pool_counts(counts):
    return sum(counts, MapCounts())


def read_flood_events(satellite_directory, chip_directory):
    """Return the labelled Sen1Floods11 chips of each event."""
    paths = [("Spain", satellite_directory / "spain_sentinel2.tif", satellite_directory / "spain_water_mask.tif")]
    for path in sorted(chip_directory.glob("*_S2Hand.tif")):
        paths.append((path.name.partition("_")[0], path, path.with_name(path.name.replace("S2Hand", "LabelHand"))))
    chips_by_event = defaultdict(list)
    for event, image_path, labels_path in paths:
        chips_by_event[event].append(Chip(read_raster(image_path)[..., SENTINEL_2_INDICES], read_raster(labels_path)))
    return chips_by_event


def evaluate_events(chips_by_event, band_count):
    return {
        event: pool_counts(evaluate_map(map_pixels(chip.pixels, band_count), chip.labels) for chip in chips)
        for event, chips in chips_by_event.items()
    }


def select_setting(counts_by_setting, events):
    """Return the setting that passes most dry routes within `MAX_FLOODED_PASSABLE_RATE`, weighting events equally."""

    def rank_setting(setting):
        counts = [counts_by_setting[setting][event] for event in events]
        flooded_rate = np.mean([event_counts.flooded_passable_rate for event_counts in counts])
        dry_rate = np.mean([event_counts.dry_passable_rate for event_counts in counts])
        return -max(flooded_rate, MAX_FLOODED_PASSABLE_RATE), dry_rate

    return max(counts_by_setting, key=rank_setting)


def cross_validate_events(chips_by_event):
    """Yield each event's rates under the contrast weight and wetness threshold that the other events select."""
    counts_by_setting = {}
    for weight, offset in itertools.product(CONTRAST_WEIGHTS, THRESHOLD_OFFSETS):
        threshold = round(float(1.6 * weight + offset), 2)
        with patch.multiple(optical, _CONTRAST_WEIGHT=weight, _MAX_DRY_WETNESS=threshold):
            counts_by_setting[weight, threshold] = evaluate_events(chips_by_event, len(BANDS))

    held_out_counts = {}
    for event in chips_by_event:
        setting = select_setting(counts_by_setting, chips_by_event.keys() - {event})
        held_out_counts[event] = counts_by_setting[setting][event]
        print(f"Without {event}, the weight and threshold are {setting}")
    print("All events select", select_setting(counts_by_setting, chips_by_event))
    yield from pool_counts(held_out_counts.values()).to_measures("Sentinel-2")
    for event, counts in held_out_counts.items():
        yield from counts.to_measures(f"{event} ({len(chips_by_event[event])})")


def evaluate_floods(chips_by_event):
    for label, band_count in ("Sen1Floods11", len(BANDS)), ("Sen1Floods11 without SWIR", len(BANDS) - 1):
        yield from pool_counts(evaluate_events(chips_by_event, band_count).values()).to_measures(label)


def evaluate_contest(contest_directory):
    counts = MapCounts()
    for path in sorted((contest_directory / "Image").iterdir()):
        labels = read_mask(contest_directory / "Label" / f"{path.stem}.png")
        codes = map_pixels(read_raster(path)[..., CONTEST_INDICES])
        counts += evaluate_map(codes, labels, length=CONTEST_ROUTE_LENGTH)
    return counts.to_measures("IEEE GRSS contest")


def evaluate_land_cover(raster_directory):
    """Yield the percentage of each code on tiles without a flood."""
    tiles_by_class = defaultdict(list)
    for path in sorted((raster_directory / "eurosat").glob("*.tif")):
        land_class = path.name.partition("_")[0]
        codes = map_pixels(read_raster(path)[..., EUROSAT_INDICES])
        tiles_by_class[f"EuroSAT {land_class}"].append(codes)
        if land_class not in ("River", "SeaLake"):
            tiles_by_class["EuroSAT, all land"].append(codes)
    series = np.load(raster_directory / "slovenia" / "BANDS-S2-L1C.npy")[..., SENTINEL_2_INDICES] * 10_000
    tiles_by_class["Slovenia"] = list(map(map_pixels, series))
    for name, tiles in sorted(tiles_by_class.items()):
        codes = np.array(tiles)
        counts = pool_counts(evaluate_map(tile, np.zeros(tile.shape, int)) for tile in tiles)
        fractions = {
            "water": np.mean(codes == 1),
            "unknown": np.mean(codes == 255),
            "routes passable": counts.dry_passable_rate,
        }
        for task, fraction in fractions.items():
            yield Measure(task, f"{name} ({len(tiles)})", 100 * float(fraction), "%")


def evaluate_ombria(ombria_directory):
    counts = defaultdict(MapCounts)
    for after_path in sorted(ombria_directory.glob("2021/*/Sentinel2/AFTER/*.png")):
        sensor_directory = after_path.parents[1]
        tile_number = after_path.stem.partition("_")[2]
        labels = read_mask(sensor_directory / "MASK" / f"gt_{tile_number}.png")
        before_path = sensor_directory / "BEFORE" / f"imbefore_{tile_number}.png"
        for suffix, before in (("", None), (", with `--before`", before_path)):
            counts[suffix] += evaluate_map(water(after_path, before=before, bands=OMBRIA_BANDS).codes, labels)
    for suffix, variant_counts in counts.items():
        yield from variant_counts.to_measures(f"OMBRIA{suffix}")


def main():
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("rasters", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    chips_by_event = read_flood_events(options.data / "satellite", options.rasters / "sen1floods11")
    results = {
        "optical_routes": list(cross_validate_events(chips_by_event)),
        "optical_defaults": [
            *evaluate_floods(chips_by_event),
            *evaluate_contest(options.rasters / "dfc2024_track2"),
            *evaluate_ombria(options.rasters / "ombria"),
        ],
        "land_cover": list(evaluate_land_cover(options.rasters)),
    }
    report_results(results, "accuracy.water DATA RASTERS", options.output)


if __name__ == "__main__":
    main()
