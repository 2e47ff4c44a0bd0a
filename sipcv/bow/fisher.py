"""Fisher vectors (Sánchez et al. 2013) over a PCA and a diagonal Gaussian mixture.

Each Gaussian's gradient is scaled to unit norm (intra-normalisation, Arandjelović and Zisserman 2013), so that a large
uniform region, such as sky, cannot dominate a small one, such as a face.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.gpu import is_on_gpu
from sipcv._compute.matmul import ROW_BLOCK_SIZE
from sipcv._compute.simd import allocate_aligned, round_up_to_lanes
from sipcv._compute.threads import map_in_threads
from sipcv._schema import register_schema
from sipcv.bow.fisher_kernels import FisherTables, accumulate_statistics, compute_normalised_gradients
from sipcv.bow.kmeans import fit_kmeans_codebook

_BLOCK_SIZE = 4 * ROW_BLOCK_SIZE
_ROWS_PER_TASK = 8192
_KMEANS_ROWS_PER_GAUSSIAN = 400
_EM_ITERATIONS = 12
_VARIANCE_FLOOR = 0.01  # As a fraction of the sample's variance along each principal component.


class _Statistics(NamedTuple):
    """The sufficient statistics of each segment and Gaussian, and the intermediate values of the last block."""

    soft_counts: NDArray[float32]
    moments: NDArray[float32]
    powers: NDArray[float32]
    posteriors: NDArray[float32]


@register_schema("Mixture", pca_mean="centre", pca_axes="axes", first_column="first", sparsity_threshold="negligible")
@dataclass(frozen=True, eq=False)
class FisherCodebook:
    """A PCA and a Gaussian mixture that encode ``descriptors[:, first_column : first_column + len(pca_mean)]``.

    Attributes
    ----------
    pca_mean : array of shape (n_features,)
    pca_axes : array of shape (n_features, n_components)
    priors : array of shape (n_gaussians,)
    means, variances : arrays of shape (n_gaussians, n_components)
    first_column : int
    softness : float
        The temperature that divides the log-likelihoods.
    damping : float
        Attenuates a Gaussian with a low soft count, where normalisation would amplify noise. In descriptors.
    sparsity_threshold : float
        Subtracted from each likelihood relative to the maximum, which makes posteriors sparse but continuous.
    """

    pca_mean: NDArray[float32]
    pca_axes: NDArray[float32]
    priors: NDArray[float32]
    means: NDArray[float32]
    variances: NDArray[float32]
    first_column: int = 0
    softness: float = 1.0
    damping: float = 0.3
    sparsity_threshold: float = 0.02

    def __post_init__(self) -> None:
        if self.pca_axes.ndim != 2 or self.means.ndim != 2:
            raise ValueError(
                f"`pca_axes` and `means` must be 2-D, got shapes {self.pca_axes.shape} and {self.means.shape}"
            )
        component_shape = self.means.shape[1:]
        expected_shapes = {
            "pca_axes": self.pca_mean.shape + component_shape,
            "means": self.priors.shape + component_shape,
            "variances": self.means.shape,
        }
        for name, expected_shape in expected_shapes.items():
            shape = getattr(self, name).shape
            if shape != expected_shape:
                raise ValueError(f"`{name}` must have shape {expected_shape}, got shape {shape}")
        minimum = min(self.variances.min(), self.priors.min(), self.softness)
        if minimum <= 0:
            raise ValueError(f"`variances`, `priors` and `softness` must be positive, got {minimum:g}")
        if self.first_column < 0:
            raise ValueError(f"`first_column` must be non-negative, got {self.first_column}")
        if not 0 < self.sparsity_threshold < 0.5:
            raise ValueError(f"`sparsity_threshold` must be between 0 and 0.5, got {self.sparsity_threshold:g}")

    @property
    def descriptor_length(self) -> int:
        """The minimum number of columns of the descriptors."""
        return self.first_column + len(self.pca_mean)

    @property
    def output_length(self) -> int:
        """The length of a Fisher vector: for each Gaussian, the gradients of its means and then of its deviations."""
        return 2 * self.means.size

    def encode(self, descriptors: NDArray[float32]) -> NDArray[float32]:
        """Return the Fisher vector. Its norm is at most 1, and it is zero if ``descriptors`` is empty."""
        return self.encode_batch(descriptors, np.array([len(descriptors)]))[0]

    def encode_batch(self, descriptors: NDArray[float32], ends: NDArray[np.int64]) -> NDArray[float32]:
        """Return the Fisher vector of each segment of ``descriptors``; segment k stops before ``ends[k]``."""
        if is_on_gpu(descriptors):
            from sipcv.bow.cuda import compute_fisher_vectors

            return compute_fisher_vectors(self.tables, descriptors, ends)
        vectors, _ = self._compute_gradients(self._compute_statistics(descriptors, _BLOCK_SIZE, ends))
        return vectors.reshape(len(ends), -1)

    def compute_contributions(self, descriptors: NDArray[float32], weights: NDArray[float32]) -> NDArray[float32]:
        """Return each descriptor's term of ``weights @ encode(descriptors)``, with the normalisation held fixed."""
        gaussian_count, component_count = self.means.shape
        # With a single block, the powers and posteriors cover every descriptor.
        statistics = self._compute_statistics(descriptors, block_size=max(len(descriptors), 1))
        projected = statistics.powers[: len(descriptors), :component_count]
        posteriors = statistics.posteriors[: len(descriptors), :gaussian_count]
        _, scales = self._compute_gradients(statistics)
        scaled_weights = weights.reshape(gaussian_count, 2, component_count) * scales[0, :, None, None]
        mean_weights = scaled_weights[:, 0] / np.sqrt(self.variances)
        deviation_weights = scaled_weights[:, 1] / math.sqrt(2)

        # For each Gaussian, the term is a quadratic polynomial in the projected descriptor.
        quadratic = deviation_weights / self.variances
        linear = mean_weights - 2 * quadratic * self.means
        constant = (quadratic * self.means**2 - mean_weights * self.means - deviation_weights).sum(axis=1)
        terms = projected @ linear.T + projected**2 @ quadratic.T + constant
        return np.asarray((terms * posteriors).sum(axis=1), float32)

    @cached_property
    def tables(self) -> FisherTables:
        """The parameters in the layout that the kernels require."""
        projection = _pad_columns(np.vstack([self.pca_axes, -self.pca_mean.astype(float) @ self.pca_axes]))
        precisions = 1 / self.variances.astype(float)
        linear = _pad_columns(self.means * precisions).T
        quadratic = _pad_columns(-0.5 * precisions).T
        constant = np.log(self.priors, dtype=float) + 0.5 * (np.log(precisions) - self.means**2 * precisions).sum(
            axis=1
        )
        likelihood = _pad_columns(np.vstack([linear, quadratic, constant]) / (self.softness * math.log(2)))
        likelihood[-1, len(constant) :] = -np.inf  # Padding columns get a posterior of zero.
        return FisherTables(
            first_column=self.first_column,
            descriptor_length=self.descriptor_length,
            projection=projection,
            likelihood=likelihood,
            sparsity_threshold=float32(self.sparsity_threshold),
            means=self.means,
            inverse_deviations=np.reciprocal(np.sqrt(self.variances)),
            min_energy=float32(self.damping**2 * 2 * self.means.shape[1] + 1e-12),
        )

    def _compute_statistics(
        self, descriptors: NDArray[float32], block_size: int, ends: NDArray[np.int64] | None = None
    ) -> _Statistics:
        if descriptors.shape[1] < self.descriptor_length:
            raise ValueError(
                f"`descriptors` must have at least {self.descriptor_length} columns, got {descriptors.shape[1]}"
            )
        if ends is None:
            ends = np.array([len(descriptors)])
        tables = self.tables
        arrays = accumulate_statistics(
            descriptors,
            ends,
            self.first_column,
            tables.projection,
            tables.likelihood,
            tables.sparsity_threshold,
            block_size,
        )
        return _Statistics(*arrays)

    def _compute_gradients(self, statistics: _Statistics) -> tuple[NDArray[float32], NDArray[float32]]:
        tables = self.tables
        return compute_normalised_gradients(
            statistics.soft_counts, statistics.moments, self.means, tables.inverse_deviations, tables.min_energy
        )


