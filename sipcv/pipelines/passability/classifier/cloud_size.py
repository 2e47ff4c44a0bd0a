"""Estimation, from labelled routes, of the width up to which a near-white area is pavement and not cloud.

Brightness does not separate the two: sunlit concrete saturates a drone's camera as cloud does a satellite's. The labels
do, because cloud covers routes of both classes, and dry pavement lies only under passable routes.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sipcv.pipelines._shared.config import ExecutionConfig, RasterConfig
from sipcv.pipelines._shared.execution.runner import iter_results
from sipcv.pipelines.passability.classifier.preprocessing import (
    CLOUD,
    ImagerySpec,
    compute_default_cloud_size,
    open_scene,
)
from sipcv.pipelines.passability.classifier.sampling import find_route_codes
from sipcv.pipelines.passability.dataset import RouteDataset

_MAX_RESOLUTION_METRES = 0.5  # In coarser images, a road is narrower than the default cloud size.
_MAX_OCCLUDED_FRACTION = 0.01
_MIN_CLASS_RATIO = 5
_SIZE_FACTORS = (2, 3)


def estimate_min_cloud_size(
    cases: RouteDataset, imagery: ImagerySpec, patch_size: int, raster_config: RasterConfig, config: ExecutionConfig
) -> int | None:
    """Return a size in pixels that exceeds the width of near-white pavement, or None to use the default size."""
    if imagery.resolution is not None and imagery.resolution > _MAX_RESOLUTION_METRES:
        return None
    image_rows = cases.group_by_image()
    is_blocked = cases.blocked > 0

    def find_occluded_routes(min_cloud_size: int) -> NDArray[np.bool_]:
        candidate_imagery = replace(imagery, min_cloud_size=min_cloud_size)

        def read_codes(rows: NDArray[np.intp]) -> NDArray[np.uint8]:
            with open_scene(cases.images[rows[0]], candidate_imagery, patch_size, raster_config) as scene:
                return find_route_codes(scene, cases.to_pixel_routes(rows, scene.raster), radius=2 * min_cloud_size)

        codes = np.empty(len(cases), np.uint8)
        codes[np.concatenate(image_rows)] = np.concatenate(list(iter_results(read_codes, image_rows, config)))
        return codes == CLOUD

    default_size = compute_default_cloud_size(patch_size)
    is_occluded = find_occluded_routes(default_size)
    blocked_fraction = is_occluded[is_blocked].mean()
    if is_occluded[~is_blocked].mean() <= max(_MAX_OCCLUDED_FRACTION, _MIN_CLASS_RATIO * blocked_fraction):
        return None
    for factor in _SIZE_FACTORS:
        if find_occluded_routes(factor * default_size)[~is_blocked].mean() <= _MAX_OCCLUDED_FRACTION:
            return factor * default_size
    return None
