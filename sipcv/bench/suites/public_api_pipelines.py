"""Tasks of the `others` suite for the pipelines that read and write files, on a small and a ten times larger input.

A task without a baseline shows whether its time grows linearly with the size of its input.
"""

import csv
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sipcv
from sipcv.bench.context import SuiteContext, make_mosaic
from sipcv.bench.timing import SIPCV, Tools
from sipcv.pipelines import photos, posts

_WORD_COUNT = 3000
_WORDS_PER_POST = 15


def make_pipeline_tasks(context: SuiteContext) -> Iterator[dict[str, Tools]]:
    """Yield the tasks of one input at a time."""
    for photo_count in (6,) if context.smoke_test else (6, 60):
        directory = context.temporary_directory / f"others-{photo_count}"
        directory.mkdir(exist_ok=True)
        post_count = 30 * photo_count
        for tasks, size in (
            (_make_photo_tasks(context, directory, photo_count), f"{photo_count} photos"),
            (_make_post_tasks(directory, post_count), f"{post_count:,} posts"),
        ):
            yield {f"{name}, {size}": tools for name, tools in tasks.items()}


def _make_photo_tasks(context: SuiteContext, directory: Path, photo_count: int) -> dict[str, Tools]:
    rng = np.random.default_rng(0)
    mosaic = make_mosaic(context.photos, 2000, 3000)
    files = [directory / f"{index}.jpg" for index in range(photo_count)]
    for file, (top, left) in zip(files, rng.integers(0, (1700, 2600), (photo_count, 2)), strict=True):
        cv2.imwrite(str(file), mosaic[top : top + 300, left : left + 400, ::-1])
    labels = directory / "labels.csv"
    _write_csv(labels, [{"file": file.name, "flood": index % 2} for index, file in enumerate(files)])
    scores = directory / "scores.csv"
    photos.score(files, output=scores, overwrite=True, jobs=1)
    return {
        "photos.evaluate": {
            SIPCV: partial(photos.evaluate, labels, jobs=1),
            "sipcv.score": partial(sipcv.score, files, n_jobs=1),
        },
        "photos.report": {SIPCV: partial(photos.report, scores, directory / "review.html", overwrite=True, jobs=1)},
    }


def _make_post_tasks(directory: Path, post_count: int) -> dict[str, Tools]:
    rng = np.random.default_rng(0)
    words = ["".join(letters) for letters in rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (_WORD_COUNT, 6))]
    texts = [" ".join(post_words) for post_words in rng.choice(words, (post_count, _WORDS_PER_POST))]
    labels = [index % 2 for index in range(post_count)]
    rows = [{"text": text + " flood" * label, "flood": label} for text, label in zip(texts, labels, strict=True)]
    table = directory / "posts.csv"
    _write_csv(table, rows)
    model = posts.train(table, method="tfidf", jobs=1)
    model_path = directory / "posts.npz"
    sipcv.save_model(model, model_path, overwrite=True)
    baseline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression())

    def read_texts() -> list[str]:
        with table.open(encoding="utf-8", newline="") as file:
            return [row["text"] for row in csv.DictReader(file)]

    baseline.fit(read_texts(), labels)
    return {
        "posts.train": {
            SIPCV: partial(posts.train, table, method="tfidf", jobs=1),
            "scikit-learn": lambda: baseline.fit(read_texts(), labels),
        },
        "posts.score": {
            SIPCV: partial(posts.score, table, model, jobs=1),
            "scikit-learn": lambda: baseline.predict_proba(read_texts()),
        },
        "posts.evaluate": {SIPCV: partial(posts.evaluate, table, model, jobs=1)},
        "save_model": {SIPCV: partial(sipcv.save_model, model, model_path, overwrite=True)},
        "load_model": {SIPCV: partial(sipcv.load_model, model_path)},
        "Rows.write": {
            SIPCV: partial(sipcv.Rows(rows, rows[0]).write, directory / "rows.csv"),
            "csv.DictWriter": partial(_write_csv, directory / "baseline.csv", rows),
        },
    }


def _write_csv(path: Path, rows: list[dict[str, object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
