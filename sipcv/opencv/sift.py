"""Drop-in replacement for ``cv2.SIFT_create``."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv.features._sift.extractors import describe_keypoints, detect_and_describe, find_scale_levels
from sipcv.features._sift.octaves import SiftOptions
from sipcv.features._sift.scale_space import BASE_SIGMA, LAYER_COUNT
from sipcv.features.keypoints import is_inside_image
from sipcv.opencv.extractor import Extractor, Features, from_opencv_keypoints
from sipcv.opencv.keypoint_objects import to_opencv_keypoints


class SIFT(Extractor):
    """OpenCV's SIFT interface, implemented with `sipcv.features.sift`.

    Calls are delegated to OpenCV for a non-default layer count or sigma, for precise upscaling, and for keypoints that
    were not detected by SIFT.

    Parameters
    ----------
    *arguments : tuple
        Positional arguments of ``cv2.SIFT_create``.
    **options : dict
        Keyword arguments of ``cv2.SIFT_create``.
    """

    __slots__ = ("_delegate", "_has_precise_upscale")

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._delegate: Any = cv2.SIFT.create(*arguments, **options)
        # `enable_precise_upscale` is the sixth argument, or the seventh in the overload with `descriptorType`.
        flags = [argument for argument in arguments[5:] if isinstance(argument, bool)]
        self._has_precise_upscale = any([*flags, *arguments[6:], options.get("enable_precise_upscale")])

    @classmethod
    def create(cls, *arguments: Any, **options: Any) -> "SIFT":
        """Create an extractor, like ``cv2.SIFT.create``.

        Parameters
        ----------
        *arguments : tuple
            Positional arguments of ``cv2.SIFT_create``.
        **options : dict
            Keyword arguments of ``cv2.SIFT_create``.

        Returns
        -------
        SIFT
            A new extractor.
        """
        return cls(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        """Delegate getters, setters, ``read`` and ``write`` to the OpenCV object, which stores the settings."""
        return getattr(object.__getattribute__(self, "_delegate"), name)

    def _has_default_scale_space(self) -> bool:
        is_default = self.getNOctaveLayers() == LAYER_COUNT and self.getSigma() == BASE_SIGMA
        return is_default and not self._has_precise_upscale

    def _make_empty_descriptors(self) -> NDArray[Any] | None:
        """Return the installed OpenCV's result instead of assuming one. In 5.1 it is an array of shape (0, 128)."""
        return self._delegate.detectAndCompute(np.zeros((8, 8), np.uint8), None)[1]

    def _detect_features(self, grey: NDArray[np.uint8], mask: Any, with_descriptors: bool) -> Features:
        if not self._has_default_scale_space():
            if with_descriptors:
                return self._delegate.detectAndCompute(grey, mask)
            return self._delegate.detect(grey, mask), None
        options = SiftOptions(self.getContrastThreshold(), self.getEdgeThreshold(), False, with_descriptors)
        max_keypoints = max(self.getNFeatures(), 0) or None
        points, descriptors = detect_and_describe(grey, options, mask, max_keypoints, 1)
        points["octave"] = _pack_scale_levels(points)
        points["sign"] = -1  # This field becomes `class_id`.
        if not len(points):
            return (), self._make_empty_descriptors()
        return to_opencv_keypoints(points), self._cast_descriptors(descriptors)

    def _describe_keypoints(self, grey: NDArray[np.uint8], keypoints: Sequence[cv2.KeyPoint]) -> Features:
        points = from_opencv_keypoints(keypoints)
        if not (self._has_default_scale_space() and _is_sift_output(points, grey.shape)):
            return self._delegate.compute(grey, keypoints)
        points["angle"] = np.nan_to_num(points["angle"] % 360)
        return tuple(keypoints), self._cast_descriptors(describe_keypoints(grey, points, 1))

    def _cast_descriptors(self, descriptors: NDArray[float32]) -> NDArray[Any]:
        return descriptors.astype(np.uint8) if self.descriptorType() == cv2.CV_8U else descriptors


def SIFT_create(*arguments: Any, **options: Any) -> SIFT:
    """Create a drop-in replacement for the result of ``cv2.SIFT_create``.

    Parameters
    ----------
    *arguments : tuple
        Positional arguments of ``cv2.SIFT_create``.
    **options : dict
        Keyword arguments of ``cv2.SIFT_create``.

    Returns
    -------
    SIFT
        A new extractor.

    Raises
    ------
    cv2.error
        If OpenCV rejects the arguments.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_image
    >>> SIFT_create(nfeatures=50).detectAndCompute(load_sample_image("china.jpg"), None)[1].shape
    (50, 128)
    """
    return SIFT(*arguments, **options)


def _is_sift_output(points: NDArray[np.void], image_shape: tuple[int, ...]) -> bool:
    """Return whether ``points`` is non-empty and each position, size and octave is one that SIFT could detect."""
    if not len(points):
        return False
    has_valid_size = (points["size"] > 0) & (points["size"] <= min(image_shape))
    if not (is_inside_image(points, image_shape) & has_valid_size).all():
        return False
    return bool((points["octave"] & 0xFFFF == _pack_scale_levels(points)).all())


def _pack_scale_levels(points: NDArray[np.void]) -> NDArray[np.intp]:
    """Return OpenCV's ``octave`` field, which has the octave in its lowest byte and the layer in the next."""
    octaves, layers = find_scale_levels(points["size"])
    return (octaves & 255) | (layers << 8)
