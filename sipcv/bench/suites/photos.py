"""Photo scoring as a command and as a function, compared with two baseline classifiers and with decoding alone.

The times of the `sipcv score` command include process start-up, and those of the baselines do not.
"""

import itertools
import logging
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

import sipcv
from sipcv._compute.image_conversion import to_rgb
from sipcv._compute.threads import get_thread_count, map_in_threads
from sipcv.bench.baselines.mobilenet import MOBILENET, MobileNetBaseline
from sipcv.bench.baselines.opencv_client import OpenCVClient
from sipcv.bench.context import PAPER_HEIGHT, PAPER_WIDTH, SuiteContext
from sipcv.bench.timing import SIPCV, Measure, Tools
from sipcv.bow.metrics import average_precision, false_alarm_rate
from sipcv.errors import MissingExtra
from sipcv.io.media.image import compute_reduction_factor
from sipcv.pipelines.photos.encoders.presets import PRESETS
from sipcv.pipelines.photos.training.dataset import PhotoDataset, read_labels

OPENCV_PIPELINE = "OpenCV + scikit-learn"
DECODING_ONLY = "reduced decoding alone"
SIPCV_CLASSICAL = "sipcv --model classical"

_MAX_PHOTOS = 2000
_MAX_TOTAL_PIXELS = 2.4e9
_BASELINE_STRIDE = 5  # The OpenCV pipeline is slow, so the files suite gives it every fifth file.
_FEED_PHOTO_COUNT = 3000
_FEED_PREVALENCE = 0.03
_WARM_UP_FILE_COUNT = 300
_logger = logging.getLogger("sipcv")


class _FileFormat(NamedTuple):
    size: tuple[int, int]
    suffix: str
    save_options: dict[str, Any]
    file_count: int


_FILE_FORMATS = {
    "JPEG 97×64": _FileFormat((97, 64), ".jpg", {"quality": 85}, 2000),
    "progressive JPEG 1023×681": _FileFormat((1023, 681), ".jpg", {"quality": 85, "progressive": True}, 500),
    "PNG 1023×681": _FileFormat((1023, 681), ".png", {}, 300),
    "JPEG 12 MP": _FileFormat((4032, 3024), ".jpg", {"quality": 90}, 600),
    "JPEG 50 MP": _FileFormat((8160, 6120), ".jpg", {"quality": 90}, 50),
}


def benchmark_scoring(context: SuiteContext) -> Iterator[Measure]:
    """Time scoring a directory with each model, and the start-up of the command."""
    mean_pixel_count = np.mean([photo.size / 3 for photo in context.photos])
    file_count = 20 if context.smoke_test else min(_MAX_PHOTOS, int(_MAX_TOTAL_PIXELS / mean_pixel_count))
    directory = context.temporary_directory / "copies"
    files = _replicate_files(context.files, file_count, directory)
    tools = _make_scoring_tools(directory, files) | {
        SIPCV_CLASSICAL: partial(_run_command, "score", str(directory), "--model", "classical"),
        "sipcv --model sift": partial(_run_command, "score", str(directory), "--model", "sift"),
        "sipcv, one thread": partial(_run_command, "score", str(directory), "--jobs", "1"),
    }
    client = context.opencv_client
    if client:
        if context.labels:
            yield from _compare_classical_rankings(context, client)
        else:
            _logger.info("Without `labels`, the baseline is fitted to arbitrary labels and only its speed is measured.")
            _fit_to_arbitrary_labels(client, files[:100])
        tools[OPENCV_PIPELINE] = partial(_score_with_opencv, client, files)
    task = f"score {file_count:,} photos on {get_thread_count(-1)} cores"
    yield from context.time_tools(task, tools, warm_up=_make_warm_up(files, "default", "classical", "sift"))

    for task, arguments in {"one photo, new process": ["score", files[0]], "--help": ["--help"]}.items():
        yield from context.time_tools(task, {SIPCV: partial(_run_command, *arguments)}, min_rounds=5)


def _compare_classical_rankings(context: SuiteContext, client: OpenCVClient) -> Iterator[Measure]:
    """Fit the OpenCV pipeline, and yield its average precision and the classical model's on the test split."""
    train, test = _read_splits(context)
    client.call_method("fit_pipeline", files=train.files.tolist(), labels=train.labels[context.target].tolist())
    scores_by_tool = {
        SIPCV_CLASSICAL: [row.get(context.target) or 0 for row in sipcv.score(test.files.tolist(), "classical")],
        OPENCV_PIPELINE: _score_with_opencv(client, test.files.tolist()),
    }
    labels = test.labels[context.target]
    for tool, scores in scores_by_tool.items():
        yield Measure(f"{context.target}, test split", tool, average_precision(labels, scores), "AP")


