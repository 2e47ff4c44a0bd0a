"""`ImageIndex`: search for edited copies of an image."""

import bisect
import itertools
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray
from PIL import Image

from sipcv._compute.gpu import to_host
from sipcv._compute.image_conversion import ImageLike, to_grey
from sipcv.errors import check_integer
from sipcv.retrieval.extraction import EXTRACTORS, extract_local_features, mirror_frames, resize_grey
from sipcv.retrieval.photometry import QueryImage, make_thumbnail
from sipcv.retrieval.records import MIN_INLIERS, ImageFeatures, encode_frames
from sipcv.retrieval.segments import MAX_SEGMENT_SIZE, Segment
from sipcv.retrieval.verification import verify_candidate
from sipcv.retrieval.vocabulary import Vocabulary, load_bundled_vocabulary
from sipcv.retrieval.voting import Query, find_candidates

_PROBE_COUNT = 3  # The fourth word, of both second-nearest centres, is the least likely.
_MAX_REJECTIONS = 6


@dataclass(frozen=True, eq=False)
class Match:
    """An indexed image that shows the same photo as the query.

    Coordinates are (x, y) as fractions of an image's width and height, from its top left corner.

    Attributes
    ----------
    index : int
        The position of the image in the order of addition.
    name : str
        The name under which the image was added.
    inlier_count : int
        The number of keypoint correspondences that agree with ``matrix``.
    is_mirrored : bool
        Whether the query is a mirror image of the indexed image.
    matrix : float64 array of shape (3, 3)
        The homography from the query to the indexed image, including any mirroring.
    query_fraction, indexed_fraction : float
        The fraction of each image's area that is inside the other image.
    query_outline, indexed_outline : float32 array of shape (n_vertices, 2)
        The shared region in each image, as a convex polygon.
    """

    index: int
    name: str
    inlier_count: int
    is_mirrored: bool
    matrix: NDArray[np.float64]
    query_fraction: float
    indexed_fraction: float
    query_outline: NDArray[float32]
    indexed_outline: NDArray[float32]


