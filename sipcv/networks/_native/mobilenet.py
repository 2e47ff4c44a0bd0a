"""Runs a `MobileNet` on the calling thread. The result for an image does not depend on the other images."""

import threading
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.simd import LANES
from sipcv.networks._native.kernels import run_steps
from sipcv.networks._native.program import Program, compile_program
from sipcv.networks.mobilenet import MobileNet, prepare_input

# A program is not an attribute of its network, so that it is not pickled for Dask workers.
_programs: WeakKeyDictionary[MobileNet, Program] = WeakKeyDictionary()
_programs_lock = threading.Lock()


def compute_embedding(network: MobileNet, pixels: NDArray[np.uint8]) -> NDArray[float32]:
    """Return the network's output for one image, of shape (network.output_length,)."""
    return compute_embeddings(network, [pixels])[0]


def compute_embeddings(network: MobileNet, images: Sequence[NDArray[np.uint8]]) -> NDArray[float32]:
    """Return the network's outputs, of shape (n_images, network.output_length)."""
    return _run_network(network, images, get_program(network).embedding.start, network.output_length)


def compute_feature_maps(network: MobileNet, pixels: NDArray[np.uint8]) -> NDArray[float32]:
    """Return the output of the last block for one image, of shape (n_channels, size, size)."""
    tensor = get_program(network).feature_maps
    planes = _run_network(network, [pixels], tensor.start, tensor.stop - tensor.start)
    feature_maps = planes.reshape(-1, tensor.size, tensor.size, LANES).transpose(0, 3, 1, 2)
    return feature_maps.reshape(-1, tensor.size, tensor.size)[: tensor.channels]


def compute_contributions(network: MobileNet, pixels: NDArray[np.uint8], weights: NDArray[float32]) -> NDArray[float32]:
    """Return the term of ``weights @ embedding`` for each position of the last feature map, excluding the biases.

    Hard-swish multiplies a value by a gate. With the gates fixed at their values for this image, the head is linear,
    so the decomposition is exact.
    """
    feature_maps = compute_feature_maps(network, pixels)
    hidden_weights = network.hidden.weights[..., 0, 0].astype(float32)
    output_weights = network.output.weights[..., 0, 0].astype(float32)
    preactivations = hidden_weights @ feature_maps.mean(axis=(1, 2)) + network.hidden.bias
    gates = np.clip(preactivations / 6 + 0.5, 0, 1)
    channel_weights = (weights @ output_weights * gates) @ hidden_weights
    return np.einsum("c,cyx->yx", channel_weights, feature_maps / feature_maps[0].size)


def get_program(network: MobileNet) -> Program:
    """Return the network's program, which is compiled on first use."""
    program = _programs.get(network)  # Without the lock, which another network's compilation may hold.
    if program:
        return program
    with _programs_lock:
        if network not in _programs:
            _programs[network] = compile_program(network)
        return _programs[network]


def _run_network(
    network: MobileNet, images: Sequence[NDArray[np.uint8]], output_start: int, output_length: int
) -> NDArray[float32]:
    program = get_program(network)
    size = network.image_size
    batch = np.concatenate([prepare_input(pixels, size) for pixels in images])
    return run_steps(
        batch.reshape(len(images), size, 3 * size),
        program.row_mean,
        program.steps,
        program.offsets,
        program.weights,
        program.workspace_length,
        output_start,
        output_length,
    )
