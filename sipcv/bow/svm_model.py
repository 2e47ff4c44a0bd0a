"""A fitted binary SVM as NumPy arrays, so that prediction does not import scikit-learn."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.gpu import get_namespace, is_on_gpu, match_device
from sipcv._schema import register_schema
from sipcv.bow.distances import accumulate_distances
from sipcv.bow.linear_margins import compute_linear_margins

KERNELS = ("linear", "chi2", "rbf")


@register_schema("Machine", support_vectors="support")
@dataclass(frozen=True, eq=False)
class BinarySVM:
    """The decision function ``f(x) = Σ coefficients[i] · K(support_vectors[i], x) + bias``, and its calibration.

    The probability is ``sigmoid(slope · f(x) + intercept)``. A linear SVM stores its weights as a single support
    vector with coefficient 1.
    """

    kernel: str
    support_vectors: NDArray[float32]
    coefficients: NDArray[float32]
    bias: float
    gamma: float = 0.0
    slope: float = 1.0
    intercept: float = 0.0

    def __post_init__(self) -> None:
        validate_kernel(self.kernel)
        if self.support_vectors.ndim != 2 or self.coefficients.shape != self.support_vectors.shape[:1]:
            raise ValueError(
                "`support_vectors` and `coefficients` must have shapes (n, n_features) and (n,), "
                f"got {self.support_vectors.shape} and {self.coefficients.shape}"
            )
        if self.gamma < 0:
            raise ValueError(f"`gamma` must be non-negative, got {self.gamma:g}")
        if self.kernel == "chi2" and self.support_vectors.min(initial=0) < 0:
            raise ValueError(
                f"`support_vectors` must be non-negative for the chi2 kernel, got {self.support_vectors.min():g}"
            )

    @property
    def feature_count(self) -> int:
        return self.support_vectors.shape[1]

    def decision_function(self, vectors: NDArray[float32]) -> NDArray[np.float64]:
        """Return the signed margin of each row, which does not depend on the other rows."""
        if vectors.shape[1] != self.feature_count:
            raise ValueError(f"the SVM expects {self.feature_count} features, got {vectors.shape[1]}")
        xp = get_namespace(vectors)
        if self.kernel == "linear" and xp is np:
            support_vectors = _to_contiguous_rows(self.support_vectors)
            return compute_linear_margins(
                _to_contiguous_rows(vectors), support_vectors, self.coefficients, float(self.bias)
            )
        if self.kernel == "linear":
            kernel_values = xp.einsum("nd,sd->ns", vectors, match_device(self.support_vectors, vectors))
        else:
            kernel_values = xp.exp(-self.gamma * compute_distances(vectors, self._support_columns, self.kernel))
        return xp.einsum("ns,s->n", kernel_values, match_device(self.coefficients, vectors), dtype=float) + self.bias

    def predict_log_odds(self, vectors: NDArray[float32]) -> NDArray[np.float64]:
        return self.slope * self.decision_function(vectors) + self.intercept

    def predict_probability(self, vectors: NDArray[float32]) -> NDArray[np.float64]:
        return to_probabilities(self.predict_log_odds(vectors))

    def compute_gradient(self, vector: NDArray[float32]) -> NDArray[float32]:
        """Return the gradient of the log-odds at ``vector``. It is constant for the linear kernel."""
        if self.kernel == "linear":
            return self.slope * np.einsum("s,sd->d", self.coefficients, self.support_vectors)
        distances = compute_distances(vector[None], self._support_columns, self.kernel)[0]
        terms = self.coefficients * np.exp(-self.gamma * distances)
        half_distance_gradients = vector - self.support_vectors
        if self.kernel == "chi2":
            half_distance_gradients /= np.maximum(vector + self.support_vectors, 1e-12)
            half_distance_gradients -= half_distance_gradients * half_distance_gradients / 2
        return -2 * self.slope * self.gamma * np.einsum("s,sd->d", terms, half_distance_gradients)

    @cached_property
    def _support_columns(self) -> NDArray[float32]:
        return np.ascontiguousarray(self.support_vectors.T)


def _to_contiguous_rows(matrix: NDArray[np.floating]) -> NDArray[float32]:
    """Return ``matrix`` as float32 with adjacent columns. A range of the columns of such a matrix is not copied."""
    if matrix.dtype == float32 and matrix.strides[1] == matrix.itemsize:
        return cast("NDArray[float32]", matrix)
    return np.ascontiguousarray(matrix, float32)


def validate_kernel(kernel: str) -> None:
    if kernel not in KERNELS:
        raise ValueError(f"`kernel` must be one of {', '.join(KERNELS)}, got {kernel!r}")


def compute_sigmoid(log_odds: NDArray[np.float64]) -> NDArray[np.float64]:
    xp = get_namespace(log_odds)
    return xp.exp(-xp.logaddexp(0, -log_odds))


def to_probabilities(log_odds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the sigmoid of a stored model's log-odds. Raise on overflow, so that it cannot become a score."""
    if not get_namespace(log_odds).isfinite(log_odds).all():
        raise ValueError("the model is corrupt: its values overflow")
    return compute_sigmoid(log_odds)


def compute_logit(probability: float) -> float:
    """Return the inverse of `compute_sigmoid`, clipped so that it is finite at 0 and 1."""
    return math.log(max(probability, 1e-16) / max(1 - probability, 1e-16))


def compute_distances(vectors: NDArray[float32], columns: NDArray[float32], kernel: str) -> NDArray[float32]:
    """Return the χ² or squared Euclidean distance from each row of ``vectors`` to each column of ``columns``."""
    is_chi2 = kernel == "chi2"
    if is_on_gpu(vectors):
        from sipcv.bow import cuda

        return cuda.compute_distances(vectors, columns, is_chi2)
    distances = np.zeros((len(vectors), columns.shape[1]), float32)
    accumulate_distances(
        np.ascontiguousarray(vectors, float32), np.ascontiguousarray(columns, float32), is_chi2, distances
    )
    return distances
