"""Conversion between images and spiral vectors, untiled or tiled."""

from typing import Any

from numpy.typing import ArrayLike, NDArray

from sipcv._compute.gpu import match_device, move_to_device
from sipcv._compute.image_conversion import ImageLike
from sipcv.sip.layout import MAX_LAYER, to_spiral_array
from sipcv.sip.spiral_copy import convert_to_images, convert_to_tiles, convert_to_vector, validate_image
from sipcv.sip.spiral_image import SpiralImage, check_layout_options


def to_spiral(
    image: ImageLike, *, layer: int | None = None, batch: bool = False, device: str | None = None
) -> NDArray[Any]:
    """Convert an image to a spiral vector: its pixels in spiral order, centred and padded with zeros.

    Parameters
    ----------
    image : array-like of shape (height, width) or (height, width, channels), Pillow image or SpiralImage
        An array of any numeric dtype keeps its dtype and values. Pixel ``(height // 2, width // 2)`` has address 0.
    layer : int, optional
        The spiral covers a square that is ``3**layer`` pixels wide. At most 9. By default, the smallest that fits.
    batch : bool, default=False
        Whether ``image`` has a leading batch axis.
    device : {"cpu", "cuda"}, optional
        The device that computes the result. By default, that of the input. The result is on the input's device.

    Returns
    -------
    ndarray of shape (9**layer,) or (9**layer, channels)
        The spiral vector, with a leading batch axis if ``batch`` is true.

    Raises
    ------
    ValueError
        If ``image`` has an invalid shape or does not fit in ``layer``, or if it is so large or elongated that it
        requires `to_tiles`.
    TypeError
        If ``image`` is not numeric.

    Examples
    --------
    >>> to_spiral([[1, 2, 3], [4, 5, 6], [7, 8, 9]])
    array([5, 4, 1, 2, 3, 6, 9, 8, 7])
    """
    if isinstance(image, SpiralImage):
        check_layout_options(image, None, batch, False, None)
        batch = image.batch
        layer = image.layer if layer is None and not image.tiled and image.layer <= MAX_LAYER else layer
    return match_device(convert_to_vector(validate_image(image, batch, device), batch, layer), image)


def from_spiral(
    vector: ArrayLike, shape: tuple[int, ...] | None = None, *, batch: bool = False, device: str | None = None
) -> NDArray[Any]:
    """Convert a spiral vector to an image. This is the exact inverse of `to_spiral`.

    Parameters
    ----------
    vector : array-like of shape (9**layer,) or (9**layer, channels)
        A spiral vector. For a `SpiralImage`, the result is its ``to_array()``.
    shape : tuple of int, optional
        The shape of the array that was converted, or its (height, width). By default, the padded square is returned.
    batch : bool, default=False
        Whether ``vector`` has a leading batch axis.
    device : {"cpu", "cuda"}, optional
        As for `to_spiral`.

    Returns
    -------
    ndarray of shape (height, width) or (height, width, channels)
        The image, with a leading batch axis if ``batch`` is true.

    Raises
    ------
    ValueError
        If ``vector`` is not a spiral vector, or ``shape`` is larger than its square.
    TypeError
        If ``vector`` is not numeric.

    Examples
    --------
    >>> from_spiral(np.arange(9))
    array([[2, 3, 4],
           [1, 0, 5],
           [8, 7, 6]])
    """
    if isinstance(vector, SpiralImage):
        check_layout_options(vector, shape, batch, False, device)
        return vector.to_array()
    spirals = to_spiral_array(move_to_device(vector, device), batch, reject_images=shape is None)
    return match_device(convert_to_images(spirals, shape, batch), vector)


def to_tiles(
    image: ImageLike, *, layer: int | None = None, batch: bool = False, device: str | None = None
) -> NDArray[Any]:
    """Convert an image to a grid of small spirals, which requires much less padding than one large spiral.

    Functions that accept a spiral vector accept this form with ``tiled=True``, and treat it as one image.

    Parameters
    ----------
    image : array-like of shape (height, width) or (height, width, channels), Pillow image or SpiralImage
        As for `to_spiral`.
    layer : int, optional
        Each tile is ``3**layer`` pixels wide. By default, the largest layer up to 5 for which the result has at most
        1.3 times as many pixels as the image.
    batch : bool, default=False
        Whether ``image`` has a leading batch axis.
    device : {"cpu", "cuda"}, optional
        As for `to_spiral`.

    Returns
    -------
    ndarray of shape (tile rows, tile columns, 9**layer)
        The tiles, with batch and channel axes as in `to_spiral`.

    Raises
    ------
    ValueError
        If ``image`` has an invalid shape, or ``layer`` is not an integer from 0 to 9.
    TypeError
        If ``image`` is not numeric.

    Examples
    --------
    >>> to_tiles(np.zeros((680, 1024))).shape
    (3, 5, 59049)
    """
    if isinstance(image, SpiralImage):
        check_layout_options(image, None, batch, False, None)
        batch = image.batch
        layer = image.layer if layer is None and image.tiled else layer
    return match_device(convert_to_tiles(validate_image(image, batch, device), batch, layer), image)


def from_tiles(
    tiles: ArrayLike, shape: tuple[int, ...] | None = None, *, batch: bool = False, device: str | None = None
) -> NDArray[Any]:
    """Convert a grid of spirals to an image. This is the exact inverse of `to_tiles`.

    Parameters
    ----------
    tiles : array-like of shape (tile rows, tile columns, 9**layer), with an optional last axis of channels
        The result of `to_tiles`. For a `SpiralImage`, the result is its ``to_array()``.
    shape : tuple of int, optional
        The shape of the array that was converted, or its (height, width). By default, the padded image is returned.
    batch : bool, default=False
        Whether ``tiles`` has a leading batch axis.
    device : {"cpu", "cuda"}, optional
        As for `to_spiral`.

    Returns
    -------
    ndarray of shape (height, width) or (height, width, channels)
        The image, with a leading batch axis if ``batch`` is true.

    Raises
    ------
    ValueError
        If ``tiles`` is not a grid of spirals, or ``shape`` is larger than the grid.
    TypeError
        If ``tiles`` is not numeric.

    Examples
    --------
    >>> from_tiles(to_tiles(np.ones((50, 70, 3))), (50, 70)).shape
    (50, 70, 3)
    """
    if isinstance(tiles, SpiralImage):
        return from_spiral(tiles, shape, batch=batch, device=device)
    spirals = to_spiral_array(move_to_device(tiles, device), batch, tiled=True)
    return match_device(convert_to_images(spirals, shape, batch), tiles)
