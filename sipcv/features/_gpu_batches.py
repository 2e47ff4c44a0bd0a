"""Feature extraction in the largest batches that fit in free GPU memory."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.gpu import get_gpu, is_on_gpu, match_device
from sipcv._compute.image_conversion import ImageLike, to_grey
from sipcv._compute.threads import map_in_threads
from sipcv.features.keypoints import Features

BatchExtractor = Callable[[list[NDArray[np.uint8]]], tuple[list[NDArray[np.void]], NDArray[np.float32]]]
"""Maps grey images to the keypoints of each image and the concatenated descriptors of all images."""


def extract_in_gpu_batches(
    extract_batch: BatchExtractor, images: Sequence[ImageLike], bytes_per_pixel: int
) -> list[Features]:
    """Return the features of each image. ``bytes_per_pixel`` is the GPU memory that ``extract_batch`` requires."""
    # CuPy's current stream and device are thread-local, so device images must be converted in the calling thread.
    n_jobs = 1 if any(map(is_on_gpu, images)) else None
    grey_images = list(map_in_threads(to_grey, images, n_jobs))
    results: list[Features] = []
    for batch in get_gpu().split_batches([grey.size * bytes_per_pixel for grey in grey_images]):
        keypoint_sets, descriptors = extract_batch(grey_images[batch])
        descriptors = match_device(descriptors, images[batch.start])  # One transfer per batch.
        boundaries = np.cumsum([0, *map(len, keypoint_sets)]).tolist()
        for keypoints, (start, stop) in zip(keypoint_sets, itertools.pairwise(boundaries), strict=True):
            results.append((keypoints, descriptors[start:stop]))
    return results
