"""Feature extraction from a photo dataset, for training."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv.bow.linear_solver import InvariancePenalty
from sipcv.errors import Unusable
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.evaluation.splits import merge_groups
from sipcv.pipelines._shared.execution.runner import iter_readable_results
from sipcv.pipelines._shared.preprocessing import preprocess_image
from sipcv.pipelines.photos.encoders.classical import AnyEncoder
from sipcv.pipelines.photos.encoders.deep import DeepEncoder
from sipcv.pipelines.photos.encoders.presets import get_preset
from sipcv.pipelines.photos.training.augmentation import make_recompressed_copies
from sipcv.pipelines.photos.training.dataset import PhotoDataset
from sipcv.retrieval.duplicates import compute_fingerprint, group_duplicates

_MAX_RECOMPRESSED_PHOTOS = 2500
_COPIES_PER_PHOTO = 2
_INVARIANCE_COST = 7.0

Result = TypeVar("Result")


@dataclass(frozen=True)
class EncodedPhotos:
    """The readable photos of a dataset, and their vectors.

    ``duplicate_groups`` are equal for near-duplicates, and ``groups`` are the dataset's groups merged with them.
    ``invariance`` contains the changes in the vectors under recompression.
    """

    photos: PhotoDataset
    vectors: NDArray[float32]
    groups: NDArray[np.intp]
    invariance: InvariancePenalty
    duplicate_groups: NDArray[np.intp]


def encode_photos(
    photos: PhotoDataset,
    encoder: AnyEncoder,
    config: ExecutionConfig,
    crop_borders: bool = True,
    recompress: bool = True,
    approximate: bool = False,
) -> EncodedPhotos:
    """Encode every readable photo.

    With ``recompress`` and Fisher vectors, recompressed copies are also encoded. Without the resulting invariance
    penalty, the smoothing from compression is classified as water.
    """
    recompressed_indices: set[int] = set()
    if recompress and is_fisher_encoder(encoder):
        permutation = np.random.default_rng(config.seed).permutation(len(photos))
        recompressed_indices.update(permutation[:_MAX_RECOMPRESSED_PHOTOS].tolist())
    caching_config = config.enable_caching()

    def encode_photo(index: int, pixels: NDArray[np.uint8]) -> tuple[NDArray[float32], bytes, list[NDArray[float32]]]:
        vector = encoder.encode(pixels, caching_config)
        differences = []
        if index in recompressed_indices:
            rng = np.random.default_rng([config.seed, index])
            with suppress(Unusable):
                for copy in make_recompressed_copies(pixels, rng):
                    differences.append(encoder.encode(copy, config) - vector)
        return vector, compute_fingerprint(pixels), differences

    # The arrays are preallocated, because stacking lists would double the peak memory.
    vectors = np.empty((len(photos), encoder.output_length), float32)
    perturbations = np.empty((_COPIES_PER_PHOTO * len(recompressed_indices), encoder.output_length), float32)
    perturbed_rows: list[int] = []
    readable_indices = []
    fingerprints = []
    results = map_photos(encode_photo, photos, encoder.area, config, crop_borders, approximate=approximate)
    for row, (index, (vector, fingerprint, differences)) in enumerate(results):
        vectors[row] = vector
        readable_indices.append(index)
        fingerprints.append(fingerprint)
        for difference in differences:
            perturbations[len(perturbed_rows)] = difference
            perturbed_rows.append(row)

    photos = photos.select_rows(readable_indices)
    duplicate_groups = group_duplicates(fingerprints)
    groups = merge_groups(photos.groups, duplicate_groups)
    perturbations = perturbations[: len(perturbed_rows)]
    invariance = InvariancePenalty(perturbations, np.array(perturbed_rows, np.intp), _INVARIANCE_COST)
    return EncodedPhotos(photos, vectors[: len(photos)], groups, invariance, duplicate_groups)


def map_photos(
    function: Callable[[int, NDArray[np.uint8]], Result],
    photos: PhotoDataset,
    area: int | None,
    config: ExecutionConfig,
    crop_borders: bool = True,
    log_failures: bool = True,
    approximate: bool = False,
) -> Iterator[tuple[int, Result]]:
    """Yield ``index, function(index, pixels)`` for each readable photo, decoded to about ``area`` pixels."""

    def process_photo(index: int) -> Result:
        pixels = preprocess_image(photos.files[index], area, approximate).get_pixels(crop_borders)
        return function(index, pixels)

    return iter_readable_results(process_photo, photos.origins, config, log_failures)


def is_fisher_encoder(encoder: AnyEncoder) -> bool:
    """Return whether ``encoder`` produces Fisher vectors, which are the classical features with a linear SVM."""
    return not isinstance(encoder, DeepEncoder) and get_preset(encoder.preset).kernel == "linear"
