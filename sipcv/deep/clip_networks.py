"""MHSA and MHGSA: two-branch extractors, a node per event and modality, and a residual gated graph over the nodes.

The names of submodules and buffers are ``state_dict`` keys in stored models.
"""

import copy
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from sipcv.errors import import_optional
from sipcv.networks.weights import resolve_weights_directory

BRANCH_FEATURE_COUNT = 1280
_SHARED_STAGE_COUNT = 3  # EfficientNet-b1 has seven stages.
_GRAPH_LAYER_COUNT = 3
_LEVEL_COUNT = 2  # Coarse and fine.


class TwoBranchExtractor(nn.Module):
    """EfficientNet-b1 with its later stages duplicated: one branch for the coarse classes and one for the fine."""

    def __init__(self, channel_count: int, weights: str | None = None) -> None:
        super().__init__()
        timm = import_optional("timm", "deep", "EfficientNet")
        network = timm.create_model("efficientnet_b1", in_chans=channel_count, num_classes=0)
        if weights:
            _load_pretrained_weights(network, weights, channel_count)
        shared_stages = network.blocks[:_SHARED_STAGE_COUNT]
        branch_stages = network.blocks[_SHARED_STAGE_COUNT:]
        self.trunk = nn.Sequential(network.conv_stem, network.bn1, *shared_stages)
        self.coarse = nn.Sequential(*branch_stages, network.conv_head, network.bn2, network.global_pool)
        self.fine = copy.deepcopy(self.coarse)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return the coarse and the fine features, of shape (n, 2, 1280)."""
        shared = self.trunk(images.contiguous(memory_format=torch.channels_last))
        return torch.stack([self.coarse(shared), self.fine(shared)], dim=1)


class GatedGraphLayer(nn.Module):
    """Bresson and Laurent's layer on a complete graph: ``h + relu(U h_i + Σ_j σ(A h_i + B h_j) · V h_j)``."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = nn.Linear(width, width)  # U
        self.message = nn.Linear(width, width)  # V
        self.gate_own = nn.Linear(width, width)  # A
        self.gate_other = nn.Linear(width, width)  # B
        # The sum is over all nodes, so messages are initialised to zero lest they dominate a node's own features.
        nn.init.zeros_(self.message.weight)
        nn.init.zeros_(self.message.bias)

    def forward(self, nodes: torch.Tensor, is_present: torch.Tensor) -> torch.Tensor:
        """Update ``nodes`` of shape (n, n_nodes, width). Only nodes with ``is_present`` send messages."""
        gates = torch.sigmoid(self.gate_own(nodes)[:, :, None] + self.gate_other(nodes)[:, None])
        messages = self.message(nodes) * is_present[..., None]
        return nodes + torch.relu(self.own(nodes) + (gates * messages[:, None]).sum(dim=2))


