"""The bundled models on the feed: ranking, calibration, ordinary water, the gate, shortcuts and screenshots.

python -m benchmarks.accuracy.feed DATA MORE [EVALUATION ...] [-o results.json]
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.ensemble import HistGradientBoostingClassifier

import sipcv
from benchmarks.accuracy.screens import SCREEN_LAYOUTS, render_screenshot
from benchmarks.output import create_parser, report_results
from recipes.dataset import read_satellite_tiles
from recipes.person_labels import detect_people
from sipcv.bench.timing import Measure
from sipcv.bow.metrics import average_precision, compute_bootstrap_interval, false_alarm_rate
from sipcv.bow.svm_model import compute_sigmoid
from sipcv.deep.text import compute_prompt_directions
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.model_loading import BUNDLED_MODELS
from sipcv.pipelines.photos.encoders.deep import SIGLIP
from sipcv.pipelines.photos.model.ontology import BUILT_IN_RULES, add_implied_labels
from sipcv.pipelines.photos.model.photo_model import load_photo_model
from sipcv.pipelines.photos.training.dataset import read_labels
from sipcv.pipelines.photos.training.extraction import encode_photos

PREVALENCE = 0.03
RERANKED_FRACTION = 0.08
FLOOD_SCREENSHOT_COUNT = 100
HARD_NEGATIVE_PROMPTS = {"aerial views": "an aerial view of a town", "calm water": "a calm river or lake"}
HARD_NEGATIVES_PER_PROMPT = 50


class Feed:
    """The test photos of both tables that have a flood label, with each bundled model's scores by concept."""

    def __init__(self, data_directory, extra_directory):
        self.data_directory = data_directory
        self.extra_directory = extra_directory
        self.tables = [data_directory / "photos" / "labels.csv", extra_directory / "photos.csv"]
        photos = read_labels(self.tables, ["flood", "person"], "test", "test")
        photos = photos.select_rows(~np.isnan(photos.labels["flood"]))
        deep_model = load_photo_model("deep")
        self.encoded = encode_photos(photos, deep_model.encoder, ExecutionConfig())
        self.photos = self.encoded.photos
        self.is_flood = self.photos.labels["flood"] > 0
        self.in_test_split = np.array([Path(file).is_relative_to(data_directory) for file in self.photos.files])
        self.scores = {name: score_photos(self.photos.files, name) for name in BUNDLED_MODELS if name != "deep"}
        log_odds = deep_model.log_odds(self.encoded.vectors)
        self.scores["deep"] = {concept: compute_sigmoid(values) for concept, values in log_odds.items()}

    def measure_ranking(self, tool, scores):
        """Yield the AP at `PREVALENCE` with its 95% interval, and the false alarm rate at 80% recall."""
        low, high = compute_bootstrap_interval(self.is_flood, scores, self.encoded.groups, PREVALENCE)
        precision = average_precision(self.is_flood, scores, PREVALENCE)
        yield Measure("flood", tool, float(precision), "AP", float(low), float(high))
        yield measure_percentage("false alarms at 80% recall", tool, false_alarm_rate(self.is_flood, scores))


def measure_percentage(task, tool, fraction):
    return Measure(task, tool, 100 * float(fraction), "%")


def measure_threshold(model_name, flood_scores, is_flood):
    predictions = predict_floods(model_name, {"flood": flood_scores})
    yield measure_percentage("threshold recall", model_name, predictions[is_flood].mean())
    yield measure_percentage("threshold false alarms", model_name, predictions[~is_flood].mean())


def score_photos(sources, model_name):
    """Return an array for each concept's scores, and one for the duplicate groups."""
    rows = sipcv.score(sources, model_name)
    columns = [*load_photo_model(model_name).thresholds, "group"]
    return {column: np.array([row[column] or 0 for row in rows]) for column in columns}


def predict_floods(model_name, scores):
    return scores["flood"] >= load_photo_model(model_name).thresholds["flood"]


def evaluate_ranking(feed):
    labels = add_implied_labels(feed.photos.labels, BUILT_IN_RULES)
    for model_name, scores in feed.scores.items():
        yield from feed.measure_ranking(model_name, scores["flood"])
        yield from measure_threshold(model_name, scores["flood"], feed.is_flood)
        for concept, concept_labels in labels.items():
            is_labelled = feed.in_test_split & ~np.isnan(labels["flood" if concept == "flood" else "person"])
            precision = average_precision(concept_labels[is_labelled], scores[concept][is_labelled])
            yield Measure(f"test split, {concept}", model_name, float(precision), "AP")

    weights = np.where(feed.is_flood, PREVALENCE / feed.is_flood.sum(), (1 - PREVALENCE) / (~feed.is_flood).sum())
    yield from evaluate_reranking(feed, weights)
    yield from evaluate_calibration(feed, weights)


