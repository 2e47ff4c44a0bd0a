"""Train the bundled drone model: the "route" method on FloodNet's training routes and on copies of them.

python -m recipes.drone DATA
"""

import csv
import itertools
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

import sipcv
from sipcv.bow.calibration import fit_sigmoid
from sipcv.bow.folds import fit_in_folds
from sipcv.io.files.atomic import open_atomic
from sipcv.io.storage.model_file import serialise_model
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.model_loading import resolve_model_path
from sipcv.pipelines.passability.classifier.config import PassabilityTrainingConfig
from sipcv.pipelines.passability.classifier.fitting import PATCH_THRESHOLD, PassabilityTrainer
from sipcv.pipelines.passability.classifier.model import PassabilityModel
from sipcv.pipelines.passability.dataset import RouteDataset, read_labelled_cases

PATCH_SIZE = 128
FRAME_SIZE = 500
RESOLUTION_METRES = 0.2  # Estimated from the size of houses; the flights range from about 0.1 to 0.25.
# Consecutive photos overlap, so a fold is a set of runs of photo numbers. Flooded roads are in four of the folds.
_RUN_STARTS = (6600, 6800, 7100, 7295, 7340, 7800)
_FOLD_BY_RUN = (0, 1, 2, 3, 0, 4, 2)
# Their routes are labelled dry, but most cross open water in the photo.
_MISLABELLED_PHOTOS = (6693, 7282)
_WATER_ROUTES_PATH = Path(__file__).with_name("drone_water.csv")
_MAX_LOG_ZOOM = 0.4
_MAX_SHARPENING = 0.8
_FLOOD_RADIUS_RANGE = (32, 56)
_FEATHER_SIZE = 9

Pixels = NDArray[np.uint8]


class Example(NamedTuple):
    """A labelled route on an image. ``line`` has shape (n_points, 2)."""

    image: Pixels
    line: NDArray[np.float64]
    is_blocked: bool
    photo_number: int

    @property
    def fold(self) -> int:
        return _FOLD_BY_RUN[int(np.digitize(self.photo_number, _RUN_STARTS))]


class DroneFit(NamedTuple):
    """The model, and the out-of-fold probability of each route that it was given."""

    model: PassabilityModel
    out_of_fold_probabilities: NDArray[np.float64]


def read_examples(table: Path, photo_directory: Path) -> list[Example]:
    """Return the routes of ``table`` in its order. Routes on one photo share its array."""
    rows = [{**row, "file": str(photo_directory / row["file"])} for row in read_rows(table)]
    cases = read_labelled_cases(rows, None, "all", "")
    paths = [Path(str(image)) for image in cases.images]
    images = {path: sipcv.read_image(path) for path in set(paths)}
    return [
        Example(images[path], lines[0], bool(blocked), int(path.stem))
        for path, lines, blocked in zip(paths, cases.lines, cases.blocked, strict=True)
    ]


def read_rows(table: Path) -> list[dict[str, str]]:
    with table.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def build_dataset(examples: list[Example]) -> RouteDataset:
    """Return the examples as cases whose event is their fold."""
    return RouteDataset(
        images=[example.image for example in examples],
        lines=[[example.line] for example in examples],
        blocked=np.array([example.is_blocked for example in examples], float),
        groups=np.full(len(examples), "", object),
        events=np.array([str(example.fold) for example in examples], object),
    )


def vary_camera(example: Example, rng: np.random.Generator) -> Example:
    """Return a copy at another scale and sharpness, which in FloodNet differ between flooded and dry flights."""
    zoom = np.exp(rng.uniform(-_MAX_LOG_ZOOM, _MAX_LOG_ZOOM))
    interpolation = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    image = cv2.resize(example.image, None, fx=zoom, fy=zoom, interpolation=interpolation)
    sharpening = rng.uniform(-_MAX_SHARPENING, _MAX_SHARPENING)
    image = cv2.addWeighted(image, 1 + sharpening, cv2.GaussianBlur(image, (3, 3), 0), -sharpening, 0)
    return example._replace(image=np.asarray(image, np.uint8), line=(example.line + 0.5) * zoom - 0.5)


