"""The passability model, and the classification of routes with it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv._schema import register_schema
from sipcv.bow.svm_model import compute_sigmoid
from sipcv.io.storage.run_record import TaskResult
from sipcv.pipelines._shared.config import ExecutionConfig, RasterConfig
from sipcv.pipelines._shared.execution.resume import ResumeState
from sipcv.pipelines._shared.execution.runner import run_batch
from sipcv.pipelines._shared.execution.tasks import OK, make_failure
from sipcv.pipelines.passability.classifier.endpoint_method import EndpointClassifier
from sipcv.pipelines.passability.classifier.patch_method import PatchClassifier
from sipcv.pipelines.passability.classifier.preprocessing import (
    NO_DATA,
    OCCLUSION_REASONS,
    VISIBLE,
    ImagerySpec,
    open_scene,
)
from sipcv.pipelines.passability.classifier.sampling import RouteSamples
from sipcv.pipelines.passability.classifier.scaling import has_unknown_scale
from sipcv.pipelines.passability.dataset import RouteDataset
from sipcv.pipelines.passability.roads.verdicts import BLOCKED, PASSABLE, UNKNOWN

_RECORD_DTYPE = "<f8"  # The run record stores (margin, x, y, occlusion code) for each route.
_logger = logging.getLogger("sipcv")


@register_schema("PassabilityModel", classifier="judge")
@dataclass(frozen=True, eq=False, repr=False)
class PassabilityModel:
    """A route classifier with a sigmoid that converts a route's maximum margin to its probability of being blocked.

    Attributes
    ----------
    classifier : PatchClassifier or EndpointClassifier
        Computes the margins along a route.
    imagery : ImagerySpec
        The bands, pixel type and resolution of the training images.
    slope, intercept : float
        The parameters of the sigmoid.
    threshold : float
        The minimum probability at which a route is blocked.
    """

    classifier: PatchClassifier | EndpointClassifier
    imagery: ImagerySpec
    slope: float = 1.0
    intercept: float = 0.0
    threshold: float = 0.5

    def compute_probability(self, margins: NDArray[np.float64]) -> NDArray[np.float64]:
        """Convert margins to probabilities of being blocked.

        Parameters
        ----------
        margins : ndarray of shape (n_routes,)
            The maximum margin of each route.

        Returns
        -------
        ndarray of shape (n_routes,)
        """
        return compute_sigmoid(self.slope * margins + self.intercept)


class Verdicts(NamedTuple):
    """The classification of each route.

    ``margin`` is the maximum over the visible samples and ``worst`` is its (x, y). Both are NaN, as is
    ``probability``, if no sample is visible. ``reason`` is None for a fully visible route.
    """

    verdict: NDArray[np.object_]
    probability: NDArray[np.float64]
    margin: NDArray[np.float64]
    worst: NDArray[np.float64]
    reason: NDArray[np.object_]


def classify_routes(
    model: PassabilityModel,
    cases: RouteDataset,
    raster_config: RasterConfig,
    config: ExecutionConfig,
    resume: ResumeState | None = None,
) -> Verdicts:
    """Classify each route. A partly occluded route is blocked if its visible part is, and otherwise unknown."""
    image_rows = cases.group_by_image()
    outer_config, inner_config = config.split_threads(len(image_rows))
    errors = {}
    unscaled_indices = set()

    def classify_image(image_index: int) -> TaskResult:
        rows = image_rows[image_index]
        try:
            with open_scene(cases.images[rows[0]], model.imagery, model.classifier.patch_size, raster_config) as scene:
                if has_unknown_scale(scene.raster, raster_config.resolution or scene.raster.resolution):
                    unscaled_indices.add(image_index)
                routes = cases.to_pixel_routes(rows, scene.raster)
                samples = model.classifier.compute_margins(scene, routes, inner_config.jobs)
        except (ValueError, OSError) as error:
            errors[image_index] = error
            return make_failure(error)
        return TaskResult(OK, {}, _pack_route_records(samples))

    def classify_images(image_indices: Sequence[int]) -> list[TaskResult]:
        return [classify_image(image_index) for image_index in image_indices]

    results = run_batch(classify_images, range(len(image_rows)), outer_config, resume=resume)
    if errors and len(errors) == len(image_rows):
        raise errors[0]
    if unscaled_indices and model.imagery.frame_size is not None:
        _logger.info(
            "An image without a CRS is taken to be an uncropped, downward drone photo, and is read at %d pixels.",
            model.imagery.frame_size,
        )

    margins = np.full(len(cases), np.nan)
    worst_points = np.full((len(cases), 2), np.nan)
    reasons = np.full(len(cases), None, object)
    reasons_by_code = np.array([OCCLUSION_REASONS.get(code) for code in range(max(OCCLUSION_REASONS) + 1)])
    for rows, result in zip(image_rows, results, strict=True):
        if result.status == OK:
            records = np.frombuffer(result.extra, _RECORD_DTYPE).reshape(-1, 4)
            margins[rows] = records[:, 0]
            worst_points[rows] = records[:, 1:3]
            reasons[rows] = reasons_by_code[records[:, 3].astype(int)]
        else:
            reasons[rows] = result.values["error"]

    with np.errstate(invalid="ignore"):
        probabilities = model.compute_probability(margins)
    is_visible = np.equal(reasons, np.array(None)) & ~np.isnan(margins)
    verdicts = np.where(probabilities >= model.threshold, BLOCKED, np.where(is_visible, PASSABLE, UNKNOWN))
    return Verdicts(verdicts.astype(object), probabilities, margins, worst_points, reasons)


def find_max_margins(samples: RouteSamples) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the maximum margin of each route and its (x, y), which are NaN for a route with no visible sample."""
    route_count = len(samples.route_codes)
    margins = samples.values[:, 0]
    max_margins = np.full(route_count, np.nan)
    np.fmax.at(max_margins, samples.route_indices, margins)
    max_indices = np.flatnonzero(margins == max_margins[samples.route_indices])
    max_points = np.full((route_count, 2), np.nan)
    max_points[samples.route_indices[max_indices]] = samples.points[max_indices]
    return max_margins, max_points


def _pack_route_records(samples: RouteSamples) -> bytes:
    # A patch can be mostly occluded although the line through it is visible.
    has_unscored_sample = np.zeros(len(samples.route_codes), bool)
    has_unscored_sample[samples.route_indices[np.isnan(samples.values[:, 0])]] = True
    codes = np.where(has_unscored_sample & (samples.route_codes == VISIBLE), NO_DATA, samples.route_codes)
    max_margins, max_points = find_max_margins(samples)
    return np.column_stack([max_margins, max_points, codes]).astype(_RECORD_DTYPE).tobytes()
