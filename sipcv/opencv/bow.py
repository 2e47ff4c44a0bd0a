"""Drop-in replacements for OpenCV's bag-of-words classes, whose originals do not accept sipcv's extractors."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv import bow
from sipcv.features._matching.descriptor_checks import is_searchable, to_matrix
from sipcv.features._matching.search import find_nearest_neighbours


class BOWKMeansTrainer:
    """Collects descriptors and clusters them with `sipcv.bow.Vocabulary`.

    Parameters
    ----------
    clusterCount : int
        The number of visual words.
    termcrit : tuple, optional
        Ignored: `sipcv.bow.Vocabulary` uses its own stopping criterion.
    attempts : int, default=3
        Ignored.
    flags : int, default=cv2.KMEANS_PP_CENTERS
        Ignored: `sipcv.bow.Vocabulary` uses its own initialisation.
    """

    def __init__(
        self, clusterCount: int, termcrit: Any = None, attempts: int = 3, flags: int = cv2.KMEANS_PP_CENTERS
    ) -> None:
        self._cluster_count = clusterCount
        self._descriptor_sets: list[NDArray[float32]] = []

    def add(self, descriptors: NDArray[float32]) -> None:
        """Add descriptors to the training set.

        Parameters
        ----------
        descriptors : float32 array of shape (n_descriptors, descriptor size)
            Typically the descriptors of one image.

        Raises
        ------
        ValueError
            If ``descriptors`` is None or empty.
        """
        if descriptors is None or not len(descriptors):
            raise ValueError(f"`descriptors` must be a non-empty array, got {descriptors!r}")
        self._descriptor_sets.append(descriptors)

    def getDescriptors(self) -> tuple[NDArray[float32], ...]:
        """Return the training set.

        Returns
        -------
        tuple of ndarray
            The arrays that were passed to `add`.
        """
        return tuple(self._descriptor_sets)

    def descriptorsCount(self) -> int:
        """Return the size of the training set.

        Returns
        -------
        int
            The total number of descriptors that were passed to `add`.
        """
        return sum(map(len, self._descriptor_sets))

    def clear(self) -> None:
        """Empty the training set."""
        self._descriptor_sets.clear()

    def cluster(self, descriptors: NDArray[float32] | None = None) -> NDArray[float32]:
        """Cluster descriptors into visual words.

        Parameters
        ----------
        descriptors : float32 array of shape (n_descriptors, descriptor size), optional
            The descriptors to cluster. By default, all that were passed to `add`.

        Returns
        -------
        float32 ndarray of shape (clusterCount, descriptor size)
            The cluster centres.

        Raises
        ------
        ValueError
            If `sipcv.bow.Vocabulary` rejects the descriptors, for example because there are none.
        """
        descriptor_sets = self._descriptor_sets if descriptors is None else [descriptors]
        return bow.Vocabulary(self._cluster_count).fit(descriptor_sets).cluster_centers_


class BOWImgDescriptorExtractor:
    """Computes an image's histogram of visual words, assigning each descriptor to its exact nearest word.

    Parameters
    ----------
    dextractor : SURF, SIFT or cv2.Feature2D
        The descriptor extractor.
    dmatcher : object, optional
        The matcher for uint8 descriptors with a uint8 vocabulary, such as ORB's with ``NORM_HAMMING``. For other
        descriptors it is ignored, and the search is exact and Euclidean.
    """

    def __init__(self, dextractor: Any, dmatcher: Any = None) -> None:
        self._extractor = dextractor
        self._matcher = dmatcher
        self._vocabulary: NDArray[Any] = np.empty((0, 0), float32)

    def setVocabulary(self, vocabulary: NDArray[float32]) -> None:
        """Set the visual words.

        Parameters
        ----------
        vocabulary : float32 or uint8 array of shape (n_words, descriptor size)
            Typically the result of `BOWKMeansTrainer.cluster`.

        Raises
        ------
        ValueError
            If ``vocabulary`` is not a matrix of real numbers.
        """
        words = to_matrix(vocabulary)
        self._vocabulary = words if words.dtype == np.uint8 else np.ascontiguousarray(words, float32)

    def getVocabulary(self) -> NDArray[float32]:
        """Return the visual words.

        Returns
        -------
        float32 or uint8 ndarray of shape (n_words, descriptor size)
            Empty before `setVocabulary` is called.
        """
        return self._vocabulary

    def descriptorSize(self) -> int:
        """Return the length of a histogram.

        Returns
        -------
        int
            The number of visual words.
        """
        return len(self._vocabulary)

    def descriptorType(self) -> int:
        """Return the OpenCV type of the histograms.

        Returns
        -------
        int
            ``cv2.CV_32F``.
        """
        return cv2.CV_32F

    def compute(
        self, image: Any, keypoints: Sequence[cv2.KeyPoint], imgDescriptor: Any = None
    ) -> NDArray[float32] | None:
        """Compute the normalised histogram of visual words.

        Parameters
        ----------
        image : array of shape (height, width) or (height, width, channels)
            A greyscale, BGR or BGRA image.
        keypoints : sequence of cv2.KeyPoint
            The keypoints to describe.
        imgDescriptor : array, optional
            OpenCV's output argument. It is ignored.

        Returns
        -------
        float32 ndarray of shape (1, n_words) or None
            The fraction of descriptors assigned to each word, or None if no keypoint could be described.

        Raises
        ------
        ValueError
            If `setVocabulary` has not been called.
        """
        if not len(self._vocabulary):
            raise ValueError("the vocabulary is empty; call setVocabulary first")
        descriptors = to_matrix(self._extractor.compute(image, keypoints)[1])
        if not len(descriptors):
            return None
        counts = np.bincount(self._assign_words(descriptors), minlength=len(self._vocabulary))
        return (counts / len(descriptors)).astype(float32)[None]

    def _assign_words(self, descriptors: NDArray[Any]) -> NDArray[np.intp]:
        """Return the nearest word of each descriptor. As in OpenCV, a descriptor or word with NaN is skipped."""
        if self._matcher is not None and descriptors.dtype == self._vocabulary.dtype == np.uint8:
            matches = self._matcher.match(descriptors, self._vocabulary)
        else:
            queries = np.ascontiguousarray(descriptors, float32)
            words = np.ascontiguousarray(self._vocabulary, float32)
            if is_searchable(queries) and is_searchable(words):
                return find_nearest_neighbours(queries, words, 1)[0][:, 0]
            matches = cv2.BFMatcher().match(queries, words)
        return np.array([match.trainIdx for match in matches], np.intp)
