"""The presets, each of which specifies descriptors, codebooks and an SVM.

A stored model contains its preset's name and its own codebooks. A preset's ``area`` and ``level_extractors`` are
therefore part of the model format, while its channels and cost may change.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv import features
from sipcv._compute.image_conversion import resize_to_area
from sipcv.errors import Unusable
from sipcv.features._dense.colour_sipf import ALL_COLUMNS, COLOUR_COLUMNS, SHAPE_COLUMNS
from sipcv.features.keypoints import Features
from sipcv.pipelines.photos.encoders.descriptors import (
    DescriptorBatch,
    DescriptorLevel,
    extract_dense_level,
    extract_dense_level_on_gpu,
    extract_keypoint_level,
    extract_keypoint_level_on_gpu,
    extract_sift_level,
)

NO_DESCRIPTORS_MESSAGE = "no detail to describe"
_SMALL_AREA = 256 * 170  # A 1024×680 JPEG decoded at quarter scale.
_LARGE_AREA = 448 * 300


class Channel(NamedTuple):
    """The specification of a codebook on a range of ``columns`` of the descriptors at index ``level``.

    It is a Gaussian mixture on ``component_count`` principal components or, if that is 0, a k-means codebook.
    """

    level: int
    columns: tuple[int, int]
    codebook_size: int
    component_count: int = 0


@dataclass(frozen=True)
class Preset:
    """An extractor per level for images of ``area`` pixels, the codebook channels, and the SVM's kernel and cost."""

    area: int
    level_extractors: tuple[Callable[[NDArray[np.uint8]], DescriptorLevel], ...]
    channels: tuple[Channel, ...]
    kernel: str
    cost: float
    gpu_level_extractors: tuple[Callable[[list[NDArray[np.uint8]]], DescriptorBatch], ...] = ()

    def compute_descriptors(self, rgb: NDArray[np.uint8]) -> list[DescriptorLevel]:
        """Return every level of an image that has the working size."""
        return [extract_level(rgb) for extract_level in self.level_extractors]

    def extract_levels(
        self, pixels: NDArray[np.uint8], level_indices: Sequence[int] | None = None
    ) -> list[DescriptorLevel]:
        """Resize an image to the working size and return the levels at ``level_indices``, by default all.

        A repeated level is computed once. Raise `Unusable` if the finest of the levels has no descriptors.
        """
        level_indices = level_indices or range(len(self.level_extractors))
        rgb = resize_to_area(pixels, self.area)
        levels = {index: self.level_extractors[index](rgb) for index in set(level_indices)}
        if not len(levels[min(levels)].descriptors):
            raise Unusable(NO_DESCRIPTORS_MESSAGE)
        return [levels[index] for index in level_indices]


def _make_visual_word_preset(extract_features: Callable[..., Features], descriptor_length: int) -> Preset:
    return Preset(
        area=_LARGE_AREA,
        level_extractors=(partial(extract_keypoint_level, extract_features),),
        channels=(Channel(level=0, columns=(0, descriptor_length), codebook_size=500),),
        kernel="chi2",
        cost=2.0,
        gpu_level_extractors=(partial(extract_keypoint_level_on_gpu, extract_features),),
    )


PRESETS = {
    "dense": Preset(
        area=_SMALL_AREA,
        level_extractors=(partial(extract_dense_level, 0), partial(extract_dense_level, 1)),
        channels=(
            Channel(level=0, columns=SHAPE_COLUMNS, codebook_size=64, component_count=48),
            Channel(level=0, columns=COLOUR_COLUMNS, codebook_size=64, component_count=32),
            Channel(level=1, columns=ALL_COLUMNS, codebook_size=64, component_count=96),
        ),
        kernel="linear",
        cost=0.7,
        gpu_level_extractors=(partial(extract_dense_level_on_gpu, 0), partial(extract_dense_level_on_gpu, 1)),
    ),
    "paper": _make_visual_word_preset(features.sipf, descriptor_length=36),
    "surf": _make_visual_word_preset(features.surf, descriptor_length=64),
    "sift": Preset(
        area=_SMALL_AREA,
        level_extractors=(extract_sift_level,),
        channels=(
            Channel(level=0, columns=(0, 135), codebook_size=64, component_count=80),
            Channel(level=0, columns=(128, 135), codebook_size=128, component_count=7),
        ),
        kernel="linear",
        cost=0.7,
    ),
}


def get_preset(name: str) -> Preset:
    """Return the classical preset with this name."""
    if name not in PRESETS:
        raise ValueError(f"unknown preset {name!r}; choose from {', '.join(PRESETS)}")
    return PRESETS[name]
