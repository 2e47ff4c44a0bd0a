"""Validation of descriptor sets, and the choice of the metric and the scale at which two sets are comparable."""

import math
from typing import Any, Literal, get_args

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.gpu import get_namespace, to_host
from sipcv.errors import OptionError

Metric = Literal["euclidean", "hamming"]

MAX_MAGNITUDE = 1e15
"""Squared distances between larger values could overflow float32."""

_SIFT_LENGTH = 128
_OPENCV_SIFT_NORM = 512
# The default metric of uint8 descriptors by their length, from OpenCV's `descriptorSize` and `defaultNorm`. A length of
# 64 is ambiguous: BRISK and FREAK are binary, but quantised SURF and VGG descriptors are not.
_UINT8_METRICS: dict[int, Metric] = {
    32: "hamming",  # ORB, BRIEF and LATCH.
    61: "hamming",  # AKAZE.
    _SIFT_LENGTH: "euclidean",  # SIFT with CV_8U.
}
_MIN_LENGTH_FOR_NORM_CHECK = 32  # Shorter vectors, such as coordinates, may have equal norms by chance.
_NORM_SAMPLE_SIZE = 16
# The relative tolerance of each standard norm. It covers float16 for unit vectors, and OpenCV's rounding to uint8. A
# wider one around 1 would classify unnormalised descriptors, such as those of `colour_sipf`, as normalised.
_NORM_TOLERANCES = {1: 0.002, _OPENCV_SIFT_NORM: 0.05}
_MAX_NORM_RATIO = 1.5


def to_matrix(descriptors: Any) -> NDArray[Any]:
    """Return ``descriptors`` as a numeric matrix of their own dtype. None is an empty matrix."""
    matrix = get_namespace(descriptors).asarray(() if descriptors is None else descriptors)
    if matrix.dtype.kind in "cV":
        raise ValueError(f"descriptors must be real numbers, got dtype {matrix.dtype}")
    if not matrix.size:
        return matrix.reshape(0, 0)
    if matrix.ndim != 2:
        raise ValueError(f"descriptors must have shape (n_descriptors, n_features), got shape {matrix.shape}")
    return matrix


def to_descriptors(descriptors: Any) -> NDArray[float32]:
    """Validate ``descriptors`` and convert them to a contiguous float32 matrix. None is an empty matrix."""
    matrix = get_namespace(descriptors).ascontiguousarray(to_matrix(descriptors), float32)
    if not is_searchable(matrix):
        max_magnitude = float(abs(matrix).max())
        raise ValueError(f"descriptors must be finite and less than 1e15 in magnitude, got {max_magnitude:g}")
    return matrix


def is_searchable(matrix: NDArray[Any]) -> bool:
    """Return whether every value is finite and less than `MAX_MAGNITUDE` in magnitude."""
    return not matrix.size or (float(matrix.min()) > -MAX_MAGNITUDE and float(matrix.max()) < MAX_MAGNITUDE)


def check_metric(metric: str | None) -> None:
    if metric is not None and metric not in get_args(Metric):
        raise OptionError(f'`metric` must be "euclidean", "hamming" or None, got {metric!r}')


def check_equal_lengths(queries: NDArray[Any], targets: NDArray[Any]) -> None:
    if queries.shape[1] != targets.shape[1]:
        raise ValueError(f"the descriptors have different lengths, {queries.shape[1]} and {targets.shape[1]}")


def infer_metric(queries: NDArray[Any], targets: NDArray[Any]) -> Metric:
    """Return the metric that the dtypes and the length identify, or raise ValueError if they are ambiguous."""
    dtypes = {queries.dtype.name, targets.dtype.name}
    if dtypes == {"bool"}:
        return "hamming"
    if "uint8" not in dtypes:
        return "euclidean"
    metric = _UINT8_METRICS.get(queries.shape[1])
    if metric is None or (metric == "hamming" and len(dtypes) > 1):
        raise ValueError(
            f"{queries.dtype} and {targets.dtype} descriptors of length {queries.shape[1]} may be packed bits or "
            'numbers: pass metric="hamming" for binary descriptors such as BRISK, or metric="euclidean"'
        )
    return metric


def unpack_bits(matrix: NDArray[Any]) -> NDArray[float32]:
    """Return one column per bit, so that the squared Euclidean distance is the Hamming distance."""
    if matrix.dtype.name not in ("bool", "uint8"):
        raise ValueError(f'metric="hamming" requires bool or uint8 descriptors, got dtype {matrix.dtype}')
    xp = get_namespace(matrix)
    if matrix.dtype == np.uint8:
        matrix = xp.unpackbits(matrix.ravel()).reshape(len(matrix), -1)
    return xp.ascontiguousarray(matrix, float32)


def align_scales(queries: NDArray[float32], targets: NDArray[float32], allow_mismatch: bool) -> NDArray[float32]:
    """Return ``targets`` in the units of ``queries``, which differ between unit-length SIFT and OpenCV's.

    Unless ``allow_mismatch`` is set, raise ValueError if one set is normalised and the other has a different scale.
    """
    if queries.shape[1] < _MIN_LENGTH_FOR_NORM_CHECK:
        return targets
    query_norm, is_query_normalised = _estimate_norm(queries)
    target_norm, is_target_normalised = _estimate_norm(targets)
    low_norm, high_norm = sorted((query_norm, target_norm))
    if not (is_query_normalised or is_target_normalised) or not 0 < _MAX_NORM_RATIO * low_norm < high_norm:
        return targets
    is_sift = queries.shape[1] == _SIFT_LENGTH and float(queries.min()) >= 0 and float(targets.min()) >= 0
    if is_sift and is_query_normalised and is_target_normalised:
        return targets * float32(_OPENCV_SIFT_NORM if query_norm > target_norm else 1 / _OPENCV_SIFT_NORM)
    if allow_mismatch:
        return targets
    raise ValueError(
        f"the descriptors have different scales, with median norms of {query_norm:.3g} and {target_norm:.3g}: "
        'normalise both sets in the same way, or pass metric="euclidean" to compare them as they are'
    )


def _estimate_norm(matrix: NDArray[float32]) -> tuple[float, bool]:
    """Return the median norm of a sample of non-zero rows, and whether most of them have one standard norm."""
    norms = _compute_nonzero_norms(matrix[:: len(matrix) // _NORM_SAMPLE_SIZE + 1]) or _compute_nonzero_norms(matrix)
    if not norms:
        return 0, False
    quartiles = norms[len(norms) // 4], norms[3 * len(norms) // 4]
    is_normalised = any(
        all(math.isclose(quartile, standard_norm, rel_tol=tolerance) for quartile in quartiles)
        for standard_norm, tolerance in _NORM_TOLERANCES.items()
    )
    return norms[len(norms) // 2], is_normalised


def _compute_nonzero_norms(matrix: NDArray[float32]) -> list[float]:
    """Return the sorted norms of the non-zero rows. A dense descriptor of a uniform region is zero."""
    return sorted(math.sqrt(value) for value in to_host((matrix * matrix).sum(axis=1)).tolist() if value)
