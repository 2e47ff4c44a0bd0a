"""The SURF pipeline on the CPU: detection, orientation assignment and description."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.threads import get_thread_count, map_in_threads
from sipcv.features._surf import descriptor, detector, orientation
from sipcv.features._surf.integral import IntegralImage, compute_integral_image, pack_integral_image
from sipcv.features._surf.options import UPRIGHT_ANGLE, SurfOptions
from sipcv.features._surf.ordering import argsort_by_locality
from sipcv.features._surf.resampling import resample_to_sipf
from sipcv.features._surf.upright_patches import compute_column_sums
from sipcv.features.keypoints import KEYPOINT, Features

_KEYPOINTS_PER_TASK = 600
_MAX_PIXELS_PER_KEYPOINT_TO_PACK = 1000  # With fewer keypoints, packing the integral image costs more than it saves.
_MAX_PIXELS_TO_PACK = 1 << 24  # This limits the packed copy to 64 MiB.
_NO_COLUMN_SUMS = (np.empty(0, np.int32), 0)
_NO_PACKED_SUMS = np.empty(0, np.int32)


def extract_features(grey: NDArray[np.uint8], options: SurfOptions) -> Features:
    """Return the keypoints and descriptors of one image."""
    integral = compute_integral_image(grey)
    keypoints = find_keypoints(integral, options)
    descriptors = np.empty((len(keypoints), 128 if options.extended else 64), np.float32)
    upright = bool(options.upright)
    pixel_limit = min(len(keypoints) * _MAX_PIXELS_PER_KEYPOINT_TO_PACK, _MAX_PIXELS_TO_PACK)
    should_pack = not upright and grey.size < pixel_limit
    column_sums = compute_column_sums(grey) if upright else _NO_COLUMN_SUMS
    packed_sums = pack_integral_image(integral) if should_pack else _NO_PACKED_SUMS

    def describe_chunk(indices: NDArray[np.intp]) -> None:
        descriptor.describe_keypoints(*integral, column_sums, packed_sums, keypoints, indices, upright, descriptors)

    _run_in_chunks(describe_chunk, integral, keypoints, options.n_jobs)
    return keypoints, resample_to_sipf(descriptors) if options.resample_to_sipf else descriptors


def find_keypoints(integral: IntegralImage, options: SurfOptions) -> NDArray[np.void]:
    """Return the keypoints of `extract_features` without computing their descriptors."""
    if options.keypoints is None:
        keypoints = _detect_keypoints(integral, options)
    else:
        keypoints = options.filter_input_keypoints((integral.height, integral.width))
    if options.upright:
        keypoints["angle"] = UPRIGHT_ANGLE
        return keypoints
    _run_in_chunks(partial(orientation.assign_orientations, *integral, keypoints), integral, keypoints, options.n_jobs)
    is_invalid = np.isnan(keypoints["angle"])
    return keypoints[~is_invalid] if is_invalid.any() else keypoints


def _detect_keypoints(integral: IntegralImage, options: SurfOptions) -> NDArray[np.void]:
    """Return keypoints by descending response, without orientations."""
    options.check_detection_parameters()
    mask = options.make_mask((integral.height, integral.width))
    if 0 in (integral.height, integral.width):
        return np.empty(0, KEYPOINT)
    mask_integral = None if mask is None else compute_integral_image(mask)
    keypoints = detector.detect_keypoints(
        integral, mask_integral, options.threshold, int(options.octaves), int(options.layers), options.n_jobs
    )
    return options.select_keypoints(keypoints, mask)


def _run_in_chunks(
    process_chunk: Callable[[NDArray[np.intp]], None],
    integral: IntegralImage,
    keypoints: NDArray[np.void],
    n_jobs: int | None,
) -> None:
    """Call ``process_chunk`` on chunks of keypoint indices, ordered for cache locality."""
    order = argsort_by_locality(keypoints, integral.height, integral.width)
    task_count = len(order) // _KEYPOINTS_PER_TASK
    if get_thread_count(n_jobs) > 1 and task_count > 1:
        list(map_in_threads(process_chunk, np.array_split(order, task_count), n_jobs))
    else:
        process_chunk(order)
