"""Rebuild the bundled post model. Run it after the default photo model changes, as it copies that model's threshold.

python -m recipes.posts DATA
"""

import csv
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from recipes.post_terms import TERM_GROUPS
from sipcv.io.files.atomic import open_atomic
from sipcv.io.storage.model_file import read_model, serialise_model
from sipcv.io.tables.posts import get_post_texts, read_posts, to_plain_text
from sipcv.pipelines._shared.model_loading import resolve_model_path
from sipcv.pipelines.photos.model.photo_model import PhotoModel
from sipcv.pipelines.posts.dataset import BINARY_CLASSES
from sipcv.pipelines.posts.joint_classifier import JointClassifier
from sipcv.pipelines.posts.model import PostModel
from sipcv.pipelines.posts.terms import TermMatcher, normalise_text
from sipcv.pipelines.posts.text_classifier import (
    TextClassifier,
    TextFeatures,
    compute_word_scale,
    extract_text_features,
    find_words,
    hash_word,
    split_hashtags,
)

PREVALENCE = 0.03  # The photo model is calibrated for the same value.
_MATCHERS = [TermMatcher([group]) for group in TERM_GROUPS]
# Both floods hit Manila and share their hashtags, so neither is unseen while the other is trained on.
_MERGED_EVENTS = {"2012_philipinnes_floods": "philippines", "2013_manila_floods": "philippines"}


class Settings(NamedTuple):
    """The hyperparameters. `benchmarks.accuracy.posts --settings` compares alternatives, with events left out."""

    topic_cost: float = 1.0
    report_cost: float = 1.0
    word_scale: float = 1.7  # Relative to the term features, so it reduces the penalty on the word weights.
    background_weight: float = 4.0
    min_post_count: int = 5
    min_lower_case_fraction: float = 0.4
    photo_weight: float = 0.5


class Post(NamedTuple):
    """A labelled text. ``is_background`` marks a negative that is unrelated to any flood."""

    text: str
    event: str
    label: bool
    is_background: bool
    features: TextFeatures


def create_post(text: str, event: str, label: bool, is_flood_stream: bool = False) -> Post:
    """``is_flood_stream`` is true for a source that was collected by one flood's hashtags."""
    features = extract_text_features(text, _MATCHERS)
    return Post(text, event, label, not (label or is_flood_stream or features.has_flood_term), features)


