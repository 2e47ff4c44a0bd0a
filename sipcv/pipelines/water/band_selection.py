"""The bands and quality masks of a raster that water mapping reads, after the user's overrides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv.errors import OptionError
from sipcv.io.raster.bands import resolve_band_names
from sipcv.io.raster.base import Raster
from sipcv.io.raster.registry import QUALITY_MASKS, Product, QualityMask, identify_stack
from sipcv.pipelines._shared.config import RasterConfig

_SAMPLE_GRID_SIZE = 4
_SAMPLE_PATCH_SIZE = 128  # Pixels.
_THUMBNAIL_SIZE = 1024
_MIN_SAMPLE_COUNT = 2000


@dataclass(frozen=True)
class BandSelection:
    """``names`` are the canonical band names, ``user_labels`` the option ``bands``, and ``masks`` is by band number."""

    raster: Raster
    names: tuple[str, ...]
    user_labels: tuple[str, ...]
    product: Product | None
    masks: dict[int, QualityMask]

    def find_bands(self, *names: str) -> list[int]:
        """Return the numbers of the bands with these names that the raster has, in the order of ``names``."""
        return [self.names.index(name) + 1 for name in names if name in self.names]

    def find_masked_pixels(self, values: NDArray[Any], bands: Sequence[int]) -> NDArray[np.bool_]:
        """Apply the quality masks among ``bands``, which are the last axis of ``values``."""
        is_masked = np.zeros(values.shape[:-1], bool)
        for band, mask in self.masks.items():
            is_masked |= mask.find_invalid_pixels(values[..., bands.index(band)])
        return is_masked

    def sample_pixels(self, bands: list[int], find_fill: Callable[[NDArray[Any]], NDArray[np.bool_]]) -> NDArray[Any]:
        """Return stored values of shape (n_pixels, n_bands), without no-data, fill and masked pixels."""
        all_bands = [*bands, *self.masks]

        def select_valid(samples: NDArray[Any]) -> NDArray[np.float64]:
            samples = samples[~self.find_masked_pixels(samples, all_bands), : len(bands)]
            return np.asarray(samples[~find_fill(samples)], np.float64)

        size = max(self.raster.width, self.raster.height)
        if size <= _SAMPLE_GRID_SIZE * _SAMPLE_PATCH_SIZE:
            return select_valid(self.raster.sample_pixels(all_bands, 1, size))
        samples = select_valid(self.raster.sample_pixels(all_bands, _SAMPLE_GRID_SIZE, _SAMPLE_PATCH_SIZE))
        if len(samples) >= _MIN_SAMPLE_COUNT:
            return samples
        thumbnail, missing = self.raster.read_thumbnail(all_bands, _THUMBNAIL_SIZE)
        return select_valid(thumbnail.reshape(-1, len(all_bands)) if missing is None else thumbnail[~missing])


def select_bands(raster: Raster, raster_config: RasterConfig) -> BandSelection:
    """Name the bands. ``raster_config.bands`` overrides the names in the file, and may omit its quality masks."""
    names = tuple(raster.band_names)
    product = raster.product
    labels = tuple(map(str, raster_config.bands or ()))
    if labels:
        labels = _insert_mask_labels(labels, names)
        if len(labels) != raster.band_count or not all(isinstance(band, str) for band in raster_config.bands or ()):
            raise OptionError(
                f"without a model, `bands` must name each of the {raster.band_count} bands of {raster.name} in order, "
                f"as in `bands=(blue, green, red, nir)`; got {','.join(labels):.200}"
            )
        has_identifier = raster.metadata.file_name or (raster.source and raster.source.time)
        if not (product and has_identifier):
            product = identify_stack(labels, resolution=raster.resolution) or product
        names = resolve_band_names(labels, product.band_names if product else ())
    masks = {number: QUALITY_MASKS[name] for number, name in enumerate(names, 1) if name in QUALITY_MASKS}
    return BandSelection(raster, names, labels, product, masks | dict(raster.attached_masks))


def _insert_mask_labels(labels: tuple[str, ...], names: tuple[str, ...]) -> tuple[str, ...]:
    if len(labels) != sum(name not in QUALITY_MASKS for name in names):
        return labels
    remaining_labels = iter(labels)
    return tuple(name if name in QUALITY_MASKS else next(remaining_labels) for name in names)