def benchmark_file_formats(context: SuiteContext) -> Iterator[Measure]:
    """Time scoring the same photos in other formats and sizes. Times are per file."""
    client = context.opencv_client
    if client:
        _fit_to_arbitrary_labels(client, context.files)
    for task, file_format in list(_FILE_FORMATS.items())[: 2 if context.smoke_test else None]:
        sources = []
        for index, photo in enumerate(context.photos[:4]):
            source = str(context.temporary_directory / f"{task} {index}{file_format.suffix}")
            Image.fromarray(photo).resize(file_format.size).save(source, **file_format.save_options)
            sources.append(source)
        directory = context.temporary_directory / task
        files = _replicate_files(sources, 4 if context.smoke_test else file_format.file_count, directory)
        baseline_files = files[::_BASELINE_STRIDE]

        tools = _make_scoring_tools(directory, files)
        if client:
            tools[OPENCV_PIPELINE] = partial(_score_with_opencv, client, baseline_files)
        for measure in context.time_tools(task, tools, len(files)):
            if measure.tool == OPENCV_PIPELINE:
                measure = _scale_measure(measure, len(files) / len(baseline_files))
            yield measure
        shutil.rmtree(directory)


def _scale_measure(measure: Measure, factor: float) -> Measure:
    return measure._replace(
        value=measure.value * factor,
        low=measure.low and measure.low * factor,
        high=measure.high and measure.high * factor,
    )


def benchmark_feed(context: SuiteContext) -> Iterator[Measure]:
    """Measure ranking and speed on a feed with few floods. ``context.target`` is assumed to label floods."""
    train, test = _read_splits(context)
    mobilenet = _create_mobilenet(context)
    rows_by_tool = {SIPCV: sipcv.score(test.files), SIPCV_CLASSICAL: sipcv.score(test.files, "classical")}
    is_scored = np.array([row["status"] == "ok" for row in rows_by_tool[SIPCV]])
    files = test.files[is_scored]
    is_flood = test.labels[context.target][is_scored] > 0
    scores_by_tool = {}
    for tool, rows in rows_by_tool.items():
        scores_by_tool[tool] = np.array([row["flood"] for row in rows], float)[is_scored]
    train_labels = train.labels[context.target]
    if mobilenet:
        mobilenet.fit(train.files.tolist(), train_labels)
        scores_by_tool[MOBILENET] = mobilenet.score_files(files.tolist())
    if context.opencv_client:
        context.opencv_client.call_method("fit_pipeline", files=train.files.tolist(), labels=train_labels.tolist())
        scores_by_tool[OPENCV_PIPELINE] = np.array(_score_with_opencv(context.opencv_client, files.tolist()))

    for tool, scores in scores_by_tool.items():
        precision = average_precision(is_flood, scores, _FEED_PREVALENCE)
        yield Measure(f"ranking at {_FEED_PREVALENCE:.0%}", tool, precision, "AP")
        yield Measure("false alarms at 80% recall", tool, 100 * false_alarm_rate(is_flood, scores), "%")
    yield from _time_feeds(context, files[is_flood], files[~is_flood], mobilenet)


def benchmark_posted_files(context: SuiteContext) -> Iterator[Measure]:
    """Time scoring copies of all photos of a directory, in the formats and sizes in which they were posted."""
    rows = sipcv.score(context.photo_directory or context.files, "classical")
    sources = [row["file"] for row in rows if row["status"] == "ok" and cv2.haveImageReader(row["file"])]
    directory = context.temporary_directory / "posted"
    files = _replicate_files(sources, 20 if context.smoke_test else _FEED_PHOTO_COUNT, directory)
    tools: Tools = {SIPCV: partial(_run_command, "score", str(directory))}
    mobilenet = _create_mobilenet(context)
    if mobilenet:
        mobilenet.fit(files[:10], np.arange(10) % 2)  # Only its speed is measured.
        tools[MOBILENET] = partial(mobilenet.score_files, files, cv2.IMREAD_REDUCED_COLOR_4)
    warm_up = _make_warm_up(files, "default")
    yield from context.time_tools(f"{len(files):,} photos as posted", tools, min_rounds=3, warm_up=warm_up)


