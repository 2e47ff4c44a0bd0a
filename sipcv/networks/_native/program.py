"""Compilation of a `MobileNet` to the steps and tables of `kernels.run_steps`."""

import math
import platform
from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.simd import LANES, allocate_aligned, round_up_to_lanes
from sipcv.networks._native import steps
from sipcv.networks._native.quantised_vectors import PAIRS_PER_VECTOR
from sipcv.networks.mobilenet import Convolution, MobileNet, MobileNetBlock

_ACTIVATIONS = {
    "": steps.IDENTITY,
    "Relu": steps.RELU,
    "HardSwish": steps.HARD_SWISH,
    "HardSigmoid": steps.HARD_SIGMOID,
}
# Other processors multiply int16 no faster than float32. With few channels, the conversions cost more than they save.
_MIN_QUANTISED_CHANNELS = 24 if platform.machine().lower() in ("x86_64", "amd64") else math.inf


class Step(NamedTuple):
    """A row of `steps.STEP`.

    ``source`` and ``target`` are indices into the workspace, and ``weights`` into the weights. ``source_pixels``,
    ``target_pixels`` and ``taps`` are the start indices of tables of offsets. ``count`` is the number of pixels or, for
    `CLEAR`, of values. ``depth`` is the number of terms of each sum, in which a pair of int16 values counts once.
    For `QUANTISE`, ``taps`` is the stride between the source's planes.
    """

    operation: int
    source: int
    target: int
    count: int  # type: ignore[assignment]
    source_pixels: int = 0
    target_pixels: int = 0
    taps: int = 0
    depth: int = 0
    weights: int = 0
    activation: int = 0


class Tensor(NamedTuple):
    """Square feature maps at index ``start`` of the workspace, with a border of ``padding`` zero pixels.

    If ``is_quantised``, each pixel is one row of int16 pairs and their scale, so there is only one plane.
    """

    start: int
    channels: int
    size: int
    padding: int = 0
    pixel_stride: int = LANES
    is_quantised: bool = False

    @property
    def row_stride(self) -> int:
        return (self.size + 2 * self.padding) * self.pixel_stride

    @property
    def plane_length(self) -> int:
        return round_up_to_lanes((self.size + 2 * self.padding) * self.row_stride)

    @property
    def stop(self) -> int:
        plane_count = 1 if self.is_quantised else math.ceil(self.channels / LANES)
        return self.start + plane_count * self.plane_length

    @property
    def plane_starts(self) -> range:
        return range(self.start, self.stop, self.plane_length)


class Program(NamedTuple):
    """The arguments of `kernels.run_steps`, and the tensors that hold its results."""

    row_mean: NDArray[float32]
    steps: NDArray[np.void]
    offsets: NDArray[np.int64]
    weights: NDArray[float32]
    workspace_length: int
    feature_maps: Tensor
    embedding: Tensor


def compile_program(network: MobileNet) -> Program:
    builder = _ProgramBuilder()
    tensor = Tensor(0, 3, network.image_size, steps.IMAGE_PADDING, pixel_stride=3)
    builder.workspace_length = tensor.stop
    for block in network.blocks:
        tensor = builder.add_block(tensor, block)
    pooled = builder.add_pooling(tensor, [])
    embedding = builder.add_layers(pooled, (network.hidden, network.output), [tensor])

    weights = allocate_aligned((builder.weight_count,))
    for start, values in builder.weights.items():
        weights[start : start + values.size].reshape(values.shape)[...] = values
    return Program(
        row_mean=np.tile(network.pixel_mean, network.image_size),
        steps=np.array(builder.steps, np.int64).view(steps.STEP).ravel(),
        offsets=np.concatenate(builder.offsets),
        weights=weights,
        workspace_length=builder.workspace_length + LANES,  # A load of the image's last pixel reads a whole vector.
        feature_maps=tensor,
        embedding=embedding,
    )


