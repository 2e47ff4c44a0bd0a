"""Public SURF and SIPF extractors, with dispatch to the CPU or the GPU."""

from collections.abc import Sequence
from functools import partial

from numpy.typing import ArrayLike

from sipcv._compute.gpu import is_gpu_requested, match_device, to_host
from sipcv._compute.image_conversion import ImageLike, to_grey
from sipcv.features._gpu_batches import extract_in_gpu_batches
from sipcv.features._surf import cpu
from sipcv.features._surf.options import SurfOptions
from sipcv.features.keypoints import Features


def surf(
    image: ImageLike,
    threshold: float = 100,
    octaves: int = 4,
    layers: int = 3,
    upright: bool = False,
    extended: bool = False,
    *,
    mask: ArrayLike | None = None,
    max_keypoints: int | None = None,
    keypoints: ArrayLike | None = None,
    n_jobs: int | None = 1,
    device: str | None = None,
) -> Features:
    """Detect and describe SURF keypoints (Bay et al. 2006), in OpenCV's units and descriptor layout.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, n_channels), or Pillow image
        Grey, RGB or RGBA; uint8, uint16, or float in 0..1.
    threshold : float, default=100
        The determinant of the Hessian that a keypoint must exceed, equal to OpenCV's ``hessianThreshold``: at
        least 0 and less than 260,100. It refers to intensities in 0..255, whatever the dtype of ``image``.
    octaves : int, default=4
        Number of octaves, from 1 to 12. Each octave doubles the scale.
    layers : int, default=3
        Number of layers per octave, from 1 to 32.
    upright : bool, default=False
        Skip orientation assignment and set every angle to 270. This is faster, and better for unrotated photos.
    extended : bool, default=False
        Split the sums by sign, for 128 values instead of 64.
    mask : array-like of shape (height, width) or None, default=None
        If given, keypoints are detected only where the mask is non-zero.
    max_keypoints : int or None, default=None
        If given, return only this many of the detected keypoints with the highest response. The others are
        neither oriented nor described.
    keypoints : structured array, array-like of shape (n_keypoints, 3) or None, default=None
        Keypoints to describe, in order, instead of detecting any. The fields or columns are x, y and size. Angles
        are recomputed. Keypoints outside the image or too large for it are omitted from both results.
        ``threshold``, ``mask`` and ``max_keypoints`` do not apply to them.
    n_jobs : int or None, default=1
        Number of threads for this image; -1 and None use all cores. The result does not depend on it.
    device : {"cpu", "cuda"} or None, default=None
        Device for the computation. None selects the device of ``image``. The descriptors are returned on the device
        of ``image``, and the keypoints are always a NumPy array.

    Returns
    -------
    keypoints : structured array of shape (n_keypoints,)
        Fields ``x``, ``y``, ``size``, ``angle``, ``response``, ``octave`` and ``sign``, by descending response. A
        uniform or very small image has no keypoints.
    descriptors : float32 array of shape (n_keypoints, 64) or (n_keypoints, 128)
        Rows have unit norm.

    Raises
    ------
    ValueError
        If the shape or values of ``image``, ``mask`` or ``keypoints`` are invalid, or if another parameter has the
        wrong type or is out of range.

    Examples
    --------
    >>> y, x = np.mgrid[:80, :80]
    >>> keypoints, descriptors = surf(np.exp(-((x - 40) ** 2 + (y - 30) ** 2) / 40))
    >>> round(keypoints["x"][0]), round(keypoints["y"][0]), descriptors.shape[1]
    (40, 30, 64)
    """
    options = SurfOptions(threshold, octaves, layers, upright, extended, mask, max_keypoints, keypoints, n_jobs)
    return _extract_features(image, options, device)


def sipf(
    image: ImageLike,
    threshold: float = 100,
    octaves: int = 4,
    layers: int = 3,
    upright: bool = False,
    *,
    mask: ArrayLike | None = None,
    max_keypoints: int | None = None,
    keypoints: ArrayLike | None = None,
    n_jobs: int | None = 1,
    device: str | None = None,
) -> Features:
    """Detect SURF keypoints and describe them with SIPF (Jing et al. 2016).

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, n_channels), or Pillow image
        Grey, RGB or RGBA; uint8, uint16, or float in 0..1.
    threshold : float, default=100
        The determinant of the Hessian that a keypoint must exceed, equal to OpenCV's ``hessianThreshold``: at
        least 0 and less than 260,100. It refers to intensities in 0..255, whatever the dtype of ``image``.
    octaves : int, default=4
        Number of octaves, from 1 to 12. Each octave doubles the scale.
    layers : int, default=3
        Number of layers per octave, from 1 to 32.
    upright : bool, default=False
        Skip orientation assignment and set every angle to 270. This is faster, and better for unrotated photos.
    mask : array-like of shape (height, width) or None, default=None
        If given, keypoints are detected only where the mask is non-zero.
    max_keypoints : int or None, default=None
        If given, return only this many of the detected keypoints with the highest response. The others are
        neither oriented nor described.
    keypoints : structured array, array-like of shape (n_keypoints, 3) or None, default=None
        Keypoints to describe, in order, instead of detecting any. The fields or columns are x, y and size. Angles
        are recomputed. Keypoints outside the image or too large for it are omitted from both results.
        ``threshold``, ``mask`` and ``max_keypoints`` do not apply to them.
    n_jobs : int or None, default=1
        Number of threads for this image; -1 and None use all cores. The result does not depend on it.
    device : {"cpu", "cuda"} or None, default=None
        Device for the computation. None selects the device of ``image``. The descriptors are returned on the device
        of ``image``, and the keypoints are always a NumPy array.

    Returns
    -------
    keypoints : structured array of shape (n_keypoints,)
        The same as for `surf`.
    descriptors : float32 array of shape (n_keypoints, 36)
        Nine cells in spiral order, each with the sums of dx, dy, |dx| and |dy|. Rows have unit norm.

    Raises
    ------
    ValueError
        If the shape or values of ``image``, ``mask`` or ``keypoints`` are invalid, or if another parameter has the
        wrong type or is out of range.

    Examples
    --------
    >>> sipf(np.zeros((100, 100), np.uint8))[1].shape
    (0, 36)
    """
    options = SurfOptions(
        threshold,
        octaves,
        layers,
        upright,
        mask=mask,
        max_keypoints=max_keypoints,
        keypoints=keypoints,
        n_jobs=n_jobs,
        resample_to_sipf=True,
    )
    return _extract_features(image, options, device)


def _extract_features(image: ImageLike, options: SurfOptions, device: str | None) -> Features:
    if is_gpu_requested(device, image):
        return extract_surf_on_gpu([image], options)[0]
    options.check_arguments()
    keypoints, descriptors = cpu.extract_features(to_grey(to_host(image)), options)
    return keypoints, match_device(descriptors, image)


def extract_surf_on_gpu(images: Sequence[ImageLike], options: SurfOptions) -> list[Features]:
    """Return the SURF or SIPF features of each image, computed in GPU batches."""
    from sipcv.features._surf import cuda

    options.check_arguments()
    bytes_per_pixel = 16 + 8 * (options.layers + 2)
    return extract_in_gpu_batches(partial(cuda.extract_features, options=options), images, bytes_per_pixel)
