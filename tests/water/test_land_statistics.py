"""Local statistics of land, compared with NumPy's statistics of the same samples."""

import numpy as np
from numpy.testing import assert_allclose

from sipcv.water.land_statistics import LandStatistics, estimate_land_statistics

PRIOR = LandStatistics(0.12, 0.03)


def test_land_statistics_are_local_and_exclude_other_samples():
    rng = np.random.default_rng(0)
    samples = np.hstack([rng.normal(0.1, 0.02, (99, 100)), rng.normal(0.2, 0.05, (99, 101))]).astype(np.float32)
    is_land = rng.random(samples.shape) < 0.8
    samples[~is_land] = np.nan
    statistics = estimate_land_statistics(samples, is_land, PRIOR)
    assert statistics.mean.shape == (25, 51)
    for cell_column, region in ((10, samples[:, :100]), (40, samples[:, 100:])):
        assert_allclose(statistics.mean[12, cell_column], np.nanmean(region), rtol=0.03)
        assert_allclose(statistics.deviation[12, cell_column], np.nanstd(region), rtol=0.1)


def test_land_statistics_fall_back_to_window_and_then_to_prior():
    samples = np.full((100, 200), 0.2, np.float32)
    is_land = np.zeros(samples.shape, bool)
    statistics = estimate_land_statistics(samples, is_land, PRIOR)
    assert_allclose(statistics.mean, PRIOR.mean, rtol=1e-3)
    assert_allclose(statistics.deviation, PRIOR.deviation, rtol=1e-3)
    is_land[:, :50] = True
    assert_allclose(estimate_land_statistics(samples, is_land, PRIOR).mean[:, -1], 0.2, rtol=0.01)