def fit_fisher_codebook(
    sample: NDArray[float32], gaussian_count: int, component_count: int, seed: int, n_jobs: int | None
) -> FisherCodebook:
    """Fit the PCA, then the mixture by EM from a k-means initialisation. The result does not depend on ``n_jobs``."""
    if len(sample) < gaussian_count:
        raise ValueError(f"{gaussian_count} Gaussians require at least {gaussian_count} descriptors, got {len(sample)}")
    pca_mean = sample.mean(axis=0, dtype=float).astype(float32)
    centred = sample - pca_mean
    eigenvalues, eigenvectors = np.linalg.eigh((centred.T @ centred).astype(float) / len(sample))
    pca_axes = eigenvectors[:, ::-1][:, :component_count].astype(float32)
    pca_variances = eigenvalues[::-1][:component_count]
    pca_variances = np.maximum(pca_variances, max(pca_variances[0] * 1e-6, 1e-12))

    kmeans_indices = np.random.default_rng(seed).permutation(len(sample))[: _KMEANS_ROWS_PER_GAUSSIAN * gaussian_count]
    means = fit_kmeans_codebook(centred[kmeans_indices] @ pca_axes, gaussian_count, seed, n_jobs).centres
    variances = np.full(means.shape, pca_variances.mean() / 2, float32)
    priors = np.full(gaussian_count, 1 / gaussian_count, float32)
    codebook = FisherCodebook(pca_mean, pca_axes, priors, means, variances)
    for _ in range(_EM_ITERATIONS):
        codebook = _run_em_step(codebook, sample, _VARIANCE_FLOOR * pca_variances, n_jobs)
    return codebook


