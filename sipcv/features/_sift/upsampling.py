"""The levels of the first octave, each computed directly from the input image by a polyphase filter.

Bilinear upsampling and the blurs that follow it combine into one filter per level. Applied at the input resolution, it
needs a third of the operations, and reads only a few input rows, which stay in the cache. The filters of the even and
odd output pixels are mirror images, so they share a symmetric part and an antisymmetric part.
"""

import functools

import numpy as np
from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline
from sipcv._compute.simd import (
    LANES,
    Lanes,
    broadcast_scalar,
    interleave_lanes,
    load,
    multiply_add,
    prefetch_element,
    store_vector,
)
from sipcv.features._sift.scale_space import LEVEL_COUNT, LEVEL_KERNELS, Octave, allocate_workspace, get_row_offset

# In input pixels. The omitted weights sum to about 3e-5 at most; ten times as much changes 3% of the keypoints.
_RADII = np.array([3, 4, 5, 6, 8, 10])
_MAX_RADIUS = 10
_LEFT_PADDING = LANES
_PREFETCH_DISTANCE = 16 * LANES
_BILINEAR_KERNEL = np.array([1, 3, 3, 1]) / 4
_COMBINED_KERNELS = [functools.reduce(np.convolve, LEVEL_KERNELS[: level + 1]) for level in range(LEVEL_COUNT)]


def _compute_even_weights(level: int) -> NDArray[np.float64]:
    """Return the weights of the input pixels within `_MAX_RADIUS` in an even output pixel of ``level``."""
    kernel = np.pad(np.convolve(_BILINEAR_KERNEL, _COMBINED_KERNELS[level]), 2 * _MAX_RADIUS)
    distances = np.arange(-_MAX_RADIUS, _MAX_RADIUS + 1)
    weights = kernel[len(kernel) // 2 + 2 * distances] * (np.abs(distances) <= _RADII[level])
    return weights / weights.sum()


_EVEN_WEIGHTS = np.array([_compute_even_weights(level) for level in range(LEVEL_COUNT)])
_BEFORE = _EVEN_WEIGHTS[:, _MAX_RADIUS::-1]
_AFTER = _EVEN_WEIGHTS[:, _MAX_RADIUS:]
_TAPS = (np.dstack([_BEFORE + _AFTER, _BEFORE - _AFTER]) / 2).astype(float32)
"""The symmetric and the antisymmetric weight, by level and distance."""


@functools.cache
def _fit_padding_matrix() -> NDArray[float32]:
    """Return the matrix that maps the pixels inside a border to those outside it, both ordered by distance.

    OpenCV reflects the upsampled image, about an axis that lies between two input pixels. No padding of the input
    reproduces that exactly, so this one minimises the squared error of all levels.
    """
    length = 4 * _MAX_RADIUS
    identity = np.eye(length)
    positions = np.arange(2 * length) / 2 - 0.25
    upsampled = np.array([np.interp(positions, np.arange(length), pixels) for pixels in identity]).T
    padding_weights = []
    residuals = []
    for kernel, even_weights in zip(_COMBINED_KERNELS, _EVEN_WEIGHTS, strict=True):
        for output in range(2 * _MAX_RADIUS):
            expected = kernel @ upsampled[np.abs(np.arange(len(kernel)) - len(kernel) // 2 + output)]
            weights = np.zeros(_MAX_RADIUS + length)
            weights[output // 2 :][: len(even_weights)] = even_weights[::-1] if output % 2 else even_weights
            importance = 1 if output >= 4 else 0.1  # Extrema are not searched for in the outermost pixels.
            padding_weights.append(importance * weights[_MAX_RADIUS - 1 :: -1])
            residuals.append(importance * (expected - weights[_MAX_RADIUS:]))
    return np.linalg.lstsq(padding_weights, residuals, rcond=1e-4)[0][:, :_MAX_RADIUS].astype(float32)


def pad_image(grey: NDArray[np.uint8]) -> NDArray[float32]:
    """Return ``grey`` as float32 with the padding that `upsample_row` reads. A row is an odd number of cache lines."""
    height, width = grey.shape
    row_stride = -(-width // (2 * LANES)) * 2 * LANES + 3 * LANES
    padded = allocate_workspace((height + 2 * _MAX_RADIUS) * row_stride).reshape(-1, row_stride)
    padded[:, :_LEFT_PADDING] = 0
    padded[:, _LEFT_PADDING + width :] = 0
    image = padded[:, _LEFT_PADDING - _MAX_RADIUS : _LEFT_PADDING + width + _MAX_RADIUS]
    image[_MAX_RADIUS:-_MAX_RADIUS, _MAX_RADIUS:-_MAX_RADIUS] = grey
    for view, length in (image, height), (image.T, width):
        inner_indices = _MAX_RADIUS + np.minimum(np.arange(_MAX_RADIUS), length - 1)
        for side in view, view[::-1]:
            # Relative to the border pixel, so that a uniform image stays exactly uniform.
            border = side[_MAX_RADIUS]
            side[_MAX_RADIUS - 1 :: -1] = border + _fit_padding_matrix() @ (side[inner_indices] - border)
    return padded


@compile_inline
def _filter_phases(buffer: NDArray[float32], centre: int, step: int, level: int) -> tuple[Lanes, Lanes]:
    """Filter one vector along the axis of stride ``step``. Return the even and the odd outputs."""
    symmetric = load(buffer, centre) * _TAPS[uintp(level), 0, 0]
    antisymmetric = broadcast_scalar(0.0)
    for distance in range(1, _RADII[uintp(level)] + 1):
        before = load(buffer, centre - distance * step)
        after = load(buffer, centre + distance * step)
        symmetric = multiply_add(before + after, _TAPS[uintp(level), uintp(distance), 0], symmetric)
        antisymmetric = multiply_add(before - after, _TAPS[uintp(level), uintp(distance), 1], antisymmetric)
    return symmetric + antisymmetric, symmetric - antisymmetric


@compile_inline
def upsample_row(
    octave: Octave, padded: NDArray[float32], stride: int, row: int, level_count: int, buffer: NDArray[float32]
) -> None:
    """Compute the two rows of each level that correspond to input ``row``: vertically into ``buffer``, then across."""
    rings, _, _, width = octave
    for col in range(0, stride, LANES):
        for level in range(level_count):
            even, odd = _filter_phases(padded, (row + _MAX_RADIUS) * stride + col, stride, level)
            store_vector(buffer, 2 * level * stride + col, even)
            store_vector(buffer, (2 * level + 1) * stride + col, odd)

    for index in range(2 * level_count):
        source = index * stride + _LEFT_PADDING
        target = get_row_offset(octave, index >> 1, 2 * row + (index & 1))
        for col in range(0, width >> 1, LANES):
            prefetch_element(rings, target + 2 * col + _PREFETCH_DISTANCE)
            prefetch_element(rings, target + 2 * col + _PREFETCH_DISTANCE + LANES)
            even, odd = _filter_phases(buffer, source + col, 1, index >> 1)
            store_vector(rings, target + 2 * col, interleave_lanes(even, odd))
