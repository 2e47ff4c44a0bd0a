"""The effect of 50 corrections on the default model, measured on other test photos and averaged over five seeds.

python -m benchmarks.accuracy.corrections DATA
"""

import sys
from pathlib import Path

import numpy as np

from sipcv.bow import average_precision
from sipcv.bow.svm_model import compute_logit
from sipcv.cli.tables import format_table
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines.photos.model.photo_model import load_photo_model
from sipcv.pipelines.photos.training.correction import apply_corrections
from sipcv.pipelines.photos.training.dataset import read_labels
from sipcv.pipelines.photos.training.extraction import encode_photos

REVIEWED_PHOTO_COUNT = 400
ANNOTATIONS_PER_ROUND = 50
SEED_COUNT = 5

# For each strategy, the number of rounds and a sort key. Photos are annotated in ascending order of finite keys.
STRATEGIES = {
    "none": (0, None),
    "nearest the threshold": (1, lambda margins, labels: np.abs(margins)),
    "the highest scores": (1, lambda margins, labels: -margins),
    'only "no", highest first': (1, lambda margins, labels: np.where(labels, np.inf, -margins)),
    'only "yes", lowest first': (1, lambda margins, labels: np.where(labels, margins, np.inf)),
    "four rounds of false alarms": (4, lambda margins, labels: np.where(labels | (margins < 0), np.inf, -margins)),
}


def evaluate_strategy(base_model, encoded, round_count, sort_key, seed):
    """Return AP, recall and false alarm rate on the unreviewed groups, and the number of misclassified annotations."""
    labels = encoded.photos.labels["flood"] > 0
    threshold = compute_logit(base_model.thresholds["flood"])

    def compute_margins(model):
        return model.log_odds(encoded.vectors)["flood"] - threshold

    reviewed_indices = np.random.default_rng(seed).permutation(len(labels))[:REVIEWED_PHOTO_COUNT]
    annotated_indices = []
    model = base_model
    for candidates in np.array_split(reviewed_indices, round_count) if round_count else []:
        keys = sort_key(compute_margins(model), labels)[candidates]
        annotation_count = min(ANNOTATIONS_PER_ROUND, np.isfinite(keys).sum())
        selected = candidates[np.argsort(keys)[:annotation_count]]
        model = apply_corrections(model, encoded.vectors[selected], {"flood": 1.0 * labels[selected]})
        annotated_indices += selected.tolist()

    margins = compute_margins(model)
    predictions = margins >= 0
    is_held_out = ~np.isin(encoded.groups, encoded.groups[reviewed_indices])
    return [
        average_precision(labels[is_held_out], margins[is_held_out]),
        predictions[is_held_out & labels].mean(),
        predictions[is_held_out & ~labels].mean(),
        (predictions != labels)[annotated_indices].sum(),
    ]


def main(data_directory):
    model = load_photo_model("default")
    photos = read_labels(data_directory / "photos" / "labels.csv", ["flood"], "test", "test")
    encoded = encode_photos(
        photos, model.encoder, ExecutionConfig(), model.trims, recompress=False, approximate=model.approximates_jpeg
    )
    rows = []
    for name, (round_count, sort_key) in STRATEGIES.items():
        metrics = [evaluate_strategy(model, encoded, round_count, sort_key, seed) for seed in range(SEED_COUNT)]
        rows.append([name, *np.mean(metrics, axis=0).tolist()])
    print(format_table(["annotations", "AP", "recall", "false alarms", "annotated photos misclassified"], rows))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]))