def evaluate_reranking(feed, weights):
    default_scores = feed.scores["default"]["flood"]
    deep_scores = feed.scores["deep"]["flood"]
    threshold = np.quantile(default_scores, 1 - RERANKED_FRACTION, weights=weights, method="inverted_cdf")
    scores = np.where(default_scores >= threshold, 2 + deep_scores, default_scores)
    yield from feed.measure_ranking(f"default, best {RERANKED_FRACTION:.0%} reranked", scores)


def evaluate_calibration(feed, weights):
    for model_name, scores in feed.scores.items():
        bin_indices = np.digitize(scores["flood"], [0.01, 0.1, 0.5, 0.9])
        for bin_index in np.unique(bin_indices):
            in_bin = bin_indices == bin_index
            mean_score = np.average(scores["flood"][in_bin], weights=weights[in_bin])
            flood_fraction = np.average(feed.is_flood[in_bin], weights=weights[in_bin])
            measure = measure_percentage("floods at a mean score", model_name, flood_fraction)
            yield measure._replace(setting=round(float(mean_score), 3))


def evaluate_waterscapes(feed):
    photos = read_labels(feed.extra_directory / "waterscapes.csv", ["flood"], "test", "test")
    is_flood = photos.labels["flood"] > 0
    deep_model = load_photo_model("deep")
    encoded = encode_photos(photos, deep_model.encoder, ExecutionConfig())
    scores = {name: score_photos(photos.files, name)["flood"] for name in BUNDLED_MODELS if name != "deep"}
    scores["deep"] = compute_sigmoid(deep_model.log_odds(encoded.vectors)["flood"])
    for model_name, values in scores.items():
        yield Measure("flood", model_name, float(average_precision(is_flood, values)), "AP")
        yield from measure_threshold(model_name, values, is_flood)


def evaluate_cascade(feed):
    """Compare the default model with its first stage alone, and with the full network on every photo."""
    model = load_photo_model("default")
    vectors = encode_photos(feed.photos, model.encoder, ExecutionConfig(), recompress=False, approximate=True).vectors
    passes = model.passes_gate(vectors)
    yield measure_percentage("floods that pass the gate", "cascade", passes[feed.is_flood].mean())
    yield measure_percentage("other photos that pass the gate", "cascade", passes[~feed.is_flood].mean())
    person_labels = feed.photos.labels["person"]
    has_person_label = ~np.isnan(person_labels) & ~feed.is_flood
    stages = {
        "first stage": model.log_odds_at(vectors, passes=False),
        "cascade": model.log_odds(vectors),
        "no gate": model.log_odds_at(vectors, passes=True),
    }
    for name, log_odds in stages.items():
        person_precision = average_precision(person_labels[has_person_label], log_odds["person"][has_person_label])
        yield from feed.measure_ranking(name, log_odds["flood"])
        yield Measure("person, on non-floods", name, float(person_precision), "AP")


def evaluate_hard_negatives(feed):
    is_negative = ~feed.is_flood
    subsets = {"landscapes": feed.photos.events == "flickr_landscapes", "test split": feed.in_test_split}
    directions = compute_prompt_directions(SIGLIP, list(HARD_NEGATIVE_PROMPTS.values()))
    for name, direction in zip(HARD_NEGATIVE_PROMPTS, directions, strict=True):
        similarities = feed.encoded.vectors @ direction
        threshold = np.sort(similarities[is_negative])[-HARD_NEGATIVES_PER_PROMPT]
        subsets[f"{name}, model-labelled"] = similarities >= threshold

    tiles, dry_flags = read_satellite_tiles(feed.data_directory / "satellite" / "test.csv", 300)
    dry_tiles = [tile for tile, is_dry in zip(tiles, dry_flags, strict=True) if is_dry]
    for model_name in BUNDLED_MODELS:
        predictions = predict_floods(model_name, feed.scores[model_name])
        predictions_by_subset = {name: predictions[in_subset & is_negative] for name, in_subset in subsets.items()}
        predictions_by_subset["dry satellite tiles"] = predict_floods(model_name, score_photos(dry_tiles, model_name))
        for name, values in predictions_by_subset.items():
            yield measure_percentage(f"{name} ({len(values)})", model_name, values.mean())


