"""Encoders of a photo as one vector: classical features, optionally followed by MobileNet embeddings."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.gpu import get_gpu
from sipcv._compute.image_conversion import resize_to_area
from sipcv._compute.threads import get_thread_count
from sipcv._schema import register_schema
from sipcv.bow.fisher import FisherCodebook
from sipcv.bow.kmeans import KMeansCodebook
from sipcv.bow.nystroem import NystroemMap
from sipcv.errors import Unusable
from sipcv.networks._native.mobilenet import compute_embedding
from sipcv.networks.mobilenet import MobileNet
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines.photos.encoders.deep import DeepEncoder
from sipcv.pipelines.photos.encoders.descriptors import DescriptorLevel
from sipcv.pipelines.photos.encoders.presets import NO_DESCRIPTORS_MESSAGE, get_preset

_GPU_BYTES_PER_PIXEL = 120


@register_schema("Encoder", level_indices="levels")
@dataclass(frozen=True, eq=False)
class ClassicalEncoder:
    """Encoder of a preset's descriptors with fitted codebooks.

    ``level_indices`` has the descriptor level of each codebook. The output is the concatenation of the codebook
    vectors, followed by their Nyström features if there are ``landmarks``.
    """

    preset: str
    codebooks: tuple[KMeansCodebook | FisherCodebook, ...]
    level_indices: tuple[int, ...]
    landmarks: NystroemMap | None = None

    def __post_init__(self) -> None:
        channels = get_preset(self.preset).channels
        if not self.codebooks or len(self.level_indices) != len(self.codebooks):
            raise ValueError(
                "`codebooks` and `level_indices` must be non-empty and of equal length, "
                f"got {len(self.codebooks)} and {len(self.level_indices)}"
            )
        for codebook, level_index in zip(self.codebooks, self.level_indices, strict=True):
            column_count = max((channel.columns[1] for channel in channels if channel.level == level_index), default=0)
            if codebook.descriptor_length > column_count:
                raise ValueError(
                    f"`codebooks` must use at most {column_count} descriptor columns at level {level_index}, "
                    f"got {codebook.descriptor_length}"
                )
        if self.landmarks and self.landmarks.axes.shape[1] != self._codebook_output_length:
            raise ValueError(
                f"`landmarks` must have the codebooks' {self._codebook_output_length} features, "
                f"got {self.landmarks.axes.shape[1]}"
            )

    @property
    def area(self) -> int:
        return get_preset(self.preset).area

    @property
    def output_length(self) -> int:
        return self._codebook_output_length + (self.landmarks.output_length if self.landmarks else 0)

    @property
    def _codebook_output_length(self) -> int:
        return sum(codebook.output_length for codebook in self.codebooks)

    def encode(self, pixels: NDArray[np.uint8], config: ExecutionConfig | None = None) -> NDArray[float32]:
        """Return the vector of one photo. ``config`` is unused, and exists for compatibility with `DeepEncoder`."""
        return self.encode_descriptors(self.extract_descriptors(pixels))

    def extract_descriptors(self, pixels: NDArray[np.uint8]) -> list[DescriptorLevel]:
        """Return the input of each codebook."""
        return get_preset(self.preset).extract_levels(pixels, self.level_indices)

    def encode_descriptors(self, levels: list[DescriptorLevel]) -> NDArray[float32]:
        """Return the vector for the output of `extract_descriptors`."""
        vectors = [codebook.encode(level.descriptors) for codebook, level in zip(self.codebooks, levels, strict=True)]
        return self._append_nystroem_features(np.concatenate(vectors) if len(vectors) > 1 else vectors[0])

    def encode_on_gpu(self, images: list[NDArray[np.uint8]]) -> Iterator[NDArray[float32] | Unusable]:
        """Yield the vector of each image, or an `Unusable` error if it has no descriptors."""
        gpu = get_gpu()
        level_extractors = get_preset(self.preset).gpu_level_extractors
        byte_counts = [_GPU_BYTES_PER_PIXEL * self.area] * len(images)
        with gpu.get_thread_stream():
            for batch in gpu.split_batches(byte_counts, thread_count=get_thread_count(-1)):
                rgb_images = [resize_to_area(pixels, self.area) for pixels in images[batch]]
                levels = {index: level_extractors[index](rgb_images) for index in set(self.level_indices)}
                codebook_vectors = [
                    codebook.encode_batch(*levels[level_index])
                    for codebook, level_index in zip(self.codebooks, self.level_indices, strict=True)
                ]
                vectors = gpu.to_host(gpu.xp.concatenate(codebook_vectors, axis=1))
                _, stops = levels[min(levels)]
                descriptor_counts = np.diff(stops, prepend=0)
                for vector, count in zip(vectors, descriptor_counts, strict=True):
                    yield self._append_nystroem_features(vector) if count else Unusable(NO_DESCRIPTORS_MESSAGE)

    def backpropagate_weights(self, vector: NDArray[float32], weights: NDArray[float32]) -> list[NDArray[float32]]:
        """Convert linear ``weights`` on the output ``vector`` to equivalent weights on each codebook's vector."""
        codebook_weights, nystroem_weights = np.split(weights, [self._codebook_output_length])
        if self.landmarks:
            codebook_vector = vector[: self._codebook_output_length]
            nystroem_gradient = self.landmarks.compute_mean_gradient(codebook_vector, nystroem_weights)
            codebook_weights = codebook_weights + nystroem_gradient
        stops = np.cumsum([codebook.output_length for codebook in self.codebooks])
        return np.split(codebook_weights, stops[:-1])

    def _append_nystroem_features(self, vector: NDArray[float32]) -> NDArray[float32]:
        return np.concatenate([vector, self.landmarks.encode(vector)]) if self.landmarks else vector