def fit_channel_codebook(
    sample: NDArray[float32],
    columns: tuple[int, int],
    gaussian_count: int,
    component_count: int,
    seed: int,
    n_jobs: int | None,
) -> FisherCodebook:
    """Fit a codebook to the range ``columns``, with the soft, sparse posteriors that the pipelines' models use."""
    start, stop = columns
    channel = np.ascontiguousarray(sample[:, start:stop])
    codebook = fit_fisher_codebook(channel, gaussian_count, component_count, seed, n_jobs)
    return replace(codebook, first_column=start, softness=4.0, sparsity_threshold=0.08)


def _run_em_step(
    codebook: FisherCodebook, sample: NDArray[float32], min_variances: NDArray[np.float64], n_jobs: int | None
) -> FisherCodebook:
    def compute_sums(chunk: NDArray[float32]) -> tuple[NDArray[float32], NDArray[float32]]:
        statistics = codebook._compute_statistics(chunk, _BLOCK_SIZE)
        return statistics.soft_counts, statistics.moments

    gaussian_count, component_count = codebook.means.shape
    chunks = (sample[start : start + _ROWS_PER_TASK] for start in range(0, len(sample), _ROWS_PER_TASK))
    chunk_counts, chunk_moments = zip(*map_in_threads(compute_sums, chunks, n_jobs), strict=True)
    soft_counts = np.sum(chunk_counts, axis=0, dtype=float)[0, :gaussian_count] + 1e-6
    moments = np.sum(chunk_moments, axis=0, dtype=float)[0, :gaussian_count]
    moments = moments.reshape(gaussian_count, 2, -1)[..., :component_count]
    means = moments[:, 0] / soft_counts[:, None]
    mean_squares = moments[:, 1] / soft_counts[:, None]
    return replace(
        codebook,
        priors=(soft_counts / soft_counts.sum()).astype(float32),
        means=means.astype(float32, order="C"),
        variances=np.maximum(mean_squares - means**2, min_variances).astype(float32, order="C"),
    )


def _pad_columns(matrix: NDArray[np.floating]) -> NDArray[float32]:
    """Return an aligned copy whose rows are zero-padded to a multiple of the SIMD width."""
    padded = allocate_aligned((len(matrix), round_up_to_lanes(matrix.shape[1])))
    padded[:] = 0
    padded[:, : matrix.shape[1]] = matrix
    return padded
