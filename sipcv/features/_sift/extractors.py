"""Public SIFT extractors, at keypoints and on a grid."""

from numbers import Real

import numpy as np
from numpy import float32
from numpy.typing import ArrayLike, NDArray

from sipcv._compute.gpu import to_host
from sipcv._compute.image_conversion import ImageLike, to_grey, to_mask
from sipcv._compute.threads import get_thread_count
from sipcv.errors import OptionError, check_integer
from sipcv.features._sift import dense
from sipcv.features._sift.histograms import DESCRIPTOR_LENGTH
from sipcv.features._sift.octaves import SiftOptions, describe_in_octaves, detect_in_octaves
from sipcv.features._sift.scale_space import BASE_SIGMA, LAYER_COUNT
from sipcv.features._sift.selection import DETECTION, KeypointSelector
from sipcv.features.keypoints import KEYPOINT, Features, check_max_keypoints, is_inside_image, to_keypoints

_DEFAULT_EDGE_THRESHOLD = 10.0
_MIN_IMAGE_SIZE = 2
# A difference of Gaussians is at most 0.17 times the range of the pixels, and is multiplied by `LAYER_COUNT`.
_MAX_THRESHOLD = 0.5


def sift(
    image: ImageLike,
    threshold: float = 0.04,
    upright: bool = False,
    *,
    mask: ArrayLike | None = None,
    max_keypoints: int | None = None,
    keypoints: ArrayLike | None = None,
    n_jobs: int | None = 1,
) -> Features:
    """Detect and describe SIFT keypoints (Lowe 2004), at the same positions as OpenCV.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, n_channels), or Pillow image
        Grey, RGB or RGBA; uint8, uint16, or float in 0..1.
    threshold : float, default=0.04
        Minimum contrast of a keypoint, from 0 to 0.5, equal to OpenCV's ``contrastThreshold``.
    upright : bool, default=False
        Skip orientation assignment and set every angle to 0.
    mask : array-like of shape (height, width) or None, default=None
        If given, keypoints are detected only where the mask is non-zero.
    max_keypoints : int or None, default=None
        If given, return only this many of the detected keypoints with the highest response. Most of the others
        are never described, which saves time.
    keypoints : structured array, array-like of shape (n_keypoints, 3) or None, default=None
        Keypoints to describe, in order, instead of detecting any. The fields or columns are x, y and size. Their
        angles are preserved unless ``upright`` is set. Keypoints outside the image or larger than it are omitted.
        ``threshold``, ``mask`` and ``max_keypoints`` do not apply to them.
    n_jobs : int or None, default=1
        Number of threads for this image; -1 and None use all cores. The result does not depend on it.

    Returns
    -------
    keypoints : structured array of shape (n_keypoints,)
        The same fields and order as for `surf`. ``octave`` is -1 for the upsampled image, and ``sign`` is 0.
    descriptors : float32 array of shape (n_keypoints, 128)
        Rows have unit norm.

    Raises
    ------
    ValueError
        If the shape or values of ``image``, ``mask`` or ``keypoints`` are invalid, or if ``threshold``,
        ``upright``, ``max_keypoints`` or ``n_jobs`` is out of range.

    See Also
    --------
    dense_sift, match

    References
    ----------
    Lowe, "Distinctive Image Features from Scale-Invariant Keypoints", 2004.
    Rey-Otero and Delbracio, "Anatomy of the SIFT Method", 2014.

    Examples
    --------
    >>> sift(np.zeros((100, 100), np.uint8))[1].shape
    (0, 128)
    """
    grey = to_grey(to_host(image))
    _check_options(threshold, upright, n_jobs)
    check_max_keypoints(max_keypoints)
    if keypoints is None:
        options = SiftOptions(float(threshold), _DEFAULT_EDGE_THRESHOLD, bool(upright), compute_descriptors=True)
        points, descriptors = detect_and_describe(grey, options, mask, max_keypoints, n_jobs)
    else:
        points = to_keypoints(keypoints)
        points = points[is_inside_image(points, grey.shape) & (points["size"] <= min(grey.shape))]
        points["angle"] = 0 if upright else points["angle"] % 360
        descriptors = describe_keypoints(grey, points, n_jobs)
    return points, _normalise_rows(descriptors)


