"""OpenCV's ``Feature2D`` interface for `SURF` and `SIFT`, and conversion of its images, masks and keypoints."""

import operator
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from sipcv._compute.image_conversion import to_grey
from sipcv.features.keypoints import KEYPOINT
from sipcv.sip.spiral_image import SpiralImage

Features = tuple[tuple[cv2.KeyPoint, ...], NDArray[Any] | None]
"""Keypoints and their descriptors."""

_get_keypoint_fields = operator.attrgetter("pt", "size", "angle", "response", "octave", "class_id")


class Extractor:
    """Base class that implements ``cv2.Feature2D`` in terms of `_detect_features` and `_describe_keypoints`."""

    __slots__ = ()

    def detect(self, image: Any = None, mask: Any = None, *, images: Any = None, masks: Any = None) -> Any:
        """Detect keypoints in an image or in a list of images.

        Parameters
        ----------
        image : array of shape (height, width) or (height, width, channels), cv2.UMat, or list of these
            A greyscale, BGR or BGRA image.
        mask : array of shape (height, width), or list of these, optional
            Keypoints are detected only where the mask is non-zero.
        images, masks : list, optional
            OpenCV's keywords for the list forms of ``image`` and ``mask``.

        Returns
        -------
        tuple of cv2.KeyPoint
            The keypoints, or a tuple of such tuples for a list of images.

        Raises
        ------
        ValueError
            If an image is None or invalid, or a mask does not match its image.
        """
        if images is None and not isinstance(image, list | tuple):
            return self._detect_features(_convert_image(image), _convert_mask(mask), with_descriptors=False)[0]
        if images is None:
            images = image
        if masks is None:
            masks = [None] * len(images) if mask is None else mask
        return tuple(map(self.detect, images, masks))

    def compute(self, image: Any = None, keypoints: Any = (), descriptors: Any = None, *, images: Any = None) -> Any:
        """Compute descriptors at the given keypoints.

        Parameters
        ----------
        image : array of shape (height, width) or (height, width, channels), cv2.UMat, or list of these
            A greyscale, BGR or BGRA image.
        keypoints : sequence of cv2.KeyPoint, default=()
            The keypoints, or one such sequence for each image in a list.
        descriptors : array, optional
            OpenCV's output argument. It is ignored.
        images : list, optional
            OpenCV's keyword for the list form of ``image``.

        Returns
        -------
        keypoints : tuple of cv2.KeyPoint
            The keypoints that could be described.
        descriptors : ndarray of shape (n_keypoints, descriptor size) or None
            If no keypoint remains, None or an empty array, as in the installed OpenCV. For a list of images, both
            results are tuples with one item per image.

        Raises
        ------
        ValueError
            If an image is None or invalid.
        """
        if images is None and not isinstance(image, list | tuple):
            return self._describe_keypoints(_convert_image(image), keypoints)
        results = list(map(self.compute, image if images is None else images, keypoints))
        return tuple(result[0] for result in results), tuple(result[1] for result in results)

    def detectAndCompute(
        self, image: Any, mask: Any = None, descriptors: Any = None, useProvidedKeypoints: bool = False
    ) -> Features:
        """Detect keypoints and compute their descriptors.

        Parameters
        ----------
        image : array of shape (height, width) or (height, width, channels), or cv2.UMat
            A greyscale, BGR or BGRA image.
        mask : array of shape (height, width), optional
            Keypoints are detected only where the mask is non-zero.
        descriptors : array, optional
            OpenCV's output argument. It is ignored.
        useProvidedKeypoints : bool, default=False
            If true, the result is empty, as in OpenCV, whose Python binding cannot pass keypoints to this method.

        Returns
        -------
        keypoints : tuple of cv2.KeyPoint
            The keypoints, strongest first.
        descriptors : ndarray of shape (n_keypoints, descriptor size) or None
            If there are no keypoints, None or an empty array, as in the installed OpenCV.

        Raises
        ------
        ValueError
            If ``image`` is None or invalid, or ``mask`` does not match it.
        """
        if useProvidedKeypoints:
            return (), self._make_empty_descriptors()
        return self._detect_features(_convert_image(image), _convert_mask(mask), with_descriptors=True)

    def _make_empty_descriptors(self) -> NDArray[Any] | None:
        """Return the descriptors of an image without keypoints."""
        return None

    def _detect_features(self, grey: NDArray[np.uint8], mask: Any, with_descriptors: bool) -> Features:
        raise NotImplementedError

    def _describe_keypoints(self, grey: NDArray[np.uint8], keypoints: Sequence[cv2.KeyPoint]) -> Features:
        raise NotImplementedError


def from_opencv_keypoints(keypoints: Sequence[cv2.KeyPoint]) -> NDArray[np.void]:
    records = [(*position, *attributes) for position, *attributes in map(_get_keypoint_fields, keypoints)]
    return np.array(records, KEYPOINT)


def _unwrap_umat(array: Any) -> Any:
    return array.get() if isinstance(array, cv2.UMat) else array


def _convert_mask(mask: Any) -> Any:
    """Convert an OpenCV mask, which may be empty or have a channel axis, to a 2-D array or None."""
    mask = _unwrap_umat(mask)
    if mask is None or not np.size(mask):
        return None
    return np.asarray(mask)[..., 0] if np.shape(mask)[2:] == (1,) else mask


def _convert_image(image: Any) -> NDArray[np.uint8]:
    """Convert a greyscale, BGR or BGRA image to 8-bit greyscale."""
    if image is None:
        raise ValueError("`image` is None; cv2.imread returns None for a file that it cannot read")
    image = image.to_array() if isinstance(image, SpiralImage) else _unwrap_umat(image)
    if isinstance(image, np.ndarray) and image.ndim == 3 and image.shape[2] in (3, 4):
        if image.dtype == np.uint8 and image.size:
            return np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))
        image = image[..., 2::-1]  # OpenCV ignores alpha.
    return to_grey(image)