@register_schema("JointEncoder")
@dataclass(frozen=True, eq=False)
class JointEncoder:
    """Encoder whose output is the classical vector, the embedding of any ``coarse_network``, and that of ``network``.

    The output without the last embedding is the first-stage vector of a cascade.
    """

    classical: ClassicalEncoder
    network: MobileNet
    coarse_network: MobileNet | None = None

    @property
    def preset(self) -> str:
        return self.classical.preset

    @property
    def area(self) -> int:
        return self.classical.area

    @property
    def output_length(self) -> int:
        return self.first_stage_length + self.network.output_length

    @property
    def first_stage_length(self) -> int:
        return self.classical.output_length + (self.coarse_network.output_length if self.coarse_network else 0)

    @property
    def networks(self) -> tuple[MobileNet, ...]:
        """The networks, in the order of their embeddings in the output."""
        return (self.coarse_network, self.network) if self.coarse_network else (self.network,)

    def encode(self, pixels: NDArray[np.uint8], config: ExecutionConfig | None = None) -> NDArray[float32]:
        """Return the vector of one photo. ``config`` is unused, and exists for compatibility with `DeepEncoder`."""
        first_stage_vector = self.append_coarse_embedding(self.classical.encode(pixels), pixels)
        return self.append_embedding(first_stage_vector, pixels)

    def append_coarse_embedding(
        self, classical_vector: NDArray[float32], pixels: NDArray[np.uint8]
    ) -> NDArray[float32]:
        """Return the first-stage vector of a photo whose classical vector is already computed."""
        if self.coarse_network is None:
            return classical_vector
        return np.concatenate([classical_vector, compute_embedding(self.coarse_network, pixels)])

    def append_embedding(self, first_stage_vector: NDArray[float32], pixels: NDArray[np.uint8]) -> NDArray[float32]:
        """Return the full vector of a photo whose first-stage vector is already computed."""
        return np.concatenate([first_stage_vector, compute_embedding(self.network, pixels)])


AnyEncoder = ClassicalEncoder | JointEncoder | DeepEncoder
