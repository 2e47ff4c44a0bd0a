"""The two published networks for posts. The names of submodules are ``state_dict`` keys in stored models."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from sipcv.deep.backbones import Backbone
from sipcv.deep.devices import run_single_threaded

PADDING_TOKEN = 0
UNKNOWN_TOKEN = 1
FIRST_WORD_TOKEN = 2

_LSTM_UNITS = 128
_DENSE_UNITS = 256
_PHOTO_FEATURE_COUNT = 2048


class InceptionBiLstm(nn.Module):
    """Lopez-Fuentes et al. (2017): InceptionV3 and a bidirectional LSTM, fused by a dense layer.

    The module contains and trains only the last Inception block; `compute_frozen_feature_maps` runs the earlier layers
    once per photo. A missing modality contributes zeros.
    """

    def __init__(
        self, backbone: Backbone | None, vocabulary_size: int, embedding_length: int, class_count: int
    ) -> None:
        super().__init__()
        self.block: nn.Module | None = None
        self.words: nn.Embedding | None = None
        self.lstm: nn.LSTM | None = None
        feature_count = 0
        if backbone:
            self.block = backbone.network.Mixed_7c
            feature_count += _PHOTO_FEATURE_COUNT
        if embedding_length:
            self.words = nn.Embedding(FIRST_WORD_TOKEN + vocabulary_size, embedding_length, PADDING_TOKEN)
            with torch.no_grad():
                self.words.weight *= 0.05  # Rare words get few updates, so they should start near zero.
            self.lstm = nn.LSTM(embedding_length, _LSTM_UNITS, batch_first=True, bidirectional=True)
            feature_count += 2 * _LSTM_UNITS
        self.head = nn.Sequential(
            nn.Linear(feature_count, _DENSE_UNITS), nn.ReLU(), nn.Dropout(0.5), nn.Linear(_DENSE_UNITS, class_count)
        )

    def forward(self, feature_maps: torch.Tensor, has_photo: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        """Return the logits. ``feature_maps`` has a row only for each post with ``has_photo``."""
        features = []
        if self.block is not None:
            photo_features = torch.zeros(len(has_photo), _PHOTO_FEATURE_COUNT, device=has_photo.device)
            if has_photo.any():
                photo_features[has_photo] = self.block(feature_maps.float()).mean(dim=(2, 3))
            features.append(photo_features)
        if self.words is not None and self.lstm is not None:
            lengths = (tokens != PADDING_TOKEN).sum(dim=1)
            packed = nn.utils.rnn.pack_padded_sequence(
                self.words(tokens), lengths.clamp(min=1).cpu(), batch_first=True, enforce_sorted=False
            )
            _, (final_states, _) = self.lstm(packed)
            features.append(final_states.transpose(0, 1).flatten(1) * (lengths > 0)[:, None])
        return self.head(torch.cat(features, dim=1))


def compute_frozen_feature_maps(backbone: Backbone, image: NDArray[np.uint8]) -> NDArray[np.float16]:
    """Return the input of InceptionV3's last block for one square image."""
    with run_single_threaded():
        feature_maps = backbone.to_input_tensor(image[None])
        for name, layer in backbone.network.named_children():
            if name == "Mixed_7c":
                return feature_maps.half()[0].cpu().numpy()
            feature_maps = layer(feature_maps)
    raise ValueError("the backbone must be an InceptionV3, but it has no layer Mixed_7c")


class ResNetClassifier(nn.Module):
    """Team MC-FHSTP (MediaEval 2018): ResNet-50, then dense layers of 512 and 256 units, each followed by dropout."""

    def __init__(self, backbone: Backbone, class_count: int) -> None:
        super().__init__()
        self.trunk = backbone.network
        self.head = nn.Sequential(
            nn.Linear(self.trunk.num_features, 512),
            nn.ReLU(),
            nn.Dropout(0.5),
            nn.Linear(512, 256),
            nn.ReLU(),
            nn.Dropout(0.5),
            nn.Linear(256, class_count),
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.trunk(images))


def augment_images(images: torch.Tensor, max_degrees: float = 15) -> torch.Tensor:
    """Rotate each image by a random angle of up to ``max_degrees``, and flip it horizontally with probability 0.5."""
    angles = (2 * torch.rand(len(images)) - 1) * math.radians(max_degrees)
    flip_signs = torch.randint(2, angles.shape) * 2 - 1
    zeros = torch.zeros_like(angles)
    first_row = [angles.cos() * flip_signs, -angles.sin(), zeros]
    second_row = [angles.sin() * flip_signs, angles.cos(), zeros]
    matrices = torch.stack(first_row + second_row, dim=1).view(-1, 2, 3)
    grid = nn.functional.affine_grid(matrices.to(images.device), list(images.shape), align_corners=False)
    return nn.functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
