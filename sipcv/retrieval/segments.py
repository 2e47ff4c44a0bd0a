"""Segments: immutable inverted files over a limited number of images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sipcv.retrieval.quantisation import SIGNATURE_BITS
from sipcv.retrieval.records import THUMBNAIL_SIZE, ImageFeatures

MAX_SEGMENT_SIZE = 4096
"""Building a segment of this size needs about 100 MB."""

_MAX_ASPECT_RATIO = 1e4
_SIGNATURE_MASK = np.uint64(2**SIGNATURE_BITS - 1)


@dataclass(frozen=True, eq=False)
class Segment:
    """An inverted file. Its arrays may be read-only memory maps, and must be aligned.

    The postings of ``words[k]`` are the elements ``offsets[k]:offsets[k + 1]`` of ``codes`` and ``geometry``, in image
    order. A code has the signature in its low 48 bits and the image's index within the segment in its high 16 bits.
    Construction validates all but the postings, so that it does not read most of a memory map. The search checks each
    image index that it reads, and every other bit pattern is valid.
    """

    words: NDArray[np.uint16]
    offsets: NDArray[np.uint32]
    codes: NDArray[np.uint64]
    geometry: NDArray[np.uint32]
    aspect_ratios: NDArray[np.float32]
    thumbnails: NDArray[np.uint8]

    def __post_init__(self) -> None:
        layouts = {
            "words": (np.uint16, (self.words.size,)),
            "offsets": (np.uint32, (self.words.size + 1,)),
            "codes": (np.uint64, (self.codes.size,)),
            "geometry": (np.uint32, (self.codes.size,)),
            "aspect_ratios": (np.float32, (self.aspect_ratios.size,)),
            "thumbnails": (np.uint8, (self.aspect_ratios.size, THUMBNAIL_SIZE, THUMBNAIL_SIZE)),
        }
        for name, (dtype, shape) in layouts.items():
            array = getattr(self, name)
            if array.dtype != dtype or array.shape != shape:
                raise ValueError(
                    f"`{name}` must be {dtype.__name__} of shape {shape}, got {array.dtype} of shape {array.shape}"
                )
            # Numba compiles a kernel once for each combination of array flags.
            view = np.require(array, requirements=["C", "A", "E"]).view()
            view.flags.writeable = False
            object.__setattr__(self, name, view)
        if len(self) > MAX_SEGMENT_SIZE:
            raise ValueError(f"a segment has at most {MAX_SEGMENT_SIZE} images, got {len(self)}")
        if (self.words[1:] <= self.words[:-1]).any():
            raise ValueError("`words` must be strictly increasing")
        if self.offsets[0] or self.offsets[-1] != len(self.codes) or (self.offsets[1:] <= self.offsets[:-1]).any():
            raise ValueError(f"`offsets` must increase strictly from 0 to the posting count, {len(self.codes)}")
        if not ((self.aspect_ratios >= 1 / _MAX_ASPECT_RATIO) & (self.aspect_ratios <= _MAX_ASPECT_RATIO)).all():
            raise ValueError(f"`aspect_ratios` must be from {1 / _MAX_ASPECT_RATIO:g} to {_MAX_ASPECT_RATIO:g}")

    def __len__(self) -> int:
        return len(self.aspect_ratios)

    @classmethod
    def from_features(cls, records: Sequence[ImageFeatures]) -> Self:
        """Build a segment from 1 to `MAX_SEGMENT_SIZE` records."""
        images = np.repeat(np.arange(len(records), dtype=np.uint64), [len(record.words) for record in records])
        signatures = np.concatenate([record.signatures for record in records]) & _SIGNATURE_MASK
        return cls._from_postings(
            np.concatenate([record.words for record in records]),
            signatures | (images << np.uint64(SIGNATURE_BITS)),
            np.concatenate([record.geometry for record in records]),
            np.array([record.aspect_ratio for record in records], np.float32),
            np.stack([record.thumbnail for record in records]),
        )

    @classmethod
    def merge(cls, segments: Sequence["Segment"], keep: NDArray[np.bool_] | None = None) -> Self:
        """Concatenate the images of ``segments``. ``keep`` has one element for each, and False drops the image."""
        image_count = sum(map(len, segments))
        keep = np.ones(image_count, bool) if keep is None else np.asarray(keep, bool)
        if keep.shape != (image_count,):
            raise ValueError(f"`keep` must have shape {(image_count,)}, got {keep.shape}")
        starts = np.cumsum([0, *map(len, segments)])
        images = np.concatenate([segment._get_images() + starts[k] for k, segment in enumerate(segments)])
        is_selected = keep[images]
        new_images = (np.cumsum(keep) - 1).astype(np.uint64)[images[is_selected]]
        signatures = np.concatenate([segment.codes for segment in segments])[is_selected] & _SIGNATURE_MASK
        return cls._from_postings(
            np.concatenate([np.repeat(segment.words, np.diff(segment.offsets)) for segment in segments])[is_selected],
            signatures | (new_images << np.uint64(SIGNATURE_BITS)),
            np.concatenate([segment.geometry for segment in segments])[is_selected],
            np.concatenate([segment.aspect_ratios for segment in segments])[keep],
            np.concatenate([segment.thumbnails for segment in segments])[keep],
        )

    def _get_images(self) -> NDArray[np.int64]:
        images = (self.codes >> np.uint64(SIGNATURE_BITS)).view(np.int64)
        if (images >= len(self)).any():
            raise ValueError(f"a posting refers to image {images.max()}, but the segment has {len(self)} images")
        return images

    @classmethod
    def _from_postings(
        cls,
        words: NDArray[np.uint16],
        codes: NDArray[np.uint64],
        geometry: NDArray[np.uint32],
        aspect_ratios: NDArray[np.float32],
        thumbnails: NDArray[np.uint8],
    ) -> Self:
        order = np.argsort(words, kind="stable")
        counts = np.bincount(words)
        distinct_words = np.flatnonzero(counts)
        offsets = np.append(0, np.cumsum(counts[distinct_words])).astype(np.uint32)
        return cls(distinct_words.astype(np.uint16), offsets, codes[order], geometry[order], aspect_ratios, thumbnails)
