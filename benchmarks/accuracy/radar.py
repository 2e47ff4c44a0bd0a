"""Accuracy of `sipcv water` on radar with the bundled weights: other resolutions, dry land and 8-bit images.

python -m benchmarks.accuracy.radar DATA MORE

The weights were trained on the Sen1Floods11 chips, so those rows only compare input formats. `recipes.radar` reports
the rates on events that were left out. Lima and OMBRIA are not in the training set.
"""

import logging
import sys
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.accuracy.routes import MapCounts, evaluate_map
from recipes.radar_dataset import RESOLUTION_METRES, coarsen_chip, filter_speckle, read_chip, read_chips
from sipcv.pipelines.passability import water
from sipcv.water.radar import classify_backscatter
from sipcv.water.radar_model import MODEL_POLARISATIONS


def shift_gain(chip, gain):
    return replace(chip, decibels={polarisation: plane + gain for polarisation, plane in chip.decibels.items()})


INPUT_FORMATS = {
    "10 m": lambda chip: chip,
    "20 m": partial(coarsen_chip, factor=2),
    "30 m": partial(coarsen_chip, factor=3),
    "speckle-filtered": partial(filter_speckle, sigma=1.5),
    "1 dB brighter, as gamma nought": partial(shift_gain, gain=1),
}


def classify_chip(chip, polarisations):
    """Return the codes of ``chip`` at the resolution of its labels."""
    planes = [chip.decibels[name] if name in polarisations else None for name in ("cross", "co")]
    codes = classify_backscatter(*planes, chip.missing, resolution_metres=chip.resolution_metres)
    factor = chip.resolution_metres // RESOLUTION_METRES
    return codes.repeat(factor, axis=0).repeat(factor, axis=1)


def evaluate_input_formats(chips):
    for format_name, convert_chip in INPUT_FORMATS.items():
        converted_chips = list(map(convert_chip, chips))
        for model_name, polarisations in MODEL_POLARISATIONS.items():
            counts = [evaluate_map(classify_chip(chip, polarisations), chip.labels) for chip in converted_chips]
            print(f"Training chips, {model_name}, {format_name}: {sum(counts, MapCounts())}")


def evaluate_lima(lima_directory):
    paths = sorted(lima_directory.glob("*_S1.tif"))
    chips = [read_chip(path, path.with_name(path.name.replace("S1", "mask"))) for path in paths]
    for model_name, polarisations in MODEL_POLARISATIONS.items():
        codes = np.concatenate([classify_chip(chip, polarisations)[chip.labels == 0] for chip in chips])
        print(f"Lima's unmarked land, {model_name}: {np.mean(codes == 1):.2%} water, {np.mean(codes == 0):.1%} dry")


def evaluate_ombria(ombria_directory):
    counts_by_event = {}
    for path in sorted(ombria_directory.glob("2021/*/Sentinel1/AFTER/*.png")):
        labels_path = path.parents[1] / "MASK" / f"gt_{path.stem.partition('_')[2]}.png"
        labels = (np.asarray(Image.open(labels_path)) > 0).astype(np.int8)
        counts = evaluate_map(water(path, bands=["vv"]).codes, labels)
        for event in ("all", path.parents[2].name):
            counts_by_event[event] = counts_by_event.get(event, MapCounts()) + counts
    for event, counts in counts_by_event.items():
        print(f"OMBRIA, 8-bit VV, {event}: {counts}")


def main(data_directory, extra_directory):
    warnings.simplefilter("ignore")
    logging.disable()
    evaluate_lima(extra_directory / "lima")
    evaluate_ombria(extra_directory / "ombria")
    evaluate_input_formats(read_chips(data_directory, extra_directory))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
