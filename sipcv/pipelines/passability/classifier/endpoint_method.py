"""The methods of team MC-FHSTP (MediaEval 2018): SVMs on the RGB histograms of the patch at each route endpoint."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._schema import register_schema
from sipcv.bow.calibration import make_svm_fitter
from sipcv.bow.svm_model import BinarySVM
from sipcv.features._dense.extractors import patch_histograms
from sipcv.features._dense.histograms import BIN_COUNT
from sipcv.io.vector.routes import Polylines
from sipcv.pipelines.passability.classifier.preprocessing import VISIBLE, Scene
from sipcv.pipelines.passability.classifier.sampling import RouteSamples, sample_routes

PATCH_SIZE = 50
_HISTOGRAM_LENGTH = 3 * BIN_COUNT
_FEATURE_COUNTS_BY_METHOD = {
    "concat": [2 * _HISTOGRAM_LENGTH],
    "sep": [_HISTOGRAM_LENGTH, _HISTOGRAM_LENGTH],
    "join": [_HISTOGRAM_LENGTH],
}


@register_schema("EndPointJudge", svms="machines")
@dataclass(frozen=True, eq=False)
class EndpointClassifier:
    """SVMs on the endpoint histograms. A positive margin at either endpoint blocks the route.

    ``method`` is "concat" for one SVM on both histograms, "sep" for one SVM per endpoint, or "join" for one SVM that
    is applied to each endpoint.
    """

    method: str
    svms: tuple[BinarySVM, ...]

    def __post_init__(self) -> None:
        if self.method not in _FEATURE_COUNTS_BY_METHOD:
            raise ValueError(f"`method` must be one of {', '.join(_FEATURE_COUNTS_BY_METHOD)}, got {self.method!r}")
        expected_counts = _FEATURE_COUNTS_BY_METHOD[self.method]
        feature_counts = [svm.feature_count for svm in self.svms]
        if feature_counts != expected_counts:
            raise ValueError(f"`svms` must have {expected_counts} features for {self.method!r}, got {feature_counts}")

    @property
    def patch_size(self) -> int:
        return PATCH_SIZE

    def compute_margins(self, scene: Scene, routes: Sequence[Polylines], jobs: int | None) -> RouteSamples:
        """Return the margin at both endpoints of each route."""
        samples = sample_endpoints(scene, routes, jobs)
        margins = self.decision_function(samples.values.reshape(-1, 2, _HISTOGRAM_LENGTH))
        return samples._replace(values=margins.reshape(-1, 1))

    def decision_function(self, histogram_pairs: NDArray[float32]) -> NDArray[np.float64]:
        """Return margins of shape (n_routes, 2) for histograms of shape (n_routes, 2, n_features)."""
        if self.method == "concat":
            margins = self.svms[0].decision_function(histogram_pairs.reshape(len(histogram_pairs), -1))
            return np.repeat(margins[:, None], 2, axis=1)
        start_margins = self.svms[0].decision_function(histogram_pairs[:, 0])
        end_margins = self.svms[-1].decision_function(histogram_pairs[:, 1])
        return np.column_stack([start_margins, end_margins])


def sample_endpoints(scene: Scene, routes: Sequence[Polylines], jobs: int | None) -> RouteSamples:
    """Return the RGB histograms at both endpoints of each route."""
    return sample_routes(
        scene, routes, _extract_histograms, value_count=_HISTOGRAM_LENGTH, spacing=None, radius=PATCH_SIZE, jobs=jobs
    )


def fit_endpoint_classifier(
    method: str, histogram_pairs: NDArray[float32], is_blocked: NDArray[np.bool_]
) -> EndpointClassifier:
    """Fit the SVMs of ``method``, where each patch has the label of its route.

    The paper does not specify a kernel; this implementation uses an RBF kernel with C = 1.
    """
    training_sets = {
        "concat": [(histogram_pairs.reshape(len(histogram_pairs), -1), is_blocked)],
        "sep": [(histogram_pairs[:, 0], is_blocked), (histogram_pairs[:, 1], is_blocked)],
        "join": [(histogram_pairs.reshape(-1, _HISTOGRAM_LENGTH), np.repeat(is_blocked, 2))],
    }
    svms = []
    for features, labels in training_sets[method]:
        fit_svm = make_svm_fitter(features, labels, "rbf")
        svms.append(fit_svm(np.ones(len(labels))))
    return EndpointClassifier(method, tuple(svms))


def _extract_histograms(
    rgb: NDArray[np.uint8], occlusion: NDArray[np.uint8] | None, points: NDArray[np.int64]
) -> NDArray[float32]:
    if occlusion is None:
        return patch_histograms(rgb, points, PATCH_SIZE)
    histograms = patch_histograms(rgb, points, PATCH_SIZE, mask=occlusion == VISIBLE)
    x, y = points.T
    histograms[occlusion[y, x] != VISIBLE] = np.nan
    return histograms
