"""The layers of a MobileNetV3-style network (Howard et al. 2019) as NumPy arrays. ``_native`` runs them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.area_resize import resize_by_area
from sipcv._compute.image_conversion import to_rgb
from sipcv._schema import register_schema

_ACTIVATIONS = ("", "Relu", "HardSwish", "HardSigmoid")
_KERNEL_SHAPES = ((1, 1), (3, 3), (5, 5))
_MIN_IMAGE_SIZE = 32
_MAX_IMAGE_SIZE = 1024
_MAX_BLOCKS = 100
_MAX_SEQUENTIAL_LAYERS = 8
_MAX_LAYER_OUTPUT_VALUES = 8_000_000


class _FeatureShape(NamedTuple):
    """The shape of square feature maps."""

    channels: int
    size: int


@register_schema("Convolution")
@dataclass(frozen=True, eq=False)
class Convolution:
    """``weights`` has shape (output_channels, input_channels, size, size). One input channel means depthwise."""

    weights: NDArray[np.float16]
    bias: NDArray[float32]
    stride: int = 1
    activation: str = ""

    def __post_init__(self) -> None:
        shape = self.weights.shape
        if shape[2:] not in _KERNEL_SHAPES or not self.weights.size:
            raise ValueError(
                f"convolution weights must be non-empty with a kernel size of 1, 3 or 5, got shape {shape}"
            )
        if self.bias.shape != shape[:1]:
            raise ValueError(f"`bias` must have shape {shape[:1]}, got shape {self.bias.shape}")
        if self.stride not in (1, 2):
            raise ValueError(f"`stride` must be 1 or 2, got {self.stride}")
        if self.activation not in _ACTIVATIONS:
            raise ValueError(f"`activation` must be one of {_ACTIVATIONS}, got {self.activation!r:.40}")


@register_schema("Block", input_layers="first", gate_layers="gates", output_layers="last")
@dataclass(frozen=True, eq=False)
class MobileNetBlock:
    """``gate_layers`` are squeeze-and-excitation: they map the channel means after ``input_layers`` to factors."""

    input_layers: tuple[Convolution, ...]
    gate_layers: tuple[Convolution, ...] = ()
    output_layers: tuple[Convolution, ...] = ()
    residual: bool = False


@register_schema("SmallNetwork", image_size="side", pixel_mean="centre")
@dataclass(frozen=True, eq=False)
class MobileNet:
    """``pixel_mean`` is subtracted from the input. ``hidden`` and ``output`` follow global average pooling."""

    image_size: int
    pixel_mean: NDArray[float32]
    blocks: tuple[MobileNetBlock, ...]
    hidden: Convolution
    output: Convolution

    def __post_init__(self) -> None:
        if not _MIN_IMAGE_SIZE <= self.image_size <= _MAX_IMAGE_SIZE:
            raise ValueError(f"`image_size` must be from {_MIN_IMAGE_SIZE} to {_MAX_IMAGE_SIZE}, got {self.image_size}")
        if not 0 < len(self.blocks) <= _MAX_BLOCKS:
            raise ValueError(f"`blocks` must have from 1 to {_MAX_BLOCKS} items, got {len(self.blocks)}")
        if self.pixel_mean.shape != (3,):
            raise ValueError(f"`pixel_mean` must have shape (3,), got shape {self.pixel_mean.shape}")
        head = (self.hidden, self.output)
        head_types = [(layer.activation, layer.weights.shape[2]) for layer in head]
        if head_types != [("HardSwish", 1), ("", 1)]:
            raise ValueError(f"the head must be a HardSwish and a linear layer of kernel size 1, got {head_types}")
        shape = _FeatureShape(3, self.image_size)
        for block in self.blocks:
            shape = _infer_block_shape(shape, block)
        _infer_output_shape(_FeatureShape(shape.channels, 1), head)

    @property
    def output_length(self) -> int:
        return len(self.output.bias)


def prepare_input(pixels: NDArray[np.uint8], image_size: int) -> NDArray[np.uint8]:
    """Resize to an RGB square without cropping."""
    if max(pixels.shape[:2]) > 2 * image_size:
        return to_rgb(resize_by_area(pixels, image_size, image_size))
    # Bilinear interpolation is faster, and skips no pixel when it reduces by a factor of 2 or less.
    return to_rgb(cv2.resize(pixels, (image_size, image_size), interpolation=cv2.INTER_LINEAR))


def _infer_block_shape(input_shape: _FeatureShape, block: MobileNetBlock) -> _FeatureShape:
    """Return the output shape of ``block``, or raise ValueError if its layers are inconsistent."""
    inner_shape = _infer_output_shape(input_shape, block.input_layers)
    output_shape = _infer_output_shape(inner_shape, block.output_layers)
    gate_shape = _infer_output_shape(_FeatureShape(inner_shape.channels, 1), block.gate_layers)
    if gate_shape.channels != inner_shape.channels:
        raise ValueError(f"`gate_layers` must output {inner_shape.channels} channels, got {gate_shape.channels}")
    if block.residual and output_shape != input_shape:
        raise ValueError(f"a residual block must preserve the shape {tuple(input_shape)}, got {tuple(output_shape)}")
    return output_shape


def _infer_output_shape(input_shape: _FeatureShape, layers: tuple[Convolution, ...]) -> _FeatureShape:
    """Return the output shape of ``layers``, or raise ValueError if they are inconsistent or too large."""
    if len(layers) > _MAX_SEQUENTIAL_LAYERS:
        raise ValueError(
            f"the network is too large: {len(layers)} layers in sequence, the limit is {_MAX_SEQUENTIAL_LAYERS}"
        )
    channels, size = input_shape
    for layer in layers:
        output_channels, input_channels = layer.weights.shape[:2]
        expected_channels = output_channels if input_channels == 1 else input_channels
        if channels != expected_channels:
            raise ValueError(f"a layer expects {expected_channels} input channels, got {channels}")
        channels = output_channels
        size = math.ceil(size / layer.stride)
        value_count = channels * size**2
        if value_count > _MAX_LAYER_OUTPUT_VALUES:
            raise ValueError(
                f"the network is too large: a layer outputs {value_count:,} values, "
                f"the limit is {_MAX_LAYER_OUTPUT_VALUES:,}"
            )
    return _FeatureShape(channels, size)
