"""Drop-in replacement for ``cv2.xfeatures2d.SURF_create``, which current OpenCV wheels omit."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from sipcv.features._surf.cpu import extract_features, find_keypoints
from sipcv.features._surf.integral import compute_integral_image
from sipcv.features._surf.options import SurfOptions
from sipcv.opencv.extractor import Extractor, Features, from_opencv_keypoints
from sipcv.opencv.keypoint_objects import to_opencv_keypoints

# The `cv2.FileStorage` key of each setting.
_STORAGE_KEYS = {
    "threshold": "hessianThreshold",
    "octaves": "nOctaves",
    "layers": "nOctaveLayers",
    "extended": "extended",
    "upright": "upright",
}


def _make_accessors(name: str, value_type: type) -> tuple[Any, Any]:
    """Return the getter and the setter of the setting ``name``."""

    def get_setting(self: "SURF") -> Any:
        return self._settings[name]

    def set_setting(self: "SURF", *value: Any, **named: Any) -> None:
        (argument,) = (*value, *named.values())  # OpenCV's setters accept one value, by position or by keyword.
        self._settings[name] = value_type(argument)

    return get_setting, set_setting


class SURF(Extractor):
    """OpenCV's SURF interface, implemented with `sipcv.features.surf`. `SURF_create` returns an instance.

    Parameters
    ----------
    hessianThreshold : float, default=100
        The minimum determinant of the Hessian at a keypoint.
    nOctaves : int, default=4
        The number of octaves.
    nOctaveLayers : int, default=3
        The number of layers per octave.
    extended : bool, default=False
        Whether descriptors have 128 values instead of 64.
    upright : bool, default=False
        Whether to skip the orientation assignment.
    """

    __slots__ = ("_settings",)  # OpenCV 2's ``surf.upright = True`` must raise instead of being silently ignored.

    def __init__(
        self,
        hessianThreshold: float = 100,
        nOctaves: int = 4,
        nOctaveLayers: int = 3,
        extended: bool = False,
        upright: bool = False,
    ) -> None:
        self._settings: dict[str, Any] = {
            "threshold": float(hessianThreshold),
            "octaves": int(nOctaves),
            "layers": int(nOctaveLayers),
            "extended": bool(extended),
            "upright": bool(upright),
        }

    @classmethod
    def create(cls, *arguments: Any, **options: Any) -> "SURF":
        """Create an extractor, like ``cv2.xfeatures2d.SURF.create``.

        Parameters
        ----------
        *arguments : tuple
            Positional arguments of `SURF_create`.
        **options : dict
            Keyword arguments of `SURF_create`.

        Returns
        -------
        SURF
            A new extractor.
        """
        return cls(*arguments, **options)

    getHessianThreshold, setHessianThreshold = _make_accessors("threshold", float)
    getNOctaves, setNOctaves = _make_accessors("octaves", int)
    getNOctaveLayers, setNOctaveLayers = _make_accessors("layers", int)
    getExtended, setExtended = _make_accessors("extended", bool)
    getUpright, setUpright = _make_accessors("upright", bool)

    def descriptorSize(self) -> int:
        """Return the number of values in a descriptor.

        Returns
        -------
        int
            128 if ``extended`` is set, otherwise 64.
        """
        return 128 if self._settings["extended"] else 64

    def descriptorType(self) -> int:
        """Return the OpenCV type of the descriptors.

        Returns
        -------
        int
            ``cv2.CV_32F``.
        """
        return cv2.CV_32F

    def defaultNorm(self) -> int:
        """Return the norm for comparing descriptors.

        Returns
        -------
        int
            ``cv2.NORM_L2``.
        """
        return cv2.NORM_L2

    def empty(self) -> bool:
        """Return whether the algorithm has no state loaded from a file.

        Returns
        -------
        bool
            Always True, as in OpenCV.
        """
        return True

    def getDefaultName(self) -> str:
        """Return the algorithm name that `write` stores.

        Returns
        -------
        str
            "Feature2D.SURF".
        """
        return "Feature2D.SURF"

    def clear(self) -> None:
        """Do nothing. As in OpenCV, the settings are preserved."""

    def write(self, target: Any, name: str = "") -> None:
        """Save the settings.

        Parameters
        ----------
        target : path-like or cv2.FileStorage
            The file to write, or an open storage.
        name : str, default=""
            If it is not empty, the settings are nested in a node with this name.
        """
        if isinstance(target, cv2.FileStorage):
            storage = target
        else:
            storage = cv2.FileStorage(os.fspath(target), cv2.FILE_STORAGE_WRITE)
        if name:
            storage.startWriteStruct(name, cv2.FILE_NODE_MAP)
        storage.write("name", self.getDefaultName())
        for setting, key in _STORAGE_KEYS.items():
            value = self._settings[setting]
            storage.write(key, value if setting == "threshold" else int(value))
        if name:
            storage.endWriteStruct()
        if storage is not target:
            storage.release()

    def read(self, source: Any) -> None:
        """Load the settings. Those that ``source`` does not contain are unchanged.

        Parameters
        ----------
        source : path-like or cv2.FileNode
            The file to read, or a node of an open storage.

        Raises
        ------
        OSError
            If the file cannot be read.
        """
        root: cv2.FileNode | cv2.FileStorage
        if isinstance(source, cv2.FileNode):
            root = source
        else:
            root = cv2.FileStorage(Path(source).read_text(), cv2.FILE_STORAGE_MEMORY)
        for setting, key in _STORAGE_KEYS.items():
            node = root.getNode(key)
            if not node.empty():
                value_type = type(self._settings[setting])
                self._settings[setting] = value_type(node.real())

    def _detect_features(self, grey: NDArray[np.uint8], mask: Any, with_descriptors: bool) -> Features:
        options = SurfOptions(**self._settings, mask=mask)
        if with_descriptors:
            return _extract_opencv_features(grey, options)
        points = find_keypoints(compute_integral_image(grey), options)
        return to_opencv_keypoints(points), None

    def _describe_keypoints(self, grey: NDArray[np.uint8], keypoints: Sequence[cv2.KeyPoint]) -> Features:
        options = SurfOptions(**self._settings, keypoints=from_opencv_keypoints(keypoints), allow_outside=True)
        return _extract_opencv_features(grey, options)


def _extract_opencv_features(grey: NDArray[np.uint8], options: SurfOptions) -> Features:
    points, descriptors = extract_features(grey, options)
    return to_opencv_keypoints(points), descriptors if len(points) else None


def SURF_create(
    hessianThreshold: float = 100,
    nOctaves: int = 4,
    nOctaveLayers: int = 3,
    extended: bool = False,
    upright: bool = False,
) -> SURF:
    """Create a drop-in replacement for the result of ``cv2.xfeatures2d.SURF_create``.

    Parameters
    ----------
    hessianThreshold : float, default=100
        The minimum determinant of the Hessian at a keypoint.
    nOctaves : int, default=4
        The number of octaves.
    nOctaveLayers : int, default=3
        The number of layers per octave.
    extended : bool, default=False
        Whether descriptors have 128 values instead of 64.
    upright : bool, default=False
        Whether to skip the orientation assignment.

    Returns
    -------
    SURF
        A new extractor. The ranges of its settings are checked when it is applied to an image.

    Raises
    ------
    TypeError, ValueError
        If an argument cannot be converted to a number.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_image
    >>> keypoints, descriptors = SURF_create(400).detectAndCompute(load_sample_image("china.jpg"), None)
    >>> type(keypoints[0]).__name__, descriptors.shape[1]
    ('KeyPoint', 64)
    """
    return SURF(hessianThreshold, nOctaves, nOctaveLayers, extended, upright)
