"""The record that describes one step of a network's program, and the constants that its kernel and builder share."""

import numpy as np

CLEAR, ADD, POOL, SCALE, QUANTISE, DENSE, DEPTHWISE, POINTWISE, FULLY_CONNECTED = range(9)
"""The values of a step's ``operation``. The last two multiply the int16 pairs that `QUANTISE` writes."""
IDENTITY, RELU, HARD_SWISH, HARD_SIGMOID = range(4)
"""The values of a step's ``activation``."""

STEP_FIELDS = (
    "operation",
    "source",
    "target",
    "count",
    "source_pixels",
    "target_pixels",
    "taps",
    "depth",
    "weights",
    "activation",
)
STEP = np.dtype([(name, np.int64) for name in STEP_FIELDS])
"""One operation on one plane. `program.Step` describes the fields."""

PIXEL_BLOCK_SIZE = 6
"""The pixels that a convolution processes together. Pixel tables repeat their last entry up to a multiple of it."""

IMAGE_PADDING = 2

QUANTISED_NORM = 32_000
"""The Euclidean norm of a quantised pixel or filter. By the Cauchy-Schwarz inequality, no int32 sum overflows."""
MIN_NORM = 1e-15
"""Added to a norm, so that a vector of zeros has a finite scale."""
