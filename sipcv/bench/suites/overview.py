"""The default suite: the main operations on one thread, each compared with a baseline that a plain install has.

Photos are cropped or tiled to 1024×680, so that the task names and the duration do not depend on their size.
"""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image
from sklearn.cluster import MiniBatchKMeans

from sipcv import bow, features
from sipcv._compute.image_conversion import to_grey
from sipcv.bench.baselines.faiss_import import import_faiss
from sipcv.bench.baselines.opencv_client import OPENCV_SURF
from sipcv.bench.context import PAPER_HEIGHT, PAPER_WIDTH, SuiteContext, make_mosaic
from sipcv.bench.suites.bow import compute_inertia, sample_descriptors
from sipcv.bench.suites.features import make_orb_tasks
from sipcv.bench.suites.matching import collect_descriptors, match_with_numpy
from sipcv.bench.suites.sip import make_filter_tools
from sipcv.bench.timing import SIPCV, Measure, Tools
from sipcv.io.media.image import read_image

_PHOTO_COUNT = 4
_MIN_ROUNDS = 4
_MIN_SECONDS = 1.5
_SMALL_SIZE = 128
_DESCRIPTOR_COUNTS = 500, 2000, 10_000
_REDUCTION_FACTOR = 4
# The filter, its OpenCV function, the colour mode, the height and the width.
_FILTER_TASKS = (
    ("Gaussian, σ 2", "cv2.GaussianBlur", "grey", _SMALL_SIZE, _SMALL_SIZE),
    ("Gaussian, σ 2", "cv2.GaussianBlur", "grey", PAPER_HEIGHT, PAPER_WIDTH),
    ("Gaussian, σ 2", "cv2.GaussianBlur", "RGB", 3000, 4000),
    ("Sobel", "cv2.Sobel", "grey", PAPER_HEIGHT, PAPER_WIDTH),
    ("median", "cv2.medianBlur", "grey", PAPER_HEIGHT, PAPER_WIDTH),
    ("9×9", "cv2.filter2D", "grey", PAPER_HEIGHT, PAPER_WIDTH),
)
_logger = logging.getLogger("sipcv")


def benchmark_overview(context: SuiteContext) -> Iterator[Measure]:
    """Time each operation. Times are per image, or per call for matching and k-means."""
    images = [make_mosaic([to_grey(photo)], PAPER_HEIGHT, PAPER_WIDTH) for photo in context.photos]
    for subject, measures in (
        ("SIFT", _time_sift(context, images[:_PHOTO_COUNT])),
        ("SURF", _time_surf(context, images[:_PHOTO_COUNT])),
        ("matching", _time_matching(context, images)),
        ("filters", _time_filters(context)),
        ("k-means", _time_kmeans(context, images)),
        ("JPEG decoding", _time_reading(context)),
    ):
        _logger.info("Timing %s.", subject)
        yield from measures


def _time_task(context: SuiteContext, task: str, tools: Tools, item_count: int = 1) -> list[Measure]:
    return context.time_tools(task, tools, item_count, _MIN_ROUNDS, _MIN_SECONDS)


def _make_loop(function: Callable[[Any], object], items: list[Any]) -> Callable[[], None]:
    def process_items() -> None:
        for item in items:
            function(item)

    return process_items


def _time_sift(context: SuiteContext, images: list[NDArray[np.uint8]]) -> Iterator[Measure]:
    opencv_sift = partial(cv2.SIFT.create().detectAndCompute, mask=None)
    for height, width in (_SMALL_SIZE, _SMALL_SIZE), (PAPER_HEIGHT, PAPER_WIDTH):
        crops = [make_mosaic([image], height, width) for image in images]
        tools: Tools = {SIPCV: _make_loop(features.sift, crops), "OpenCV SIFT": _make_loop(opencv_sift, crops)}
        yield from _time_task(context, f"SIFT, {width}×{height}", tools, len(crops))


def _time_surf(context: SuiteContext, images: list[NDArray[np.uint8]]) -> Iterator[Measure]:
    for task, tools in make_orb_tasks(images).items():
        yield from _time_task(context, task, tools, len(images))

    client = context.opencv_client
    if client:
        images = images[:2]  # OpenCV's SURF takes most of a second per photo.
        client.send_images(images)
        tools = {
            SIPCV: _make_loop(features.surf, images),
            OPENCV_SURF: partial(client.call_method, "detect_and_describe", upright=False),
        }
        yield from _time_task(context, "SURF, all keypoints", tools, len(images))


