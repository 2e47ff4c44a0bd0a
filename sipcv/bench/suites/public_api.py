"""Public functions and estimators that no other suite times, compared with a standard alternative if one exists."""

from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np
from sklearn import metrics, mixture, svm

from sipcv import bow, features, read_image, sip
from sipcv._compute.image_conversion import to_grey
from sipcv.bench.context import SuiteContext
from sipcv.bench.suites.public_api_features import make_feature_tasks
from sipcv.bench.suites.public_api_pipelines import make_pipeline_tasks
from sipcv.bench.suites.public_api_spiral import make_spiral_tasks
from sipcv.bench.timing import SIPCV, Measure, Tools
from sipcv.sip.addressing import get_layer_addresses, get_layer_offsets

_SKLEARN = "scikit-learn"
_LOOKUP_TABLE = "a NumPy table"


def benchmark_public_api(context: SuiteContext) -> Iterator[Measure]:
    """Time the image functions, the estimators and metrics, `sipcv.sip`, and the photo and post pipelines."""
    for make_tasks in (_make_image_tasks, _make_estimator_tasks, _make_addressing_tasks):
        for task, tools in make_tasks(context).items():
            yield from context.time_tools(task, tools, min_seconds=0.2)
    for make_task_groups in (make_spiral_tasks, make_feature_tasks, make_pipeline_tasks):
        for tasks in make_task_groups(context):
            for task, tools in tasks.items():
                yield from context.time_tools(task, tools, min_seconds=0.05)


def _make_image_tasks(context: SuiteContext) -> dict[str, Tools]:
    file = context.files[-1]
    rgb = context.photos[-1]
    reduced_area = rgb.size // 48  # A quarter of the width and of the height.
    small_grey = cv2.resize(to_grey(rgb), (256, 170), interpolation=cv2.INTER_AREA)
    grid = [cv2.KeyPoint(x, y, size) for x, y, size, *_ in features.dense_sift(small_grey)[0].tolist()]
    points = np.random.default_rng(0).integers(25, min(rgb.shape[:2]) - 25, (1000, 2))

    def compute_histograms() -> object:
        histograms = []
        for x, y in points.tolist():
            patch = rgb[y - 25 : y + 25, x - 25 : x + 25]
            histograms.append([cv2.calcHist([patch], [channel], None, [16], [0, 256]) for channel in range(3)])
        return histograms

    def compute_colour_moments() -> object:
        pixels = rgb.astype(np.float32)
        powers = (pixels, pixels**2)
        return [cv2.resize(power, None, fx=1 / 9, fy=1 / 9, interpolation=cv2.INTER_AREA) for power in powers]

    return {
        "read_image": {SIPCV: partial(read_image, file), "cv2.imread": partial(cv2.imread, file, cv2.IMREAD_COLOR_RGB)},
        "read_image, a quarter": {
            SIPCV: partial(read_image, file, reduced_area),
            "cv2.imread": partial(cv2.imread, file, cv2.IMREAD_REDUCED_COLOR_4),
        },
        "dense_sift": {
            SIPCV: partial(features.dense_sift, small_grey),
            "OpenCV": partial(cv2.SIFT.create().compute, small_grey, grid),
        },
        "patch_histograms": {
            SIPCV: partial(features.patch_histograms, rgb, points),
            "cv2.calcHist": compute_histograms,
        },
        "local_colour": {SIPCV: partial(features.local_colour, rgb, 9), "cv2.resize": compute_colour_moments},
    }


def _make_estimator_tasks(context: SuiteContext) -> dict[str, Tools]:
    rng = np.random.default_rng(0)
    sample_count = 300 if context.smoke_test else 3000
    samples = rng.dirichlet(np.ones(200), sample_count).astype(np.float32)
    sample_labels = samples[:, :20].sum(axis=1) + rng.normal(0, 0.01, sample_count) > 0.1
    scores = rng.random(30 * sample_count)
    labels = rng.random(len(scores)) < scores
    predictions = scores > 0.5
    _, descriptors = features.sipf(context.photos[-1])
    fisher = bow.FisherVector(16).fit(descriptors)
    gmm = mixture.GaussianMixture(16, covariance_type="diag", max_iter=20, tol=1, random_state=0).fit(descriptors)

    def compute_fisher_statistics() -> object:
        responsibilities = gmm.predict_proba(descriptors).T
        return responsibilities @ descriptors, responsibilities @ descriptors**2

    tasks: dict[str, Tools] = {
        "FisherVector.transform": {
            SIPCV: partial(fisher.transform, [descriptors]),
            _SKLEARN: compute_fisher_statistics,
        },
        "average_precision": {
            SIPCV: partial(bow.average_precision, labels, scores),
            _SKLEARN: partial(metrics.average_precision_score, labels, scores),
        },
        "f1": {SIPCV: partial(bow.f1, labels, predictions), _SKLEARN: partial(metrics.f1_score, labels, predictions)},
        "false_alarm_rate": {
            SIPCV: partial(bow.false_alarm_rate, labels, scores),
            _SKLEARN: partial(metrics.roc_curve, labels, scores),
        },
    }

    standardised = (samples - samples.mean(axis=0)) / samples.var(axis=0).sum() ** 0.5  # As `bow.SVM` scales them.
    baselines = {"linear": svm.LinearSVC(), "rbf": svm.SVC(), "chi2": svm.SVC(kernel=metrics.pairwise.chi2_kernel)}
    for kernel, baseline in baselines.items():
        estimator = bow.SVM(kernel, cv=0).fit(samples, sample_labels)
        baseline_samples = samples if kernel == "chi2" else standardised
        tasks[f"SVM.fit, {kernel}"] = {
            SIPCV: partial(estimator.fit, samples, sample_labels),
            _SKLEARN: partial(baseline.fit, baseline_samples, sample_labels),
        }
        tasks[f"SVM.predict, {kernel}"] = {
            SIPCV: partial(estimator.predict, samples),
            _SKLEARN: partial(baseline.predict, baseline_samples),
        }
    return tasks


def _make_addressing_tasks(context: SuiteContext) -> dict[str, Tools]:
    """The baseline is a precomputed lookup table for a 2187×2187 square."""
    centre = 2187 // 2
    address_table = get_layer_addresses(7)
    offset_table = get_layer_offsets(7) - centre
    addresses, addends = np.random.default_rng(0).integers(0, 9**6, (2, 1000 if context.smoke_test else 100_000))
    rows, columns = sip.offset(addresses)

    def add_with_tables() -> object:
        coordinates = offset_table.take(addresses, 0) + offset_table.take(addends, 0) + centre
        return address_table[tuple(coordinates.T)]

    return {
        "offset": {SIPCV: partial(sip.offset, addresses), _LOOKUP_TABLE: partial(offset_table.take, addresses, 0)},
        "address": {
            SIPCV: partial(sip.address, rows, columns),
            _LOOKUP_TABLE: lambda: address_table[rows + centre, columns + centre],
        },
        "add": {SIPCV: partial(sip.add, addresses, addends), _LOOKUP_TABLE: add_with_tables},
    }
