"""Classification of radar backscatter as water, dry or uncertain.

A model predicts two logits for each cell: that it is water, and that a route through it is flooded. A pixel is water if
the first is high, dry if the second is low in its whole neighbourhood, and `NO_DATA` otherwise. sipcv/models/RADAR.md
describes the training and the measured error rates.
"""

from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv.water.radar_features import Plane, compute_features, get_pool_size, pool_backscatter
from sipcv.water.radar_model import RadarModel, get_model_name, load_radar_model
from sipcv.water.segmentation import DRY, NO_DATA, WATER, encode_mask

RADAR_MARGIN = 112
"""The radius, in pixels of 10 m, of the neighbourhood that `classify_backscatter` reads."""

_DEFAULT_RESOLUTION_METRES = 10
# Buildings (co-polarised) and closed canopies (cross-polarised) are this bright whether or not the ground is flooded.
# The training labels come from optical images, which miss that water too, so the model cannot learn this.
_OCCLUSION_DECIBELS = {"co": -5.5, "cross": -13}
_LOCAL_MEAN_KERNEL = np.full(5, 1 / 5, float32)  # `cv2.blur` is slower, as it accumulates in float64.
# Physical bounds on despeckled backscatter, which hold where the model extrapolates beyond its training data.
_CALM_WATER_DECIBELS = {"co": -17, "cross": -25}
_MAX_WATER_DECIBELS = {"co": -13, "cross": -18}
_MIN_DRY_DECIBELS = {"co": -17, "cross": -22}
_DESPECKLE_SIGMA = 0.8  # Samples.


class RadarScores(NamedTuple):
    """Logits for each sample of ``pool_size``² pixels. They are infinite where a physical bound decides."""

    water_logits: Plane
    route_logits: Plane
    pool_size: int

    def expand_samples(self, plane: Plane, shape: tuple[int, ...]) -> Plane:
        """Repeat each sample of ``plane`` over its pixels, in an image of ``shape``."""
        expanded = cv2.resize(plane, None, fx=self.pool_size, fy=self.pool_size, interpolation=cv2.INTER_NEAREST)
        return expanded[: shape[0], : shape[1]]

    def to_codes(self, water_threshold: float, dry_threshold: float, missing: NDArray[np.bool_]) -> NDArray[np.uint8]:
        sample_codes = np.full(self.water_logits.shape, NO_DATA, np.uint8)
        sample_codes[self.route_logits < dry_threshold] = DRY
        sample_codes[self.water_logits > water_threshold] = WATER
        return self.expand_samples(sample_codes, missing.shape) | encode_mask(missing, NO_DATA)


def classify_backscatter(
    cross_polarised: NDArray[float32] | None,
    co_polarised: NDArray[float32] | None,
    missing: NDArray[np.bool_] | None,
    *,
    resolution_metres: float | None = None,
    is_calibrated: bool = True,
) -> NDArray[np.uint8]:
    """Return the class codes of one window.

    Parameters
    ----------
    cross_polarised, co_polarised : ndarray of shape (height, width) or None
        Backscatter in decibels: VH or HV, and VV or HH. At least one is required. Non-finite values are no data.
        Without ``cross_polarised`` no pixel is dry, because rough water is as bright as land in the other band.
    missing : ndarray of shape (height, width) or None
        Further pixels without data.
    resolution_metres : float, optional
        The pixel size. By default 10.
    is_calibrated : bool, default=True
        False if the decibels were estimated from an image without units. No pixel is then dry, because the estimate
        takes the scene's typical brightness as land, even if that is water.

    Returns
    -------
    ndarray of shape (height, width)
        `WATER`, `DRY`, or `NO_DATA` for a pixel that is missing, occluded or uncertain.
    """
    planes = {"co": co_polarised, "cross": cross_polarised}
    decibels = {polarisation: plane for polarisation, plane in planes.items() if plane is not None}
    if not decibels:
        raise ValueError("at least one of `cross_polarised` and `co_polarised` is required")
    is_missing = ~reduce(np.logical_and, map(np.isfinite, decibels.values()))
    if missing is not None:
        is_missing |= missing
    if is_missing.all():
        return np.full(is_missing.shape, NO_DATA, np.uint8)
    model = load_radar_model(get_model_name(tuple(decibels)))
    scores = score_backscatter(model, decibels, is_missing, resolution_metres or _DEFAULT_RESOLUTION_METRES)
    dry_threshold = model.dry_threshold if is_calibrated and "cross" in decibels else -np.inf
    return scores.to_codes(model.water_threshold, dry_threshold, is_missing)


def score_backscatter(
    model: RadarModel, decibels: dict[str, Plane], missing: NDArray[np.bool_], resolution_metres: float
) -> RadarScores:
    """Apply ``model`` to the backscatter of its polarisations, which are the keys of ``decibels``."""
    pool_size = get_pool_size(resolution_metres)
    mask = missing if missing.any() else None
    samples = {name: pool_backscatter(plane, name, mask, pool_size) for name, plane in decibels.items()}
    cell_water_logits, cell_route_logits = model.predict_logits(compute_features(samples))
    water_logits = cv2.resize(cell_water_logits, None, fx=2, fy=2)
    route_logits = cv2.resize(cv2.dilate(cell_route_logits, np.ones((3, 3), np.uint8)), None, fx=2, fy=2)
    scores = RadarScores(water_logits, route_logits, pool_size)
    apply_physical_bounds(scores, samples)
    return scores


def apply_physical_bounds(scores: RadarScores, samples: dict[str, Plane]) -> None:
    """Overwrite, in place, the logits of the samples whose backscatter alone decides."""
    is_calm_water = np.ones(scores.water_logits.shape, bool)
    for polarisation, plane in samples.items():
        local_mean = cv2.sepFilter2D(plane, -1, _LOCAL_MEAN_KERNEL, _LOCAL_MEAN_KERNEL)
        scores.route_logits[local_mean > _OCCLUSION_DECIBELS[polarisation]] = np.inf
        is_calm_water &= local_mean < _CALM_WATER_DECIBELS[polarisation]
    scores.water_logits[is_calm_water] = np.inf

    # Wind brightens co-polarised water, so these bounds apply to the cross-polarised band if there is one.
    polarisation = "cross" if "cross" in samples else "co"
    despeckled = cv2.GaussianBlur(samples[polarisation], (5, 5), _DESPECKLE_SIGMA)
    scores.route_logits[(scores.water_logits > 0) | (despeckled < _MIN_DRY_DECIBELS[polarisation])] = np.inf
    scores.water_logits[despeckled > _MAX_WATER_DECIBELS[polarisation]] = -np.inf
