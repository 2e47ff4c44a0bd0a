"""Local features for retrieval: a fixed working area, a limited keypoint count, and an even spatial distribution."""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv import features
from sipcv.features._surf.cpu import find_keypoints
from sipcv.features._surf.integral import compute_integral_image
from sipcv.features._surf.options import SurfOptions
from sipcv.features.keypoints import Features
from sipcv.sip.addressing import get_layer_offsets

DECODE_AREA = 160_000
"""The pixel count at which to decode a file for `ImageIndex`, as in ``read_image(path, DECODE_AREA)``."""

_GRID_SIZE = 6
_MAX_SIDE = 4096
# The second threshold is for an image that has few keypoints at the first.
_SIFT_THRESHOLDS = (0.02, 0.004)
_SIPF_THRESHOLDS = (20.0, 2.0)


class LocalFeatures(NamedTuple):
    """``frames`` has the columns x, y, log2(size) and angle in radians, in an image that is scaled to unit area."""

    frames: NDArray[float32]
    descriptors: NDArray[float32]


class Extractor(NamedTuple):
    """``mirror`` converts descriptors to those of the same keypoints in the mirrored image."""

    extract: Callable[[NDArray[np.uint8], int], Features]
    mirror: Callable[[NDArray[float32]], NDArray[float32]]
    descriptor_length: int


def _extract_root_sift(grey: NDArray[np.uint8], count: int) -> Features:
    for threshold in _SIFT_THRESHOLDS:
        keypoints, descriptors = features.sift(grey, threshold, max_keypoints=3 * count)
        if len(keypoints) >= count // 4:
            break
    selected = _select_distributed(keypoints, grey.shape, count)
    keypoints = keypoints[selected]
    descriptors = descriptors[selected]
    descriptors /= np.maximum(descriptors.sum(axis=1, keepdims=True), 1e-6)
    return keypoints, np.sqrt(descriptors, out=descriptors)


def _mirror_sift(descriptors: NDArray[float32]) -> NDArray[float32]:
    """Reverse the rows of cells and negate the orientation bins."""
    return descriptors.reshape(-1, 4, 4, 8)[:, ::-1, :, -np.arange(8)].reshape(-1, 128)


def _extract_root_sipf(grey: NDArray[np.uint8], count: int) -> Features:
    integral = compute_integral_image(grey)
    for threshold in _SIPF_THRESHOLDS:
        keypoints = find_keypoints(integral, SurfOptions(threshold, octaves=4, layers=3, upright=True))
        if len(keypoints) >= count // 4:
            break
    # Only the selected keypoints are oriented and described.
    keypoints, descriptors = features.sipf(grey, keypoints=keypoints[_select_distributed(keypoints, grey.shape, count)])
    return keypoints, np.copysign(np.sqrt(np.abs(descriptors)), descriptors)


def _mirror_sipf(descriptors: NDArray[float32]) -> NDArray[float32]:
    """Reverse the rows of cells and negate the sums of dy."""
    cells = get_layer_offsets(1).tolist()
    order = [cells.index([2 - row, column]) for row, column in cells]
    return (descriptors.reshape(-1, 9, 4)[:, order] * np.array([1, -1, 1, 1], float32)).reshape(-1, 36)


EXTRACTORS = {
    "sift": Extractor(_extract_root_sift, _mirror_sift, descriptor_length=128),
    "sipf": Extractor(_extract_root_sipf, _mirror_sipf, descriptor_length=36),
}


def resize_grey(grey: NDArray[np.uint8], area: int) -> NDArray[np.uint8]:
    """Resize to about ``area`` pixels, with sides from 1 to `_MAX_SIDE`."""
    if grey.size == 0:
        raise ValueError(f"an image must have at least one pixel, got shape {grey.shape}")
    scale = min(math.sqrt(area / grey.size), _MAX_SIDE / max(grey.shape))
    height, width = (max(round(side * scale), 1) for side in grey.shape)
    # INTER_AREA is fast only for integer factors, and bilinear interpolation aliases little down to a scale of 1/2.
    factor = min(int(1 / scale), *grey.shape)
    if factor > 1:
        cropped = grey[: grey.shape[0] // factor * factor, : grey.shape[1] // factor * factor]
        grey = np.asarray(cv2.resize(cropped, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA))
    return np.asarray(cv2.resize(grey, (width, height)))


def extract_local_features(grey: NDArray[np.uint8], extractor: Extractor, max_keypoints: int) -> LocalFeatures:
    """Return at most ``max_keypoints`` features, distributed over ``grey``."""
    keypoints, descriptors = extractor.extract(grey, max_keypoints)
    unit = math.sqrt(grey.size)
    columns = [
        (keypoints["x"] + 0.5) / unit,
        (keypoints["y"] + 0.5) / unit,
        np.log2(keypoints["size"] / unit),
        np.radians(keypoints["angle"]),
    ]
    return LocalFeatures(np.stack(columns, axis=1), descriptors)


def mirror_frames(frames: NDArray[float32], aspect_ratio: float) -> NDArray[float32]:
    """Return the frames of the same keypoints after a left-right flip of the image."""
    return np.array([math.sqrt(aspect_ratio), 0, 0, math.pi], float32) + frames * np.array([-1, 1, 1, -1], float32)


def _select_distributed(keypoints: NDArray[np.void], shape: tuple[int, ...], count: int) -> NDArray[np.intp]:
    """Select by rank within the cells of a grid, so that high-contrast text cannot displace the photo's keypoints."""
    if len(keypoints) <= count:
        return np.arange(len(keypoints))
    # Large keypoints survive downscaling and recompression.
    order = np.argsort(-keypoints["response"] * keypoints["size"], kind="stable")
    rows = (keypoints["y"][order] * (_GRID_SIZE / shape[0])).astype(np.uint8)
    columns = (keypoints["x"][order] * (_GRID_SIZE / shape[1])).astype(np.uint8)
    cells = rows * _GRID_SIZE + columns
    by_cell = np.argsort(cells, kind="stable")
    sorted_cells = cells[by_cell]
    ranks = np.empty(len(order), np.uint16)
    ranks[by_cell] = np.arange(len(order)) - np.searchsorted(sorted_cells, sorted_cells)
    return order[np.argsort(ranks, kind="stable")[:count]]
