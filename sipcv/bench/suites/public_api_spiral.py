"""Tasks of the `others` suite for `sipcv.sip`, each on a small and a large input."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sipcv import sip
from sipcv._compute.image_conversion import to_grey
from sipcv.bench.context import SuiteContext, make_mosaic
from sipcv.bench.timing import SIPCV, Tools
from sipcv.sip.addressing import get_layer_addresses, get_layer_offsets

_LOOKUP_TABLE = "a NumPy table"
_OPENCV = "OpenCV"
_TABLE_LAYER = 7
_TABLE_CENTRE = 3**_TABLE_LAYER // 2


def make_spiral_tasks(context: SuiteContext) -> Iterator[dict[str, Tools]]:
    """Yield the tasks of one input at a time."""
    grey_photos = [to_grey(photo) for photo in context.photos]
    for address_count in (50,) if context.smoke_test else (50, 30_000):
        yield _make_arithmetic_tasks(address_count)
    for height, width in ((150, 210),) if context.smoke_test else ((150, 210), (1500, 2100)):
        grey = make_mosaic(grey_photos, height, width)
        yield _make_filter_tasks(grey)
        yield _make_layout_tasks(grey)


def _make_arithmetic_tasks(address_count: int) -> dict[str, Tools]:
    address_table = get_layer_addresses(_TABLE_LAYER)
    offset_table = get_layer_offsets(_TABLE_LAYER) - _TABLE_CENTRE
    first, second = np.random.default_rng(0).integers(0, 9**6, (2, address_count))
    labels = sip.to_base9(first)

    def get_offsets(addresses: NDArray[np.int64]) -> NDArray[np.int64]:
        return offset_table.take(addresses, 0)

    def get_addresses(offsets: NDArray[np.int64]) -> NDArray[np.int64]:
        return address_table[offsets[..., 0] + _TABLE_CENTRE, offsets[..., 1] + _TABLE_CENTRE]

    tasks: dict[str, Tools] = {
        "negate": {SIPCV: partial(sip.negate, first), _LOOKUP_TABLE: lambda: get_addresses(-get_offsets(first))},
        "subtract": {
            SIPCV: partial(sip.subtract, first, second),
            _LOOKUP_TABLE: lambda: get_addresses(get_offsets(first) - get_offsets(second)),
        },
        "scale": {SIPCV: partial(sip.scale, first, 2), _LOOKUP_TABLE: lambda: get_addresses(2 * get_offsets(first))},
        "neighbours": {
            SIPCV: partial(sip.neighbours, first),
            _LOOKUP_TABLE: lambda: get_addresses(get_offsets(first)[:, None] + offset_table[:9]),
        },
        "to_base9": {
            SIPCV: partial(sip.to_base9, first),
            "np.base_repr": lambda: [np.base_repr(address, 9) for address in first.tolist()],
        },
        "from_base9": {
            SIPCV: partial(sip.from_base9, labels),
            "int": lambda: np.array([int(label, 9) for label in labels.tolist()]),
        },
    }
    return {f"{name}, {address_count:,} addresses": tools for name, tools in tasks.items()}


def _make_filter_tasks(grey: NDArray[np.uint8]) -> dict[str, Tools]:
    kernel = np.random.default_rng(0).dirichlet(np.ones(25)).reshape(5, 5).astype(np.float32)
    floats = grey.astype(np.float32)

    def apply_filter(name: str, pixels: NDArray[Any], *arguments: Any) -> NDArray[Any]:
        return getattr(sip, name)(sip.SpiralImage.from_array(pixels), *arguments).to_array()

    tasks: dict[str, Tools] = {
        "convolve, 5×5 float32": {
            SIPCV: partial(apply_filter, "convolve", floats, kernel),
            _OPENCV: partial(cv2.filter2D, floats, -1, kernel[::-1, ::-1].copy()),
        },
        "single_pass, 5×5": {
            SIPCV: partial(apply_filter, "single_pass", grey, kernel),
            _OPENCV: lambda: cv2.filter2D(grey, cv2.CV_32F, kernel)[1::3, 1::3].copy(),
        },
        "block_sums": {
            SIPCV: partial(apply_filter, "block_sums", grey),
            _OPENCV: partial(cv2.resize, grey, None, fx=1 / 3, fy=1 / 3, interpolation=cv2.INTER_AREA),
        },
        "gaussian, σ 12": {
            SIPCV: partial(apply_filter, "gaussian", grey, 12),
            _OPENCV: partial(cv2.GaussianBlur, grey, (0, 0), 12),
        },
    }
    for size in (5, 51):
        tasks[f"box_sums of {size}"] = {
            SIPCV: partial(apply_filter, "box_sums", grey, size),
            _OPENCV: partial(cv2.boxFilter, grey, cv2.CV_32S, (size, size), normalize=False),
        }
        tasks[f"minimum of {size}"] = {
            SIPCV: partial(apply_filter, "minimum", grey, size),
            _OPENCV: partial(cv2.erode, grey, np.ones((size, size), np.uint8)),
        }
    return _append_image_size(tasks, grey)


def _make_layout_tasks(grey: NDArray[np.uint8]) -> dict[str, Tools]:
    height, width = grey.shape
    tiles = sip.to_tiles(grey)
    pixel_indices = sip.to_tiles(np.arange(grey.size).reshape(grey.shape))
    tile_indices = sip.from_tiles(np.arange(tiles.size).reshape(tiles.shape), grey.shape)
    image = sip.SpiralImage.from_array(grey)
    vector = image.to_vector()
    rng = np.random.default_rng(0)
    rows = rng.integers(1, height - 1, grey.size // 300)
    columns = rng.integers(1, width - 1, len(rows))
    addresses = sip.address(rows - height // 2, columns - width // 2)

    def gather_windows() -> NDArray[np.uint8]:
        return sliding_window_view(grey, (3, 3))[rows - 1, columns - 1]

    tasks: dict[str, Tools] = {
        "to_tiles": {SIPCV: partial(sip.to_tiles, grey), _LOOKUP_TABLE: partial(grey.take, pixel_indices)},
        "from_tiles": {
            SIPCV: partial(sip.from_tiles, tiles, grey.shape),
            _LOOKUP_TABLE: partial(tiles.take, tile_indices),
        },
        "neighbourhood of an image": {SIPCV: partial(sip.neighbourhood, image, addresses), "NumPy": gather_windows},
        "neighbourhood of a vector": {SIPCV: partial(sip.neighbourhood, vector, addresses), "NumPy": gather_windows},
    }
    return _append_image_size(tasks, grey)


def _append_image_size(tasks: dict[str, Tools], image: NDArray[Any]) -> dict[str, Tools]:
    return {f"{name}, {image.shape[1]}×{image.shape[0]}": tools for name, tools in tasks.items()}