def read_csv_records(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def read_training_posts(data_directory: Path) -> list[Post]:
    """Return the labelled texts, without the test split of the photos, and without repeats of the same words."""
    posts = []
    for record in read_csv_records(data_directory / "posts" / "flood_tweets.csv"):
        if record["informative"] in ("0", "1"):
            event = _MERGED_EVENTS.get(record["event"], record["event"].removesuffix("_floods")[len("2013_") :])
            posts.append(create_post(to_plain_text(record["text"]), event, record["informative"] == "1", True))

    dirsm = read_posts(data_directory / "posts" / "dirsm_metadata.json", data_directory / "posts" / "dirsm_gt.csv")
    for text, label in zip(get_post_texts(dirsm), dirsm.get_strings("flood"), strict=True):
        posts.append(create_post(text, "dirsm", label == "1"))

    posts += [post for post, _ in read_photo_posts(data_directory, "train")]
    return list({post.features.word_hashes: post for post in posts if post.features.word_hashes}.values())


def read_photo_posts(data_directory: Path, split: str) -> list[tuple[Post, Path]]:
    """Return the posts that have a text and a photo. One is positive if it is informative or shows a flood."""
    photo_directory = data_directory / "photos"
    posts = []
    for record in read_csv_records(photo_directory / "labels.csv"):
        if record["text"] and record["split"] == split:
            label = "1" in (record["informative"], record["flood"])
            post = create_post(to_plain_text(record["text"]), record["event"].removesuffix("_floods"), label)
            posts.append((post, photo_directory / record["file"]))
    return posts


def select_vocabulary(posts: list[Post], settings: Settings) -> list[int]:
    """Return the hashes of the frequent words that are often in lower case, which excludes names and hashtags."""
    post_counts: Counter[str] = Counter()
    lower_case_counts: Counter[str] = Counter()
    for post in posts:
        body, _ = split_hashtags(post.text)
        words = set(find_words(body))
        capitalised_words = set(normalise_text(" ".join(word for word in words if not word.islower())).split())
        for word in set(normalise_text(" ".join(words)).split()):
            post_counts[word] += 1
            lower_case_counts[word] += word not in capitalised_words
    return sorted(
        {
            hash_word(word)
            for word, count in post_counts.items()
            if count >= settings.min_post_count and lower_case_counts[word] >= settings.min_lower_case_fraction * count
        }
    )


def build_word_matrix(posts: list[Post], vocabulary: list[int]) -> sparse.csr_matrix:
    columns_by_hash = {word: column for column, word in enumerate(vocabulary)}
    rows = [[columns_by_hash[word] for word in post.features.word_hashes if word in columns_by_hash] for post in posts]
    values = [compute_word_scale(len(row)) for row in rows for _ in row]
    columns = [column for row in rows for column in row]
    row_offsets = np.cumsum([0, *map(len, rows)])
    return sparse.csr_matrix((values, columns, row_offsets), shape=(len(posts), len(vocabulary)))


def fit_text_classifier(posts: list[Post], settings: Settings) -> TextClassifier:
    """Fit the topic to all posts, and the reports to the posts on that topic."""
    is_on_topic = np.array([not post.is_background for post in posts])
    labels = np.array([post.label for post in posts])
    term_matrix = np.array([post.features.term_matches for post in posts], float)
    topic = LogisticRegression(C=settings.topic_cost, max_iter=1000)
    topic.fit(term_matrix, is_on_topic, np.where(is_on_topic, 1, settings.background_weight))
    # Fitting with the feed's weights would let a few background posts dominate, so only the prior is corrected.
    prior_shift = np.log(settings.background_weight / compute_feed_weights(posts).max())

    vocabulary = select_vocabulary(posts, settings)
    matrix = sparse.hstack([settings.word_scale * build_word_matrix(posts, vocabulary), term_matrix], "csr")
    report = LogisticRegression(C=settings.report_cost, max_iter=1000).fit(matrix[is_on_topic], labels[is_on_topic])
    word_weights, term_weights = np.split(report.coef_[0].astype(np.float32), [len(vocabulary)])
    return TextClassifier(
        term_groups=TERM_GROUPS,
        topic_weights=topic.coef_[0].astype(np.float32),
        topic_bias=float(topic.intercept_[0] + prior_shift),
        term_weights=term_weights,
        word_hashes=np.array(vocabulary, np.uint32),
        word_weights=settings.word_scale * word_weights,
        report_bias=float(report.intercept_[0]),
    )


def compute_feed_weights(posts: list[Post]) -> NDArray[np.float64]:
    """Return weights that add background posts until `PREVALENCE` of all are positive.

    The data was collected by searching for floods, so it lacks the unrelated posts that make up most of a feed.
    """
    is_background = np.array([post.is_background for post in posts])
    feed_size = sum(post.label for post in posts) / PREVALENCE
    return np.where(is_background, (feed_size - (~is_background).sum()) / is_background.sum(), 1)


def fit_joint_classifier(posts: list[Post], settings: Settings) -> JointClassifier:
    return JointClassifier(fit_text_classifier(posts, settings), "default", "flood", PREVALENCE, settings.photo_weight)


def rebuild_posts_model(data_directory: Path) -> None:
    classifier = fit_joint_classifier(read_training_posts(data_directory), Settings())
    # `load_photo_model` could return a cached model that this process has since replaced.
    threshold = read_model(resolve_model_path("default"), PhotoModel).thresholds["flood"]
    model = PostModel("flood", BINARY_CLASSES, "both", classifier, threshold)
    with open_atomic(resolve_model_path("posts")) as stream:
        serialise_model(model, stream)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    rebuild_posts_model(Path(sys.argv[1]))
