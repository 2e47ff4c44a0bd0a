import numpy as np
import pytest
from helpers import make_texture

from sipcv import Passability

ROAD_X = 100
RIVER_X = 300


def make_photo(seed):
    """Return green land with a near-white road 70 pixels wide, and a river."""
    rgb = np.dstack([make_texture(seed, 300, 400)] * 3) * (0.6, 0.75, 0.5) + 15
    noise = np.random.default_rng(seed).normal(0, 2, (300, 70, 3))
    rgb[:, ROAD_X - 35 : ROAD_X + 35] = noise + 230
    rgb[:, RIVER_X - 35 : RIVER_X + 35] = noise + np.array([140, 120, 85])
    return rgb.astype(np.uint8)


def make_cases(image, x):
    return [(image, [(x, y), (x, y + 60)]) for y in range(40, 200, 20)]


def fit_estimator(image, method="route", **options):
    cases = make_cases(image, ROAD_X) + make_cases(image, RIVER_X)
    return Passability(method, **options).fit(cases, [1] * 8 + [0] * 8)


@pytest.mark.parametrize("method", ["route", "join"])
def test_white_pavement_is_passable_and_wider_white_area_is_cloud(method):
    estimator = fit_estimator(make_photo(0), method)
    image = make_photo(1)
    clouded_image = image.copy()
    clouded_image[:, :200] = 240

    assert set(estimator.judge(make_cases(image, ROAD_X)).verdict) == {"passable"}
    clouded = estimator.judge(make_cases(clouded_image, ROAD_X))
    assert set(clouded.verdict) == {"unknown"}
    assert "cloud" in clouded.reason[0]


def test_white_areas_over_both_classes_remain_cloud():
    image = make_photo(0)
    image[:, ROAD_X - 35 : ROAD_X + 35] = 110
    image[:70, ROAD_X - 35 : ROAD_X + 35] = 240
    image[:70, RIVER_X - 35 : RIVER_X + 35] = 240

    estimator = fit_estimator(image)

    assert estimator.model_.imagery.min_cloud_size is None
    assert estimator.predict(make_cases(image, ROAD_X)[:1]).tolist() == [0]


@pytest.mark.parametrize(("resolution", "expected_size"), [(0.1, 96), (10, None)])
def test_white_areas_are_pavement_only_at_fine_resolution(resolution, expected_size):
    image = make_photo(0)
    image[100:, ROAD_X - 35 : ROAD_X + 35] = 110

    estimator = fit_estimator(image, resolution=resolution, patch=64)

    assert estimator.model_.imagery.min_cloud_size == expected_size
