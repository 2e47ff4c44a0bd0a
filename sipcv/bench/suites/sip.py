"""Squiral conversion, correlation, filters and pyramids, compared with NumPy, SciPy and OpenCV."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from sipcv import features, sip
from sipcv._compute.image_conversion import to_grey
from sipcv.bench.context import PAPER_HEIGHT, PAPER_WIDTH, SuiteContext, make_mosaic
from sipcv.bench.timing import SIPCV, Measure, Tools

_FILTER_IMAGE_SIZES = ((PAPER_HEIGHT, PAPER_WIDTH), (128, 128), (3000, 4000))
# Not separable, and normalised so that the results do not saturate.
_KERNELS = {size: np.random.default_rng(0).dirichlet(np.ones(size * size)).reshape(size, size) for size in (3, 9)}


def benchmark_spiral_operations(context: SuiteContext) -> Iterator[Measure]:
    """Time conversion to and from the spiral layout, correlation, and dense SIPF in both layouts."""
    grey_photos = [to_grey(photo) for photo in context.photos]
    for size in (81,) if context.smoke_test else (729, 2187):
        grey = make_mosaic(grey_photos, size, size)
        rgb = make_mosaic(context.photos, size, size)
        for pixel_type, image in (("uint8", grey), ("float32", grey.astype(np.float32)), ("RGB", rgb)):
            yield from _time_conversion(context, image, f"{size}² {pixel_type}")
        for kernel_size in (3, 7):
            description = f"{kernel_size}×{kernel_size} on {size}²"
            yield from _time_correlation(context, grey.astype(np.float32), kernel_size, description, tiled=False)

    photo = make_mosaic(grey_photos, PAPER_HEIGHT, PAPER_WIDTH)
    yield from _time_correlation(context, photo.astype(np.float32), 3, "3×3 on 1024×680 in tiles", tiled=True)
    for cell_size in (3, 9):
        tools: Tools = {
            SIPCV: partial(features.dense_sipf, photo, cell_size, layout="rows"),
            "sipcv, spiral layout": partial(features.dense_sipf, photo, cell_size, layout="spiral"),
        }
        yield from context.time_tools(f"dense SIPF, 1024×680, cell {cell_size}", tools)


def _time_conversion(context: SuiteContext, image: NDArray[Any], description: str) -> Iterator[Measure]:
    size = len(image)
    spiral = sip.to_spiral(image)
    row_major = image.reshape(spiral.shape)
    forward_indices = sip.to_spiral(np.arange(size * size).reshape(size, size))
    inverse_indices = np.argsort(forward_indices)
    for task, convert, source, indices in (
        ("to_spiral", partial(sip.to_spiral, image), row_major, forward_indices),
        ("from_spiral", partial(sip.from_spiral, spiral), spiral, inverse_indices),
    ):
        tools: Tools = {
            SIPCV: convert,
            "NumPy a[table]": partial(source.__getitem__, indices),
            "NumPy take": partial(source.take, indices, 0),
        }
        yield from context.time_tools(f"{task} {description}", tools)


def _time_correlation(
    context: SuiteContext, image: NDArray[np.float32], kernel_size: int, description: str, tiled: bool
) -> Iterator[Measure]:
    kernel = np.random.default_rng(0).random((kernel_size, kernel_size), np.float32)
    to_layout = sip.to_tiles if tiled else sip.to_spiral
    from_layout = sip.from_tiles if tiled else sip.from_spiral
    spiral = to_layout(image)
    baselines: Tools = {
        "SciPy": lambda: ndimage.correlate(image, kernel, mode="constant"),
        "cv2.filter2D": lambda: cv2.filter2D(image, -1, kernel, borderType=cv2.BORDER_CONSTANT),
    }
    tools: Tools = {SIPCV: lambda: sip.correlate(spiral, kernel, tiled=tiled)}
    yield from context.time_tools(f"correlate {description}", tools | baselines)
    tools = {SIPCV: lambda: from_layout(sip.correlate(to_layout(image), kernel, tiled=tiled), image.shape)}
    yield from context.time_tools(f"correlate {description}, with conversion", tools | baselines)


def benchmark_filters(context: SuiteContext) -> Iterator[Measure]:
    """Time filters from a uint8 array to new arrays, both conversions included, against the plain OpenCV calls."""
    for height, width in ((81, 81),) if context.smoke_test else _FILTER_IMAGE_SIZES:
        rgb = make_mosaic(context.photos, height, width)
        for colour_mode, image in (("grey", to_grey(rgb)), ("RGB", rgb)):
            for name, tools in make_filter_tools(image).items():
                yield from context.time_tools(f"{name}, {colour_mode} {width}×{height}", tools, min_seconds=0.2)


def make_filter_tools(image: NDArray[np.uint8]) -> dict[str, Tools]:
    """Return, for each filter's name, the functions that apply it to ``image``."""
    filters: dict[str, tuple[Callable[..., Any], Callable[..., object]]] = {
        "Gaussian, σ 2": (partial(sip.gaussian, sigma=2), partial(cv2.GaussianBlur, ksize=(0, 0), sigmaX=2)),
        "Sobel": (sip.sobel, _compute_opencv_sobel),
        "box of 3": (partial(sip.box_means, size=3), partial(cv2.blur, ksize=(3, 3))),
        "box of 9": (partial(sip.box_means, size=9), partial(cv2.blur, ksize=(9, 9))),
        **{
            f"{size}×{size}": (
                partial(sip.correlate, kernel=kernel, dtype=np.uint8),
                partial(cv2.filter2D, ddepth=-1, kernel=kernel),
            )
            for size, kernel in _KERNELS.items()
        },
        "Laplacian": (sip.laplacian, partial(cv2.Laplacian, ddepth=cv2.CV_16S)),
        "median": (sip.median, partial(cv2.medianBlur, ksize=3)),
        "maximum": (sip.maximum, partial(cv2.dilate, kernel=np.ones((3, 3), np.uint8))),
        "pyramid": (lambda spiral: sip.pyramid(spiral)[1:], _build_opencv_pyramid),
        "five filters and a pyramid": (_run_sipcv_chain, _run_opencv_chain),
    }
    tools_by_filter = {}
    for name, (sipcv_filter, opencv_filter) in filters.items():
        tools: Tools = {SIPCV: partial(_filter_array, sipcv_filter, image), "OpenCV": partial(opencv_filter, image)}
        if name == "Sobel":  # Page faults in newly allocated outputs can dominate OpenCV's time.
            outputs = list(np.empty((2, *image.shape), np.int16))
            tools["OpenCV, preallocated"] = partial(_compute_opencv_sobel, image, outputs)
        tools_by_filter[name] = tools
    return tools_by_filter


