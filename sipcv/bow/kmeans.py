"""Visual words: nearest-centre search, Lloyd's k-means, and word histograms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.gpu import is_on_gpu, match_device, to_host
from sipcv._compute.jit import compile_kernel
from sipcv._compute.matmul import ROW_BLOCK_SIZE, apply_affine
from sipcv._compute.simd import (
    LANES,
    allocate_aligned,
    count_trailing_zeros,
    load,
    maximum,
    reduce_max,
    round_up_to_lanes,
    to_bitmask,
)
from sipcv._compute.threads import map_in_threads
from sipcv._schema import register_schema

_BLOCK_SIZE = 2 * ROW_BLOCK_SIZE
_ROWS_PER_TASK = 8192
_INITIALISATION_ROWS_PER_WORD = 20
_MAX_ITERATIONS = 30
_TOLERANCE = 0.001  # k-means stops when an iteration reduces the inertia by less than this fraction.


@register_schema("Words")
@dataclass(frozen=True, eq=False)
class KMeansCodebook:
    """A vocabulary of k-means ``centres``, of shape (n_words, n_features)."""

    centres: NDArray[float32]

    def __post_init__(self) -> None:
        if self.centres.ndim != 2 or self.centres.size == 0:
            raise ValueError(
                f"`centres` must be a non-empty array of shape (n_words, n_features), got shape {self.centres.shape}"
            )

    @property
    def descriptor_length(self) -> int:
        """The required number of columns of the descriptors."""
        return self.centres.shape[1]

    @property
    def output_length(self) -> int:
        """The length of a histogram."""
        return len(self.centres)

    @cached_property
    def _mean(self) -> NDArray[float32]:
        return self.centres.mean(axis=0, dtype=float32)

    @cached_property
    def _score_matrix(self) -> NDArray[float32]:
        """The affine map to ``(x - m)·(c - m) - |c - m|²/2``, which the nearest centre c maximises.

        Subtracting the mean m of the centres preserves precision.
        """
        word_count, feature_count = self.centres.shape
        centred = self.centres - self._mean
        matrix = allocate_aligned((feature_count + 1, round_up_to_lanes(word_count)))
        matrix[:-1] = 0
        matrix[-1] = -np.inf  # A padding column is never the maximum.
        matrix[:-1, :word_count] = centred.T
        matrix[-1, :word_count] = -0.5 * np.square(centred).sum(axis=1)
        return matrix

    def assign_words(self, descriptors: NDArray[float32], n_jobs: int | None = 1) -> NDArray[np.intp]:
        """Return the index of each descriptor's nearest word."""
        if descriptors.shape[1] != self.descriptor_length:
            raise ValueError(f"`descriptors` must have {self.descriptor_length} columns, got {descriptors.shape[1]}")
        if is_on_gpu(descriptors):
            from sipcv.bow import cuda

            return cuda.find_argmax_columns(descriptors - match_device(self._mean, descriptors), self._score_matrix)
        words = np.empty(len(descriptors), np.intp)

        def assign_chunk(start: int) -> None:
            chunk = slice(start, start + _ROWS_PER_TASK)
            _find_argmax_columns(descriptors[chunk] - self._mean, self._score_matrix, words[chunk])

        list(map_in_threads(assign_chunk, range(0, len(descriptors), _ROWS_PER_TASK), n_jobs))
        return words

    def encode(self, descriptors: NDArray[float32]) -> NDArray[float32]:
        """Return the fraction of the descriptors that is assigned to each word."""
        counts = np.bincount(self.assign_words(descriptors), minlength=self.output_length)
        return (counts / max(len(descriptors), 1)).astype(float32)

    def encode_batch(self, descriptors: NDArray[float32], ends: NDArray[np.int64]) -> NDArray[float32]:
        """Return the histogram of each segment of ``descriptors``; segment k stops before ``ends[k]``."""
        if is_on_gpu(descriptors):
            from sipcv.bow.cuda import compute_word_histograms

            return compute_word_histograms(self.assign_words(descriptors), ends, self.output_length)
        return np.array([self.encode(segment) for segment in np.split(descriptors, ends[:-1])])

    def compute_contributions(self, descriptors: NDArray[float32], weights: NDArray[float32]) -> NDArray[float32]:
        """Return each descriptor's term of ``weights @ encode(descriptors)``."""
        return weights[self.assign_words(descriptors)] / float32(max(len(descriptors), 1))


