"""Generation of labelled cases from a water mask: random straight routes, blocked if they cross a water pixel."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sipcv._types import BoundingBox, FilePath
from sipcv.errors import OptionError
from sipcv.io.raster.base import Raster
from sipcv.io.raster.gdal import RasterSource, open_raster
from sipcv.io.vector.routes import Polylines
from sipcv.pipelines.passability.classifier.sampling import find_route_codes
from sipcv.pipelines.passability.dataset import RouteDataset

# Pixel codes. A route takes the highest code that it crosses.
_DRY = 0
_UNLABELLED = 1
_WATER = 2

_CANDIDATE_COUNT = 100_000
_MAX_CASES = 3000
_MAX_ROUTE_LENGTH_IN_PATCHES = 5
_BLOCKS_PER_AXIS = 4  # The spatial blocks are the groups for cross-validation.


class _MaskWindowSource:
    """A water mask as a `WindowSource` that has pixel codes and no pixels."""

    def __init__(self, raster: Raster) -> None:
        self.raster = raster
        self.width = raster.width
        self.height = raster.height
        self.scale_factor: float = 1
        self.water_values: set[float] = set()

    def read_window(self, box: BoundingBox) -> tuple[None, NDArray[np.uint8]]:
        values, is_missing = self.raster.read(box, [1])
        values = values[..., 0]
        is_unlabelled = values < 0 if is_missing is None else is_missing | (values < 0)
        is_unlabelled &= values != 0  # 0 means dry, even if it is the mask's no-data value.
        is_water = (values > 0) & ~is_unlabelled
        self.water_values |= set(np.unique(values[is_water])[:3].tolist())
        if len(self.water_values) > 1:
            raise ValueError(
                f"{self.raster.name} must contain 0 for dry and one other value for water, "
                f"got {sorted(self.water_values)}"
            )
        return None, np.where(is_unlabelled, _UNLABELLED, is_water * _WATER).astype(np.uint8)


def generate_cases_from_mask(
    image: RasterSource, mask: FilePath, window: Sequence[int] | None, patch_size: int, seed: int, balanced: bool
) -> RouteDataset:
    """Return random routes in ``window`` (left, top, right, bottom), labelled by ``mask``.

    With ``balanced``, each class supplies at most half of the maximum number of cases.
    """
    with open_raster(image) as image_raster, open_raster(mask) as mask_raster:
        _validate_alignment(image_raster, mask_raster)
        lower_bound, upper_bound = _compute_route_bounds(mask_raster, window, patch_size)
        endpoints = _draw_endpoints(lower_bound, upper_bound, _MAX_ROUTE_LENGTH_IN_PATCHES * patch_size, seed)
        routes: list[Polylines] = [[line] for line in endpoints]
        codes = find_route_codes(_MaskWindowSource(mask_raster), routes, radius=1)

    strata = [codes == _WATER, codes == _DRY] if balanced else [codes != _UNLABELLED]
    max_per_stratum = _MAX_CASES // len(strata)
    rows = np.sort(np.concatenate([np.flatnonzero(stratum)[:max_per_stratum] for stratum in strata]))
    if not len(rows):
        raise ValueError(f"{mask} has no labelled pixels in the window")

    relative_starts = (endpoints[rows, 0] - lower_bound) / (upper_bound - lower_bound)
    block_indices = (relative_starts * _BLOCKS_PER_AXIS).astype(int) @ (1, _BLOCKS_PER_AXIS)
    return RouteDataset(
        images=[image] * len(rows),
        lines=[routes[row] for row in rows],
        blocked=(codes[rows] == _WATER).astype(float),
        groups=block_indices.astype(str).astype(object),
        events=np.full(len(rows), "", object),
    )


def _compute_route_bounds(
    mask: Raster, window: Sequence[int] | None, patch_size: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the minimum and maximum (x, y) of a route: half a patch inside ``window``, so that no patch exceeds it."""
    left, top, right, bottom = window or (0, 0, mask.width, mask.height)
    lower_bound = np.add((left, top), patch_size / 2 + 1)
    upper_bound = np.subtract((right, bottom), patch_size / 2 + 2)
    is_inside_mask = min(left, top) >= 0 and right <= mask.width and bottom <= mask.height
    if not is_inside_mask or (upper_bound - lower_bound).min() < patch_size:
        raise OptionError(
            f"`window` must lie within {mask.width}x{mask.height} pixels and span more than two patches of "
            f"{patch_size} pixels, got {left},{top},{right},{bottom}"
        )
    return lower_bound, upper_bound


def _draw_endpoints(
    lower_bound: NDArray[np.float64], upper_bound: NDArray[np.float64], max_length: float, seed: int
) -> NDArray[np.float64]:
    """Return the endpoints of the candidate routes, of shape (n_routes, 2, 2)."""
    rng = np.random.default_rng(seed)
    starts = rng.uniform(lower_bound, upper_bound, (_CANDIDATE_COUNT, 2))
    angles = rng.uniform(0, 2 * np.pi, _CANDIDATE_COUNT)
    lengths = rng.uniform(0, max_length, (_CANDIDATE_COUNT, 1))
    displacements = np.column_stack([np.cos(angles), np.sin(angles)]) * lengths
    ends = (starts + displacements).clip(lower_bound, upper_bound)
    return np.stack([starts, ends], axis=1)


def _validate_alignment(image: Raster, mask: Raster) -> None:
    is_aligned = (image.width, image.height) == (mask.width, mask.height)
    if image.crs and mask.crs:
        corners = np.array([[0.0, 0.0], [image.width, image.height]])
        is_aligned &= np.allclose(mask.to_pixels(image.to_lon_lat(corners)), corners, atol=0.5)
    if not is_aligned:
        raise ValueError(f"{mask.name} must have the same extent and pixel grid as {image.name}")