def _create_mobilenet(context: SuiteContext) -> MobileNetBaseline | None:
    try:
        return MobileNetBaseline(context.temporary_directory)
    except (MissingExtra, ValueError) as error:
        _logger.warning("The %s is skipped. %s", MOBILENET, error)
        return None


def _time_feeds(
    context: SuiteContext, flood_files: NDArray[Any], other_files: NDArray[Any], mobilenet: MobileNetBaseline | None
) -> Iterator[Measure]:
    photo_count = 20 if context.smoke_test else _FEED_PHOTO_COUNT
    rng = np.random.default_rng(0)
    for description, prevalence in ((f"{_FEED_PREVALENCE:.0%} floods", _FEED_PREVALENCE), ("all floods", 1)):
        flood_count = round(prevalence * photo_count)
        sources = [*np.resize(rng.permutation(flood_files), flood_count)]
        sources += [*np.resize(rng.permutation(other_files), photo_count - flood_count)]
        directory = context.temporary_directory / description
        files = _write_resized_copies(rng.permutation(sources).tolist(), directory)

        tools: Tools = {SIPCV: partial(_run_command, "score", str(directory))}
        if mobilenet:
            tools[MOBILENET] = partial(mobilenet.score_files, files, cv2.IMREAD_REDUCED_COLOR_4)
        if prevalence == _FEED_PREVALENCE:  # The time of the classical tools does not depend on the prevalence.
            tools[SIPCV_CLASSICAL] = partial(_run_command, "score", str(directory), "--model", "classical")
            if context.opencv_client:
                tools[OPENCV_PIPELINE] = partial(_score_with_opencv, context.opencv_client, files)
        warm_up = _make_warm_up(files, "default", "classical")
        yield from context.time_tools(f"{photo_count:,} photos, {description}", tools, warm_up=warm_up)


def _write_resized_copies(sources: list[str], output_directory: Path) -> list[str]:
    """Write each source as a JPEG file of the paper's size, and return the paths."""

    def write_copy(index: int) -> str:
        path = output_directory / f"{index}.jpg"
        image = Image.fromarray(to_rgb(sipcv.read_image(sources[index])))
        image.resize((PAPER_WIDTH, PAPER_HEIGHT), Image.Resampling.BICUBIC).save(path, quality=90)
        return str(path)

    output_directory.mkdir()
    return list(map_in_threads(write_copy, range(len(sources)), -1))


def _replicate_files(sources: list[str], file_count: int, output_directory: Path) -> list[str]:
    """Write ``file_count`` copies, cycling through ``sources``, and return the paths."""
    output_directory.mkdir()
    files = []
    for index, source in enumerate(itertools.islice(itertools.cycle(sources), file_count)):
        files.append(str(shutil.copy(source, output_directory / f"{index}{Path(source).suffix}")))
    return files


def _read_splits(context: SuiteContext) -> tuple[PhotoDataset, PhotoDataset]:
    train = read_labels(context.labels, [context.target], "train", "train")
    test = read_labels(context.labels, [context.target], "test", "test")
    return train, test


def _make_scoring_tools(directory: Path, files: list[str]) -> Tools:
    return {
        SIPCV: partial(_run_command, "score", str(directory)),
        "sipcv.score()": partial(sipcv.score, directory),
        DECODING_ONLY: partial(decode_files, files),
    }


def _make_warm_up(files: list[str], *model_names: str) -> list[Callable[[], object]]:
    """Return calls that compile and load each model's kernels. Fitting has already warmed up the baselines."""
    return [partial(sipcv.score, files[:_WARM_UP_FILE_COUNT], name) for name in model_names]


def _fit_to_arbitrary_labels(client: OpenCVClient, files: list[str]) -> None:
    client.call_method("fit_pipeline", files=files, labels=[index % 2 for index in range(len(files))])


def _score_with_opencv(client: OpenCVClient, files: list[str]) -> list[float]:
    return client.call_method("score_files", files=files, thread_count=get_thread_count(-1))


def _run_command(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "sipcv", *arguments], check=True, capture_output=True)


def decode_files(files: list[str]) -> None:
    """Decode ``files`` on all cores at the reduced size that scoring uses: a lower bound on the time to score them."""
    list(map_in_threads(_decode_file, files, -1))


def _decode_file(file: str) -> None:
    with Image.open(file) as image:
        factor = compute_reduction_factor(*image.size, PRESETS["dense"].area)
        image.draft(None, (image.width // factor, image.height // factor))
        image.load()
