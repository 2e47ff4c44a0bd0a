"""Fitting and calibration of passability models."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv.bow.calibration import fit_sigmoid
from sipcv.bow.fisher import fit_channel_codebook
from sipcv.bow.folds import fit_in_folds
from sipcv.bow.svm_model import compute_sigmoid
from sipcv.features._dense.colour_sipf import COLOUR_COLUMNS, DESCRIPTOR_LENGTH, SHAPE_COLUMNS
from sipcv.io.raster.gdal import RasterSource, open_raster
from sipcv.io.vector.routes import Polylines
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.evaluation.splits import DEFAULT_FOLD_COUNT, choose_folds, merge_groups
from sipcv.pipelines._shared.execution.runner import iter_results
from sipcv.pipelines.passability.classifier import endpoint_method, patch_method
from sipcv.pipelines.passability.classifier.cloud_size import estimate_min_cloud_size
from sipcv.pipelines.passability.classifier.config import PassabilityTrainingConfig
from sipcv.pipelines.passability.classifier.endpoint_method import EndpointClassifier
from sipcv.pipelines.passability.classifier.model import PassabilityModel, classify_routes, find_max_margins
from sipcv.pipelines.passability.classifier.patch_method import VIEW_COUNT, PatchClassifier, PatchEncoder, Pixels
from sipcv.pipelines.passability.classifier.preprocessing import ImagerySpec, Scene, infer_imagery_spec, open_scene
from sipcv.pipelines.passability.classifier.sampling import RouteSamples, SampleSelector
from sipcv.pipelines.passability.dataset import RouteDataset

MAX_CASES = 20_000
MAX_PATCHES = 30_000
TASK_NAME = "Training (yes is blocked)"
_SUBSAMPLE_CASE_COUNT = 400
_CODEBOOK_DESCRIPTORS_PER_PATCH = 8
_CHANNELS = ((SHAPE_COLUMNS, 32), (COLOUR_COLUMNS, 16))  # Descriptor columns and PCA components of each codebook.
_GAUSSIAN_COUNT = 16
_ENDPOINT_FOLD_COUNT = 10
PATCH_THRESHOLD = 0.25  # Optimal for calibrated probabilities if a false negative costs three false positives.
_logger = logging.getLogger("sipcv")

SceneSampler = Callable[[Scene, Sequence[Polylines], int | None], RouteSamples]
"""Samples the given routes on one scene, with the given number of threads."""


class ClassifierFit(NamedTuple):
    """A classifier that was fitted to a subset of the cases, and its margins for all cases."""

    classifier: PatchClassifier | EndpointClassifier
    margins: NDArray[np.float64]


class CalibratedFit(NamedTuple):
    """A calibrated model, its margins for all cases, and the out-of-fold margins of its training cases."""

    model: PassabilityModel
    margins: NDArray[np.float64]
    out_of_fold_margins: NDArray[np.float64]


class PassabilityTrainer:
    """Extracts the features of labelled routes once, and fits models to any subset of them.

    The ``cases`` attribute contains only the cases with visible samples, and every ``train_mask`` indexes it.
    ``case_indices`` are their indices in the input.
    """

    def __init__(
        self, cases: RouteDataset, training_config: PassabilityTrainingConfig, config: ExecutionConfig
    ) -> None:
        if len(cases) > MAX_CASES:
            raise ValueError(f"training accepts at most {MAX_CASES:,} cases, got {len(cases):,}")
        _validate_classes(cases.blocked, "training")
        self.training_config = training_config
        self.config = config
        self.is_patch_method = training_config.method == "route"
        self.patch_size, imagery = infer_input_spec(cases.images[0], training_config)
        min_cloud_size = estimate_min_cloud_size(
            cases, imagery, self.patch_size, training_config.raster, config.disable_progress()
        )
        if min_cloud_size is not None:
            _logger.info("Near-white areas under %d pixels across are pavement, by the labels.", min_cloud_size)
        self.imagery = replace(imagery, min_cloud_size=min_cloud_size)

        if self.is_patch_method:
            self.encoder = self._fit_encoder(cases)
            samples = self._extract_patch_vectors(cases)
        else:
            samples = self._sample_cases(endpoint_method.sample_endpoints, cases, config)

        min_sample_count = 1 if self.is_patch_method else 2
        is_visible = np.bincount(samples.route_indices, minlength=len(cases)) >= min_sample_count
        if not is_visible.all():
            _logger.warning("Skipped %d cases whose routes are not visible.", (~is_visible).sum())
        self.case_indices = np.flatnonzero(is_visible)
        self.cases = cases.select_rows(is_visible)
        _validate_classes(self.cases.blocked, "visible")

        if self.is_patch_method:
            new_route_indices = np.cumsum(is_visible) - 1
            self.patch_samples = samples._replace(
                route_indices=new_route_indices[samples.route_indices], route_codes=samples.route_codes[is_visible]
            )
        else:
            order = np.argsort(samples.route_indices, kind="stable")
            order = order[is_visible[samples.route_indices[order]]]
            self.histogram_pairs = samples.values[order].reshape(len(self.cases), 2, -1)

    def fit_classifier(self, train_mask: NDArray[np.bool_]) -> ClassifierFit:
        """Fit an uncalibrated classifier to the cases in ``train_mask``."""
        is_blocked = self.cases.blocked > 0
        if not self.is_patch_method:
            classifier = endpoint_method.fit_endpoint_classifier(
                self.training_config.method, self.histogram_pairs[train_mask], is_blocked[train_mask]
            )
            return ClassifierFit(classifier, classifier.decision_function(self.histogram_pairs).max(axis=1))

        samples = self.patch_samples
        vectors = samples.values.reshape(len(samples.route_indices), VIEW_COUNT, -1)
        svm = patch_method.fit_multiple_instance_svm(vectors, samples.route_indices, is_blocked, train_mask)
        scored_samples = samples._replace(values=svm.decision_function(vectors[:, 0])[:, None])
        margins, _ = find_max_margins(patch_method.smooth_margins(scored_samples))
        return ClassifierFit(PatchClassifier(self.encoder, svm), margins)

    def fit_calibrated_model(self, train_mask: NDArray[np.bool_]) -> CalibratedFit:
        """Fit a classifier to the cases in ``train_mask``, and its sigmoid to their out-of-fold margins."""
        train_cases = self.cases.select_rows(train_mask)
        fold_count = DEFAULT_FOLD_COUNT if self.is_patch_method else _ENDPOINT_FOLD_COUNT
        groups = merge_groups(train_cases.groups)
        folds = np.full(len(train_mask), -1)
        folds[train_mask], _ = choose_folds(
            train_cases.blocked > 0, groups, train_cases.events, fold_count, self.config.seed, TASK_NAME
        )
        full_fit, out_of_fold_margins = fit_in_folds(
            lambda fold_mask: self.fit_classifier(train_mask & fold_mask),
            lambda fold_fit, held_out_mask: fold_fit.margins[held_out_mask],
            folds,
            self.config.jobs,
        )
        model = PassabilityModel(full_fit.classifier, self.imagery)
        model = _calibrate_model(model, out_of_fold_margins, self.cases.blocked)
        return CalibratedFit(model, full_fit.margins, out_of_fold_margins)

    def _fit_encoder(self, cases: RouteDataset) -> PatchEncoder:
        """Fit the codebooks to descriptors from a random subset of the cases."""

        def sample_descriptors(patches: Pixels, occlusion: Pixels | None) -> NDArray[np.float32]:
            *_, (augmented_patches, _) = patch_method.generate_views(patches, None)
            view_descriptors = []
            for view in (patches, augmented_patches):
                descriptors, _, count_per_patch = patch_method.compute_patch_descriptors(view, None, self.patch_size)
                indices = np.linspace(0, count_per_patch - 1, _CODEBOOK_DESCRIPTORS_PER_PATCH // 2, dtype=int)
                view_descriptors.append(descriptors.reshape(len(patches), -1, DESCRIPTOR_LENGTH)[:, indices])
            return np.hstack(view_descriptors).reshape(len(patches), -1)

        permutation = np.random.default_rng(self.config.seed).permutation(len(cases))
        subset = cases.select_rows(np.sort(permutation[:_SUBSAMPLE_CASE_COUNT]))
        max_per_route = max(MAX_PATCHES // len(subset), 1)
        sample_scene = partial(
            patch_method.sample_patches,
            extract_values=sample_descriptors,
            patch_size=self.patch_size,
            value_count=_CODEBOOK_DESCRIPTORS_PER_PATCH * DESCRIPTOR_LENGTH,
            select_samples=partial(patch_method.select_spaced_samples, max_per_route=max_per_route),
        )
        samples = self._sample_cases(sample_scene, subset, self.config.disable_progress())
        descriptors = samples.values.reshape(-1, DESCRIPTOR_LENGTH)
        if not len(descriptors):
            raise ValueError("none of the routes lies on its image; x and y are pixels from the top-left corner")
        codebooks = tuple(
            fit_channel_codebook(
                descriptors, columns, _GAUSSIAN_COUNT, component_count, self.config.seed, self.config.jobs
            )
            for columns, component_count in _CHANNELS
        )
        return PatchEncoder(self.patch_size, codebooks)

    def _extract_patch_vectors(self, cases: RouteDataset) -> RouteSamples:
        """Encode the views of all patches or, above ``MAX_PATCHES``, of each route's highest-scoring patches.

        Those are the witnesses of a blocked route and the hard negatives of a passable one.
        """
        if self._count_patches(cases) <= MAX_PATCHES:
            return self._sample_cases(self._encode_patches, cases, self.config)
        initial_classifier = self._fit_initial_classifier(cases)
        max_per_route = max(MAX_PATCHES // len(cases), 2)

        def encode_top_patches(scene: Scene, routes: Sequence[Polylines], jobs: int | None) -> RouteSamples:
            scored_samples = initial_classifier.compute_margins(scene, routes, jobs)
            margins = np.nan_to_num(scored_samples.values[:, 0], nan=-np.inf)
            is_selected = patch_method.rank_within_routes(margins, scored_samples.route_indices) < max_per_route
            return self._encode_patches(scene, routes, jobs, select_samples=lambda _: is_selected)

        return self._sample_cases(encode_top_patches, cases, self.config)

    def _count_patches(self, cases: RouteDataset) -> int:
        """Count the sample points of all routes without encoding them."""
        sample_counts = []

        def count_samples(route_indices: NDArray[np.intp]) -> NDArray[np.bool_]:
            sample_counts.append(len(route_indices))
            return np.zeros(len(route_indices), bool)

        sample_scene = partial(self._encode_patches, select_samples=count_samples)
        self._sample_cases(sample_scene, cases, self.config.disable_progress())
        return sum(sample_counts)

    def _fit_initial_classifier(self, cases: RouteDataset) -> PatchClassifier:
        """Fit a classifier to evenly spaced patches from a class-balanced random subset of the cases."""
        permutation = np.random.default_rng(self.config.seed).permutation(len(cases))
        rows_by_class = [permutation[cases.blocked[permutation] == label] for label in (0, 1)]
        subset = cases.select_rows(np.concatenate([rows[: _SUBSAMPLE_CASE_COUNT // 2] for rows in rows_by_class]))
        max_per_route = max(MAX_PATCHES // 2 // len(subset), 1)
        select_samples = partial(patch_method.select_spaced_samples, max_per_route=max_per_route)
        sample_scene = partial(self._encode_patches, select_samples=select_samples)
        samples = self._sample_cases(sample_scene, subset, self.config.disable_progress())

        vectors = samples.values.reshape(len(samples.route_indices), VIEW_COUNT, -1)
        train_mask = np.ones(len(subset), bool)
        svm = patch_method.fit_multiple_instance_svm(vectors, samples.route_indices, subset.blocked > 0, train_mask)
        return PatchClassifier(self.encoder, svm)

    def _encode_patches(
        self, scene: Scene, routes: Sequence[Polylines], jobs: int | None, select_samples: SampleSelector | None = None
    ) -> RouteSamples:
        return patch_method.sample_patches(
            scene,
            routes,
            jobs,
            self.encoder.encode_views,
            patch_size=self.patch_size,
            value_count=VIEW_COUNT * self.encoder.output_length,
            select_samples=select_samples,
        )

    def _sample_cases(self, sample_scene: SceneSampler, cases: RouteDataset, config: ExecutionConfig) -> RouteSamples:
        """Apply ``sample_scene`` to every image, and concatenate the visible samples."""
        image_rows = cases.group_by_image()
        outer_config, inner_config = config.split_threads(len(image_rows))

        def sample_image(rows: NDArray[np.intp]) -> RouteSamples:
            with open_scene(cases.images[rows[0]], self.imagery, self.patch_size, self.training_config.raster) as scene:
                return sample_scene(scene, cases.to_pixel_routes(rows, scene.raster), inner_config.jobs)

        parts = []
        line_offset = 0
        for rows, samples in zip(image_rows, iter_results(sample_image, image_rows, outer_config), strict=True):
            is_visible = ~np.isnan(samples.values).any(axis=1)
            points = samples.points[is_visible]
            line_indices = samples.line_indices[is_visible] + line_offset
            route_indices = rows[samples.route_indices[is_visible]]
            values = samples.values if is_visible.all() else samples.values[is_visible]  # Avoid a large copy.
            parts.append((points, line_indices, route_indices, values))
            line_offset += sum(len(cases.lines[row]) for row in rows)

        columns = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        points, line_indices, route_indices, values = columns
        return RouteSamples(points, line_indices, route_indices, values, np.zeros(len(cases), np.uint8))


def train_model(
    cases: RouteDataset,
    training_config: PassabilityTrainingConfig,
    config: ExecutionConfig,
    validation_cases: RouteDataset | None = None,
) -> PassabilityModel:
    """Train a model, calibrated on ``validation_cases`` if given, and otherwise on out-of-fold margins."""
    trainer = PassabilityTrainer(cases, training_config, config)
    train_mask = np.ones(len(trainer.cases), bool)
    if validation_cases is None:
        labels = trainer.cases.blocked
        model, _, margins = trainer.fit_calibrated_model(train_mask)
    else:
        labels = validation_cases.blocked
        _validate_classes(labels, "validation")
        model = PassabilityModel(trainer.fit_classifier(train_mask).classifier, trainer.imagery)
        margins = classify_routes(model, validation_cases, training_config.raster, config.disable_progress()).margin
        model = _calibrate_model(model, margins, labels)

    decisions = np.isnan(margins) | (model.compute_probability(np.nan_to_num(margins)) >= model.threshold)
    recall = decisions[labels > 0].mean()
    false_alarm_rate = decisions[labels == 0].mean()
    band_numbers = ",".join(map(str, model.imagery.bands))
    evaluation_set = "in held-out folds" if validation_cases is None else "on the validation cases"
    _logger.info(
        f"{training_config.method} on bands {band_numbers}, threshold {model.threshold:.2f}: "
        f"recall {recall:.0%} on blocked routes and {false_alarm_rate:.0%} false alarms on passable routes, "
        f"{evaluation_set}."
    )
    if model.imagery.band_count > 4 and training_config.raster.bands is None:
        _logger.info("Infrared bands, selected with `bands`, separate water better than true colour does.")
    return model


def infer_input_spec(image: RasterSource, training_config: PassabilityTrainingConfig) -> tuple[int, ImagerySpec]:
    """Return the patch size and the imagery of a model that is trained on ``image``."""
    with open_raster(image) as raster:
        imagery = infer_imagery_spec(raster, training_config.raster)
    if training_config.method != "route":
        return endpoint_method.PATCH_SIZE, imagery
    return training_config.patch_size or patch_method.choose_patch_size(imagery.resolution), imagery


def _validate_classes(labels: NDArray[np.float64], subset_name: str) -> None:
    if len(np.unique(labels)) < 2:
        class_name = "blocked" if labels.any() else "passable"
        raise ValueError(
            f"the {subset_name} cases have a single class, {class_name}; both passable and blocked cases are required"
        )


def _calibrate_model(
    model: PassabilityModel, margins: NDArray[np.float64], labels: NDArray[np.float64]
) -> PassabilityModel:
    has_margin = ~np.isnan(margins)
    _validate_classes(labels[has_margin], "visible")
    slope, intercept = fit_sigmoid(margins[has_margin], labels[has_margin] > 0)
    # The endpoint methods follow the paper, which thresholds the margin at 0.
    is_patch_method = isinstance(model.classifier, PatchClassifier)
    threshold = PATCH_THRESHOLD if is_patch_method else float(compute_sigmoid(np.array(intercept)))
    return replace(model, slope=slope, intercept=intercept, threshold=threshold)