def evaluate_file_properties(feed):
    """Measure how well size and compression alone rank floods, and how the default model ranks without them."""
    train = read_labels(feed.tables, ["flood"], "train", "train")
    classifier = HistGradientBoostingClassifier(random_state=0)
    classifier.fit(extract_file_properties(train.files), train.labels["flood"])
    scores = classifier.decision_function(extract_file_properties(feed.photos.files))
    yield from feed.measure_ranking("size and bytes alone", scores)
    resized = (Image.open(file).convert("RGB").resize((256, 256)) for file in feed.photos.files)
    yield from feed.measure_ranking("default, at 256×256", score_photos(resized, "default")["flood"])


def extract_file_properties(files):
    """Return each file's width, height, aspect ratio and bytes per pixel."""
    widths, heights = np.array([Image.open(file).size for file in files]).T
    byte_counts = np.array([Path(file).stat().st_size for file in files])
    return np.column_stack([widths, heights, widths / heights, byte_counts / (widths * heights)])


def evaluate_small_people(feed):
    unlabelled_indices = np.flatnonzero(feed.is_flood & np.isnan(feed.photos.labels["person"]))
    _, heights = detect_people(feed.photos.select_rows(unlabelled_indices))
    indices = unlabelled_indices[(heights > 0) & (heights < 0.15)]
    scores = feed.scores["default"]
    rankings = {"trained concept": scores["people_in_flood"], "flood × person": scores["flood"] * scores["person"]}
    for name, values in rankings.items():
        ranks = (values[feed.in_test_split] > values[indices, None]).sum(axis=1) + 1
        yield Measure(f"{len(indices)} floods with small people, median", name, float(np.median(ranks)), "rank")
        yield Measure(f"{len(indices)} floods with small people, maximum", name, int(ranks.max()), "rank")


def evaluate_screenshots(feed):
    order = np.random.default_rng(0).permutation(len(feed.is_flood))
    flood_indices = order[feed.is_flood[order]][:FLOOD_SCREENSHOT_COUNT]
    other_indices = order[~feed.is_flood[order]][: FLOOD_SCREENSHOT_COUNT // 2]
    indices = np.r_[flood_indices, other_indices]
    original_detections = predict_floods("default", feed.scores["default"])[flood_indices].sum()
    original_groups = feed.scores["default"]["group"][indices]

    for layout in SCREEN_LAYOUTS:
        screens = (
            render_screenshot(sipcv.read_image(feed.photos.files[index]), layout, index % 2, index)[0]
            for index in indices
        )
        scores = score_photos(screens, "default")
        predictions = predict_floods("default", scores)
        relative_recall = predictions[: len(flood_indices)].sum() / original_detections
        false_alarm_count = int(predictions[len(flood_indices) :].sum())
        merged_groups = defaultdict(set)
        for group, original_group in zip(scores["group"], original_groups, strict=True):
            merged_groups[group].add(original_group)
        false_merge_count = sum(len(groups) - 1 for groups in merged_groups.values())
        yield measure_percentage("recall relative to originals", layout, relative_recall)
        yield Measure("false alarms", layout, false_alarm_count, "photos")
        yield Measure("distinct photos grouped", layout, false_merge_count, "photos")


EVALUATIONS = {
    "ranking": evaluate_ranking,
    "waterscapes": evaluate_waterscapes,
    "cascade": evaluate_cascade,
    "hard_negatives": evaluate_hard_negatives,
    "file_properties": evaluate_file_properties,
    "small_people": evaluate_small_people,
    "screenshots": evaluate_screenshots,
}


def main():
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path, help="the directory with photos/labels.csv and satellite/test.csv")
    parser.add_argument("more", type=Path, help="the directory with photos.csv and waterscapes.csv")
    parser.add_argument("evaluations", nargs="*", default=list(EVALUATIONS), help=f"any of {', '.join(EVALUATIONS)}")
    options = parser.parse_args()
    for name in set(options.evaluations) - set(EVALUATIONS):
        parser.error(f"unknown evaluation {name!r}; expected one of {', '.join(EVALUATIONS)}")

    feed = Feed(options.data, options.more)
    results = {name: list(EVALUATIONS[name](feed)) for name in options.evaluations}
    report_results(results, f"accuracy.feed DATA MORE {' '.join(results)}", options.output)


if __name__ == "__main__":
    main()
