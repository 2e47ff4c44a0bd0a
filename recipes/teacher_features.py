"""SigLIP's outputs for a training image: its embedding, and the token of each patch."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.image_conversion import resize_to_square
from sipcv.networks.siglip import QuantisedSiglip
from sipcv.networks.weights import cache_loader, compute_cached, resolve_weights_directory
from sipcv.pipelines.photos.encoders.deep import SIGLIP

IMAGE_SIZE = 176
"""Smaller than the deep model's input. SVMs that are fitted at this size rank as well, in half the training time."""
GRID_SIZE = IMAGE_SIZE // 16


class TeacherFeatures(NamedTuple):
    """``tokens`` has shape (GRID_SIZE, GRID_SIZE, width)."""

    embedding: NDArray[np.float32]
    tokens: NDArray[np.float16]


def compute_teacher_features(pixels: NDArray[np.uint8]) -> TeacherFeatures:
    """Run SigLIP on one image, or read the result from the cache."""
    embedding, tokens = compute_cached(f"{SIGLIP} tokens", _run_network, resize_to_square(pixels, IMAGE_SIZE))
    return TeacherFeatures(embedding, tokens)


def _run_network(image: NDArray[np.uint8]) -> tuple[NDArray[np.float32], NDArray[np.float16]]:
    embedding, tokens = _load_network().compute_features(image)
    return embedding, tokens.reshape(GRID_SIZE, GRID_SIZE, -1).astype(np.float16)


@cache_loader
def _load_network() -> QuantisedSiglip:
    return QuantisedSiglip(resolve_weights_directory(SIGLIP), IMAGE_SIZE)