class _ProgramBuilder:
    """Each ``add_`` method appends steps, and preserves the ``live`` tensors, which later steps read."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.offsets: list[NDArray[np.int64]] = []
        self.weights: dict[int, NDArray[float32]] = {}
        self.weight_count = 0
        self.workspace_length = 0
        self._offset_count = 0
        self._pixel_tables: dict[tuple[int, ...], int] = {}

    def add_block(self, block_input: Tensor, block: MobileNetBlock) -> Tensor:
        live = [block_input] if block.residual else []
        tensor = self.add_layers(block_input, block.input_layers, live)
        if not block.input_layers:  # The gates and the shortcut are applied in place.
            tensor = self._add_copy(tensor, 0, live)
        if block.gate_layers:
            gates = self.add_layers(self.add_pooling(tensor, live), block.gate_layers, [tensor, *live])
            self._add_elementwise(steps.SCALE, gates, tensor)
        tensor = self.add_layers(tensor, block.output_layers, live)
        if block.residual:
            self._add_elementwise(steps.ADD, block_input, tensor)
        return tensor

    def add_pooling(self, source: Tensor, live: list[Tensor]) -> Tensor:
        target = self._allocate_tensor(source.channels, 1, 0, [source, *live])
        self._add_elementwise(steps.POOL, source, target)
        return target

    def add_layers(self, tensor: Tensor, layers: tuple[Convolution, ...], live: list[Tensor]) -> Tensor:
        remaining_layers = list(layers)
        while remaining_layers:
            layer = remaining_layers.pop(0)
            if tensor.padding < _get_padding(layer):
                tensor = self._add_copy(tensor, _get_padding(layer), live)
            if _should_quantise(tensor, layer):
                tensor = self._add_quantisation(tensor, live)
            if tensor.size > 1 and remaining_layers and _is_depthwise(remaining_layers[0]):
                tensor = self._add_fused_pair(tensor, layer, remaining_layers.pop(0), live)
            else:
                target = self._allocate_tensor(
                    len(layer.bias), math.ceil(tensor.size / layer.stride), 0, [tensor, *live]
                )
                self.steps += self._make_convolution_steps(tensor, layer, target)
                tensor = target
        return tensor

    def _add_fused_pair(self, source: Tensor, layer: Convolution, depthwise: Convolution, live: list[Tensor]) -> Tensor:
        """Alternate between the layers plane by plane, so that their intermediate result stays in the CPU cache."""
        channels = len(layer.bias)
        size = math.ceil(source.size / layer.stride)
        plane = self._allocate_tensor(LANES, size, _get_padding(depthwise), [source, *live])
        target = self._allocate_tensor(channels, math.ceil(size / depthwise.stride), 0, [source, plane, *live])
        intermediate = plane._replace(channels=channels)
        first_steps = self._make_convolution_steps(source, layer, intermediate)
        second_steps = self._make_convolution_steps(intermediate, depthwise, target)
        self._add_clear(plane)
        for first_step, second_step in zip(first_steps, second_steps, strict=True):
            self.steps += [first_step._replace(target=plane.start), second_step._replace(source=plane.start)]
        return target

    def _make_convolution_steps(self, source: Tensor, layer: Convolution, target: Tensor) -> list[Step]:
        """Return one step per plane of ``target``."""
        if source.is_quantised:
            operation = steps.FULLY_CONNECTED if source.size == 1 else steps.POINTWISE
            taps = np.arange(math.ceil(source.channels / 2))
            filters = _quantise_filters(layer)
        else:
            operation = steps.DEPTHWISE if _is_depthwise(layer) else steps.DENSE
            taps = _compute_taps(source, layer)
            filters = _append_biases(layer)
        panels = filters.reshape(-1, LANES, filters.shape[1]).transpose(0, 2, 1)
        first_weight = self._store_weights(panels)
        tables = (
            self._get_pixel_table(source, layer.stride, _get_padding(layer)),
            self._get_pixel_table(target),
            self._store_offsets(taps),
        )
        source_stride = source.plane_length if _is_depthwise(layer) else 0
        return [
            Step(
                operation,
                source.start + index * source_stride,
                target_start,
                target.size**2,
                *tables,
                depth=len(taps),
                weights=first_weight + index * filters.shape[1] * LANES,
                activation=_ACTIVATIONS[layer.activation],
            )
            for index, target_start in enumerate(target.plane_starts)
        ]

    def _add_quantisation(self, source: Tensor, live: list[Tensor]) -> Tensor:
        pair_count = math.ceil(source.channels / 2)
        row_length = (pair_count // PAIRS_PER_VECTOR + 1) * PAIRS_PER_VECTOR
        rows = Tensor(0, source.channels, source.size, pixel_stride=row_length, is_quantised=True)
        target = self._find_gap(rows, [source, *live])
        tables = self._get_pixel_table(source), self._get_pixel_table(target)
        pixel_count = source.size**2
        self.steps.append(
            Step(steps.QUANTISE, source.start, target.start, pixel_count, *tables, source.plane_length, pair_count)
        )
        return target

    def _add_copy(self, source: Tensor, padding: int, live: list[Tensor]) -> Tensor:
        target = self._allocate_tensor(source.channels, source.size, padding, [source, *live])
        self._add_clear(target)
        self._add_elementwise(steps.ADD, source, target)
        return target

    def _add_clear(self, tensor: Tensor) -> None:
        self.steps.append(Step(steps.CLEAR, 0, tensor.start, tensor.stop - tensor.start))

    def _add_elementwise(self, operation: int, source: Tensor, target: Tensor) -> None:
        pixel_count = max(source.size, target.size) ** 2
        tables = self._get_pixel_table(source), self._get_pixel_table(target)
        for source_start, target_start in zip(source.plane_starts, target.plane_starts, strict=True):
            self.steps.append(Step(operation, source_start, target_start, pixel_count, *tables))

    def _allocate_tensor(self, channels: int, size: int, padding: int, live: list[Tensor]) -> Tensor:
        return self._find_gap(Tensor(0, channels, size, padding), live)

    def _find_gap(self, tensor: Tensor, live: list[Tensor]) -> Tensor:
        """Return ``tensor``, moved to the first gap between the ``live`` tensors that is large enough."""
        for other in sorted(live):
            if tensor.stop > other.start:
                tensor = tensor._replace(start=max(tensor.start, other.stop))
        self.workspace_length = max(self.workspace_length, tensor.stop)
        return tensor

    def _get_pixel_table(self, tensor: Tensor, stride: int = 1, radius: int = 0) -> int:
        """Return the table of the top-left corners of the windows of ``radius`` around every ``stride``-th pixel."""
        key = (tensor.size, tensor.padding, tensor.pixel_stride, stride, radius)
        if key not in self._pixel_tables:
            positions = np.arange(0, tensor.size, stride) + tensor.padding - radius
            table = (positions[:, None] * tensor.row_stride + positions * tensor.pixel_stride).ravel()
            repeats = np.full(-len(table) % steps.PIXEL_BLOCK_SIZE, table[-1])
            self._pixel_tables[key] = self._store_offsets(np.concatenate([table, repeats]))
        return self._pixel_tables[key]

    def _store_offsets(self, table: NDArray[np.int64]) -> int:
        self.offsets.append(table)
        self._offset_count += len(table)
        return self._offset_count - len(table)

    def _store_weights(self, values: NDArray[float32]) -> int:
        self.weights[self.weight_count] = values
        self.weight_count += values.size
        return self.weight_count - values.size


def _should_quantise(source: Tensor, layer: Convolution) -> bool:
    is_pointwise = _get_padding(layer) == 0 and not _is_depthwise(layer)
    return is_pointwise and (source.size == 1 or source.channels >= _MIN_QUANTISED_CHANNELS)


def _compute_taps(source: Tensor, layer: Convolution) -> NDArray[np.int64]:
    """Return the offset of the input of each weight of a filter, from the top-left corner of its window."""
    _, input_channels, kernel_size, _ = layer.weights.shape
    planes, lanes = np.divmod(np.arange(input_channels), LANES)
    window = np.arange(kernel_size)
    channel_offsets = planes * source.plane_length + lanes
    return (channel_offsets[:, None, None] + window[:, None] * source.row_stride + window * source.pixel_stride).ravel()


def _append_biases(layer: Convolution) -> NDArray[float32]:
    """Return a row of weights and the bias for each filter, with zero rows up to a multiple of `LANES`."""
    filter_count = len(layer.bias)
    filters = np.zeros((round_up_to_lanes(filter_count), layer.weights[0].size + 1), float32)
    filters[:filter_count, :-1] = layer.weights.reshape(filter_count, -1)
    filters[:filter_count, -1] = layer.bias
    return filters


def _quantise_filters(layer: Convolution) -> NDArray[float32]:
    """Return a row of int16 pairs, the bias and the scale for each filter, padded like `_append_biases`."""
    filters = _append_biases(layer)
    weights = filters[:, :-1]
    scales = (np.sqrt(np.einsum("ij,ij->i", weights, weights)) + steps.MIN_NORM) / steps.QUANTISED_NORM
    weights /= scales[:, None]
    rows = np.zeros((len(filters), math.ceil(weights.shape[1] / 2) + 2), float32)
    rows.view(np.int16)[:, : weights.shape[1]] = np.rint(weights, out=weights)
    rows[:, -2] = filters[:, -1]
    rows[:, -1] = scales
    return rows


def _get_padding(layer: Convolution) -> int:
    return layer.weights.shape[2] // 2


def _is_depthwise(layer: Convolution) -> bool:
    return layer.weights.shape[1] == 1
