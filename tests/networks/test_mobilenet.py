from dataclasses import replace

import numpy as np
import pytest
from helpers import CHINA
from numpy.lib.stride_tricks import sliding_window_view

from sipcv.networks._native import program
from sipcv.networks._native.mobilenet import compute_embedding, compute_feature_maps
from sipcv.networks._onnx.graph import Session
from sipcv.networks._onnx.mobilenet import build_trunk_graph
from sipcv.networks.mobilenet import Convolution, MobileNet, MobileNetBlock, prepare_input
from sipcv.pipelines.photos.model.photo_model import load_photo_model

# Relative to the largest output.
FLOAT32_TOLERANCE = 1e-4
INT16_TOLERANCE = 2e-3
ACTIVATIONS = {
    "": lambda x: x,
    "Relu": lambda x: x.clip(0),
    "HardSigmoid": lambda x: (x + 3).clip(0, 6) / 6,
    "HardSwish": lambda x: x * (x + 3).clip(0, 6) / 6,
}


@pytest.fixture
def network():
    return replace(load_photo_model("default").encoder.network)  # Programs are cached by instance.


@pytest.fixture(params=["int16", "float32"])
def tolerance(request, monkeypatch):
    """Select the arithmetic. Without quantisation, the rest of the program is checked at a tighter tolerance."""
    if request.param == "int16":
        return INT16_TOLERANCE
    monkeypatch.setattr(program, "_should_quantise", lambda source, layer: False)
    return FLOAT32_TOLERANCE


def apply_reference_layers(feature_maps, layers):
    for layer in layers:
        weights = layer.weights.astype(float)
        kernel_size = weights.shape[2]
        padding = kernel_size // 2
        padded = np.pad(feature_maps, [(0, 0), (padding, padding), (padding, padding)])
        windows = sliding_window_view(padded, (kernel_size, kernel_size), axis=(1, 2))
        windows = windows[:, :: layer.stride, :: layer.stride]
        is_depthwise = weights.shape[1] == 1
        sums = np.einsum("cyxij,ckij->cyx" if is_depthwise else "cyxij,ocij->oyx", windows, weights, optimize=True)
        feature_maps = ACTIVATIONS[layer.activation](sums + layer.bias[:, None, None])
    return feature_maps


def assert_matches_reference(network, tolerance):
    feature_maps = (prepare_input(CHINA, network.image_size) - network.pixel_mean).transpose(2, 0, 1)
    for block in network.blocks:
        inner = apply_reference_layers(feature_maps, block.input_layers)
        if block.gate_layers:
            inner = inner * apply_reference_layers(inner.mean(axis=(1, 2), keepdims=True), block.gate_layers)
        shortcut = feature_maps if block.residual else 0
        feature_maps = apply_reference_layers(inner, block.output_layers) + shortcut
    pooled = feature_maps.mean(axis=(1, 2), keepdims=True)
    expected = apply_reference_layers(pooled, [network.hidden, network.output]).ravel()
    np.testing.assert_allclose(compute_embedding(network, CHINA), expected, atol=tolerance * abs(expected).max())
    np.testing.assert_allclose(
        compute_feature_maps(network, CHINA), feature_maps, atol=tolerance * abs(feature_maps).max()
    )


def make_layer(rng, input_channels, output_channels, kernel_size, stride=1, activation=""):
    weights = rng.normal(size=(output_channels, input_channels, kernel_size, kernel_size))
    weights /= np.sqrt(weights[0].size)
    return Convolution(
        weights.astype(np.float16), rng.normal(size=output_channels).astype(np.float32), stride, activation
    )


def make_random_layers(rng, channels, output_channels, strides):
    """Return 0 to 3 layers of any type, followed by a dense one if they do not output ``output_channels``."""
    layers = []
    for _ in range(rng.integers(4)):
        is_depthwise = rng.random() < 0.5
        layer_channels = channels if is_depthwise else int(rng.integers(2, 40))
        options = rng.choice([1, 3, 5]), int(rng.choice(strides)), str(rng.choice(list(ACTIVATIONS)))
        layers.append(make_layer(rng, 1 if is_depthwise else channels, layer_channels, *options))
        channels = layer_channels
    if channels != output_channels:
        layers.append(make_layer(rng, channels, output_channels, 1))
    return tuple(layers)