def _filter_array(apply_filter: Callable[..., Any], image: NDArray[np.uint8]) -> list[NDArray[Any]]:
    """Convert every result to an array, which also runs any deferred filter."""
    results = apply_filter(sip.SpiralImage.from_array(image))
    return [result.to_array() for result in ([results] if isinstance(results, sip.SpiralImage) else results)]


def _run_sipcv_chain(image: sip.SpiralImage) -> list[sip.SpiralImage]:
    image = sip.median(image)
    image = sip.gaussian(image, 2)
    image = sip.correlate(image, _KERNELS[3], dtype=np.uint8)
    image = sip.box_means(image, 9)
    return [*sip.pyramid(image), *sip.sobel(image)]


def _run_opencv_chain(image: NDArray[Any]) -> list[NDArray[Any]]:
    image = cv2.medianBlur(image, 3)
    image = cv2.GaussianBlur(image, (0, 0), 2)
    image = cv2.filter2D(image, -1, _KERNELS[3])
    image = cv2.blur(image, (9, 9))
    return [*_build_opencv_pyramid(image), *_compute_opencv_sobel(image)]


def _compute_opencv_sobel(image: NDArray[Any], outputs: Sequence[Any] = (None, None)) -> list[NDArray[Any]]:
    return [cv2.Sobel(image, cv2.CV_16S, dx, 1 - dx, outputs[dx]) for dx in (0, 1)]


def _build_opencv_pyramid(image: NDArray[Any]) -> list[NDArray[Any]]:
    """Average 3×3 blocks repeatedly. An exact integer factor selects OpenCV's fast path."""
    levels = [image]
    while min(levels[-1].shape[:2]) >= 3:
        levels.append(cv2.resize(levels[-1], None, fx=1 / 3, fy=1 / 3, interpolation=cv2.INTER_AREA))
    return levels
