"""The bundled post model and its baselines, with each event left out of the text classifier's training.

python -m benchmarks.accuracy.posts DATA [--settings]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score

import sipcv
from recipes.posts import (
    Settings,
    compute_feed_weights,
    create_post,
    fit_joint_classifier,
    read_photo_posts,
    read_training_posts,
)
from sipcv.cli.tables import format_table
from sipcv.pipelines.posts.text_classifier import split_hashtags

PHOTO_WEIGHTS = (0.25, 0.5, 0.75, 1)
ALTERNATIVE_SETTINGS = [
    {},
    {"topic_cost": 0.2},
    {"topic_cost": 5},
    {"word_scale": 1},
    {"word_scale": 3},
    {"background_weight": 1},
    {"min_lower_case_fraction": 0},
]


def fit_fold_classifiers(posts, settings):
    """Return, for each event, a classifier whose vocabulary and weights come from the other events."""
    events = sorted({post.event for post in posts})
    return {event: fit_joint_classifier([post for post in posts if post.event != event], settings) for event in events}


def predict_held_out(posts, classifiers, threshold):
    """Return each text's score, or 0 if it would get none, which ranks it last as `posts score` does."""
    return np.array([classifiers[post.event].score_text(post.text, threshold).probability or 0 for post in posts])


def join_scores(classifier, text_scores, photo_scores, threshold):
    pairs = zip(text_scores, photo_scores, strict=True)
    return [classifier.join_probabilities(text or None, photo, threshold) for text, photo in pairs]


def read_scored_photo_posts(data_directory, split):
    """Return, for each event, its posts and the default photo model's scores."""
    posts, paths = zip(*read_photo_posts(data_directory, split), strict=True)
    scores_by_path = {Path(row["file"]).resolve(): row["flood"] or 0 for row in sipcv.score(list(paths))}
    scores = np.array([scores_by_path[path.resolve()] for path in paths])
    return {
        event: ([post for post in posts if post.event == event], scores[[post.event == event for post in posts]])
        for event in sorted({post.event for post in posts})
    }


def get_labels(posts):
    return np.array([post.label for post in posts])


def search_keywords(posts):
    return np.array([post.features.has_flood_term for post in posts])


def remove_hashtags(posts):
    return [create_post(split_hashtags(post.text)[0], post.event, post.label) for post in posts]


def format_precisions(posts, rankings):
    """Return the number of posts, the AP by chance, and the AP of each ranking."""
    labels = get_labels(posts)
    precisions = [labels.mean(), *(average_precision_score(labels, scores) for scores in rankings)]
    return [len(posts), *(f"{precision:.3f}" for precision in precisions)]


def print_text_metrics(posts, classifiers, threshold):
    table = []
    for event in classifiers:
        held_out = [post for post in posts if post.event == event]
        scores = predict_held_out(held_out, classifiers, threshold)
        rankings = [
            search_keywords(held_out),
            scores,
            predict_held_out(remove_hashtags(held_out), classifiers, threshold),
        ]
        rates = [(scores[get_labels(held_out)] >= threshold).mean(), (scores == 0).mean()]
        table.append([event, *format_precisions(held_out, rankings), *(f"{rate:.0%}" for rate in rates)])
    print(
        format_table(["text only", "posts", "chance", "keywords", "model", "no hashtags", "recall", "no score"], table)
    )

    scores = predict_held_out(posts, classifiers, threshold)
    labels = get_labels(posts)
    weights = compute_feed_weights(posts)
    print(f"\nUnrelated posts flagged: {(scores[[post.is_background for post in posts]] >= threshold).mean():.1%}")
    bins = np.digitize(scores, [0.05, 0.3, 0.6, 0.8])
    for index in np.unique(bins):
        mean_score, positive_rate = np.average([scores, labels], axis=1, weights=weights * (bins == index))
        print(f"Weighted to a feed, a mean score of {mean_score:.2f} has {positive_rate:.0%} positives.")


def print_joint_metrics(data_directory, classifiers, threshold):
    """Use the test split only, since the photo model was trained on the other."""
    table = []
    for event, (posts, photo_scores) in read_scored_photo_posts(data_directory, "test").items():
        for name, variant in {event: posts, f"{event}, no hashtags": remove_hashtags(posts)}.items():
            text_scores = predict_held_out(variant, classifiers, threshold)
            joint_scores = join_scores(classifiers[event], text_scores, photo_scores, threshold)
            rankings = [search_keywords(variant), photo_scores, text_scores, joint_scores]
            table.append([name, *format_precisions(variant, rankings)])
    print("\n" + format_table(["text and photo", "posts", "chance", "keywords", "photo", "text", "both"], table))


def print_photo_weight_metrics(data_directory, classifiers, threshold):
    table = []
    for event, (posts, photo_scores) in read_scored_photo_posts(data_directory, "train").items():
        text_scores = predict_held_out(posts, classifiers, threshold)
        variants = [replace(classifiers[event], photo_weight=weight) for weight in PHOTO_WEIGHTS]
        rankings = [join_scores(variant, text_scores, photo_scores, threshold) for variant in variants]
        table.append([event, *format_precisions(posts, rankings)])
    print("\n" + format_table(["photo_weight", "posts", "chance", *map(str, PHOTO_WEIGHTS)], table))


def print_settings_metrics(posts, threshold):
    labels = get_labels(posts)
    events = np.array([post.event for post in posts])
    table = []
    for changes in ALTERNATIVE_SETTINGS:
        classifiers = fit_fold_classifiers(posts, Settings(**changes))
        scores = predict_held_out(posts, classifiers, threshold)
        precisions = [average_precision_score(labels[events == name], scores[events == name]) for name in classifiers]
        feed_precision = average_precision_score(labels, scores, sample_weight=compute_feed_weights(posts))
        table.append([str(changes or "default"), f"{np.mean(precisions):.3f}", f"{feed_precision:.3f}"])
    print(format_table(["settings", "mean AP of the events", "AP weighted to a feed"], table))


def main(data_directory, compares_settings):
    posts = read_training_posts(data_directory)
    threshold = sipcv.load_model("posts").threshold
    classifiers = fit_fold_classifiers(posts, Settings())
    if compares_settings:
        print_settings_metrics(posts, threshold)
        print_photo_weight_metrics(data_directory, classifiers, threshold)
        return
    print(f"Threshold: {threshold:.3f}\n")
    print_text_metrics(posts, classifiers, threshold)
    print_joint_metrics(data_directory, classifiers, threshold)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], ["--settings"]):
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]), len(sys.argv) == 3)
