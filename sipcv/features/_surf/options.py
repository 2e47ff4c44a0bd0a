"""SURF parameters and keypoint selection, common to the CPU and the GPU."""

import reprlib
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sipcv._compute.gpu import to_host
from sipcv._compute.image_conversion import to_mask
from sipcv.errors import OptionError, check_integer
from sipcv.features._surf.hessian import MAX_FILTER_SIZE
from sipcv.features.keypoints import check_max_keypoints, is_inside_image, sort_by_response, to_keypoints

MAX_OCTAVES = 12
MAX_LAYERS = 32
UPRIGHT_ANGLE = 270
_MAX_RESPONSE = 510**2  # Dxx and Dyy are each at most twice the range of uint8.


class SurfOptions(NamedTuple):
    """The parameters of `surf`, and two internal flags.

    ``resample_to_sipf`` converts the descriptors to SIPF. ``allow_outside`` retains input keypoints whose centre is
    outside the image.
    """

    threshold: float
    octaves: int
    layers: int
    upright: bool
    extended: bool = False
    mask: ArrayLike | None = None
    max_keypoints: int | None = None
    keypoints: ArrayLike | None = None
    n_jobs: int | None = 1
    resample_to_sipf: bool = False
    allow_outside: bool = False

    def check_arguments(self) -> None:
        """Reject the arguments of `surf` and `sipf` that are on the wrong scale or in the wrong position.

        `SURF_create` does not call this method, because it accepts the same values as OpenCV.
        """
        if not _is_valid_threshold(self.threshold):
            raise OptionError(
                f"`threshold` is a determinant of the Hessian on a 0..255 intensity scale, typically 100 to 1,000. It "
                f"must be at least 0 and less than {_MAX_RESPONSE:,}, "
                f"got {reprlib.repr(self.threshold)}; to limit the number of keypoints, pass `max_keypoints`"
            )
        for name in ("octaves", "layers", "max_keypoints"):
            if isinstance(getattr(self, name), bool):
                raise OptionError(f"`{name}` must be an integer, got {getattr(self, name)}")
        for name in ("upright", "extended"):
            flag = getattr(self, name)
            if not (isinstance(flag, int | np.integer | np.bool_) and flag in (0, 1)):
                raise OptionError(f"`{name}` must be True or False, got {reprlib.repr(flag)}")
        self.check_detection_parameters()

    def check_detection_parameters(self) -> None:
        if not self.threshold >= 0:
            raise ValueError(f"`threshold` must be at least 0, got {self.threshold}")
        check_integer("octaves", self.octaves, 1, MAX_OCTAVES)
        check_integer("layers", self.layers, 1, MAX_LAYERS)
        check_max_keypoints(self.max_keypoints)

    def make_mask(self, shape: tuple[int, ...]) -> NDArray[np.uint8] | None:
        """Validate ``mask`` against an image of ``shape``, and convert it to uint8."""
        return None if self.mask is None else to_mask(self.mask, shape)

    def select_keypoints(self, keypoints: NDArray[np.void], mask: NDArray[np.uint8] | None) -> NDArray[np.void]:
        """Return at most ``max_keypoints`` of the detected keypoints inside ``mask``, by descending response."""
        if mask is not None:
            rows = (keypoints["y"] + 0.5).astype(int)
            cols = (keypoints["x"] + 0.5).astype(int)
            keypoints = keypoints[mask[rows, cols] != 0]
        return sort_by_response(keypoints, self.max_keypoints)

    def filter_input_keypoints(self, shape: tuple[int, ...]) -> NDArray[np.void]:
        """Return the entries of ``keypoints`` that can be described in an image of ``shape``."""
        keypoints = to_keypoints(to_host(self.keypoints))
        if self.allow_outside and all(shape):
            has_valid_position = np.hypot(keypoints["x"], keypoints["y"]) < 1e6
        else:
            has_valid_position = is_inside_image(keypoints, shape)
        wavelet_sizes = 2 * np.rint(keypoints["size"] * np.float32(2.4 / 9))
        has_valid_size = (wavelet_sizes <= min(shape) + 1) & (keypoints["size"] <= MAX_FILTER_SIZE)
        return keypoints[has_valid_position & has_valid_size]


def _is_valid_threshold(threshold: object) -> bool:
    if isinstance(threshold, bool) or not isinstance(threshold, Real):
        return False
    return 0 <= float(threshold) < _MAX_RESPONSE
