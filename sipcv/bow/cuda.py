"""Encoders and SVM distances on the GPU. All but the distances are matrix products, written as array code."""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.cuda import compile_device_function, cuda, get_grid_stride_range
from sipcv._compute.gpu import get_gpu
from sipcv.bow.distances import compute_distance_term
from sipcv.bow.fisher_kernels import FisherTables, compute_gradients

_compute_distance_term = compile_device_function(compute_distance_term)
_compute_gradients = getattr(compute_gradients, "py_func", compute_gradients)
_MAX_SCORES_PER_BATCH = 1 << 26


def find_argmax_columns(rows: NDArray[float32], matrix: NDArray[float32]) -> NDArray[np.intp]:
    """Return the argmax of each row of ``rows @ matrix[:-1] + matrix[-1]``."""
    gpu = get_gpu()
    batch_size = _MAX_SCORES_PER_BATCH // matrix.shape[1]
    columns = gpu.xp.zeros(len(rows), np.intp)
    device_matrix = gpu.to_device(matrix)
    for start in range(0, len(rows), batch_size):
        batch = slice(start, start + batch_size)
        columns[batch] = (rows[batch] @ device_matrix[:-1] + device_matrix[-1]).argmax(axis=1)
    return columns


def compute_cluster_statistics(
    sample: NDArray[float32], centres: NDArray[float32], assignments: NDArray[np.intp]
) -> tuple[NDArray[np.float64], NDArray[np.float64], float]:
    """Return each cluster's sum of residuals, each cluster's size, and the inertia.

    The sums come from a cumulative sum, which is deterministic, unlike atomic additions.
    """
    gpu = get_gpu()
    xp = gpu.xp
    residuals = (sample - gpu.to_device(centres)[assignments]).astype(float)
    sizes = xp.bincount(assignments, minlength=len(centres))
    zero_row = xp.zeros((1, residuals.shape[1]))
    cumulative_sums = xp.concatenate([zero_row, residuals[xp.argsort(assignments)].cumsum(axis=0)])
    ends = sizes.cumsum()
    residual_sums = cumulative_sums[ends] - cumulative_sums[ends - sizes]
    return gpu.to_host(residual_sums), gpu.to_host(sizes).astype(float), float((residuals * residuals).sum())


def compute_word_histograms(words: NDArray[np.intp], ends: NDArray[np.int64], word_count: int) -> NDArray[float32]:
    """Return the normalised histogram of each segment of ``words``; segment k stops before ``ends[k]``."""
    gpu = get_gpu()
    xp = gpu.xp
    if not len(words):
        return xp.zeros((len(ends), word_count), float32)
    lengths = np.diff(ends, prepend=0)
    segment_indices = xp.searchsorted(gpu.to_device(ends), xp.arange(len(words)), side="right")
    counts = xp.bincount(segment_indices * word_count + words, minlength=len(ends) * word_count)
    counts = counts.reshape(len(ends), word_count)
    return (counts / gpu.to_device(np.maximum(lengths, 1))[:, None]).astype(float32)


def compute_fisher_vectors(
    tables: FisherTables, descriptors: NDArray[float32], ends: NDArray[np.int64]
) -> NDArray[float32]:
    """Return the Fisher vector of each segment of ``descriptors``; segment k stops before ``ends[k]``."""
    gpu = get_gpu()
    xp = gpu.xp
    lengths = np.diff(ends, prepend=0)
    max_length = int(lengths.max(initial=0))
    if not max_length:
        return xp.zeros((len(ends), 2 * tables.means.size), float32)
    gaussian_count, component_count = tables.means.shape

    projection = gpu.to_device(tables.projection)
    likelihood = gpu.to_device(tables.likelihood)
    projected = descriptors[:, tables.first_column : tables.descriptor_length] @ projection[:-1] + projection[-1]
    powers = xp.concatenate([projected, projected * projected], axis=1)
    scores = (powers @ likelihood[:-1] + likelihood[-1])[:, :gaussian_count]
    posteriors = xp.maximum(xp.exp2(scores - scores.max(axis=1, keepdims=True)) - tables.sparsity_threshold, 0)
    posteriors /= posteriors.sum(axis=1, keepdims=True)

    # Padding the segments to one length makes all their moments a single batched product.
    offsets = xp.arange(max_length)
    row_indices = xp.minimum(gpu.to_device(ends - lengths)[:, None] + offsets, len(powers) - 1)
    is_valid = offsets < gpu.to_device(lengths)[:, None]
    posteriors = posteriors[row_indices] * is_valid[..., None]
    moments = xp.matmul(posteriors.transpose(0, 2, 1), powers[row_indices])
    first_moments = moments[..., :component_count]
    second_moments = moments[..., projected.shape[1] :][..., :component_count]

    gradients = _compute_gradients(
        posteriors.sum(axis=1)[..., None],
        first_moments,
        second_moments,
        gpu.to_device(tables.means),
        gpu.to_device(tables.inverse_deviations),
    )
    vectors = xp.concatenate(gradients, axis=2)
    energy = (vectors * vectors).sum(axis=2, keepdims=True) + tables.min_energy
    return (vectors / xp.sqrt(energy * gaussian_count)).reshape(len(ends), -1)


def compute_distances(vectors: NDArray[float32], columns: NDArray[float32], is_chi2: bool) -> NDArray[float32]:
    """Return the distance from each row of ``vectors`` to each column of ``columns``."""
    gpu = get_gpu()
    distances = gpu.xp.zeros((len(vectors), columns.shape[1]), float32)
    vectors = gpu.xp.ascontiguousarray(vectors, float32)
    gpu.launch_kernel(_fill_distances, distances.size, vectors, gpu.to_device(columns), is_chi2, distances)
    return distances


@cuda.jit
def _fill_distances(
    count: int, vectors: NDArray[float32], columns: NDArray[float32], is_chi2: bool, out: NDArray[float32]
) -> None:
    for index in get_grid_stride_range(count):
        row, column = index // out.shape[1], index % out.shape[1]
        distance = float32(0)
        for feature in range(columns.shape[0]):
            distance += _compute_distance_term(vectors[row, feature], columns[feature, column], is_chi2)
        out[row, column] = distance
