"""The "route" method: an SVM on Fisher vectors of patches along a route, whose maximum margin classifies the route."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import float32
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sipcv._schema import register_schema
from sipcv.bow.fisher import FisherCodebook
from sipcv.bow.linear_solver import fit_linear_svm
from sipcv.bow.svm_model import BinarySVM
from sipcv.features._dense.colour_sipf import DESCRIPTOR_LENGTH, compute_colour_sipf
from sipcv.features._dense.grid import Grid
from sipcv.io.vector.routes import Polylines
from sipcv.pipelines.passability.classifier.preprocessing import Scene
from sipcv.pipelines.passability.classifier.sampling import (
    RouteSamples,
    SampleSelector,
    normalise_direction,
    sample_routes,
)

MIN_PATCH_SIZE = 8
DEFAULT_PATCH_SIZE = 64
MAX_PATCH_SIZE = 256
VIEW_COUNT = 3  # The original patch and its augmented copies.
_PATCH_SIZE_METRES = 80
_SAMPLES_PER_PATCH_LENGTH = 8 / 3
_BATCH_SIZE = 16
_MIN_VISIBLE_FRACTION = 0.5
_SVM_COST = 0.5 / VIEW_COUNT
_REFIT_COUNT = 2
_MAX_WITNESSES = 3

Pixels = NDArray[np.uint8]
PatchExtractor = Callable[[Pixels, Pixels | None], NDArray[float32]]
"""Maps a batch of patches and their occlusion codes to one row per patch."""


@register_schema("RouteEncoder", patch_size="patch")
@dataclass(frozen=True, eq=False)
class PatchEncoder:
    """Encoder of square patches as concatenated Fisher vectors, one per codebook."""

    patch_size: int
    codebooks: tuple[FisherCodebook, ...]

    def __post_init__(self) -> None:
        if not MIN_PATCH_SIZE <= self.patch_size <= MAX_PATCH_SIZE:
            raise ValueError(f"`patch_size` must be from {MIN_PATCH_SIZE} to {MAX_PATCH_SIZE}, got {self.patch_size}")
        for codebook in self.codebooks:
            if codebook.descriptor_length > DESCRIPTOR_LENGTH:
                raise ValueError(
                    f"`codebooks` must use at most {DESCRIPTOR_LENGTH} descriptor columns, "
                    f"got {codebook.descriptor_length}"
                )

    @property
    def output_length(self) -> int:
        return sum(codebook.output_length for codebook in self.codebooks)

    def encode(self, patches: Pixels, occlusion: Pixels | None) -> NDArray[float32]:
        """Return one vector per patch, which is NaN if most of the patch is occluded."""
        descriptors, visible_counts, full_count = compute_patch_descriptors(patches, occlusion, self.patch_size)
        stops = np.cumsum(visible_counts)
        vectors = np.hstack([codebook.encode_batch(descriptors, stops) for codebook in self.codebooks])
        vectors[visible_counts < _MIN_VISIBLE_FRACTION * full_count] = np.nan
        return vectors

    def encode_views(self, patches: Pixels, occlusion: Pixels | None) -> NDArray[float32]:
        """Return the concatenated vectors of each patch's views, of shape (n_patches, VIEW_COUNT * output_length)."""
        return np.hstack([self.encode(*view) for view in generate_views(patches, occlusion)])


@register_schema("RouteJudge", svm="machine")
@dataclass(frozen=True, eq=False)
class PatchClassifier:
    """An SVM on encoded patches. A positive margin means that a patch is flooded."""

    encoder: PatchEncoder
    svm: BinarySVM

    def __post_init__(self) -> None:
        if self.svm.feature_count != self.encoder.output_length:
            raise ValueError(
                f"`svm` must have the encoder's {self.encoder.output_length} features, got {self.svm.feature_count}"
            )

    @property
    def patch_size(self) -> int:
        return self.encoder.patch_size

    def compute_margins(self, scene: Scene, routes: Sequence[Polylines], jobs: int | None) -> RouteSamples:
        """Return the smoothed margin at each sample point."""

        def score_patches(patches: Pixels, occlusion: Pixels | None) -> NDArray[float32]:
            margins = self.svm.decision_function(self.encoder.encode(patches, occlusion))
            return margins[:, None].astype(float32)

        samples = sample_patches(scene, routes, jobs, score_patches, patch_size=self.patch_size, value_count=1)
        return smooth_margins(samples)


