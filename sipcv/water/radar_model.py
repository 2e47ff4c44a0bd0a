"""The bundled radar models: ensembles of small multilayer perceptrons on the features of a cell."""

from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path

import numpy as np
from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv._compute.simd import LANES, broadcast_scalar, load, maximum, multiply_add, store_vector

WEIGHTS_PATH = Path(__file__).parents[1] / "models" / "radar.npz"
MODEL_POLARISATIONS = {"dual": ("co", "cross"), "co": ("co",), "cross": ("cross",)}
UNIT_BLOCK_SIZE = 4
"""The number of a layer's outputs that are computed together."""

_BLOCK_SIZE = 4 * LANES  # Cells. Their activations fit in the L1 cache.
_OUTPUT_COUNT = 2


@dataclass(frozen=True)
class RadarModel:
    """An ensemble with two outputs: the logits that a cell is water, and that a route through it is flooded.

    Each layer has shape (n_members, n_inputs + 1, n_outputs), with the biases in the last row. ``n_outputs`` is padded
    to a multiple of `UNIT_BLOCK_SIZE`.
    """

    input_layer: NDArray[float32]
    hidden_layer: NDArray[float32]
    output_layer: NDArray[float32]
    water_threshold: float = 0
    """A pixel is water if its water logit is above this."""
    dry_threshold: float = 0
    """A pixel can be dry only if its route logit is below this."""

    def predict_logits(self, features: NDArray[float32]) -> NDArray[float32]:
        """Map features of shape (n_features, n_rows, n_columns) to logits of shape (2, n_rows, n_columns)."""
        cell_features = features.reshape(len(features), -1)
        logits = _run_ensemble(cell_features, self.input_layer, self.hidden_layer, self.output_layer)
        return logits.reshape(_OUTPUT_COUNT, *features.shape[1:])


def get_model_name(polarisations: tuple[str, ...]) -> str:
    return "dual" if len(polarisations) == 2 else polarisations[0]


@cache
def load_radar_model(name: str) -> RadarModel:
    """Load the bundled model ``name``, a key of `MODEL_POLARISATIONS`."""
    with np.load(WEIGHTS_PATH) as arrays:
        return RadarModel(**{field.name: arrays[f"{name}_{field.name}"][()] for field in fields(RadarModel)})


def write_radar_models(models: dict[str, RadarModel], path: Path) -> None:
    arrays = {f"{name}_{key}": value for name, model in models.items() for key, value in vars(model).items()}
    np.savez_compressed(path, **arrays)


@compile_kernel
def _run_ensemble(
    features: NDArray[float32],
    input_layer: NDArray[float32],
    hidden_layer: NDArray[float32],
    output_layer: NDArray[float32],
) -> NDArray[float32]:
    feature_count, cell_count = features.shape
    member_weight = float32(1 / len(input_layer))
    logits = np.zeros((_OUTPUT_COUNT, cell_count), float32)
    inputs = np.zeros((feature_count, _BLOCK_SIZE), float32)
    first_activations = np.zeros((input_layer.shape[2], _BLOCK_SIZE), float32)
    second_activations = np.zeros((hidden_layer.shape[2], _BLOCK_SIZE), float32)
    outputs = np.zeros((output_layer.shape[2], _BLOCK_SIZE), float32)
    for start in range(0, cell_count, _BLOCK_SIZE):
        block_size = min(_BLOCK_SIZE, cell_count - start)
        for feature in range(feature_count):
            for cell in range(block_size):
                inputs[feature, cell] = features[feature, uintp(start + cell)]
        for member in range(len(input_layer)):
            _apply_layer(inputs, input_layer[member], float32(0), first_activations)
            _apply_layer(first_activations, hidden_layer[member], float32(0), second_activations)
            _apply_layer(second_activations, output_layer[member], float32(-np.inf), outputs)
            for output in range(_OUTPUT_COUNT):
                for cell in range(block_size):
                    logits[output, uintp(start + cell)] += member_weight * outputs[output, cell]
    return logits


@compile_inline
def _apply_layer(
    inputs: NDArray[float32], layer: NDArray[float32], lower_bound: float32, out: NDArray[float32]
) -> None:
    """Compute ``out = maximum(layer[:-1].T @ inputs + layer[-1:].T, lower_bound)``.

    The lanes of a vector are cells, so the features need no transposition.
    """
    input_count = len(inputs)
    for unit in range(0, len(out), UNIT_BLOCK_SIZE):
        for cell in range(0, _BLOCK_SIZE, LANES):
            sum0 = broadcast_scalar(layer[input_count, unit])
            sum1 = broadcast_scalar(layer[input_count, unit + 1])
            sum2 = broadcast_scalar(layer[input_count, unit + 2])
            sum3 = broadcast_scalar(layer[input_count, unit + 3])
            for index in range(input_count):
                values = load(inputs, index * _BLOCK_SIZE + cell)
                sum0 = multiply_add(values, layer[index, unit], sum0)
                sum1 = multiply_add(values, layer[index, unit + 1], sum1)
                sum2 = multiply_add(values, layer[index, unit + 2], sum2)
                sum3 = multiply_add(values, layer[index, unit + 3], sum3)
            store_vector(out, unit * _BLOCK_SIZE + cell, maximum(sum0, lower_bound))
            store_vector(out, (unit + 1) * _BLOCK_SIZE + cell, maximum(sum1, lower_bound))
            store_vector(out, (unit + 2) * _BLOCK_SIZE + cell, maximum(sum2, lower_bound))
            store_vector(out, (unit + 3) * _BLOCK_SIZE + cell, maximum(sum3, lower_bound))
