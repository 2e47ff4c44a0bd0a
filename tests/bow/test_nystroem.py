import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from sipcv.bow.nystroem import NystroemMap

RNG = np.random.default_rng(0)
AXES = RNG.normal(0, 0.05, (5, 70)).astype(np.float32)
LANDMARKS = RNG.normal(0, 0.4, (5, 300)).astype(np.float32)
VECTOR = RNG.normal(size=70).astype(np.float32)
WEIGHTS = RNG.normal(size=300).astype(np.float32)


def test_encode_matches_rbf_kernel_on_projected_vector():
    expected = rbf_kernel([AXES @ VECTOR], LANDMARKS.T, gamma=0.7)[0] / np.sqrt(300)
    np.testing.assert_allclose(NystroemMap(AXES, LANDMARKS, 0.7).encode(VECTOR), expected, rtol=1e-4)


def test_mean_gradient_times_vector_equals_total_change():
    feature_map = NystroemMap(AXES, LANDMARKS, 0.7)
    expected = WEIGHTS @ (feature_map.encode(VECTOR) - feature_map.encode(0 * VECTOR))
    assert feature_map.compute_mean_gradient(VECTOR, WEIGHTS) @ VECTOR == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("arguments", [(AXES[:4], LANDMARKS, 1), (AXES, LANDMARKS, 0), (AXES, LANDMARKS[:, :0], 1)])
def test_nystroem_map_with_invalid_arguments_raises_value_error(arguments):
    with pytest.raises(ValueError, match="landmarks"):
        NystroemMap(*arguments)