class ImageIndex:
    """An index that finds copies of an image despite cropping, mirroring, rotation, overlays and recompression.

    `extract` and `search` may be called from several threads, but not while another thread changes the index.

    Parameters
    ----------
    vocabulary : Vocabulary or None, default=None
        The visual words and extraction parameters. None selects the bundled vocabulary.

    Attributes
    ----------
    names : sequence of str
        The name of each image, including removed ones.

    Examples
    --------
    >>> photo = cv2.resize(np.random.default_rng(0).integers(0, 256, (30, 40), np.uint8), (400, 300))
    >>> index = ImageIndex()
    >>> index.add([photo], ["original"])
    >>> [(match.name, match.is_mirrored) for match in index.search(photo[50:250, 350:50:-1])]
    [('original', True)]
    """

    def __init__(self, vocabulary: Vocabulary | None = None) -> None:
        if not (vocabulary is None or isinstance(vocabulary, Vocabulary)):
            raise TypeError(f"`vocabulary` must be a Vocabulary or None, got {type(vocabulary).__name__}")
        self.vocabulary = vocabulary or load_bundled_vocabulary()
        self.names: Sequence[str] = []
        self._segments: list[Segment] = []
        self._fixed_segment_count = 0  # Segments from `from_segments` may be memory maps, which a merge would copy.
        self._pending_records: list[ImageFeatures] = []
        self._removed_flags = bytearray()
        self._lock = threading.Lock()

    @classmethod
    def from_segments(
        cls, vocabulary: Vocabulary, segments: Iterable[Segment], names: Sequence[str], removed: Iterable[int] = ()
    ) -> Self:
        """Create an index from stored parts. It copies no array, and reads only those ``names`` that it returns."""
        index = cls(vocabulary)
        index._segments = list(segments)
        index._fixed_segment_count = len(index._segments)
        index._removed_flags = bytearray(sum(map(len, index._segments)))
        if len(names) != len(index):
            raise ValueError(f"`names` must have one name for each of the {len(index)} images, got {len(names)}")
        index.names = names.copy() if isinstance(names, list) else names
        index.remove(removed)
        return index

    def __len__(self) -> int:
        """Return the number of images that are not removed."""
        return self._removed_flags.count(0)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    @property
    def segments(self) -> tuple[Segment, ...]:
        """The inverted files of all images, in the order of addition."""
        self._flush_records()
        return tuple(self._segments)

    @property
    def is_removed(self) -> NDArray[np.bool_]:
        """A copy of the mask of removed images."""
        return np.frombuffer(self._removed_flags, bool).copy()

    def extract(self, image: ImageLike) -> ImageFeatures:
        """Compute the record of an image, without changing the index.

        Parameters
        ----------
        image : array or Pillow image
            As for `search`.

        Returns
        -------
        record : ImageFeatures
            The input of `add_features`.
        """
        vocabulary = self.vocabulary
        grey = resize_grey(to_grey(to_host(image)), vocabulary.index_area)
        frames, descriptors = extract_local_features(grey, EXTRACTORS[vocabulary.extractor], vocabulary.index_keypoints)
        words, signatures = vocabulary.quantise(descriptors)
        aspect_ratio = float(float32(grey.shape[1] / grey.shape[0]))
        geometry = encode_frames(frames, aspect_ratio)
        return ImageFeatures(signatures[:, 0], geometry, words[:, 0], make_thumbnail(grey), aspect_ratio)

    def add(self, images: Iterable[ImageLike], names: Iterable[str] | None = None) -> None:
        """Add images. If one of them is invalid, none is added.

        Parameters
        ----------
        images : iterable of arrays or Pillow images
            Each is grey, RGB or RGBA; uint8, uint16, or float in 0..1.
        names : iterable of str or None, default=None
            One name for each image. None names an image by its position in the index.
        """
        if _is_one_image(images):
            raise TypeError("`images` must be an iterable of images, got a single image; pass [image]")
        self.add_features(map(self.extract, images), names)

    def add_features(self, records: Iterable[ImageFeatures], names: Iterable[str] | None = None) -> None:
        """Add images by their records.

        Parameters
        ----------
        records : iterable of ImageFeatures
            Results of `extract` on an index with the same vocabulary.
        names : iterable of str or None, default=None
            As for `add`.
        """
        records = list(records)
        for record in records:
            if not isinstance(record, ImageFeatures):
                raise TypeError(f"`records` must contain results of `extract`, got {type(record).__name__}")
        self._append_names(names, len(records))
        self._pending_records += records
        if len(self._pending_records) >= MAX_SEGMENT_SIZE:
            self._flush_records()

    def remove(self, indices: Iterable[int]) -> None:
        """Exclude images from every search. The other images keep their indices.

        Parameters
        ----------
        indices : iterable of int
            Positions in the order of addition, as in `Match.index`.
        """
        for index in self._check_indices("indices", indices):
            self._removed_flags[index] = 1

    def extract_query(self, image: ImageLike) -> Query:
        """Compute the features of an image for `search`, which are more than those of `extract`.

        Parameters
        ----------
        image : array or Pillow image
            As for `search`.

        Returns
        -------
        query : Query
            An opaque record for `search`, except for its ``keypoint_count``.
        """
        query_image = QueryImage(resize_grey(to_grey(to_host(image)), self.vocabulary.query_area))
        extractor = EXTRACTORS[self.vocabulary.extractor]
        frames, descriptors = extract_local_features(query_image.grey, extractor, self.vocabulary.query_keypoints)
        descriptors = np.concatenate([descriptors, extractor.mirror(descriptors)])
        frames = np.concatenate([frames, mirror_frames(frames, query_image.aspect_ratio)])
        words, signatures = self.vocabulary.quantise(descriptors, centre_count=2)
        return Query(query_image, frames, words[:, :_PROBE_COUNT], signatures[:, :_PROBE_COUNT])

    def search(self, image: ImageLike | Query, top: int = 5, *, exclude: Iterable[int] = ()) -> list[Match]:
        """Find the indexed images that show the same photo as ``image``.

        Parameters
        ----------
        image : array of shape (height, width) or (height, width, n_channels), or Pillow image
            Grey, RGB or RGBA; uint8, uint16, or float in 0..1. It may also be a result of `extract_query`.
        top : int, default=5
            The maximum number of matches, at least 1.
        exclude : iterable of int, default=()
            The indices of images to ignore, such as the query's own.

        Returns
        -------
        matches : list of Match
            The verified matches by descending ``inlier_count``. It is empty if there is none.
        """
        check_integer("top", top, 1, 2**31 - 1)
        is_excluded = self.is_removed
        is_excluded[self._check_indices("exclude", exclude)] = True
        query = image if isinstance(image, Query) else self.extract_query(image)
        return self._find_matches(query, is_excluded, top)

    def _find_matches(self, query: Query, is_excluded: NDArray[np.bool_], top: int) -> list[Match]:
        segments = self.segments
        if not segments:
            return []
        starts = [0, *itertools.accumulate(map(len, segments))]
        aspect_ratios = np.concatenate([segment.aspect_ratios for segment in segments])
        matches: dict[int, Match] = {}
        rejection_count = 0
        for candidate in find_candidates(query, segments, aspect_ratios, is_excluded, MIN_INLIERS, top):
            if len(matches) == top or rejection_count == _MAX_REJECTIONS:
                break
            if candidate.image in matches:
                continue
            position = bisect.bisect(starts, candidate.image) - 1
            thumbnail = segments[position].thumbnails[candidate.image - starts[position]]
            registration = verify_candidate(candidate, query.image, thumbnail, float(aspect_ratios[candidate.image]))
            if registration is None:
                rejection_count += 1
                continue
            matches[candidate.image] = Match(
                index=candidate.image,
                name=self.names[candidate.image],
                is_mirrored=candidate.is_mirrored,
                query_fraction=min(cv2.contourArea(registration.query_outline), 1.0),
                indexed_fraction=min(cv2.contourArea(registration.indexed_outline), 1.0),
                **registration._asdict(),
            )
        return sorted(matches.values(), key=lambda match: -match.inlier_count)

    def _check_indices(self, name: str, indices: Iterable[int]) -> list[int]:
        indices = list(indices)
        for index in indices:
            check_integer(name, index, 0, len(self.names) - 1)
        return indices

    def _append_names(self, names: Iterable[str] | None, count: int) -> None:
        if isinstance(names, str):
            raise TypeError(f"`names` must be an iterable with one name for each image, got the string {names!r}")
        labels: Sequence[object] = range(len(self.names), len(self.names) + count) if names is None else list(names)
        if len(labels) != count:
            raise ValueError(f"`names` must have one name for each of the {count} images, got {len(labels)}")
        if not isinstance(self.names, list):
            self.names = list(self.names)
        self.names.extend(map(str, labels))
        self._removed_flags += bytes(count)

    def _flush_records(self) -> None:
        """Convert pending records to segments. Merging segments of similar size rewrites an image O(log n) times."""
        with self._lock:
            records = self._pending_records
            segments = self._segments
            while records:
                segments.append(Segment.from_features(records[:MAX_SEGMENT_SIZE]))
                del records[:MAX_SEGMENT_SIZE]
                while len(segments) >= self._fixed_segment_count + 2 and _should_merge(*segments[-2:]):
                    segments[-2:] = [Segment.merge(segments[-2:])]


def _should_merge(older: Segment, newer: Segment) -> bool:
    return len(older) <= 2 * len(newer) and len(older) + len(newer) <= MAX_SEGMENT_SIZE


def _is_one_image(value: object) -> bool:
    """Distinguish an image from an iterable of images. The last axis of a stack of grey images is longer than 4."""
    if isinstance(value, np.ndarray):
        return value.ndim == 2 or (value.ndim == 3 and value.shape[2] <= 4)
    return isinstance(value, Image.Image)