def test_bundled_network_matches_numpy_reference(network, tolerance):
    assert_matches_reference(network, tolerance)


@pytest.mark.parametrize("seed", range(40))
def test_random_network_matches_numpy_reference(seed, tolerance):
    rng = np.random.default_rng(seed)
    channels = 3
    blocks = []
    for _ in range(rng.integers(1, 5)):
        is_residual = bool(rng.random() < 0.4)
        strides = [1] if is_residual else [1, 2, 2]
        inner_channels = int(rng.choice([channels, rng.integers(2, 40)]))
        output_channels = channels if is_residual else int(rng.choice([inner_channels, rng.integers(2, 40)]))
        input_layers = make_random_layers(rng, channels, inner_channels, strides)
        gate_layers = make_random_layers(rng, inner_channels, inner_channels, strides)
        if gate_layers:
            gate_layers = (*gate_layers[:-1], replace(gate_layers[-1], activation="HardSigmoid"))
        output_layers = make_random_layers(rng, inner_channels, output_channels, strides)
        blocks.append(MobileNetBlock(input_layers, gate_layers, output_layers, is_residual))
        channels = output_channels
    head = make_layer(rng, channels, 20, 1, activation="HardSwish"), make_layer(rng, 20, 5, 1)
    pixel_mean = np.array([120, 110, 100], np.float32)
    assert_matches_reference(MobileNet(int(rng.integers(32, 40)), pixel_mean, tuple(blocks), *head), tolerance)


@pytest.mark.parametrize("input_value", [0, -3e-3, 6e4])
def test_quantised_layers_with_constant_weights_and_inputs_do_not_overflow(input_value):
    """Parallel vectors give the largest integer sum, and zeros the smallest scale."""
    channel_count = 1001
    stem = Convolution(np.zeros((channel_count, 3, 1, 1), np.float16), np.full(channel_count, input_value, np.float32))
    pointwise = Convolution(np.ones((2, channel_count, 1, 1), np.float16), np.zeros(2, np.float32))
    rng = np.random.default_rng(0)
    head = make_layer(rng, 2, 20, 1, activation="HardSwish"), make_layer(rng, 20, 5, 1)
    network = MobileNet(32, np.zeros(3, np.float32), (MobileNetBlock((stem, pointwise)),), *head)
    np.testing.assert_allclose(compute_feature_maps(network, CHINA), channel_count * input_value, rtol=INT16_TOLERANCE)


def test_trunk_graph_gives_feature_maps(network, tolerance):
    session = Session(*build_trunk_graph(network.image_size, network.pixel_mean, network.blocks))
    (batch,) = session(prepare_input(CHINA, network.image_size))
    np.testing.assert_allclose(batch[0], compute_feature_maps(network, CHINA), atol=tolerance * abs(batch).max())


@pytest.mark.extras
def test_build_trunk_graph_returns_valid_onnx(network):
    onnx = pytest.importorskip("onnx")
    graph, *output_names = build_trunk_graph(network.image_size, network.pixel_mean, network.blocks)
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph.to_bytes(*output_names)), strict_mode=True)
    onnx.checker.check_model(model)
    dimensions = model.graph.output[0].type.tensor_type.shape.dim
    assert [dimension.dim_value for dimension in dimensions] == [1, *compute_feature_maps(network, CHINA).shape]


def test_mobilenet_with_inconsistent_or_oversized_layers_raises_value_error(network):
    wide_layer = Convolution(np.zeros((4000, 3, 1, 1), np.float16), np.zeros(4000, np.float32))
    cases = [
        (network.blocks[2:], "input channels, got 3"),
        ((MobileNetBlock((wide_layer,)),), "too large"),
        ((), "`blocks` must have from 1 to 100 items"),
    ]
    for blocks, expected_message in cases:
        with pytest.raises(ValueError, match=expected_message):
            replace(network, blocks=blocks)
    with pytest.raises(ValueError, match="`activation` must be one of"):
        replace(wide_layer, activation="Loop")
