"""The best frame and the intervals of each concept in a video, computed from the scores of its frames."""

import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sipcv.pipelines.photos.model.ontology import Rules, add_derived_probabilities

FRAMES_KEY = "frames"
"""The key, in the values of a video's result, of the ``[time, probabilities]`` pair of each scored frame."""

_SCORE_DECIMALS = 6
_INTERVAL_PATTERN = re.compile(r"([\d.]+?)\.\.([\d.]+)@([\d.]+)")


class VideoInterval(NamedTuple):
    """Consecutive frames that score at least the threshold. ``peak`` is the time of the best. Times are in seconds."""

    start: float
    end: float
    peak: float


class ConceptPeaks(NamedTuple):
    """A concept's maximum median-filtered score, the time of that frame, and its intervals from best to worst."""

    score: float
    seconds: float
    intervals: tuple[VideoInterval, ...]


VideoPeaks = dict[str, ConceptPeaks]
"""The peaks of one video by concept name, in the order of the model's concepts."""

VideoKey = tuple[str, float]
"""The file name and the first concept's score, which distinguishes the results of different models and stages."""


def make_video_key(path: str, peaks: VideoPeaks) -> VideoKey:
    return os.path.basename(path), next(iter(peaks.values())).score


def compute_image_scores(probabilities: dict[str, float], rules: Rules) -> dict[str, float]:
    """Return the rounded score of every concept of a photo or frame, including derived ones."""
    probabilities = add_derived_probabilities(probabilities, rules)
    return {name: round(probability, _SCORE_DECIMALS) for name, probability in probabilities.items()}


def find_video_peaks(
    frames: Sequence[tuple[float, dict[str, float]]], rules: Rules, thresholds: Mapping[str, float]
) -> VideoPeaks:
    """Return the peaks of each concept of ``thresholds`` that ``frames``, a value of `FRAMES_KEY`, have scores for."""
    times = [float(time) for time, _ in frames]
    frame_scores = [compute_image_scores(probabilities, rules) for _, probabilities in frames]
    return {
        name: _find_concept_peaks(times, [scores[name] for scores in frame_scores], threshold)
        for name, threshold in thresholds.items()
        if name in frame_scores[0]
    }


def format_video_intervals(intervals: Iterable[VideoInterval]) -> str:
    """Return the public value of the ``video_moments`` column, such as ``6..8@7 12..19@14``."""
    return " ".join(f"{start:g}..{end:g}@{peak:g}" for start, end, peak in sorted(intervals))


def parse_video_intervals(cell: str) -> list[VideoInterval]:
    """Parse a value of the ``video_moments`` column. An invalid number yields an empty list."""
    try:
        return [VideoInterval(*map(float, fields)) for fields in _INTERVAL_PATTERN.findall(cell)]
    except ValueError:
        return []


def _find_concept_peaks(times: list[float], scores: list[float], threshold: float) -> ConceptPeaks:
    filtered_scores = _apply_median_filter(scores)
    frame_indices = range(len(scores))

    def get_sort_key(index: int) -> tuple[float, float]:
        return filtered_scores[index], scores[index]

    intervals_by_peak = {}
    for is_above_threshold, group in itertools.groupby(frame_indices, lambda row: filtered_scores[row] >= threshold):
        if is_above_threshold:
            indices = list(group)
            peak_index = max(indices, key=get_sort_key)
            intervals_by_peak[peak_index] = VideoInterval(times[indices[0]], times[indices[-1]], times[peak_index])
    intervals = tuple(intervals_by_peak[index] for index in sorted(intervals_by_peak, key=get_sort_key, reverse=True))
    best_index = max(frame_indices, key=get_sort_key)
    return ConceptPeaks(filtered_scores[best_index], times[best_index], intervals)


def _apply_median_filter(scores: list[float]) -> list[float]:
    """Suppress single-frame peaks with a window of three. At either end, the lower of the two scores is used."""
    medians = []
    for index in range(len(scores)):
        window = sorted(scores[max(index - 1, 0) : index + 2])
        medians.append(window[(len(window) - 1) // 2])
    return medians
