"""Selection of the strongest distinct keypoints inside a mask, during and after detection."""

import math

import numpy as np
from numpy import float32
from numpy.typing import NDArray

DETECTION = np.dtype(
    [(name, "f8") for name in ("x", "y", "response")]
    + [(name, "f4") for name in ("size", "angle")]
    + [(name, "i4") for name in ("octave", "layer", "row", "col")]
)
"""The fields of a keypoint, and the sample of its octave at which it is described."""

_MIN_BATCH_SIZE = 64
_UNLIMITED_BATCH_SIZE = 8192


class KeypointSelector:
    """Applies ``mask`` and ``max_keypoints``.

    The scale space is streamed, so a keypoint must be described before the later ones are known. ``min_response`` is a
    lower bound on the response of the selected keypoints, which rises with each batch. Weaker extrema need neither an
    orientation nor a descriptor. Threads share a selector without a lock: a lost update only lowers the bound.
    """

    def __init__(self, mask: NDArray[np.uint8] | None, max_keypoints: int | None) -> None:
        self._mask = mask
        self._max_keypoints = max_keypoints
        self._strongest_keys = np.empty(0, np.int64)
        self.min_response = math.inf if max_keypoints == 0 else 0.0
        self.batch_size = _UNLIMITED_BATCH_SIZE
        if max_keypoints is not None:
            self.batch_size = min(int(max_keypoints) // 4 + _MIN_BATCH_SIZE, _UNLIMITED_BATCH_SIZE)

    def update_min_response(self, detections: NDArray[np.void]) -> None:
        """Raise ``min_response`` to account for a batch of new ``detections``."""
        if not (self._max_keypoints and len(detections)):
            return
        # Non-negative floats have the same order as their bit patterns. Duplicates of a keypoint have equal keys.
        keys = detections["response"].astype(float32).view(np.int32).astype(np.int64) << 32
        keys |= detections["angle"].view(np.int32)
        if self._mask is not None:
            keys = keys[_is_in_mask(detections, self._mask)]
        keys = np.sort(np.concatenate([self._strongest_keys, keys]))
        is_distinct = np.ones(len(keys), bool)
        is_distinct[1:] = keys[1:] != keys[:-1]
        keys = keys[is_distinct][-int(self._max_keypoints) :]
        self._strongest_keys = keys
        if len(keys) == self._max_keypoints:
            # The preceding float32, because the response may have been rounded up.
            self.min_response = float(np.int32(max((keys[0] >> 32) - 1, 0)).view(float32))

    def select_indices(self, detections: NDArray[np.void]) -> NDArray[np.intp]:
        """Return the indices of the selected ``detections`` by descending response, then by position and angle."""
        order = np.argsort(-detections["response"])
        # Only ties need the slower sort by several keys.
        is_repeated = np.diff(detections["response"][order]) == 0
        is_tied = np.zeros(len(order), bool)
        is_tied[1:] = is_repeated
        is_tied[:-1] |= is_repeated
        tied_indices = order[is_tied]
        tied = detections.take(tied_indices)
        keys = np.array([tied["size"], tied["angle"], tied["x"], tied["y"], -tied["response"]])
        tied_order = np.lexsort(keys)
        order[is_tied] = tied_indices[tied_order]

        # Refinement can move two extrema to the same point.
        is_selected = np.ones(len(order), bool)
        is_selected[np.flatnonzero(is_tied)[1:]] = np.diff(keys[:, tied_order]).any(axis=0)
        if self._mask is not None:
            is_selected &= _is_in_mask(detections, self._mask)[order]
        return order[is_selected][: self._max_keypoints]


def _is_in_mask(detections: NDArray[np.void], mask: NDArray[np.uint8]) -> NDArray[np.bool_]:
    rows = (detections["y"].astype(float32) + 0.5).astype(int)
    cols = (detections["x"].astype(float32) + 0.5).astype(int)
    return mask[rows, cols] > 0