def choose_patch_size(resolution: float | None) -> int:
    """Return the default patch size in pixels, for a ``resolution`` in metres per pixel."""
    if resolution is None:
        return DEFAULT_PATCH_SIZE
    return min(max(round(_PATCH_SIZE_METRES / resolution), MIN_PATCH_SIZE), DEFAULT_PATCH_SIZE)


def sample_patches(
    scene: Scene,
    routes: Sequence[Polylines],
    jobs: int | None,
    extract_values: PatchExtractor,
    *,
    patch_size: int,
    value_count: int,
    select_samples: SampleSelector | None = None,
) -> RouteSamples:
    """Apply ``extract_values`` to batches of overlapping patches along the routes."""
    cell_size = _compute_cell_size(patch_size)
    crop_size = patch_size // cell_size * cell_size + 1
    if min(scene.width, scene.height) < crop_size:
        raise ValueError(f"{scene.raster.name} is smaller than the model's patch size of {crop_size} pixels")

    def extract_at_points(rgb: Pixels, occlusion: Pixels | None, points: NDArray[np.int64]) -> NDArray[float32]:
        # A patch that would cross the image border is shifted inwards.
        max_corner = np.subtract(rgb.shape[1::-1], crop_size)
        corners = (points - crop_size // 2).clip(0, max_corner)
        rgb_patches = sliding_window_view(rgb, (crop_size, crop_size, 3))[:, :, 0]
        occlusion_patches = None if occlusion is None else sliding_window_view(occlusion, (crop_size, crop_size))
        batch_values = []
        for start in range(0, len(corners), _BATCH_SIZE):
            x, y = corners[start : start + _BATCH_SIZE].T
            batch_occlusion = None if occlusion_patches is None else occlusion_patches[y, x]
            batch_values.append(extract_values(rgb_patches[y, x], batch_occlusion))
        return np.concatenate(batch_values)

    return sample_routes(
        scene,
        [normalise_direction(route) for route in routes],
        extract_at_points,
        value_count=value_count,
        spacing=patch_size / _SAMPLES_PER_PATCH_LENGTH,
        radius=2 * crop_size,
        jobs=jobs,
        select_samples=select_samples,
    )


def compute_patch_descriptors(
    patches: Pixels, occlusion: Pixels | None, patch_size: int
) -> tuple[NDArray[float32], NDArray[np.intp], int]:
    """Return the unoccluded descriptors of all patches, their count per patch, and the count for a fully visible patch.

    The patches are stacked vertically, so that one call to the extractor describes the batch.
    """
    patch_count, crop_size = patches.shape[:2]
    cell_size = _compute_cell_size(patch_size)
    cell_count = (crop_size - 1) // cell_size
    grid_size = cell_count - 2  # A descriptor spans 3×3 cells.
    stacked_cell_count = patch_count * (cell_count + 1) + 2
    stacked_image = np.zeros((stacked_cell_count * cell_size + 1, crop_size, 3), np.uint8)
    stacked_image[: -2 * cell_size - 1].reshape(patch_count, -1, crop_size, 3)[:, :crop_size] = patches

    grid = Grid(0, 0, stacked_cell_count, cell_count, cell_size)
    descriptors = compute_colour_sipf(stacked_image, grid, overhead=True)
    # Drop the descriptors that span two patches.
    descriptors = descriptors.reshape(patch_count, cell_count + 1, grid_size, -1)[:, :grid_size]

    is_visible: Any = np.ones(descriptors.shape[:3], bool)
    if occlusion is not None and occlusion.any():
        support_size = 3 * cell_size + 1
        supports = sliding_window_view(occlusion, (support_size, support_size), (1, 2))[:, ::cell_size, ::cell_size]
        is_visible = ~supports.any(axis=(3, 4))
    return descriptors[is_visible], is_visible.sum(axis=(1, 2)), grid_size**2


def generate_views(patches: Pixels, occlusion: Pixels | None) -> Iterator[tuple[Pixels, Pixels | None]]:
    """Yield the patches, then copies with random rotation, saturation, exposure, colour cast and haze."""
    yield patches, occlusion
    # The seed is derived from the pixels, so that the result does not depend on the thread count.
    rng = np.random.default_rng(int(patches[:, 0].sum()))

    def draw_gains(sigma: float, channel_count: int = 1) -> NDArray[float32]:
        return np.exp(sigma * rng.standard_normal((len(patches), 1, 1, channel_count), float32))

    for _ in range(VIEW_COUNT - 1):
        quarter_turns = int(rng.integers(4))
        haze = rng.uniform(-0.1, 0.25, (len(patches), 1, 1, 1)).astype(float32)
        saturation = draw_gains(0.25)
        exposure = draw_gains(0.35)
        colour_cast = draw_gains(0.07, channel_count=3)

        pixels = patches.astype(float32)
        grey = pixels @ np.full((3, 1), 1 / 3, float32)
        gain = exposure * colour_cast * (1 - haze)
        pixels = (grey + (pixels - grey) * saturation) * gain + 180 * haze
        rotated_patches = np.rot90(pixels.clip(0, 255).astype(np.uint8), quarter_turns, (1, 2))
        rotated_occlusion = None if occlusion is None else np.rot90(occlusion, quarter_turns, (1, 2))
        yield rotated_patches, rotated_occlusion


def smooth_margins(samples: RouteSamples) -> RouteSamples:
    """Average each sample with a neighbour on its line, so that a single outlier does not block a route."""
    margins = samples.values[:, 0]
    sample_count = len(margins)
    is_valid_pair = (samples.line_indices[1:] == samples.line_indices[:-1]) & ~np.isnan(margins[1:] + margins[:-1])
    has_next = np.r_[is_valid_pair, False][:sample_count]
    has_previous = np.r_[False, is_valid_pair][:sample_count]
    neighbours = np.arange(sample_count) + np.where(has_next, 1, np.where(has_previous, -1, 0))
    mean_margins = (margins + margins[neighbours]) / 2
    midpoints = (samples.points + samples.points[neighbours]) / 2
    return samples._replace(values=mean_margins[:, None], points=midpoints)


def rank_within_routes(values: NDArray[Any], route_indices: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return each sample's rank within its route, where rank 0 has the highest value."""
    order = np.lexsort((-values, route_indices))
    sample_counts = np.bincount(route_indices)
    route_starts = np.cumsum(sample_counts) - sample_counts
    ranks = np.empty(len(route_indices), np.intp)
    ranks[order] = np.arange(len(route_indices)) - route_starts[route_indices[order]]
    return ranks


def select_spaced_samples(route_indices: NDArray[np.intp], max_per_route: int) -> NDArray[np.bool_]:
    """Return the mask of at most ``max_per_route`` evenly spaced samples of each route."""
    positions = rank_within_routes(np.zeros(len(route_indices)), route_indices)
    sample_counts = np.bincount(route_indices)[route_indices]
    strides = -(-sample_counts // max_per_route)
    return positions % strides == 0


def fit_multiple_instance_svm(
    vectors: NDArray[float32],
    route_indices: NDArray[np.intp],
    is_blocked: NDArray[np.bool_],
    train_mask: NDArray[np.bool_],
) -> BinarySVM:
    """Fit a patch SVM to route labels by multiple-instance learning (Andrews et al. 2002).

    Every patch of a passable route is negative. A blocked route is represented by its witnesses, the few patches with
    the highest margins. ``vectors`` has shape (n_samples, VIEW_COUNT, n_features), and ``is_blocked`` and
    ``train_mask`` have one element per route.
    """
    sample_counts = np.bincount(route_indices, minlength=len(is_blocked))[route_indices]
    witness_counts = np.clip(sample_counts // 4, 1, _MAX_WITNESSES)
    is_positive = is_blocked[route_indices]
    view_vectors = vectors.reshape(-1, vectors.shape[2])
    targets = np.where(is_positive, 1.0, -1.0).repeat(VIEW_COUNT)

    def fit_weighted_svm(weights: NDArray[np.float64]) -> BinarySVM:
        costs = (_SVM_COST * weights * train_mask[route_indices]).repeat(VIEW_COUNT)
        return fit_linear_svm(view_vectors, targets, costs, hinge=False)

    svm = fit_weighted_svm(np.ones(len(route_indices)))
    for _ in range(_REFIT_COUNT):
        is_witness = rank_within_routes(svm.decision_function(vectors[:, 0]), route_indices) < witness_counts
        svm = fit_weighted_svm(np.where(is_positive, is_witness * sample_counts / witness_counts, 1))
    return svm


def _compute_cell_size(patch_size: int) -> int:
    return max(patch_size // 16, 1)
