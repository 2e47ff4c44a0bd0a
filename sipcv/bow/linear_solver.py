"""A linear least-squares or squared-hinge SVM, solved by dual coordinate descent (Hsieh et al. 2008).

liblinear uses the same method, but first copies the samples at four times their size, which is prohibitive for Fisher
vectors. This solver reads them in place, so cross-validation folds need no extra memory either.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv._compute.simd import LANES, broadcast_scalar, load, multiply_add, reduce_add
from sipcv.bow.svm_model import BinarySVM

_MAX_EPOCHS = 1000
_TOLERANCE = 0.01  # On the root mean square of the dual gradient, in units of the margin.


class InvariancePenalty(NamedTuple):
    """Penalises a change of the decision value under perturbations that should not affect it.

    ``perturbations[i]`` is a difference vector for sample ``sample_indices[i]``, and is ignored if that sample's cost
    is 0. ``cost`` weights the squared change.
    """

    perturbations: NDArray[float32]
    sample_indices: NDArray[np.intp]
    cost: float


@dataclass(frozen=True, kw_only=True)
class _LossTerm:
    """One sum of squared errors in the objective, with its solver state. Only the rows in ``indices`` are used."""

    vectors: NDArray[float32]
    indices: NDArray[np.intp]
    mean: NDArray[float32]
    targets: NDArray[np.float64]
    costs: NDArray[np.floating]
    squared_norms: NDArray[np.float64]
    bias_scale: float  # The square of the constant feature that represents the bias; 0 for no bias.
    hinge: bool
    duals: NDArray[np.float64]
    bias: NDArray[np.float64]  # Of shape (1,), so that the kernel can update it.

    def run_epoch(self, weights: NDArray[float32], rng: np.random.Generator) -> float:
        """Update ``weights``, ``duals`` and ``bias`` in place, and return the RMS of the dual gradient."""
        return _run_epoch(
            weights,
            self.vectors,
            rng.permutation(self.indices),
            self.mean,
            self.targets,
            self.costs,
            self.squared_norms,
            self.bias_scale,
            self.hinge,
            self.duals,
            self.bias,
        )


def fit_linear_svm(
    vectors: NDArray[float32],
    targets: NDArray[np.float64],
    costs: NDArray[np.floating],
    hinge: bool = True,
    invariance: InvariancePenalty | None = None,
) -> BinarySVM:
    """Minimise ``variance · |w|²/2 + Σ cost · error²``.

    ``variance`` is the total variance of the samples, which makes the costs independent of the feature scale.

    Parameters
    ----------
    vectors : float32 array of shape (n_samples, n_features)
    targets : array of shape (n_samples,)
    costs : array of shape (n_samples,)
        Samples whose cost is 0 are excluded.
    hinge : bool, default=True
        If true, a decision value beyond its signed target has no loss. Otherwise the loss is least squares.
    invariance : InvariancePenalty, optional
        An additional term of the objective.
    """
    indices = np.flatnonzero(costs > 0)
    # Centred samples are nearly orthogonal, so the descent converges in few epochs.
    mean = np.einsum("n,nd->d", (costs / costs.sum()).astype(float32), vectors)
    squared_norms = _compute_squared_norms(vectors, indices, mean)
    variance = np.average(squared_norms[indices], weights=costs[indices]) or 1.0
    data_term = _LossTerm(
        vectors=vectors,
        indices=indices,
        mean=mean,
        targets=targets,
        costs=costs / variance,
        squared_norms=squared_norms,
        bias_scale=variance,
        hinge=hinge,
        duals=np.zeros(len(costs)),
        bias=np.array([np.average(targets[indices], weights=costs[indices])]),
    )
    terms = [data_term]
    if invariance and (costs[invariance.sample_indices] > 0).any():
        terms.insert(0, _make_invariance_term(invariance, costs, variance))

    weights = np.zeros_like(mean)
    rng = np.random.default_rng(0)
    for _ in range(_MAX_EPOCHS):
        gradient_norms = [term.run_epoch(weights, rng) for term in terms]
        if max(gradient_norms) < _TOLERANCE:
            break
    bias = data_term.bias[0] - np.einsum("d,d", weights, mean, dtype=float)
    return BinarySVM("linear", weights[None], np.ones(1, float32), float(bias))


def _make_invariance_term(invariance: InvariancePenalty, costs: NDArray[np.floating], variance: float) -> _LossTerm:
    """Return a least-squares term, without centring or bias, that maps each perturbation to zero."""
    count = len(invariance.sample_indices)
    indices = np.flatnonzero(costs[invariance.sample_indices] > 0)
    origin = np.zeros(invariance.perturbations.shape[1], float32)
    return _LossTerm(
        vectors=invariance.perturbations,
        indices=indices,
        mean=origin,
        targets=np.zeros(count),
        costs=np.full(count, invariance.cost / variance, float),
        squared_norms=_compute_squared_norms(invariance.perturbations, indices, origin),
        bias_scale=0.0,
        hinge=False,
        duals=np.zeros(count),
        bias=np.zeros(1),
    )


@compile_inline
def _compute_centred_dot(vector: NDArray[float32], mean: NDArray[float32], weights: NDArray[float32]) -> float:
    """Return ``(vector - mean) @ weights``."""
    simd_length = len(vector) // LANES * LANES
    lane_sums = broadcast_scalar(0)
    for index in range(0, simd_length, LANES):
        lane_sums = multiply_add(load(vector, index) - load(mean, index), load(weights, index), lane_sums)
    result = np.float64(reduce_add(lane_sums))
    for index in range(simd_length, len(vector)):
        result += (vector[index] - mean[index]) * weights[index]
    return result


@compile_kernel
def _compute_squared_norms(
    vectors: NDArray[float32], indices: NDArray[np.intp], mean: NDArray[float32]
) -> NDArray[np.float64]:
    """Return ``|vector - mean|²`` for the rows in ``indices``, and 0 for the other rows."""
    squared_norms = np.zeros(len(vectors))
    for row in indices:
        squared_norms[row] = _compute_centred_dot(vectors[row], mean, vectors[row] - mean)
    return squared_norms


@compile_kernel
def _run_epoch(
    weights: NDArray[float32],
    vectors: NDArray[float32],
    order: NDArray[np.intp],
    mean: NDArray[float32],
    targets: NDArray[np.float64],
    costs: NDArray[np.floating],
    squared_norms: NDArray[np.float64],
    bias_scale: float,
    hinge: bool,
    duals: NDArray[np.float64],
    bias: NDArray[np.float64],
) -> float:
    squared_gradient_sum = 0.0
    for row in order:
        vector = vectors[row]
        diagonal = 0.5 / costs[row]  # D_ii in Hsieh et al.
        curvature = squared_norms[row] + bias_scale + diagonal
        residual = targets[row] - _compute_centred_dot(vector, mean, weights) - bias[0]
        step = (residual - diagonal * duals[row]) / curvature
        if hinge and (duals[row] + step) * targets[row] < 0:
            step = -duals[row]
        if step != 0:
            duals[row] += step
            bias[0] += step * bias_scale
            squared_gradient_sum += (step * curvature) ** 2
            step_float32 = float32(step)
            for feature in range(len(vector)):
                weights[feature] += step_float32 * (vector[feature] - mean[feature])
    return (squared_gradient_sum / len(order)) ** 0.5