def _time_matching(context: SuiteContext, images: list[NDArray[np.uint8]]) -> Iterator[Measure]:
    counts = _DESCRIPTOR_COUNTS[:1] if context.smoke_test else _DESCRIPTOR_COUNTS
    faiss = import_faiss()
    for name, extract in ("SIFT", features.sift), ("SURF", features.surf):
        query = collect_descriptors(extract, images, counts[-1])
        train = collect_descriptors(extract, images, counts[-1], start_angle=30, scale=0.8)
        for count in counts:
            tools: Tools = {
                SIPCV: partial(features.match, query[:count], train[:count]),
                "NumPy matrix product": partial(match_with_numpy, query[:count], train[:count]),
            }
            if faiss:
                tools["faiss"] = partial(faiss.knn, query[:count], train[:count], 2)
            yield from _time_task(context, f"match {name}, {count:,} × {count:,}", tools)


def _time_filters(context: SuiteContext) -> Iterator[Measure]:
    for name, baseline_name, colour_mode, height, width in _FILTER_TASKS[: 1 if context.smoke_test else None]:
        rgb = make_mosaic(context.photos, height, width)
        filter_tools = make_filter_tools(rgb if colour_mode == "RGB" else to_grey(rgb))[name]
        tools = {tool.replace("OpenCV", baseline_name): function for tool, function in filter_tools.items()}
        yield from _time_task(context, f"{name}, {colour_mode} {width}×{height}", tools)


def _time_kmeans(context: SuiteContext, images: list[NDArray[np.uint8]]) -> Iterator[Measure]:
    """Compare with `MiniBatchKMeans` only: `KMeans`, which the words suite times, is several times slower."""
    sample_count = 4000 if context.smoke_test else 200_000
    word_count = 20 if context.smoke_test else 500
    samples = sample_descriptors(images, sample_count)
    estimators = {SIPCV: bow.WordHistogram(word_count), "MiniBatchKMeans": MiniBatchKMeans(word_count, random_state=0)}
    task = f"k-means, {word_count} words from {sample_count:,}"
    tools: Tools = {tool: partial(estimator.fit, samples) for tool, estimator in estimators.items()}
    yield from context.time_tools(task, tools, min_rounds=3)
    for tool, estimator in estimators.items():
        yield Measure(task, tool, compute_inertia(samples, estimator.cluster_centers_), "inertia")


def _time_reading(context: SuiteContext) -> Iterator[Measure]:
    files = _prepare_progressive_files(context)
    areas = {}
    for file in files:
        with Image.open(file) as image:
            areas[file] = image.width * image.height // _REDUCTION_FACTOR**2

    def read_reduced(file: str, approximate: bool) -> object:
        return read_image(file, areas[file], approximate=approximate)

    reduced_task = f"read progressive JPEG, 1/{_REDUCTION_FACTOR} size"
    for task, read_file, factor, imread_flags in (
        ("read progressive JPEG", read_image, 1, cv2.IMREAD_COLOR),
        (reduced_task, partial(read_reduced, approximate=False), _REDUCTION_FACTOR, cv2.IMREAD_REDUCED_COLOR_4),
        (
            f"{reduced_task}, approximate",
            partial(read_reduced, approximate=True),
            _REDUCTION_FACTOR,
            cv2.IMREAD_REDUCED_COLOR_4,
        ),
    ):
        tools: Tools = {
            SIPCV: _make_loop(read_file, files),
            "cv2.imread": _make_loop(partial(cv2.imread, flags=imread_flags), files),
            "Pillow": _make_loop(partial(_read_with_pillow, factor=factor), files),
            "simplejpeg": _make_loop(partial(_read_with_simplejpeg, factor=factor), files),
        }
        yield from _time_task(context, task, tools, len(files))


def _prepare_progressive_files(context: SuiteContext) -> list[str]:
    """Return the input files that are progressive JPEGs or, if there are none, copies encoded as social media do."""
    files = list(filter(_is_progressive_jpeg, context.files))
    if files:
        return files[:_PHOTO_COUNT]
    for index, photo in enumerate(context.photos[:_PHOTO_COUNT]):
        file = str(context.temporary_directory / f"progressive {index}.jpg")
        Image.fromarray(make_mosaic([photo], PAPER_HEIGHT, PAPER_WIDTH)).save(file, quality=85, progressive=True)
        files.append(file)
    return files


def _is_progressive_jpeg(file: str) -> bool:
    """Return whether ``file`` is a progressive JPEG that the baselines can read, unlike one in a zip archive."""
    try:
        with Image.open(file) as image:
            if not image.info.get("progressive"):
                return False
        _read_with_simplejpeg(file, _REDUCTION_FACTOR)
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
    return True


def _read_with_pillow(file: str, factor: int) -> NDArray[np.uint8]:
    with Image.open(file) as image:
        image.draft(None, (max(image.width // factor, 1), max(image.height // factor, 1)))
        return np.asarray(image)


def _read_with_simplejpeg(file: str, factor: int) -> NDArray[np.uint8]:
    with open(file, "rb") as stream:
        data = stream.read()
    height, width, *_ = simplejpeg.decode_jpeg_header(data)
    return np.asarray(simplejpeg.decode_jpeg(data, min_height=height // factor, min_width=width // factor))
