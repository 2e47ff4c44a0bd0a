from dataclasses import replace

import pytest
from helpers import CHINA, FLOWER, save_image
from numpy.testing import assert_array_equal

import sipcv
from sipcv.pipelines.photos.model.photo_model import load_photo_model
from sipcv.pipelines.photos.training.augmentation import simulate_progressive_decode


@pytest.mark.parametrize("approximate", [False, True])
def test_score_and_heat_map_decode_as_the_model_specifies(tmp_path, approximate):
    model = replace(load_photo_model("classical"), approximates_jpeg=approximate)
    path = save_image(tmp_path / "photo.jpg", CHINA, quality=80, progressive=True)
    expected_pixels = sipcv.read_image(path, model.encoder.area, approximate=approximate)
    other_pixels = sipcv.read_image(path, model.encoder.area, approximate=not approximate)
    actual, expected, other = sipcv.score([path, expected_pixels, other_pixels], model=model)
    assert actual["flood"] == expected["flood"] != other["flood"]
    assert_array_equal(sipcv.heat_map(path, model=model)[0], sipcv.heat_map(expected_pixels, model=model)[0])


def test_simulate_progressive_decode_matches_read_image(tmp_path):
    path = save_image(tmp_path / "photo.jpg", FLOWER, quality=80, progressive=True)
    expected = sipcv.read_image(path, FLOWER[::3, ::3, 0].size, approximate=True)
    assert_array_equal(simulate_progressive_decode(FLOWER, 80, 2), expected)
