"""SigLIP's image tower (Zhai et al. 2023) with 8-bit matrix products, for faster inference on a CPU."""

import json
import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv.errors import import_optional
from sipcv.networks._onnx.graph import Graph, Session

# Without VNNI, x86 adds pairs of products in 16 bits, which full 8-bit weights would overflow.
_MAX_QUANTISED_WEIGHT = 63
_EPSILON = 1e-6
_PIXEL_MIDPOINT = 127.5  # The network expects values from -1 to 1.


class QuantisedSiglip:
    """Maps a square uint8 image to a unit-norm embedding. ``image_size`` may differ from the training size."""

    def __init__(self, directory: Path, image_size: int) -> None:
        config = json.loads((directory / "config.json").read_text(encoding="utf-8"))["vision_config"]
        safetensors = import_optional("safetensors", "deep", "The deep model")
        graph = Graph(image_size)
        with safetensors.safe_open(directory / "model.safetensors", "np") as weights_file:
            builder = _GraphBuilder(graph, weights_file, config.get("num_attention_heads", 12))
            tokens = builder.add_patch_embedding()
            for layer in range(config.get("num_hidden_layers", 12)):
                tokens = builder.add_encoder_layer(tokens, f"encoder.layers.{layer}")
            tokens = builder.add_layer_norm(tokens, "post_layernorm")
            embedding = builder.add_attention_pooling(tokens)
        self._session = Session(graph, embedding, tokens)

    def __call__(self, image: NDArray[np.uint8]) -> NDArray[float32]:
        embedding, _ = self.compute_features(image)
        return embedding

    def compute_features(self, image: NDArray[np.uint8]) -> tuple[NDArray[float32], NDArray[float32]]:
        """Return the embedding, and the tokens that it pools, of shape (n_patches, width) in row-major order."""
        embedding, tokens = self._session(image)
        return embedding.ravel() / np.sqrt(np.square(embedding).sum()), tokens


