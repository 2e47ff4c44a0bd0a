"""`SpiralImage`: an image that carries its shape, batch axis and tiling through the functions of `sipcv.sip`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from sipcv._compute.buffer_pool import allocate_pooled
from sipcv._compute.gpu import to_host
from sipcv._compute.image_conversion import ImageLike
from sipcv.sip._row_major.deferred import DeferredImages, FilterResult
from sipcv.sip.addressing import layer_for
from sipcv.sip.layout import check_layer, to_spiral_array
from sipcv.sip.spiral_copy import (
    convert_to_images,
    convert_to_tiles,
    convert_to_vector,
    select_tile_layer,
    select_vector_layer,
    validate_image,
)


class SpiralImage:
    """An immutable image, or batch of images, with spiral addressing. Create one with `from_array` or `from_vector`.

    The pixels are stored in host memory in row-major order, without padding, and are filtered in that order. The spiral
    vector is computed by each call of `to_vector`. ``np.asarray(image)`` is equivalent to `to_array`. `sobel`, and box
    and rank filters up to 9×9, run when their result is first used.

    Attributes
    ----------
    shape : tuple of int
        The shape of `to_array`: (height, width), with any leading batch axis and any trailing channel axis.
    ndim : int
        The length of ``shape``.
    dtype : numpy.dtype
        The dtype of the pixels.
    batch : bool
        Whether the first axis is a batch axis. Iterating over a batch yields its images.
    tiled : bool
        Whether `to_vector` returns a grid of spirals. This affects no pixel value.
    layer : int
        The spiral of `to_vector`, or each of its tiles, is ``3**layer`` pixels wide.

    Examples
    --------
    >>> image = SpiralImage.from_array([[1, 2, 3], [4, 5, 6], [7, 8, 9]])
    >>> image.to_vector()
    array([5, 4, 1, 2, 3, 6, 9, 8, 7])
    """

    __slots__ = ("_batch", "_has_channels", "_images", "_is_view", "_layer", "_tiled")
    # Read-only and contiguous, with shape (image count, height, width, channel count).
    _images: FilterResult
    _is_view: bool  # Whether the pixels may belong to a caller's array.
    _batch: bool
    _has_channels: bool
    _tiled: bool
    _layer: int | None

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("create a SpiralImage with SpiralImage.from_array or SpiralImage.from_vector")

    @classmethod
    def from_array(
        cls, image: ImageLike, *, batch: bool = False, tiled: bool = False, layer: int | None = None, copy: bool = True
    ) -> "SpiralImage":
        """Create a `SpiralImage` from an ordinary image.

        Parameters
        ----------
        image : array-like of shape (height, width) or (height, width, channels), or Pillow image
            An array of any numeric dtype keeps its dtype and values. A GPU array is copied to the host.
        batch : bool, default=False
            Whether ``image`` has a leading batch axis.
        tiled : bool, default=False
            Whether `to_vector` returns the layout of `to_tiles` instead of that of `to_spiral`.
        layer : int, optional
            As for `to_tiles` or `to_spiral`.
        copy : bool, default=True
            If false, a C-contiguous array is not copied, and later changes to it are visible in the result.

        Returns
        -------
        SpiralImage
            The image.

        Raises
        ------
        ValueError
            If ``image`` has an invalid shape, or does not fit in ``layer``.
        TypeError
            If ``image`` is not numeric.
        """
        if isinstance(image, SpiralImage):
            batch = batch or image.batch
        pixels = validate_image(image, batch, "cpu")
        images = pixels if batch else pixels[None]
        has_channels = images.ndim == 4
        if layer is not None:
            check_layer(layer)
            if not tiled:
                select_vector_layer(images.shape[1], images.shape[2], layer)
        images = _copy_array(images) if copy else np.ascontiguousarray(images)
        return _create_image(images if has_channels else images[..., None], batch, has_channels, tiled, layer, not copy)

    @classmethod
    def from_vector(
        cls, vector: ArrayLike, shape: tuple[int, ...] | None = None, *, batch: bool = False, tiled: bool = False
    ) -> "SpiralImage":
        """Create a `SpiralImage` from a spiral vector. This is the inverse of `to_vector`.

        Parameters
        ----------
        vector : array-like
            The result of `to_spiral` or `to_tiles`. It is copied.
        shape : tuple of int, optional
            The shape of the image, or its (height, width). By default, the padding is part of the image.
        batch : bool, default=False
            Whether ``vector`` has a leading batch axis.
        tiled : bool, default=False
            Whether ``vector`` is a grid of spirals from `to_tiles`.

        Returns
        -------
        SpiralImage
            The image.

        Raises
        ------
        ValueError, TypeError
            As for `from_spiral`.
        """
        spirals = to_spiral_array(to_host(vector), batch, tiled, reject_images=shape is None)
        pixels = convert_to_images(spirals, shape, batch)
        return cls.from_array(pixels, batch=batch, tiled=tiled, layer=spirals.layer, copy=False)

    def to_array(self, *, copy: bool = True) -> NDArray[Any]:
        """Return the pixels as an ordinary image.

        Parameters
        ----------
        copy : bool, default=True
            If false, the result is a read-only view of the pixels.

        Returns
        -------
        ndarray of shape ``self.shape``
            The pixels, C-contiguous.
        """
        images = self._images
        if copy and isinstance(images, DeferredImages) and not images.is_exported:
            images.is_exported = True  # Any later use stores the result, so it is computed at most twice.
            return images.compute().reshape(self.shape)
        pixels = get_images(self).reshape(self.shape)
        return _copy_array(pixels) if copy else pixels

    def to_vector(self) -> NDArray[Any]:
        """Compute the spiral vector.

        Returns
        -------
        ndarray
            The result of `to_tiles` if the image is ``tiled``, or else of `to_spiral`.

        Raises
        ------
        ValueError
            If the image is not ``tiled``, and is too large or elongated for one spiral.
        """
        convert = convert_to_tiles if self._tiled else convert_to_vector
        return convert(self.to_array(copy=False), self._batch, self._layer)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._images.shape[0 if self._batch else 1 : 4 if self._has_channels else 3]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._images.dtype

    @property
    def batch(self) -> bool:
        return self._batch

    @property
    def tiled(self) -> bool:
        return self._tiled

    @property
    def layer(self) -> int:
        if self._layer is not None:
            return self._layer
        _, height, width, _ = self._images.shape
        return select_tile_layer(height, width) if self._tiled else layer_for((height, width))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.to_array(copy=copy is not False), dtype, copy=None if copy else copy)

    def __iter__(self) -> Iterator["SpiralImage"]:
        if not self._batch:
            raise TypeError("a SpiralImage is iterable only if it was created with batch=True")
        layout = (False, self._has_channels, self._tiled, self._layer, self._is_view)
        return (_create_image(image[None], *layout) for image in get_images(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return _create_image, (
            get_images(self),
            self._batch,
            self._has_channels,
            self._tiled,
            self._layer,
            self._is_view,
        )

    def __repr__(self) -> str:
        return f"SpiralImage(shape={self.shape}, dtype={self.dtype}, batch={self._batch}, tiled={self._tiled})"


def get_images(image: SpiralImage) -> NDArray[Any]:
    """Return the read-only pixels of ``image``, with shape (image count, height, width, channel count)."""
    images = image._images
    if isinstance(images, DeferredImages):
        images = _to_read_only_view(images.compute())
        image._images = images
    return images


def replace_images(image: SpiralImage, images: FilterResult, level: int = 0) -> SpiralImage:
    """Return ``images``, without a copy, in the layout of ``image`` downsampled by a factor of ``3**level``."""
    layer = None if image._layer is None else max(image._layer - level, 0)
    is_view = False
    if image._is_view:
        if isinstance(images, DeferredImages):
            images = images.compute()  # The source could change before the first use.
        is_view = np.may_share_memory(images, get_images(image))
    return _create_image(images, image._batch, image._has_channels, image._tiled, layer, is_view)


def check_layout_options(
    image: SpiralImage, shape: tuple[int, ...] | None, batch: bool, tiled: bool, device: str | None
) -> None:
    """Raise ValueError if an option that describes a spiral vector contradicts ``image``."""
    if shape is not None and tuple(shape) not in (image.shape, image._images.shape[1:3]):
        raise ValueError(f"`shape` is {tuple(shape)}, but the input is {image!r}; omit `shape`")
    if (batch and not image._batch) or (tiled and not image._tiled):
        raise ValueError(f"`batch` is {batch} and `tiled` is {tiled}, but the input is {image!r}; omit both")
    if device not in (None, "cpu"):
        raise ValueError(f'`device` must be "cpu" for a SpiralImage, got {device!r}; use to_vector() for the GPU')


def _create_image(
    images: FilterResult, batch: bool, has_channels: bool, tiled: bool, layer: int | None, is_view: bool
) -> SpiralImage:
    image = object.__new__(SpiralImage)
    image._images = images if isinstance(images, DeferredImages) else _to_read_only_view(images)
    image._is_view = is_view
    image._batch = bool(batch)
    image._has_channels = has_channels
    image._tiled = bool(tiled)
    image._layer = layer
    return image


def _to_read_only_view(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.setflags(write=False)
    return view


def _copy_array(array: NDArray[Any]) -> NDArray[Any]:
    result = allocate_pooled(array.shape, array.dtype)
    result[...] = array
    return result
