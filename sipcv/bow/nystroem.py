"""An RBF kernel approximation of fixed cost: project a vector onto a few axes, and compare it with landmarks there.

A linear SVM on the similarities is a kernel SVM whose support vectors are the landmarks (Williams and Seeger 2001).
"""

from dataclasses import dataclass

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._schema import register_schema
from sipcv.bow.svm_model import compute_distances

_INTEGRATION_STEPS = 32


@register_schema("Landmarks", landmarks="points")
@dataclass(frozen=True, eq=False)
class NystroemMap:
    """A feature map with ``axes`` of shape (n_axes, n_features) and ``landmarks`` of shape (n_axes, n_landmarks)."""

    axes: NDArray[float32]
    landmarks: NDArray[float32]
    gamma: float

    def __post_init__(self) -> None:
        if self.axes.ndim != 2 or self.landmarks.ndim != 2 or len(self.axes) != len(self.landmarks):
            raise ValueError(
                "`axes` and `landmarks` must be 2-D with equal row counts, "
                f"got shapes {self.axes.shape} and {self.landmarks.shape}"
            )
        if not self.landmarks.size:
            raise ValueError(f"`landmarks` must not be empty, got shape {self.landmarks.shape}")
        if self.gamma <= 0:
            raise ValueError(f"`gamma` of the landmarks' kernel must be positive, got {self.gamma:g}")

    @property
    def output_length(self) -> int:
        """The number of landmarks."""
        return self.landmarks.shape[1]

    def encode(self, vector: NDArray[float32]) -> NDArray[float32]:
        """Return the similarity of ``vector`` to each landmark. The norm of the result is at most 1."""
        return self.compute_similarities(self._project_vector(vector)[None])[0]

    def compute_similarities(self, projected: NDArray[float32]) -> NDArray[float32]:
        """Map projected vectors of shape (n, n_axes) to similarities of shape (n, n_landmarks)."""
        distances = compute_distances(projected, self.landmarks, "rbf")
        return np.exp(-self.gamma * distances) * float32(self.output_length**-0.5)

    def compute_mean_gradient(self, vector: NDArray[float32], weights: NDArray[float32]) -> NDArray[float32]:
        """Return the mean gradient of ``weights @ encode(x)`` along the line from zero to ``vector``.

        Its dot product with ``vector`` is the total change (integrated gradients, Sundararajan et al. 2017).
        """
        fractions = (np.arange(_INTEGRATION_STEPS, dtype=float32)[:, None] + 0.5) / _INTEGRATION_STEPS
        path = fractions * self._project_vector(vector)
        terms = weights * self.compute_similarities(path)
        gradients = 2 * self.gamma * (terms @ self.landmarks.T - terms.sum(axis=1, keepdims=True) * path)
        return gradients.mean(axis=0) @ self.axes

    def _project_vector(self, vector: NDArray[float32]) -> NDArray[float32]:
        return np.einsum("ad,d->a", self.axes, vector)  # Not BLAS, which would start threads.
