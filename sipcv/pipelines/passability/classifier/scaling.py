"""The factor that resamples an image to the ground resolution of a model."""

import logging
import math

from sipcv.io.files.sidecars import has_world_file
from sipcv.io.raster.base import Raster

# The ground size of a pixel in degrees varies this much over a few degrees of latitude and between products.
_MAX_RESOLUTION_RATIO = 1.2
# Camera frames range from 4:3 to the 17:9 of 4K video, and up to about 100 megapixels.
_MIN_FRAME_ASPECT_RATIO = 1.3
_MAX_FRAME_ASPECT_RATIO = 1.9
_MAX_FRAME_SIZE = 12_500
_logger = logging.getLogger("sipcv")


def compute_scale_factor(
    raster: Raster, resolution: float | None, model_resolution: float | None, frame_size: int | None
) -> float:
    """Return the factor, at most 1, that resamples the raster to ``model_resolution``.

    If ``resolution`` is None and the model has a ``frame_size``, the factor reduces the longer side to that instead.
    """
    if frame_size is not None and has_unknown_scale(raster, resolution):
        _validate_frame(raster, frame_size)
        return min(frame_size / max(raster.width, raster.height), 1)
    if model_resolution is None:
        if resolution:
            _logger.warning(
                "The model has no ground resolution, so it cannot be checked against %.3g m per pixel. "
                "Training with `resolution` records one.",
                resolution,
            )
        return 1
    if resolution is None:
        raise ValueError(
            f"{raster.name} has no CRS, and the model is for {model_resolution:.3g} m per pixel; specify `resolution`"
        )
    if resolution > model_resolution * _MAX_RESOLUTION_RATIO:  # Upsampling blurs, and blur is classified as water.
        raise ValueError(
            f"{raster.name} has a resolution of {resolution:.3g} m, coarser than the model's {model_resolution:.3g} m; "
            "train a model at this resolution"
        )
    if resolution > model_resolution or math.isclose(resolution, model_resolution, rel_tol=0.1):
        return 1
    return resolution / model_resolution


def has_unknown_scale(raster: Raster, resolution: float | None) -> bool:
    return resolution is None and not _has_geotransform(raster)


def _has_geotransform(raster: Raster) -> bool:
    """Return whether the raster is a map image, although it may have no CRS."""
    if raster.transform is None:
        return has_world_file(raster.name)
    return not raster.transform.is_identity


def _validate_frame(raster: Raster, frame_size: int) -> None:
    """Reject an image whose dimensions are not those of an uncropped photo, since its scale is unknown."""
    short_side, long_side = sorted((raster.width, raster.height))
    min_size = math.ceil(frame_size / _MAX_RESOLUTION_RATIO)
    has_frame_size = min_size <= long_side <= _MAX_FRAME_SIZE
    has_frame_shape = _MIN_FRAME_ASPECT_RATIO <= long_side / short_side <= _MAX_FRAME_ASPECT_RATIO
    if not (has_frame_size and has_frame_shape):
        raise ValueError(
            f"{raster.name} is {raster.width}x{raster.height} pixels, and the model is for uncropped drone photos "
            f"(4:3 to 17:9, longer side {min_size} to {_MAX_FRAME_SIZE:,} pixels); "
            "for a crop or a mosaic, specify `resolution`"
        )