def dense_sift(image: ImageLike, step: int = 7) -> Features:
    """Compute upright SIFT descriptors of size 3.2 on a regular grid.

    Adjacent descriptors reuse the same gradient histograms.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, n_channels), or Pillow image
        Grey, RGB or RGBA; uint8, uint16, or float in 0..1.
    step : int, default=7
        Grid spacing in pixels, from 1 to 10,000.

    Returns
    -------
    keypoints : structured array of shape (n_keypoints,)
        The grid points in row-major order.
    descriptors : float32 array of shape (n_keypoints, 128)
        Rows have unit norm, or are zero in a uniform region.

    Raises
    ------
    ValueError
        If the shape or values of ``image`` are invalid, or if ``step`` is out of range.

    Examples
    --------
    >>> dense_sift(np.zeros((70, 140), np.uint8))[1].shape
    (200, 128)
    """
    grey = to_grey(to_host(image))
    check_integer("step", step, 1, 10_000)
    height, width = grey.shape
    xs = np.arange(step // 2, width, step)
    ys = np.arange(step // 2, height, step)
    if min(height, width) < _MIN_IMAGE_SIZE or not (len(xs) and len(ys)):
        return _make_empty_features()
    keypoints = np.zeros(len(ys) * len(xs), KEYPOINT)
    keypoints["x"] = np.tile(xs, len(ys))
    keypoints["y"] = np.repeat(ys, len(xs))
    keypoints["size"] = dense.KEYPOINT_SIZE
    return keypoints, _normalise_rows(dense.describe_grid(grey, xs, ys))


def detect_and_describe(
    grey: NDArray[np.uint8], options: SiftOptions, mask: ArrayLike | None, max_keypoints: int | None, n_jobs: int | None
) -> Features:
    """Return keypoints by descending response, with integer-valued descriptors as in OpenCV."""
    if not options.contrast_threshold >= 0:
        raise ValueError(f"`threshold` must be at least 0, got {options.contrast_threshold}")
    pixel_mask = None if mask is None else to_mask(mask, grey.shape)
    if min(grey.shape) < _MIN_IMAGE_SIZE:
        return _make_empty_features()
    selector = KeypointSelector(pixel_mask, max_keypoints)
    detections, descriptors = detect_in_octaves(grey, options, selector, n_jobs)
    order = selector.select_indices(detections)
    detections = detections.take(order)

    keypoints = np.zeros(len(detections), KEYPOINT)
    for name in ("x", "y", "size", "angle", "response", "octave"):
        keypoints[name] = detections[name]
    if options.compute_descriptors:
        descriptors = descriptors.take(order, axis=0)
    return keypoints, descriptors.astype(float32)


def find_scale_levels(sizes: NDArray[float32]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the octave (from -1) and the layer (from 1) whose sigma is nearest to that of each keypoint size."""
    levels = np.rint(LAYER_COUNT * np.log2(sizes / (2 * BASE_SIGMA))).astype(np.intp).clip(1 - LAYER_COUNT)
    octaves, layers = np.divmod(levels - 1, LAYER_COUNT)
    return octaves, layers + 1


def describe_keypoints(grey: NDArray[np.uint8], keypoints: NDArray[np.void], n_jobs: int | None) -> NDArray[float32]:
    """Return integer-valued descriptors. ``keypoints`` must be inside the image and no larger than it."""
    descriptors = np.zeros((len(keypoints), DESCRIPTOR_LENGTH), float32)
    if not len(keypoints) or min(grey.shape) < _MIN_IMAGE_SIZE:
        return descriptors
    octaves, layers = find_scale_levels(keypoints["size"])
    scales = 2.0**-octaves
    height, width = grey.shape
    detections = np.zeros(len(keypoints), DETECTION)
    detections["octave"] = octaves
    detections["layer"] = layers
    detections["row"] = np.rint(keypoints["y"] * scales).clip(0, (2 * height >> (octaves + 1)) - 1)
    detections["col"] = np.rint(keypoints["x"] * scales).clip(0, (2 * width >> (octaves + 1)) - 1)
    detections["size"] = keypoints["size"]
    detections["angle"] = keypoints["angle"]
    order = np.lexsort((detections["row"], octaves))
    descriptors[order] = describe_in_octaves(grey, detections.take(order), n_jobs)
    return descriptors


def _check_options(threshold: object, upright: object, n_jobs: int | None) -> None:
    """Raise `OptionError` for a value that no image can satisfy, such as a count in OpenCV's argument order."""
    if isinstance(threshold, bool) or not (isinstance(threshold, Real) and 0 <= float(threshold) <= _MAX_THRESHOLD):
        raise OptionError(
            f"`threshold` is a minimum contrast and must be a number from 0 to {_MAX_THRESHOLD}, got {threshold!r}; "
            "to limit the number of keypoints, pass `max_keypoints`"
        )
    if not (isinstance(upright, int | np.integer | np.bool_) and upright in (0, 1)):
        raise OptionError(f"`upright` must be True or False, got {upright!r}")
    get_thread_count(n_jobs)


def _make_empty_features() -> Features:
    return np.empty(0, KEYPOINT), np.empty((0, DESCRIPTOR_LENGTH), float32)


def _normalise_rows(descriptors: NDArray[float32]) -> NDArray[float32]:
    """Scale each non-zero row to unit norm, in place."""
    norms = np.sqrt(np.einsum("ij,ij->i", descriptors, descriptors))
    descriptors /= np.maximum(norms, 1)[:, None]
    return descriptors
