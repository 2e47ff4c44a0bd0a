"""Rebuild the bundled radar models, and report their accuracy with each event left out.

python -m recipes.radar DATA MORE [-o RESULTS.json]
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.accuracy.routes import MapCounts, classify_routes, evaluate_map, sample_routes
from benchmarks.output import create_parser
from recipes.radar_dataset import Chip, augment_chips, build_cell_dataset, read_chips
from recipes.radar_training import RadarTrainingConfig, train_ensemble
from sipcv.bench.recording import write_results
from sipcv.water.radar import RadarScores, score_backscatter
from sipcv.water.radar_model import MODEL_POLARISATIONS, WEIGHTS_PATH, RadarModel, write_radar_models

FLOODED_PASSABLE_RATE = 0.015
"""The rate to which the dry threshold is calibrated. It is half the limit of 3%, as a margin for other events."""

TRAINING_CONFIGS = {
    "dual": RadarTrainingConfig(),
    "cross": RadarTrainingConfig(),
    # Only the water output of this model is used, and that needs less regularisation than the route output.
    "co": RadarTrainingConfig(cell_batch_size=384, weight_decay=0.3, gain_deviation=1, whitening_regularisation=0.2),
}

_WATER_THRESHOLDS = np.arange(-0.5, 2.01, 0.25)  # Logits. Lower ones would block roads on weak evidence.


class CalibrationData(NamedTuple):
    """The results on one chip from a model that was trained without its event."""

    flooded_route_logits: NDArray[np.float32]
    intersections: NDArray[np.int64]
    """The pixel count for each of `_WATER_THRESHOLDS`, as is ``unions``."""
    unions: NDArray[np.int64]


def build_radar_model(chips: list[Chip], name: str, config: RadarTrainingConfig) -> tuple[RadarModel, MapCounts]:
    """Train the model ``name`` on all events. Its thresholds and the counts are from leave-one-event-out models."""
    polarisations = MODEL_POLARISATIONS[name]
    events = sorted({chip.event for chip in chips})
    dataset = build_cell_dataset(augment_chips(chips, polarisations), polarisations, events)
    fold_models = {}
    for held_out_event in events:
        event_indices = [index for index, event in enumerate(events) if event != held_out_event]
        fold_models[held_out_event] = train_ensemble(dataset, polarisations, event_indices, config)
    scores = [score_chip(fold_models[chip.event], chip, polarisations) for chip in chips]
    calibration_data = list(map(compute_calibration_data, chips, scores))
    held_out_counts = evaluate_held_out_events(name, chips, scores, calibration_data)

    water_threshold, dry_threshold = select_thresholds(calibration_data)
    model = train_ensemble(dataset, polarisations, list(range(len(events))), config)
    return replace(model, water_threshold=water_threshold, dry_threshold=dry_threshold), held_out_counts


def score_chip(model: RadarModel, chip: Chip, polarisations: tuple[str, ...]) -> RadarScores:
    decibels = {polarisation: chip.decibels[polarisation] for polarisation in polarisations}
    return score_backscatter(model, decibels, chip.missing, chip.resolution_metres)


def compute_calibration_data(chip: Chip, scores: RadarScores) -> CalibrationData:
    routes = sample_routes(chip.labels.shape, seed=1)  # The reported routes have another seed.
    is_flooded, _ = classify_routes(chip.labels[routes])
    route_logits = scores.expand_samples(scores.route_logits, chip.labels.shape)[routes].max(axis=1)
    water_logits = scores.expand_samples(scores.water_logits, chip.labels.shape)
    is_water = chip.labels == 1
    intersections = (water_logits[is_water] > _WATER_THRESHOLDS[:, None]).sum(axis=1)
    false_alarms = (water_logits[(chip.labels == 0) & ~chip.missing] > _WATER_THRESHOLDS[:, None]).sum(axis=1)
    return CalibrationData(route_logits[is_flooded], intersections, is_water.sum() + false_alarms)


def select_thresholds(calibration_data: list[CalibrationData]) -> tuple[float, float]:
    """Return the water threshold with the highest IoU, and the dry threshold for `FLOODED_PASSABLE_RATE`."""
    route_logits, intersections, unions = zip(*calibration_data, strict=True)
    ious = np.sum(intersections, axis=0) / np.sum(unions, axis=0)
    dry_threshold = np.quantile(np.concatenate(route_logits), FLOODED_PASSABLE_RATE, method="lower")
    return float(_WATER_THRESHOLDS[ious.argmax()]), float(dry_threshold)


def evaluate_held_out_events(
    name: str, chips: list[Chip], scores: list[RadarScores], calibration_data: list[CalibrationData]
) -> MapCounts:
    """Return the counts with the thresholds of the other events. Also print those with the bundled thresholds."""

    def evaluate_chips(indices: list[int], thresholds: tuple[float, float]) -> MapCounts:
        counts = MapCounts()
        for index in indices:
            counts += evaluate_map(scores[index].to_codes(*thresholds, chips[index].missing), chips[index].labels)
        return counts

    total = MapCounts()
    for event in sorted({chip.event for chip in chips}):
        indices = [index for index, chip in enumerate(chips) if chip.event == event]
        thresholds = select_thresholds([data for index, data in enumerate(calibration_data) if index not in indices])
        counts = evaluate_chips(indices, thresholds)
        total += counts
        print(f"{name}, {event}: {counts}")
    print(f"{name}, thresholds from the other events: {total}")
    thresholds = select_thresholds(calibration_data)
    counts = evaluate_chips(list(range(len(chips))), thresholds)
    print(f"{name}, thresholds from all events ({thresholds[0]:.2f}, {thresholds[1]:.2f}): {counts}", flush=True)
    return total


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("data_directory", metavar="DATA", type=Path)
    parser.add_argument("extra_directory", metavar="MORE", type=Path)
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # The matrices are too small for more, and the weights must not depend on the core count.
    chips = read_chips(arguments.data_directory, arguments.extra_directory)
    models = {}
    counts = {}
    for name, config in TRAINING_CONFIGS.items():
        models[name], counts[name] = build_radar_model(chips, name, config)
    write_radar_models(models, WEIGHTS_PATH)
    if arguments.output:
        results = {"radar_routes": counts["dual"].to_measures("Sentinel-1")}
        write_results(arguments.output, results, "python -m recipes.radar DATA MORE")


if __name__ == "__main__":
    main()