class ClassificationHead(nn.Module):
    """Maps each modality's coarse and fine features to coarse and fine logits.

    The features pass through the graph, unless ``width`` is 0. A modality that a clip lacks contributes zeros.
    """

    def __init__(self, feature_counts: list[int], class_counts: tuple[int, int], width: int, dropout: float) -> None:
        super().__init__()
        self.class_counts = class_counts
        self.width = width
        self.norms = nn.ModuleList(_Standardisation(feature_count) for feature_count in feature_counts)
        self.dropout = nn.Dropout(dropout)
        self.nodes = nn.ModuleList()
        self.graph = nn.ModuleList()
        if width:
            for feature_count in feature_counts:
                self.nodes.extend(nn.Linear(feature_count, class_count * width) for class_count in class_counts)
            self.graph.extend(GatedGraphLayer(width) for _ in range(_GRAPH_LAYER_COUNT))
        self.classify = nn.ModuleList()
        for class_count in class_counts:
            input_length = len(feature_counts) * class_count * width if width else sum(feature_counts)
            self.classify.append(nn.Linear(input_length, class_count))

    def fit_standardisation(self, features: list[torch.Tensor], is_present: torch.Tensor) -> None:
        """Fit each modality's mean and scale to the samples that have that modality."""
        for modality, norm in enumerate(self.norms):
            cast(_Standardisation, norm).fit(features[modality][is_present[:, modality]])

    def forward(self, features: list[torch.Tensor], is_present: torch.Tensor) -> list[torch.Tensor]:
        """Return the coarse and the fine logits.

        Each item of ``features`` has shape (n, 2, n_features), and ``is_present`` has shape (n, n_modalities).
        """
        branches = []  # Ordered by modality, then by level.
        for norm, modality_features in zip(self.norms, features, strict=True):
            for level in range(_LEVEL_COUNT):
                branches.append(self.dropout(norm(modality_features))[:, level])
        if self.width:
            branches = self._apply_graph(branches, is_present)
        branches = [branch * is_present[:, index // _LEVEL_COUNT, None] for index, branch in enumerate(branches)]
        return [
            classifier(torch.cat(branches[level::_LEVEL_COUNT], dim=1))
            for level, classifier in enumerate(self.classify)
        ]

    def _apply_graph(self, branches: list[torch.Tensor], is_present: torch.Tensor) -> list[torch.Tensor]:
        nodes = torch.cat([layer(branch) for layer, branch in zip(self.nodes, branches, strict=True)], dim=1)
        nodes = nodes.relu().unflatten(1, (-1, self.width))
        is_node_present = is_present.repeat_interleave(sum(self.class_counts), dim=1)
        for layer in self.graph:
            nodes = layer(nodes, is_node_present)
        nodes_per_branch = list(self.class_counts) * len(self.norms)
        return [branch_nodes.flatten(1) for branch_nodes in nodes.split(nodes_per_branch, dim=1)]


class _Standardisation(nn.Module):
    """Standardises with constants from `fit`, which suffice because the preceding extractors are frozen."""

    centre: torch.Tensor
    scale: torch.Tensor

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(_LEVEL_COUNT, feature_count))
        self.register_buffer("scale", torch.ones(_LEVEL_COUNT, feature_count))

    def fit(self, features: torch.Tensor) -> None:
        std = features.std(dim=0)
        self.centre = features.mean(dim=0)
        self.scale = 1 / (std + 0.1 * std.mean() + 1e-8)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (features - self.centre) * self.scale


def compute_hierarchical_loss(
    logits: list[torch.Tensor],
    coarse_labels: NDArray[np.int64],
    fine_labels: NDArray[np.int64],
    progress: float,
    smoothing: float = 0,
) -> torch.Tensor:
    """Return the weighted sum of the coarse and fine cross-entropies.

    The coarse weight is 0.5 until ``progress`` is 1/3, and decreases linearly to 0 at 2/3.
    """

    def compute_level_loss(level_logits: torch.Tensor, labels: NDArray[np.int64]) -> torch.Tensor:
        targets = torch.as_tensor(labels, device=level_logits.device)
        return nn.functional.cross_entropy(level_logits, targets, label_smoothing=smoothing)

    coarse_logits, fine_logits = logits
    coarse_loss = compute_level_loss(coarse_logits, coarse_labels)
    fine_loss = compute_level_loss(fine_logits, fine_labels)
    coarse_weight = 0.5 * min(max(2 - 3 * progress, 0), 1)
    return coarse_weight * coarse_loss + (1 - coarse_weight) * fine_loss


def _load_pretrained_weights(network: nn.Module, weights: str, channel_count: int) -> None:
    """Load all but the classifier, and adapt the first convolution to ``channel_count`` input channels."""
    timm = import_optional("timm", "deep", "EfficientNet")
    safetensors = import_optional("safetensors.torch", "deep", "This")
    tensors = safetensors.load_file(resolve_weights_directory(weights) / "model.safetensors")
    state_dict = {name: tensor for name, tensor in tensors.items() if "classifier" not in name}
    try:
        state_dict["conv_stem.weight"] = timm.models.adapt_input_conv(channel_count, state_dict["conv_stem.weight"])
        network.load_state_dict(state_dict)
    except (KeyError, RuntimeError) as error:
        raise ValueError(f"`weights` must contain timm's efficientnet_b1, got {weights}") from error
