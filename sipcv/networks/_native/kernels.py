"""The kernel that runs a network's steps, in one call without the GIL.

Feature maps are stored in one workspace as float32 planes of `LANES` channels. Fully connected layers, and most
pointwise layers on x86, multiply int16 values. Each input pixel and each filter has its own scale, so this needs no
calibration data, and its rounding error is similar to that of the stored float16 weights.

There are no bounds checks. `program` computes every index from the shapes of the weights, which `MobileNet` validates.
"""

import math

import numpy as np
from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv._compute.simd import LANES, broadcast_scalar, load, multiply_add, reduce_add, store_vector
from sipcv.networks._native import convolution
from sipcv.networks._native.quantised_vectors import PAIRS_PER_VECTOR, pack_low_halves
from sipcv.networks._native.steps import (
    ADD,
    CLEAR,
    DENSE,
    DEPTHWISE,
    FULLY_CONNECTED,
    IMAGE_PADDING,
    MIN_NORM,
    POINTWISE,
    POOL,
    QUANTISE,
    QUANTISED_NORM,
)

_ROUNDING_OFFSET = 1.5 * 2**23  # Adding it rounds a float32 to an integer, which is then in the low bits.


@compile_inline
def _quantise_pixels(step: np.void, offsets: NDArray[np.int64], workspace: NDArray[float32]) -> None:
    """Write a row for each pixel: ``depth`` pairs of channels, and their scale."""
    depth = step["depth"]
    plane_stride = step["taps"]
    plane_count = (depth + PAIRS_PER_VECTOR - 1) // PAIRS_PER_VECTOR
    for pixel in range(step["count"]):
        source = step["source"] + offsets[uintp(step["source_pixels"] + pixel)]
        target = step["target"] + offsets[uintp(step["target_pixels"] + pixel)]
        squares = broadcast_scalar(0)
        for plane in range(plane_count):
            values = load(workspace, source + plane * plane_stride)
            squares = multiply_add(values, values, squares)
        norm = math.sqrt(reduce_add(squares)) + float32(MIN_NORM)
        factor = float32(QUANTISED_NORM) / norm
        for plane in range(plane_count):
            values = multiply_add(load(workspace, source + plane * plane_stride), factor, _ROUNDING_OFFSET)
            store_vector(workspace, target + plane * PAIRS_PER_VECTOR, pack_low_halves(values))
        workspace[uintp(target + depth)] = norm * float32(1 / QUANTISED_NORM)


@compile_inline
def _apply_elementwise(step: np.void, offsets: NDArray[np.int64], workspace: NDArray[float32]) -> None:
    operation = step["operation"]
    source = step["source"]
    target = step["target"]
    count = step["count"]
    sources = offsets[step["source_pixels"] :]
    targets = offsets[step["target_pixels"] :]
    if operation == CLEAR:
        for index in range(target, target + count, LANES):
            store_vector(workspace, index, broadcast_scalar(0))
    elif operation == ADD:
        for pixel in range(count):
            index = target + targets[pixel]
            store_vector(workspace, index, load(workspace, index) + load(workspace, source + sources[pixel]))
    elif operation == POOL:
        sums = broadcast_scalar(0)
        for pixel in range(count):
            sums += load(workspace, source + sources[pixel])
        store_vector(workspace, target, sums / count)
    else:
        factors = load(workspace, source)
        for pixel in range(count):
            index = target + targets[pixel]
            store_vector(workspace, index, load(workspace, index) * factors)


@compile_inline
def _load_image(image: NDArray[np.uint8], row_mean: NDArray[float32], workspace: NDArray[float32]) -> None:
    size, row_length = image.shape
    row_stride = row_length + 6 * IMAGE_PADDING
    for index in range((size + 2 * IMAGE_PADDING) * row_stride + LANES):
        workspace[index] = 0
    for y in range(size):
        row = workspace[(y + IMAGE_PADDING) * row_stride + 3 * IMAGE_PADDING :]
        for x in range(row_length):
            row[x] = float32(image[y, x]) - row_mean[x]


@compile_kernel
def run_steps(
    images: NDArray[np.uint8],
    row_mean: NDArray[float32],
    steps: NDArray[np.void],
    offsets: NDArray[np.int64],
    weights: NDArray[float32],
    workspace_length: int,
    output_start: int,
    output_length: int,
) -> NDArray[float32]:
    """Run ``steps`` on each image, and return one row per image with the workspace's values from ``output_start``.

    ``images`` has shape (n_images, size, 3 * size). The workspace starts with ``image - row_mean``, surrounded by
    `IMAGE_PADDING` zero pixels.
    """
    outputs = np.empty((len(images), output_length), float32)
    buffer = np.empty(workspace_length + LANES, float32)
    workspace = buffer[-np.intp(buffer.ctypes.data // 4) % LANES :]  # Aligned to a cache line.
    for row in range(len(images)):
        _load_image(images[row], row_mean, workspace)
        for index in range(len(steps)):
            step = steps[index]
            if step["operation"] == DENSE:
                convolution.convolve_dense(step, offsets, weights, workspace)
            elif step["operation"] == DEPTHWISE:
                convolution.convolve_depthwise(step, offsets, weights, workspace)
            elif step["operation"] == POINTWISE:
                convolution.convolve_pointwise(step, offsets, weights, workspace)
            elif step["operation"] == QUANTISE:
                _quantise_pixels(step, offsets, workspace)
            elif step["operation"] == FULLY_CONNECTED:
                convolution.apply_fully_connected(step, offsets, weights, workspace)
            else:
                _apply_elementwise(step, offsets, workspace)
        for column in range(output_length):
            outputs[row, column] = workspace[output_start + column]
    return outputs
