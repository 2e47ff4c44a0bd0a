"""The experiments of Jing et al. (2016) on a labelled dataset: keypoint features, a bag of words and an SVM."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from sipcv import bow, features
from sipcv._compute.image_conversion import to_grey
from sipcv.bench.context import PAPER_HEIGHT, PAPER_WIDTH, SuiteContext
from sipcv.bench.timing import Measure
from sipcv.bow.folds import assign_folds
from sipcv.features.keypoints import Features
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.evaluation.splits import merge_groups
from sipcv.pipelines.photos.training.dataset import read_labels
from sipcv.pipelines.photos.training.extraction import map_photos
from sipcv.retrieval.duplicates import compute_fingerprint, group_duplicates

_EXTRACTORS: dict[str, Callable[..., Features]] = {"SIFT": features.sift, "SURF": features.surf, "SIPF": features.sipf}
_MAX_PHOTOS = 1200  # As in the paper. All their descriptors are in memory at once.
_IMAGE_AREA = PAPER_WIDTH * PAPER_HEIGHT // 4
_MIN_PHOTOS_PER_CLASS = 10
_TIMED_PHOTO_COUNT = 30
_FOLD_COUNT = 5


def run_paper_experiments(context: SuiteContext) -> Iterator[Measure]:
    """Measure average precision by image scale, vocabulary size, training set size and event, and time by scale."""
    images, labels, groups, events = _load_dataset(context)
    folds = assign_folds(labels, groups, _FOLD_COUNT)
    word_count = 20 if context.smoke_test else 500

    for scale in (0.8,) if context.smoke_test else (0.2, 0.4, 0.6, 0.8):
        resized = [
            to_grey(cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)) for image in images
        ]
        for tool, extractor in _EXTRACTORS.items():
            encoder, vectors = _fit_encoder(_extract_descriptors(extractor, resized), word_count)
            yield Measure("AP by scale", tool, _cross_validate(vectors, labels, folds), "AP", setting=scale)
            milliseconds = _time_pipeline(extractor, encoder, resized, vectors, labels)
            yield Measure("run time by scale", tool, milliseconds, setting=scale)

    for tool in ("SURF", "SIPF"):
        descriptor_sets = _extract_descriptors(_EXTRACTORS[tool], images)
        for vocabulary_size in (2 * word_count, word_count):  # The remaining experiments use the last.
            _, vectors = _fit_encoder(descriptor_sets, vocabulary_size)
            yield Measure("AP by words", tool, _cross_validate(vectors, labels, folds), "AP", setting=vocabulary_size)
        for train_fraction in (0.125, 0.25, 0.5, 1):
            train_count = round(train_fraction * len(labels) * 0.8)
            precision = _cross_validate(vectors, labels, folds, train_fraction)
            yield Measure("AP by training photos", tool, precision, "AP", setting=train_count)
        yield from _evaluate_by_event(tool, vectors, labels, groups, events)


def _load_dataset(
    context: SuiteContext,
) -> tuple[list[NDArray[np.uint8]], NDArray[np.bool_], NDArray[np.intp], NDArray[Any]]:
    """Return the grey images, labels, groups and events of a random sample of the labelled photos."""
    photos = read_labels(context.labels, [context.target], None, "train")
    sample_indices = np.random.default_rng(0).permutation(len(photos))[: 100 if context.smoke_test else _MAX_PHOTOS]
    photos = photos.select_rows(np.sort(sample_indices))
    images_by_index = dict(map_photos(lambda _, pixels: to_grey(pixels), photos, _IMAGE_AREA, ExecutionConfig()))
    photos = photos.select_rows(list(images_by_index))
    images = list(images_by_index.values())

    (labels,) = photos.labels.values()
    positive_count = (labels > 0).sum()
    negative_count = (labels == 0).sum()
    if min(positive_count, negative_count) < _MIN_PHOTOS_PER_CLASS:
        raise ValueError(
            f"`labels` must list at least {_MIN_PHOTOS_PER_CLASS} photos of each class, "
            f"got {positive_count:,} positive and {negative_count:,} negative"
        )
    groups = merge_groups(photos.groups, group_duplicates(list(map(compute_fingerprint, images))))
    return images, labels > 0, groups, photos.events


def _extract_descriptors(
    extractor: Callable[..., Features], images: list[NDArray[np.uint8]]
) -> list[NDArray[np.float32]]:
    return bow.Descriptors(extractor, n_jobs=-1).transform(images)


def _fit_encoder(
    descriptor_sets: list[NDArray[np.float32]], word_count: int
) -> tuple[bow.WordHistogram, NDArray[np.float32]]:
    """Return the fitted encoder and the histograms. The vocabulary is unsupervised, so all folds share it."""
    encoder = bow.WordHistogram(word_count, max_samples=100_000, n_jobs=-1)
    return encoder, encoder.fit_transform(descriptor_sets)


def _evaluate_split(
    vectors: NDArray[np.float32], labels: NDArray[np.bool_], is_train: NDArray[np.bool_], is_test: NDArray[np.bool_]
) -> float:
    """Return the average precision on the test rows, or NaN if the training rows have only one class."""
    if len(np.unique(labels[is_train])) < 2:
        return float("nan")
    svm = bow.SVM("chi2", C=2, cv=0).fit(vectors[is_train], labels[is_train])
    return bow.average_precision(labels[is_test], svm.decision_function(vectors[is_test]))


def _cross_validate(
    vectors: NDArray[np.float32], labels: NDArray[np.bool_], folds: NDArray[np.intp], train_fraction: float = 1
) -> float:
    """Return the mean average precision over the folds, training on ``train_fraction`` of the available rows."""
    is_used = np.random.default_rng(0).permutation(len(labels)) < train_fraction * len(labels)
    scores = [_evaluate_split(vectors, labels, is_used & (folds != fold), folds == fold) for fold in np.unique(folds)]
    return float(np.nanmean(scores))


def _time_pipeline(
    extractor: Callable[..., Features],
    encoder: bow.WordHistogram,
    images: list[NDArray[np.uint8]],
    vectors: NDArray[np.float32],
    labels: NDArray[np.bool_],
) -> float:
    """Return the milliseconds per photo of the steps that the paper times: detection, description, histogram, SVM."""
    svm = bow.SVM("chi2", cv=0).fit(vectors, labels)
    timed_images = images[:_TIMED_PHOTO_COUNT]
    encoder.set_params(n_jobs=1)
    start_time = time.perf_counter()
    svm.decision_function(encoder.transform([extractor(image)[1] for image in timed_images]))
    return (time.perf_counter() - start_time) * 1000 / len(timed_images)


def _evaluate_by_event(
    tool: str,
    vectors: NDArray[np.float32],
    labels: NDArray[np.bool_],
    groups: NDArray[np.intp],
    events: NDArray[np.object_],
) -> Iterator[Measure]:
    """For each event with both classes, cross-validate within it, and test on it after training on all others."""
    for event in sorted(set(events) - {""}):
        in_event = events == event
        event_labels = labels[in_event]
        if min(event_labels.sum(), (~event_labels).sum()) < _MIN_PHOTOS_PER_CLASS:
            continue
        folds = assign_folds(event_labels, groups[in_event], _FOLD_COUNT)
        within_precision = _cross_validate(vectors[in_event], event_labels, folds)
        yield Measure("AP within a source", tool, within_precision, "AP", setting=event)
        transfer_precision = _evaluate_split(vectors, labels, ~in_event, in_event)
        yield Measure("AP from the other sources", tool, transfer_precision, "AP", setting=event)
        if tool == "SIPF":
            yield Measure("AP from the other sources", "chance", float(event_labels.mean()), "AP", setting=event)