def fit_kmeans_codebook(sample: NDArray[float32], word_count: int, seed: int, n_jobs: int | None = 1) -> KMeansCodebook:
    """Run k-means, initialised by k-means++ on a subsample. The result does not depend on ``n_jobs``."""
    if len(sample) < word_count:
        raise ValueError(f"{word_count} words require at least {word_count} descriptors, got n_samples = {len(sample)}")
    compute_cluster_statistics = _compute_cluster_statistics
    if is_on_gpu(sample):
        from sipcv.bow.cuda import compute_cluster_statistics

    subsample_size = min(len(sample), _INITIALISATION_ROWS_PER_WORD * word_count)
    indices = np.random.default_rng(seed).choice(len(sample), subsample_size, replace=False)
    subsample = to_host(sample[match_device(indices, sample)])

    codebook = KMeansCodebook(select_initial_centres(subsample, word_count, seed))
    previous_inertia = np.inf
    for _ in range(_MAX_ITERATIONS):
        assignments = codebook.assign_words(sample, n_jobs)
        residual_sums, sizes, inertia = compute_cluster_statistics(sample, codebook.centres, assignments)
        centres = codebook.centres + residual_sums / np.maximum(sizes, 1)[:, None]
        codebook = KMeansCodebook(centres.astype(float32))
        if inertia >= previous_inertia * (1 - _TOLERANCE):
            break
        previous_inertia = inertia
    return codebook


def select_initial_centres(sample: NDArray[float32], word_count: int, seed: int) -> NDArray[float32]:
    """Select rows of ``sample`` by greedy k-means++, with the random draws of `sklearn.cluster.kmeans_plusplus`.

    That function converts the whole sample to float64 for each centre, which costs more than the k-means iterations.
    """
    rng = np.random.RandomState(seed)
    candidate_count = 2 + int(np.log(word_count))
    centred = sample - sample.mean(axis=0)  # Preserves the precision of the expanded squared distance.
    squared_norms = np.einsum("nk,nk->n", centred, centred)
    scaled_columns = np.ascontiguousarray(-2 * centred.T)
    nearest_distances = np.full(len(sample), np.inf, float32)
    candidates = np.array([rng.uniform() * len(sample)], np.intp)
    indices = []
    for _ in range(word_count):
        distances = centred[candidates] @ scaled_columns
        distances += squared_norms
        distances += squared_norms[candidates, None]
        np.minimum(distances, nearest_distances, out=distances)
        best_index = distances.sum(axis=1).argmin()
        indices.append(candidates[best_index])
        nearest_distances = np.maximum(distances[best_index], 0)
        cumulative_distances = nearest_distances.cumsum(dtype=float)
        draws = rng.uniform(size=candidate_count) * cumulative_distances[-1]
        candidates = cumulative_distances[:-1].searchsorted(draws)
    return sample[indices]


@compile_kernel
def _find_argmax_columns(rows: NDArray[float32], matrix: NDArray[float32], out: NDArray[np.intp]) -> None:
    """Write the argmax of each row of ``rows @ matrix[:-1] + matrix[-1]`` to ``out``."""
    width = matrix.shape[1]
    scores = np.empty((_BLOCK_SIZE, width), float32)
    for start in range(0, len(rows), _BLOCK_SIZE):
        row_count = min(_BLOCK_SIZE, len(rows) - start)
        apply_affine(rows, start, row_count, 0, matrix, scores)
        for row in range(row_count):
            lane_maxima = load(scores, row * width)
            for column in range(LANES, width, LANES):
                lane_maxima = maximum(load(scores, row * width + column), lane_maxima)
            max_score = reduce_max(lane_maxima)
            argmax = 0
            for column in range(width - LANES, -1, -LANES):
                bitmask = np.intp(to_bitmask(load(scores, row * width + column) >= max_score))
                argmax = column + count_trailing_zeros(bitmask) if bitmask else argmax
            out[start + row] = argmax


@compile_kernel
def _compute_cluster_statistics(
    sample: NDArray[float32], centres: NDArray[float32], assignments: NDArray[np.intp]
) -> tuple[NDArray[np.float64], NDArray[np.float64], float]:
    """Return each cluster's sum of residuals, each cluster's size, and the inertia."""
    residual_sums = np.zeros(centres.shape)
    sizes = np.zeros(len(centres))
    feature_inertias = np.zeros(sample.shape[1])
    for row in range(len(sample)):
        word = np.uintp(assignments[row])
        sizes[word] += 1
        for feature in range(sample.shape[1]):
            residual = np.float64(sample[row, feature] - centres[word, feature])
            residual_sums[word, feature] += residual
            feature_inertias[feature] += residual * residual
    inertia = 0.0
    for feature_inertia in feature_inertias:
        inertia += feature_inertia
    return residual_sums, sizes, inertia
