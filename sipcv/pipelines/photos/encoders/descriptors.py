"""The descriptors of each preset, for an image at its working size. Stored models depend on every constant here."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv import features
from sipcv._compute.gpu import get_gpu
from sipcv._compute.image_conversion import to_grey
from sipcv.features._dense.colour_sipf import compute_colour_sipf
from sipcv.features._dense.extractors import compute_colour_sipf_on_gpu
from sipcv.features._dense.grid import Grid, make_grid
from sipcv.features._sift.dense import describe_grid
from sipcv.features.keypoints import Features

DescriptorBatch = tuple[NDArray[float32], NDArray[np.int64]]
"""One level of several images on the GPU: the concatenated descriptors, and the stop index of each image."""


class DescriptorLevel(NamedTuple):
    """The descriptors of an image at one scale.

    ``get_keypoints()`` returns their positions in an image that is downscaled by ``downscale_factor``.
    """

    descriptors: NDArray[float32]
    get_keypoints: Callable[[], NDArray[np.void]]
    downscale_factor: int = 1


def extract_dense_level(level_index: int, rgb: NDArray[np.uint8]) -> DescriptorLevel:
    """Return colour SIPF descriptors at full scale (``level_index`` 0) or at half scale (1)."""
    image, grid = _build_dense_level(level_index, rgb)
    return DescriptorLevel(compute_colour_sipf(image, grid), grid.make_keypoints, 2**level_index)


def extract_dense_level_on_gpu(level_index: int, rgb_images: list[NDArray[np.uint8]]) -> DescriptorBatch:
    """Return the level of `extract_dense_level` for a batch of images."""
    images, grids = zip(*(_build_dense_level(level_index, rgb) for rgb in rgb_images), strict=True)
    stops = np.cumsum([grid.descriptor_count for grid in grids])
    return compute_colour_sipf_on_gpu(images, grids), stops


def extract_keypoint_level(extract_features: Callable[..., Features], rgb: NDArray[np.uint8]) -> DescriptorLevel:
    """Return upright descriptors at the detected keypoints."""
    keypoints, descriptors = extract_features(rgb, upright=True)
    return DescriptorLevel(descriptors, lambda: keypoints)


def extract_keypoint_level_on_gpu(
    extract_features: Callable[..., Features], rgb_images: list[NDArray[np.uint8]]
) -> DescriptorBatch:
    """Return the level of `extract_keypoint_level` for a batch of images."""
    gpu = get_gpu()
    grey_images = [gpu.to_device(to_grey(rgb)) for rgb in rgb_images]
    image_features = features.extract_all(extract_features, grey_images, upright=True)
    descriptor_sets = [descriptors for _, descriptors in image_features]
    stops = np.cumsum([len(descriptors) for descriptors in descriptor_sets])
    return gpu.xp.concatenate(descriptor_sets), stops


def extract_sift_level(rgb: NDArray[np.uint8]) -> DescriptorLevel:
    """Return a dense level, whose columns are RootSIFT, the relative y position and the local colour."""
    keypoints, colours = features.local_colour(rgb, cell=7)
    sift_descriptors = describe_grid(to_grey(rgb), np.unique(keypoints["x"]), np.unique(keypoints["y"]))
    root_sift = np.sqrt(sift_descriptors / np.maximum(sift_descriptors.sum(axis=1, keepdims=True), 1e-6))
    relative_y = keypoints["y"][:, None] / float32(2 * len(rgb))
    colours[:, 1:] /= np.sqrt(np.abs(colours[:, 1:]) + 0.01)
    return DescriptorLevel(np.hstack([root_sift, relative_y, colours]), lambda: keypoints)


def _build_dense_level(level_index: int, rgb: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], Grid]:
    if level_index == 0:
        return rgb, make_grid(rgb.shape, 5)
    height, width = rgb.shape[0] // 2, rgb.shape[1] // 2
    half_scale = cv2.resize(rgb[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    return np.asarray(half_scale), make_grid(half_scale.shape, 4)
