"""Selection of the implementation of a filter: row-major for a `SpiralImage`, or in spiral order for a vector."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numpy.typing import ArrayLike, DTypeLike, NDArray

from sipcv._compute.gpu import is_gpu_requested, match_device
from sipcv.sip._row_major.borders import Border, validate_border
from sipcv.sip._row_major.deferred import FilterResult
from sipcv.sip._row_major.dtypes import Dtype, validate_dtype
from sipcv.sip.layout import to_spiral_array
from sipcv.sip.spiral_copy import convert_to_spirals
from sipcv.sip.spiral_image import SpiralImage, check_layout_options, get_images, replace_images

RowMajorFilter = Callable[..., FilterResult]
"""A function of `sipcv.sip._row_major.filters`: ``(images, border, dtype, *arguments)``."""


class FilterOptions(NamedTuple):
    """The keyword arguments of `correlate`."""

    shape: tuple[int, ...] | None = None
    batch: bool = False
    tiled: bool = False
    out: NDArray[Any] | None = None
    device: str | None = None
    mode: str | None = None
    cval: float = 0
    dtype: DTypeLike | None = None

    def get_border(self, vector: object) -> Border:
        if self is _DEFAULT_OPTIONS and isinstance(vector, SpiralImage):
            return _DEFAULT_IMAGE_BORDER
        default_mode = "reflect" if isinstance(vector, SpiralImage) else "constant"
        return validate_border(default_mode if self.mode is None else self.mode, self.cval)


# Most calls have no options, and validating the defaults takes as long as filtering a small image.
_DEFAULT_OPTIONS = FilterOptions()
_DEFAULT_IMAGE_BORDER = validate_border("reflect", 0)


def parse_options(options: dict[str, Any]) -> FilterOptions:
    if not options:
        return _DEFAULT_OPTIONS
    for name in options:
        if name not in FilterOptions._fields:
            raise TypeError(f"unexpected keyword argument {name!r}; the options are {', '.join(FilterOptions._fields)}")
    return FilterOptions(**options)


def is_spiral_order_supported(vector: object, options: FilterOptions) -> bool:
    """Return whether the linear filters in spiral order apply. They have a zero border and a fixed result dtype."""
    if isinstance(vector, SpiralImage):
        return False
    return options.dtype is None and options.get_border(vector) == ("constant", 0)


def filter_in_row_major_order(
    vector: SpiralImage | ArrayLike, options: FilterOptions, apply_filter: RowMajorFilter, *arguments: Any
) -> Any:
    """Apply a filter to a `SpiralImage`, or to a spiral vector by converting it to one and back."""
    border = options.get_border(vector)
    dtype = validate_dtype(options.dtype)
    image = _to_spiral_image(vector, options)
    result = replace_images(image, apply_filter(get_images(image), border, dtype, *arguments))
    return result if image is vector else _export_vector(result, vector, options)


def filter_pair_in_row_major_order(
    vector: SpiralImage | ArrayLike,
    options: FilterOptions,
    apply_filter: Callable[..., Sequence[FilterResult]],
    outputs: Sequence[NDArray[Any] | None],
) -> tuple[Any, Any]:
    """Like `filter_in_row_major_order`, for a filter with two results. ``outputs`` contains the ``out`` of each."""
    first_out, second_out = outputs
    border = options.get_border(vector)
    dtype = validate_dtype(options.dtype)
    image = _to_spiral_image(vector, options)
    first_images, second_images = apply_filter(get_images(image), border, dtype)
    first = replace_images(image, first_images)
    second = replace_images(image, second_images)
    if image is vector:
        _reject_output(first_out)
        _reject_output(second_out)
        return first, second
    return (
        _export_vector(first, vector, options._replace(out=first_out)),
        _export_vector(second, vector, options._replace(out=second_out)),
    )


def check_output(out: NDArray[Any], shape: tuple[int, ...], dtype: Dtype) -> None:
    if (out.shape, out.dtype) != (shape, dtype):
        raise ValueError(f"`out` must have shape {shape} and dtype {dtype}, got {out.shape} and {out.dtype}")


def _to_spiral_image(vector: SpiralImage | ArrayLike, options: FilterOptions) -> SpiralImage:
    if isinstance(vector, SpiralImage):
        if options is not _DEFAULT_OPTIONS:
            check_layout_options(vector, options.shape, options.batch, options.tiled, options.device)
            _reject_output(options.out)
        return vector
    if is_gpu_requested(options.device):
        raise ValueError('`device` must be "cpu" for this filter, or with this `mode`, `cval` or `dtype`')
    return SpiralImage.from_vector(vector, options.shape, batch=options.batch, tiled=options.tiled)


def _reject_output(out: NDArray[Any] | None) -> None:
    if out is not None:
        raise ValueError("`out` is not supported for a SpiralImage, which is immutable")


def _export_vector(image: SpiralImage, vector: Any, options: FilterOptions) -> Any:
    """Return ``image`` in the layout of ``vector``, in ``options.out`` or else on the device of ``vector``."""
    values = _convert_like_vector(image, vector, options)
    if options.out is None:
        return match_device(values, vector)
    check_output(options.out, values.shape, values.dtype)
    options.out[...] = match_device(values, options.out)
    return options.out


def _convert_like_vector(image: SpiralImage, vector: Any, options: FilterOptions) -> NDArray[Any]:
    """Convert ``image`` to the layer and grid of ``vector``, which may be larger than ``options.shape`` requires."""
    spirals = to_spiral_array(vector, options.batch, options.tiled)
    grid_shape = spirals.grid_shape if options.tiled else ()
    return convert_to_spirals(image.to_array(copy=False), options.batch, grid_shape, spirals.layer)
