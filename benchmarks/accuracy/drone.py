"""The road methods and the bundled drone model on FloodNet: in folds of the training split, and on the test split.

python -m benchmarks.accuracy.drone DATA
"""

import sys
from pathlib import Path
from typing import get_args

import cv2
import numpy as np

import sipcv
from recipes.drone import paste_flood, read_examples, read_training_examples, train_drone_model
from sipcv.cli.tables import format_table
from sipcv.pipelines.options import RoadMethod

HEADER = ["", "F1", "recall", "false alarms", "unknown"]
FLOOD_RADII = (16, 32, 48)


def format_metrics(name, examples, verdicts):
    """Return a row of the table. An unknown verdict counts as blocked."""
    labels = np.array([example.is_blocked for example in examples])
    decisions = verdicts != "passable"
    f1 = 2 * (decisions & labels).sum() / (decisions.sum() + labels.sum())
    rates = [f"{decisions[mask].mean():.1%}" for mask in (labels, ~labels)]
    return [name, f"{f1:.3f}", *rates, (verdicts == "unknown").sum()]


def classify_examples(estimator, examples):
    return estimator.judge([(example.image, example.line) for example in examples]).verdict


def fit_method(method, examples):
    pairs = [(example.image, example.line) for example in examples]
    return sipcv.Passability(method).fit(pairs, [not example.is_blocked for example in examples])


def cross_validate_method(method, examples):
    folds = np.array([example.fold for example in examples])
    verdicts = np.empty(len(examples), object)
    for fold in np.unique(folds):
        estimator = fit_method(method, [example for example in examples if example.fold != fold])
        verdicts[folds == fold] = classify_examples(estimator, [item for item in examples if item.fold == fold])
    return verdicts


def classify_transformed(estimator, examples, transform_image):
    """Classify the routes after a change to each photo, one photo at a time."""
    numbers = np.array([example.photo_number for example in examples])
    verdicts = np.empty(len(examples), object)
    for number in np.unique(numbers):
        selected = [example for example in examples if example.photo_number == number]
        image = transform_image(selected[0].image)
        zoom = image.shape[1] / selected[0].image.shape[1]
        transformed = [example._replace(image=image, line=(example.line + 0.5) * zoom - 0.5) for example in selected]
        verdicts[numbers == number] = classify_examples(estimator, transformed)
    return verdicts


def report_folds(examples, water_examples):
    rows = [format_metrics(name, examples, cross_validate_method(name, examples)) for name in get_args(RoadMethod)]
    model, probabilities = train_drone_model(examples, water_examples)
    verdicts = np.where(probabilities >= model.threshold, "blocked", "passable")
    verdicts[np.isnan(probabilities)] = "unknown"
    rows.append(format_metrics("drone", examples, verdicts))
    print("Training split, runs of photos held out", format_table(HEADER, rows), sep="\n")


def report_test_split(train_examples, examples):
    estimators = {method: fit_method(method, train_examples) for method in get_args(RoadMethod)}
    drone = sipcv.load_model("drone")
    estimators["drone"] = drone
    rows = [format_metrics(name, examples, classify_examples(model, examples)) for name, model in estimators.items()]
    transforms = {
        "enlarged to 4000x3000": lambda image: cv2.resize(image, (4000, 3000), interpolation=cv2.INTER_CUBIC),
        "exposure x 0.7": lambda image: cv2.convertScaleAbs(image, alpha=0.7),
        "exposure x 1.3": lambda image: cv2.convertScaleAbs(image, alpha=1.3),
        "blurred, sigma 1": lambda image: cv2.GaussianBlur(image, (0, 0), 1),
    }
    for name, transform_image in transforms.items():
        rows.append(format_metrics(f"drone, {name}", examples, classify_transformed(drone, examples, transform_image)))
    print("Test split", format_table(HEADER, rows), sep="\n")

    rng = np.random.default_rng(0)
    donors = [example for example in examples if example.is_blocked]
    # With one photo number, every blocked test route is in the fold of every dry one.
    dry_examples = [item._replace(photo_number=0) for item in examples if not item.is_blocked]
    donors = [example._replace(photo_number=0) for example in donors]
    for radius in FLOOD_RADII:
        flooded = [paste_flood(dry, donors, radius, rng) for dry in dry_examples]
        for name in ("route", "drone"):
            recall = (classify_examples(estimators[name], flooded) != "passable").mean()
            print(f"{name}: recall {recall:.0%} on pasted floods {2 * radius} pixels across")


def main(data_directory):
    examples, water_examples = read_training_examples(data_directory)
    report_folds(examples, water_examples)
    photo_directory = data_directory / "drone"
    report_test_split(examples, read_examples(photo_directory / "test.csv", photo_directory))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]))
