"""The keypoint dtype that every extractor returns, with validation and ordering."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.jit import compile_kernel

KEYPOINT = np.dtype(
    [("x", "f4"), ("y", "f4"), ("size", "f4"), ("angle", "f4"), ("response", "f4"), ("octave", "i4"), ("sign", "i4")]
)
"""Position and diameter in pixels, angle in degrees clockwise from +x, and the sign of the Laplacian."""

Features = tuple[NDArray[np.void], NDArray[np.float32]]


def sort_by_response(keypoints: NDArray[np.void], max_keypoints: int | None) -> NDArray[np.void]:
    """Return at most ``max_keypoints`` keypoints by descending response. The sort is stable."""
    # Non-negative floats have the same order as their bit patterns, and an integer sort avoids a slow stable argsort.
    keys = _make_sort_keys(keypoints)
    keys.sort()
    return _gather_keypoints(keypoints, keys[:max_keypoints])


@compile_kernel
def _make_sort_keys(keypoints: NDArray[np.void]) -> NDArray[np.int64]:
    """Pack the negated response bits into the high 32 bits of each key, and the index into the low 32 bits."""
    keys = np.empty(len(keypoints), np.int64)
    for index in range(len(keys)):
        response_bits = np.float32(keypoints[index]["response"]).view(np.int32)
        keys[index] = index - (np.int64(response_bits) << 32)
    return keys


@compile_kernel
def _gather_keypoints(keypoints: NDArray[np.void], keys: NDArray[np.int64]) -> NDArray[np.void]:
    result = np.empty(len(keys), KEYPOINT)
    for index in range(len(keys)):
        result[index] = keypoints[keys[index] & 0xFFFFFFFF]
    return result


def check_max_keypoints(max_keypoints: int | None) -> None:
    if max_keypoints is None:
        return
    if isinstance(max_keypoints, bool) or not (isinstance(max_keypoints, int | np.integer) and max_keypoints >= 0):
        raise ValueError(f"`max_keypoints` must be an integer of at least 0 or None, got {max_keypoints!r}")


def to_keypoints(keypoints: Any) -> NDArray[np.void]:
    """Validate a structured array, or rows of (x, y, size), and copy it to an array of dtype `KEYPOINT`."""
    source = np.asarray(keypoints)
    if source.dtype.names is None and (source.size == 0 or (source.ndim == 2 and source.shape[1] == 3)):
        source = np.rec.fromarrays(source.reshape(-1, 3).T, np.dtype(KEYPOINT.descr[:3]))
    field_names = set(source.dtype.names or ())
    if source.ndim != 1 or not field_names >= {"x", "y", "size"}:
        raise ValueError(
            "`keypoints` must be a 1-D structured array with fields x, y and size, or an array of shape "
            f"(n_keypoints, 3), got shape {source.shape} and dtype {source.dtype}"
        )
    result = np.zeros(len(source), KEYPOINT)
    for name in field_names.intersection(KEYPOINT.names or ()):
        result[name] = source[name]
    for name in ("x", "y", "size", "angle"):
        if not np.isfinite(result[name]).all():
            raise ValueError(f"`keypoints` must be finite, got NaN or infinity in field {name!r}")
    if (result["size"] <= 0).any():
        raise ValueError(f"`keypoints` must have sizes greater than 0, got {result['size'].min()}")
    return result


def is_inside_image(keypoints: NDArray[np.void], shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Return a mask of the keypoints whose centre is inside an image of ``shape``."""
    x, y = keypoints["x"], keypoints["y"]
    return (x > -1) & (x < shape[1]) & (y > -1) & (y < shape[0]) & (0 not in shape)