class _GraphBuilder:
    """Adds SigLIP's layers to a graph. Each ``name`` is a tensor prefix in the safetensors file."""

    def __init__(self, graph: Graph, weights_file: Any, head_count: int) -> None:
        self._graph = graph
        self._weights_file = weights_file
        self._head_count = head_count

    def add_patch_embedding(self) -> str:
        add_node = self._graph.add_node
        weights, bias = self._read_parameters("embeddings.patch_embedding")
        width = len(bias)
        patch_size = weights.shape[-1]
        positions = self._resize_position_embedding(width, self._graph.image_size // patch_size)
        pixels = add_node("Sub", self._graph.add_input(), np.array(_PIXEL_MIDPOINT, float32))
        patches = add_node("Conv", pixels, weights / _PIXEL_MIDPOINT, bias, strides=[patch_size, patch_size])
        tokens = add_node("Transpose", add_node("Reshape", patches, np.array([width, -1])))
        return add_node("Add", tokens, positions)

    def add_encoder_layer(self, tokens: str, name: str) -> str:
        normalised = self.add_layer_norm(tokens, f"{name}.layer_norm1")
        queries = self._add_linear(normalised, *self._read_parameters(f"{name}.self_attn.q_proj"))
        keys = self._add_linear(normalised, *self._read_parameters(f"{name}.self_attn.k_proj"))
        values = self._add_linear(normalised, *self._read_parameters(f"{name}.self_attn.v_proj"))
        weights, bias = self._read_parameters(f"{name}.self_attn.out_proj")
        attended = self._add_attention(queries, keys, values, width=len(bias))
        tokens = self._graph.add_node("Add", tokens, self._add_linear(attended, weights, bias))
        return self._add_residual_mlp(tokens, f"{name}.layer_norm2", f"{name}.mlp")

    def add_attention_pooling(self, tokens: str) -> str:
        """Pool the tokens by attention from one trained query."""
        query_weights, key_weights, value_weights = np.split(self._read_tensor("head.attention.in_proj_weight"), 3)
        query_bias, key_bias, value_bias = np.split(self._read_tensor("head.attention.in_proj_bias"), 3)
        query = self._read_tensor("head.probe")[0] @ query_weights.T + query_bias
        keys = self._add_linear(tokens, key_weights, key_bias)
        values = self._add_linear(tokens, value_weights, value_bias)
        attended = self._add_attention(query, keys, values, width=query.size)
        pooled = self._add_linear(attended, *self._read_parameters("head.attention.out_proj"))
        return self._add_residual_mlp(pooled, "head.layernorm", "head.mlp")

    def _read_tensor(self, name: str) -> NDArray[float32]:
        return np.asarray(self._weights_file.get_tensor(f"vision_model.{name}"), float32)

    def _read_parameters(self, name: str) -> tuple[NDArray[float32], NDArray[float32]]:
        return self._read_tensor(f"{name}.weight"), self._read_tensor(f"{name}.bias")

    def _resize_position_embedding(self, width: int, grid_size: int) -> NDArray[float32]:
        """Return the position embedding, interpolated to shape (grid_size**2, width)."""
        positions = self._read_tensor("embeddings.position_embedding.weight")
        planes = positions.T.reshape(width, math.isqrt(len(positions)), -1)
        resized = [cv2.resize(plane, (grid_size, grid_size), interpolation=cv2.INTER_CUBIC).ravel() for plane in planes]
        return np.array(resized, float32).T

    def _add_attention(self, queries: str | NDArray[float32], keys: str, values: str, width: int) -> str:
        add_node = self._graph.add_node
        head_width = width // self._head_count

        def split_heads(tokens: str | NDArray[float32], axis_order: list[int]) -> str:
            reshaped = add_node("Reshape", tokens, np.array([-1, self._head_count, head_width]))
            return add_node("Transpose", reshaped, perm=axis_order)

        scores = add_node("MatMul", split_heads(queries, [1, 0, 2]), split_heads(keys, [1, 2, 0]))
        scores = add_node("Mul", scores, np.array(head_width**-0.5, float32))
        attention_weights = add_node("Softmax", scores)
        attended = add_node("MatMul", attention_weights, split_heads(values, [1, 0, 2]))
        attended = add_node("Transpose", attended, perm=[1, 0, 2])
        return add_node("Reshape", attended, np.array([-1, width]))

    def _add_residual_mlp(self, tokens: str, norm_name: str, mlp_name: str) -> str:
        hidden = self.add_layer_norm(tokens, norm_name)
        hidden = self._add_linear(hidden, *self._read_parameters(f"{mlp_name}.fc1"))
        hidden = self._graph.add_node("Gelu", hidden, approximate="tanh")
        hidden = self._add_linear(hidden, *self._read_parameters(f"{mlp_name}.fc2"))
        return self._graph.add_node("Add", tokens, hidden)

    def add_layer_norm(self, tokens: str, name: str) -> str:
        return self._graph.add_node("LayerNormalization", tokens, *self._read_parameters(name), epsilon=_EPSILON)

    def _add_linear(self, tokens: str, weights: NDArray[float32], bias: NDArray[float32]) -> str:
        """Add a quantised linear layer. Each token has its own scale, because a few tokens are large outliers."""
        add_node = self._graph.add_node
        weight_scales = np.maximum(np.abs(weights).max(axis=1), _EPSILON) / _MAX_QUANTISED_WEIGHT
        quantised_weights = np.rint(weights / weight_scales[:, None]).astype(np.int8).T
        token_scales = add_node("ReduceMax", add_node("Abs", tokens), np.array([1]))
        token_scales = add_node("Max", token_scales, np.array(_EPSILON, float32))
        scaled = add_node("Div", tokens, token_scales)
        product = add_node("DynamicQuantizeMatMul", scaled, quantised_weights, weight_scales, domain="com.microsoft")
        return add_node("Add", add_node("Mul", product, token_scales), bias)
