"""The encoder of a saved scikit-learn pipeline: the settings of its `Descriptors`, and its fitted codebook."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._schema import register_schema
from sipcv.bow.extraction import get_extractor, load_image, validate_area, validate_option_names
from sipcv.bow.fisher import FisherCodebook
from sipcv.bow.kmeans import KMeansCodebook
from sipcv.errors import Unusable
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines.photos.encoders.descriptors import DescriptorLevel
from sipcv.pipelines.photos.encoders.presets import NO_DESCRIPTORS_MESSAGE

EXECUTION_OPTIONS = ("n_jobs", "device")
"""Options of an extractor that the scoring run chooses, and that are therefore not stored."""


@register_schema("PipelineEncoder", options_json="options")
@dataclass(frozen=True, eq=False)
class PipelineEncoder:
    """Encoder of a photo with the extractor named ``method`` and one codebook.

    ``options_json`` is a JSON object of the extractor's scalar keyword arguments. ``area`` is the working size in
    pixels, or None for the photo's own size.
    """

    method: str
    options_json: str
    area: int | None
    codebook: KMeansCodebook | FisherCodebook

    def __post_init__(self) -> None:
        validate_area(self.area)
        if not isinstance(self._options, dict):
            raise ValueError(f"`options` must be a JSON object, got {self.options_json!r:.80}")
        validate_option_names(get_extractor(self.method), self._options)
        for name, value in self._options.items():
            if name in EXECUTION_OPTIONS or isinstance(value, list | dict):
                raise ValueError(f"a model cannot contain the option {name}={value!r:.40}")

    @property
    def codebooks(self) -> tuple[KMeansCodebook | FisherCodebook]:
        return (self.codebook,)

    @property
    def output_length(self) -> int:
        return self.codebook.output_length

    @cached_property
    def _options(self) -> dict[str, Any]:
        return json.loads(self.options_json)

    def encode(self, pixels: NDArray[np.uint8], config: ExecutionConfig | None = None) -> NDArray[float32]:
        """Return the vector of one photo. ``config`` is unused, and exists for compatibility with `DeepEncoder`."""
        return self.encode_descriptors(self.extract_descriptors(pixels))

    def extract_level(self, pixels: NDArray[np.uint8]) -> DescriptorLevel:
        """Return the descriptors at the working size, which may be empty."""
        keypoints, descriptors = get_extractor(self.method)(load_image(pixels, self.area), **self._options)
        if descriptors.shape[1] != self.codebook.descriptor_length:
            raise ValueError(
                f"{self.method} returns descriptors of length {descriptors.shape[1]}, "
                f"but the codebook was fitted to length {self.codebook.descriptor_length}"
            )
        return DescriptorLevel(np.ascontiguousarray(descriptors, float32), lambda: keypoints)

    def extract_descriptors(self, pixels: NDArray[np.uint8]) -> list[DescriptorLevel]:
        """Return the input of the codebook. Raise `Unusable` if it is empty, as a score would be only the bias."""
        level = self.extract_level(pixels)
        if not len(level.descriptors):
            raise Unusable(NO_DESCRIPTORS_MESSAGE)
        return [level]

    def encode_descriptors(self, levels: list[DescriptorLevel]) -> NDArray[float32]:
        """Return the vector for the output of `extract_descriptors`."""
        return self.codebook.encode(levels[0].descriptors)

    def backpropagate_weights(self, vector: NDArray[float32], weights: NDArray[float32]) -> list[NDArray[float32]]:
        """Return the weights on the codebook's vector, which is the output itself."""
        return [weights]
