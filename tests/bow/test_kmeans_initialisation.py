import numpy as np
import pytest
from sklearn.cluster import kmeans_plusplus

from sipcv.bow.kmeans import select_initial_centres


@pytest.mark.parametrize(("word_count", "seed"), [(1, 0), (5, 1), (20, 2)])
def test_initial_centres_equal_those_of_scikit_learn(word_count, seed):
    sample = np.random.default_rng(seed).normal(1000, 1, (400, 16)).astype(np.float32)
    expected, _ = kmeans_plusplus(sample, word_count, random_state=seed)
    np.testing.assert_array_equal(select_initial_centres(sample, word_count, seed), expected, strict=True)


def test_initial_centres_cover_sample_with_fewer_distinct_rows_than_words():
    sample = np.eye(3, dtype=np.float32).repeat(4, axis=0)
    centres = select_initial_centres(sample, 8, 0)
    assert centres.shape == (8, 3)
    assert len(np.unique(centres, axis=0)) == 3
