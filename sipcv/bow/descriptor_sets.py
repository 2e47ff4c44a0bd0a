"""Validation, sampling and encoding of descriptor sets: one array of descriptors per image."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

from sipcv._compute.gpu import get_gpu, get_namespace, is_gpu_requested, match_device, move_to_device, to_host
from sipcv._compute.threads import map_in_threads
from sipcv.bow.fisher import FisherCodebook
from sipcv.bow.kmeans import KMeansCodebook

_GPU_BYTES_PER_DESCRIPTOR = 5000


def is_descriptor_set_list(X: Any) -> bool:
    """Return whether ``X`` contains one array of descriptors per image, as opposed to being one such array."""
    if isinstance(X, list | tuple):
        return not X or any(item is None or getattr(item, "ndim", None) == 2 or np.ndim(item) == 2 for item in X)
    is_object_vector = getattr(X, "ndim", 0) == 1 and getattr(X, "dtype", None) == np.dtype(object)  # Also a Series.
    return isinstance(X, Iterator) or getattr(X, "ndim", 0) == 3 or is_object_vector


def validate_descriptors(descriptors: Any, descriptor_length: int | None) -> NDArray[float32]:
    """Return a finite, contiguous float32 array on the same device. ``descriptor_length=None`` accepts any length."""
    if descriptor_length and (descriptors is None or not len(descriptors)):  # OpenCV returns None for no keypoints.
        return np.empty((0, descriptor_length), float32)
    array = get_namespace(descriptors).ascontiguousarray(move_to_device(descriptors, None), float32)
    if array.ndim != 2 or (descriptor_length and array.shape[1] != descriptor_length):
        raise ValueError(
            f"`X` must contain descriptors of shape (n, {descriptor_length or 'n_features'}), got shape {array.shape}"
        )
    if get_namespace(array).isfinite(array).all():
        return array
    return check_array(to_host(array))  # Raises scikit-learn's standard error.


def sample_descriptors(descriptor_sets: Iterable[Any], max_samples: int, seed: int) -> NDArray[float32]:
    """Draw at most ``max_samples`` descriptors uniformly from all sets, without concatenating the sets."""
    arrays = [array for array in descriptor_sets if array is not None and len(array)]
    offsets = np.cumsum([0, *map(len, arrays)])
    descriptor_count = offsets[-1]
    if not descriptor_count:
        raise ValueError("`X` contains no descriptors")
    rng = np.random.default_rng(seed)
    indices = np.sort(rng.choice(descriptor_count, min(descriptor_count, max_samples), replace=False))
    indices_by_array = np.split(indices, np.searchsorted(indices, offsets[1:-1]))
    samples = [
        np.asarray(to_host(array))[array_indices - offset]
        for array, array_indices, offset in zip(arrays, indices_by_array, offsets[:-1], strict=True)
    ]
    return validate_descriptors(np.concatenate(samples), None)


def encode_descriptor_sets(
    codebook: KMeansCodebook | FisherCodebook,
    descriptor_sets: Iterable[ArrayLike | None],
    n_jobs: int | None,
    device: str | None,
) -> NDArray[float32]:
    """Return an array of shape (n_images, codebook.output_length)."""
    descriptor_sets = list(descriptor_sets)
    if descriptor_sets and is_gpu_requested(device, *descriptor_sets):
        return _encode_on_gpu(codebook, descriptor_sets)

    def encode_set(descriptors: ArrayLike | None) -> NDArray[float32]:
        return codebook.encode(validate_descriptors(to_host(descriptors), codebook.descriptor_length))

    vectors = map_in_threads(encode_set, descriptor_sets, n_jobs)
    return np.fromiter(vectors, np.dtype((float32, (codebook.output_length,))), len(descriptor_sets))


def _encode_on_gpu(
    codebook: KMeansCodebook | FisherCodebook, descriptor_sets: list[ArrayLike | None]
) -> NDArray[float32]:
    gpu = get_gpu()
    arrays = [validate_descriptors(descriptors, codebook.descriptor_length) for descriptors in descriptor_sets]
    longest_array = max(arrays, key=len)
    bytes_per_image = len(longest_array) * _GPU_BYTES_PER_DESCRIPTOR
    vectors = []
    for batch in gpu.split_batches([bytes_per_image] * len(arrays)):
        descriptors = gpu.xp.concatenate([gpu.to_device(array) for array in arrays[batch]])
        ends = np.cumsum([len(array) for array in arrays[batch]])
        vectors.append(codebook.encode_batch(descriptors, ends))
    return match_device(gpu.xp.concatenate(vectors), longest_array)
