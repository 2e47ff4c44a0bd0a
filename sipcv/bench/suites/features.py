"""SURF and SIPF on one thread, by stage and by image size, compared with each installed baseline."""

import importlib
import importlib.util
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from sipcv import features
from sipcv._compute.image_conversion import to_grey
from sipcv.bench.baselines.opencv_client import OPENCV_SURF, OpenCVClient
from sipcv.bench.context import SuiteContext, make_mosaic
from sipcv.bench.timing import SIPCV, Measure, Tools
from sipcv.bow import Descriptors
from sipcv.features._surf.cpu import find_keypoints
from sipcv.features._surf.integral import compute_integral_image
from sipcv.features._surf.options import SurfOptions
from sipcv.features.keypoints import Features
from sipcv.opencv import SURF_create

_ORIENTATION_MODES = {"upright": True, "oriented": False}
_IMAGE_SHAPES = ((64, 64), (128, 128), (255, 383), (1000, 1000), (3000, 4000), (6000, 8400))
_MAX_BASELINE_PIXELS = 12_000_000
_KEYPOINT_LIMITS = 500, 2000


def benchmark_stages(context: SuiteContext) -> Iterator[Measure]:
    """Time detection, description, and both together. Times are per photo."""
    images = [to_grey(photo) for photo in context.photos]
    client = context.opencv_client
    if client:
        client.send_images(images)

    for mode, upright in _ORIENTATION_MODES.items():
        tools: Tools = {
            SIPCV: partial(_process_images, _detect_keypoints, images, upright=upright),
            **_make_opencv_tools(client, "detect_keypoints", upright),
        }
        yield from context.time_tools(f"detect, {mode}", tools, len(images), warm_up=_omit_opencv(tools))

        keypoint_sets = [features.surf(image, upright=upright)[0] for image in images]
        tools = {
            SIPCV: partial(_describe_images, features.surf, images, keypoint_sets, upright),
            "sipcv SIPF": partial(_describe_images, features.sipf, images, keypoint_sets, upright),
            **_make_opencv_tools(client, "describe_keypoints", upright),
        }
        yield from context.time_tools(f"describe, {mode}", tools, len(images), warm_up=_omit_opencv(tools))

        tools = _make_extractor_tools(images, upright) | _make_opencv_tools(client, "detect_and_describe", upright)
        if not upright:
            tools |= _make_mahotas_tools(images)
        yield from context.time_tools(f"SURF, {mode}", tools, len(images), min_rounds=4, warm_up=_omit_opencv(tools))

    for task, tools in make_orb_tasks(images).items():
        yield from context.time_tools(task, tools, len(images), min_rounds=4)


def make_orb_tasks(images: list[NDArray[np.uint8]]) -> dict[str, Tools]:
    """Return tasks in which oriented SURF and ORB detect and describe equally many keypoints in each image."""
    available_counts = [len(features.surf(image)[0]) for image in images]
    tasks: dict[str, Tools] = {}
    for limit in _KEYPOINT_LIMITS:
        surf_calls = []
        orb_calls = []
        for image, available_count in zip(images, available_counts, strict=True):
            orb = cv2.ORB.create(max(min(limit, available_count), 1))
            # ORB returns fewer keypoints than requested if a pyramid level has too few corners.
            keypoint_count = max(len(orb.detect(image)), 1)
            surf_calls.append(partial(features.surf, image, max_keypoints=keypoint_count))
            orb_calls.append(partial(orb.detectAndCompute, image, None))
        tasks[f"SURF, {limit:,} keypoints"] = {
            SIPCV: partial(_call_functions, surf_calls),
            "OpenCV ORB": partial(_call_functions, orb_calls),
        }
    return tasks


def _call_functions(functions: Sequence[Callable[[], object]]) -> list[object]:
    return [function() for function in functions]


def benchmark_image_sizes(context: SuiteContext) -> Iterator[Measure]:
    """Time every entry point on each image size, and on a smooth and a noise image. Times are per megapixel."""
    photos = [to_grey(photo) for photo in context.photos]
    for height, width in _IMAGE_SHAPES[: 2 if context.smoke_test else None]:
        image_count = len(photos) if height * width <= 1e6 else 1
        images = [make_mosaic(photos[index:] + photos[:index], height, width) for index in range(image_count)]
        yield from _time_entry_points(context, f"SURF {width}×{height}", images)

    shape = (99, 101) if context.smoke_test else (767, 1023)
    smooth = to_grey(cv2.GaussianBlur(make_mosaic(photos, *shape), (0, 0), 6))
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    yield from _time_entry_points(context, "smooth", [smooth])
    yield from _time_entry_points(context, "noise", [noise])


def _time_entry_points(context: SuiteContext, description: str, images: list[NDArray[np.uint8]]) -> Iterator[Measure]:
    pixel_count = images[0].size
    client = context.opencv_client if pixel_count <= _MAX_BASELINE_PIXELS else None
    if client:
        client.send_images(images)

    for mode, upright in _ORIENTATION_MODES.items():
        tools: Tools = {
            **_make_extractor_tools(images, upright),
            "sipcv Descriptors": partial(Descriptors("surf", options={"upright": upright}).transform, images),
            "sipcv, two threads": partial(_process_images, features.surf, images, upright=upright, n_jobs=2),
            "integral image alone": partial(_process_images, compute_integral_image, images),
            **_make_opencv_tools(client, "detect_and_describe", upright),
        }
        megapixels = len(images) * pixel_count / 1e6
        for measure in context.time_tools(f"{description}, {mode}", tools, megapixels, warm_up=_omit_opencv(tools)):
            yield measure._replace(unit="ms/MP")


def _make_extractor_tools(images: list[NDArray[np.uint8]], upright: bool) -> Tools:
    return {
        SIPCV: partial(_process_images, features.surf, images, upright=upright),
        "sipcv SIPF": partial(_process_images, features.sipf, images, upright=upright),
        "sipcv SURF_create": partial(_process_images, SURF_create(upright=upright).detectAndCompute, images),
    }


def _make_opencv_tools(client: OpenCVClient | None, method_name: str, upright: bool) -> Tools:
    return {OPENCV_SURF: partial(client.call_method, method_name, upright=upright)} if client else {}


def _omit_opencv(tools: Tools) -> list[Callable[[], object]]:
    """Return the functions that need a warm-up. OpenCV's SURF compiles nothing, and takes seconds per round."""
    return [function for tool, function in tools.items() if tool != OPENCV_SURF]


def _make_mahotas_tools(images: list[NDArray[np.uint8]]) -> Tools:
    if importlib.util.find_spec("mahotas") is None:
        logging.getLogger("sipcv").info("mahotas is not installed, so that baseline is skipped.")
        return {}
    surf = importlib.import_module("mahotas.features.surf").surf
    return {"mahotas, its defaults": partial(_process_images, surf, images)}


def _process_images(function: Callable[..., object], images: list[NDArray[np.uint8]], **options: Any) -> None:
    for image in images:
        function(image, **options)


def _detect_keypoints(image: NDArray[np.uint8], upright: bool) -> None:
    find_keypoints(compute_integral_image(image), SurfOptions(100, 4, 3, upright))


def _describe_images(
    extractor: Callable[..., Features], images: list[NDArray[np.uint8]], keypoint_sets: list[Any], upright: bool
) -> None:
    for image, keypoints in zip(images, keypoint_sets, strict=True):
        extractor(image, upright=upright, keypoints=keypoints)
