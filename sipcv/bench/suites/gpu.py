"""The GPU path compared with the CPU path: throughput including transfers and synchronisation, and agreement."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import sipcv
from sipcv import features
from sipcv._compute.gpu import get_gpu
from sipcv._compute.image_conversion import resize_to_area, to_grey
from sipcv.bench.context import PAPER_HEIGHT, PAPER_WIDTH, SuiteContext, make_mosaic
from sipcv.bench.suites.photos import DECODING_ONLY, decode_files
from sipcv.bench.timing import SIPCV, Measure, Tools
from sipcv.pipelines.photos.encoders.presets import PRESETS


def benchmark_gpu(context: SuiteContext) -> Iterator[Measure]:
    """Measure photos per second on both devices, and the differences between their results."""
    get_gpu()  # Fail before any work if there is none.
    image_count = 8 if context.smoke_test else 512
    grey_images = [make_mosaic([to_grey(photo)], PAPER_HEIGHT, PAPER_WIDTH) for photo in context.photos]
    resized_photos = [resize_to_area(photo, PRESETS["dense"].area) for photo in context.photos]
    extract_sipf = partial(features.extract_all, features.sipf, n_jobs=-1)
    tasks: dict[str, tuple[Any, list[Any]]] = {
        "oriented SIPF, 1024×680": (extract_sipf, _repeat_items(grey_images, image_count)),
        "default model, decoded photos": (sipcv.score, _repeat_items(resized_photos, 8 * image_count)),
        "default model, files": (sipcv.score, _repeat_items(context.files, 8 * image_count)),
    }
    for task, (function, items) in tasks.items():
        tools: Tools = {
            SIPCV: partial(function, items, device="cuda"),
            "sipcv on all cores": partial(function, items, device="cpu"),
        }
        if isinstance(items[0], str):
            tools[DECODING_ONLY] = partial(decode_files, items)
        for measure in context.time_tools(task, tools, len(items)):
            yield Measure(task, measure.tool, 1000 / measure.value, "photos/s")
    yield from _compare_features(grey_images)
    yield _compare_scores(resized_photos)


def _repeat_items(items: list[Any], length: int) -> list[Any]:
    return list(itertools.islice(itertools.cycle(items), length))


def _compare_features(images: list[NDArray[np.uint8]]) -> Iterator[Measure]:
    cpu_features = features.extract_all(features.sipf, images, device="cpu")
    gpu_features = features.extract_all(features.sipf, images, device="cuda")
    agreements: list[bool] = []
    cosines = []
    for (cpu_keypoints, cpu_descriptors), (gpu_keypoints, gpu_descriptors) in zip(
        cpu_features, gpu_features, strict=True
    ):
        common_count = min(len(cpu_keypoints), len(gpu_keypoints))
        surplus_count = abs(len(cpu_keypoints) - len(gpu_keypoints))
        dx = cpu_keypoints["x"][:common_count] - gpu_keypoints["x"][:common_count]
        dy = cpu_keypoints["y"][:common_count] - gpu_keypoints["y"][:common_count]
        is_close = np.hypot(dx, dy) < 0.01
        agreements += is_close.tolist() + [False] * surplus_count
        cosines += (cpu_descriptors[:common_count] * gpu_descriptors[:common_count]).sum(axis=1)[is_close].tolist()
    yield Measure("keypoints as on the CPU, in order", SIPCV, 100 * float(np.mean(agreements)), "%")
    yield Measure("descriptors at cosine 0.9999 or more", SIPCV, 100 * float(np.mean(np.array(cosines) >= 0.9999)), "%")


def _compare_scores(photos: list[NDArray[np.uint8]]) -> Measure:
    cpu_scores = np.array([row["flood"] or 0 for row in sipcv.score(photos, device="cpu")])
    gpu_scores = np.array([row["flood"] or 0 for row in sipcv.score(photos, device="cuda")])
    return Measure("largest difference in a score", SIPCV, float(np.abs(cpu_scores - gpu_scores).max()), "")
