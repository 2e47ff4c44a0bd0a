"""The ONNX graph of a MobileNet's first blocks, which stay frozen while the recipes train the others."""

from numpy import float32
from numpy.typing import NDArray

from sipcv.networks._onnx.graph import Graph
from sipcv.networks.mobilenet import Convolution, MobileNetBlock


def build_trunk_graph(
    image_size: int, pixel_mean: NDArray[float32], blocks: tuple[MobileNetBlock, ...]
) -> tuple[Graph, str]:
    """Return a graph of ``blocks`` without a head, and the name of its last feature maps."""
    graph = Graph(image_size)
    feature_maps = graph.add_node("Sub", graph.add_input(), pixel_mean.reshape(3, 1, 1))
    for block in blocks:
        feature_maps = _add_block(graph, feature_maps, block)
    return graph, feature_maps


def _add_block(graph: Graph, block_input: str, block: MobileNetBlock) -> str:
    value = _add_layers(graph, block_input, block.input_layers)
    if block.gate_layers:
        pooled = graph.add_node("GlobalAveragePool", value)
        gates = _add_layers(graph, pooled, block.gate_layers)
        value = graph.add_node("Mul", value, gates)
    value = _add_layers(graph, value, block.output_layers)
    return graph.add_node("Add", value, block_input) if block.residual else value


def _add_layers(graph: Graph, value: str, layers: tuple[Convolution, ...]) -> str:
    for layer in layers:
        value = _add_convolution(graph, value, layer)
        value = _add_activation(graph, value, layer.activation)
    return value


def _add_convolution(graph: Graph, value: str, layer: Convolution) -> str:
    output_channels, input_channels, kernel_size, _ = layer.weights.shape
    return graph.add_node(
        "Conv",
        value,
        graph.add_float_cast(layer.weights),
        layer.bias,
        strides=[layer.stride] * 2,
        pads=[kernel_size // 2] * 4,
        group=output_channels if input_channels == 1 else 1,
    )


def _add_activation(graph: Graph, value: str, activation: str) -> str:
    if activation in ("HardSigmoid", "HardSwish"):
        gate = graph.add_node("HardSigmoid", value, alpha=1 / 6)
        return graph.add_node("Mul", value, gate) if activation == "HardSwish" else gate
    return graph.add_node(activation, value) if activation else value