def paste_flood(dry: Example, examples: list[Example], radius: int, rng: np.random.Generator) -> Example:
    """Return ``dry`` as a blocked route, with a disc of water from a blocked example of its fold at its midpoint.

    FloodNet's routes are wholly flooded or wholly dry. Without these copies, the model misses most short floods.
    """
    donors = [example for example in examples if example.is_blocked and example.fold == dry.fold]
    donor = donors[rng.integers(len(donors))]
    centre = dry.line.mean(axis=0).round()
    translation = np.column_stack([np.eye(2), centre - donor.line.mean(axis=0).round()])
    height, width = dry.image.shape[:2]
    water = cv2.warpAffine(donor.image, translation, (width, height), borderMode=cv2.BORDER_REFLECT)
    weights = np.zeros((height, width), np.float32)
    cv2.circle(weights, centre.astype(int).tolist(), radius, (1,), cv2.FILLED)
    feathered_weights = cv2.blur(weights, (_FEATHER_SIZE, _FEATHER_SIZE))
    image = cv2.blendLinear(water, dry.image, feathered_weights, 1 - feathered_weights)
    return dry._replace(image=np.asarray(image, np.uint8), is_blocked=True)


def augment_examples(examples: list[Example], seed: int) -> list[Example]:
    """Return a camera variant of each example, and a short flood on every second dry route."""
    rng = np.random.default_rng(seed)
    copies = [vary_camera(example, rng) for example in examples]
    dry_examples = [example for example in examples if not example.is_blocked]
    for dry in dry_examples[::2]:
        flooded = paste_flood(dry, examples, int(rng.integers(*_FLOOD_RADIUS_RANGE)), rng)
        copies.append(flooded._replace(line=flooded.line.mean(axis=0, keepdims=True)))
    return copies


def train_drone_model(examples: list[Example], water_examples: list[Example], seed: int = 0) -> DroneFit:
    """Fit the classifier to all examples and their copies, and calibrate it on ``examples`` in held-out folds."""
    is_reliable = np.array([example.photo_number not in _MISLABELLED_PHOTOS for example in examples])
    originals = [*itertools.compress(examples, is_reliable), *water_examples]
    extra_examples = [*water_examples, *augment_examples(originals, seed)]
    all_examples = [*examples, *extra_examples]
    training_config = PassabilityTrainingConfig(patch_size=PATCH_SIZE)
    trainer = PassabilityTrainer(build_dataset(all_examples), training_config, ExecutionConfig(seed=seed))

    # The trainer drops cases that are not visible, and keeps the order of the others.
    is_usable = np.r_[is_reliable, np.ones(len(extra_examples), bool)][trainer.case_indices]
    full_fit, case_margins = fit_in_folds(
        lambda fold_mask: trainer.fit_classifier(fold_mask & is_usable),
        lambda fold_fit, indices: fold_fit.margins[indices],
        trainer.cases.events.astype(np.intp),
    )
    is_original = trainer.case_indices < len(examples)
    calibration_mask = is_original & is_usable
    slope, intercept = fit_sigmoid(case_margins[calibration_mask], trainer.cases.blocked[calibration_mask] > 0)
    imagery = replace(trainer.imagery, resolution=RESOLUTION_METRES, frame_size=FRAME_SIZE)
    model = PassabilityModel(full_fit.classifier, imagery, slope, intercept, PATCH_THRESHOLD)

    probabilities = np.full(len(examples), np.nan)
    probabilities[trainer.case_indices[is_original]] = model.compute_probability(case_margins[is_original])
    return DroneFit(model, probabilities)


def read_training_examples(data_directory: Path) -> tuple[list[Example], list[Example]]:
    """Return FloodNet's training routes, and the model-labelled routes over ponds and rivers in its dry flights."""
    photo_directory = data_directory / "drone"
    examples = read_examples(photo_directory / "train.csv", photo_directory)
    return examples, read_examples(_WATER_ROUTES_PATH, photo_directory)


def rebuild_drone_model(data_directory: Path) -> None:
    fit = train_drone_model(*read_training_examples(data_directory))
    with open_atomic(resolve_model_path("drone")) as stream:
        serialise_model(fit.model, stream)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    rebuild_drone_model(Path(sys.argv[1]))
