"""The quantised features of one indexed image, and the 32-bit encoding of a keypoint's geometry."""

import math
import struct
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy import float32
from numpy.typing import NDArray

THUMBNAIL_SIZE = 40
MIN_INLIERS = 4

_HEADER = struct.Struct("<fI")
_BYTES_PER_KEYPOINT = 14
_MIN_LOG_SIZE = -8
_LOG_SIZE_RANGE = 8
# The bit fields of x, y, log2(size) and angle.
_LEVEL_COUNTS = np.array([1024, 1024, 64, 64], np.uint32)
_SHIFTS = np.array([0, 10, 20, 26], np.uint32)
_ORIGIN = np.array([0, 0, _MIN_LOG_SIZE, 0], float32)


@dataclass(frozen=True, eq=False)
class ImageFeatures:
    """The record that `ImageIndex.extract` computes for one image. It is valid only with the same vocabulary.

    Attributes
    ----------
    signatures : uint64 array of shape (n_keypoints,)
        The 48-bit binary signature of each descriptor.
    geometry : uint32 array of shape (n_keypoints,)
        The quantised position, size and angle of each keypoint.
    words : uint16 array of shape (n_keypoints,)
        The visual word of each descriptor.
    thumbnail : uint8 array of shape (40, 40)
        The grey image, resized without cropping. The two low bits of a pixel mark flat fills and text.
    aspect_ratio : float
        The image's width divided by its height.
    """

    signatures: NDArray[np.uint64]
    geometry: NDArray[np.uint32]
    words: NDArray[np.uint16]
    thumbnail: NDArray[np.uint8]
    aspect_ratio: float

    @property
    def is_searchable(self) -> bool:
        """Whether the image has enough keypoints for a match. A uniform image has none."""
        return len(self.words) >= MIN_INLIERS

    def to_bytes(self) -> bytes:
        """Serialise the record.

        Returns
        -------
        data : bytes
            The input of `from_bytes`.
        """
        arrays = self.signatures, self.geometry, self.words, self.thumbnail
        return _HEADER.pack(self.aspect_ratio, len(self.words)) + b"".join(array.tobytes() for array in arrays)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Invert `to_bytes`. Raise ValueError if ``data`` has the wrong length."""
        aspect_ratio, count = _HEADER.unpack(data[: _HEADER.size].ljust(_HEADER.size, b"\0"))
        expected_length = _HEADER.size + count * _BYTES_PER_KEYPOINT + THUMBNAIL_SIZE**2
        if len(data) != expected_length:
            raise ValueError(f"a record of {count} keypoints has {expected_length} bytes, got {len(data)}")
        body = np.frombuffer(data, np.uint8, offset=_HEADER.size)
        signatures, geometry, words, thumbnail = np.split(body, [8 * count, 12 * count, 14 * count])
        return cls(
            signatures.view(np.uint64),
            geometry.view(np.uint32),
            words.view(np.uint16),
            thumbnail.reshape(THUMBNAIL_SIZE, THUMBNAIL_SIZE),
            aspect_ratio,
        )


def encode_frames(frames: NDArray[float32], aspect_ratio: float) -> NDArray[np.uint32]:
    """Quantise each row of `LocalFeatures.frames` to 32 bits."""
    levels = ((frames - _ORIGIN) / _compute_steps(np.array([aspect_ratio]))).clip(0, _LEVEL_COUNTS - 1)
    return (levels.astype(np.uint32) << _SHIFTS).sum(axis=1, dtype=np.uint32)


def decode_frames(geometry: NDArray[np.uint32], aspect_ratios: NDArray[float32]) -> NDArray[float32]:
    """Invert `encode_frames`, with one aspect ratio for each keypoint."""
    levels = (geometry[:, None] >> _SHIFTS) & (_LEVEL_COUNTS - 1)
    centres = levels.astype(float32) + float32(0.5)
    return np.asarray(centres * _compute_steps(aspect_ratios) + _ORIGIN, float32)


def _compute_steps(aspect_ratios: NDArray[np.floating]) -> NDArray[float32]:
    ranges = np.empty((len(aspect_ratios), 4), float32)
    ranges[:, 0] = np.sqrt(aspect_ratios)
    ranges[:, 1] = 1 / ranges[:, 0]
    ranges[:, 2] = _LOG_SIZE_RANGE
    ranges[:, 3] = 2 * math.pi
    ranges /= _LEVEL_COUNTS.astype(float32)
    return ranges
