import numpy as np
import pytest
from helpers import CHINA, DATA_DIRECTORY, FLOWER, GREY, make_scene, requires_data, save_image
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import sipcv
from benchmarks.accuracy.screens import SCREEN_LAYOUTS, render_screenshot
from sipcv._types import BoundingBox
from sipcv.features.border_detection import find_content_box


def compute_iou(box1, box2):
    intersection = BoundingBox(
        left=max(box1.left, box2.left),
        top=max(box1.top, box2.top),
        right=min(box1.right, box2.right),
        bottom=min(box1.bottom, box2.bottom),
    )
    return intersection.area / (box1.area + box2.area - intersection.area)


@pytest.mark.parametrize("dark", [False, True])
@pytest.mark.parametrize("layout", SCREEN_LAYOUTS)
def test_find_content_box_in_screenshot_locates_photo(layout, dark):
    screenshot, photo_box = render_screenshot(CHINA[150:], layout, dark)
    top, bottom, left, right = np.divide(photo_box, 4)
    expected = BoundingBox(left=left, top=top, right=right, bottom=bottom)
    min_iou = 0.7 if layout == "chat" else 0.9  # A chat caption is on one side only, so the box may include it.
    assert compute_iou(find_content_box(np.asarray(screenshot.reduce(4))), expected) > min_iou


@given(st.integers(0, 255), st.integers(8, 150), st.integers(8, 150), st.integers(0, 40), st.booleans())
def test_find_content_box_with_uniform_bars_is_exact(intensity, top_margin, bottom_margin, side_margin, transpose):
    content = (intensity + np.random.default_rng(0).integers(60, 196, (90, 120))).astype(np.uint8)
    image = np.pad(content, [(top_margin, bottom_margin), (side_margin, side_margin)], constant_values=intensity)
    expected = BoundingBox(left=side_margin, top=top_margin, right=side_margin + 120, bottom=top_margin + 90)
    if transpose:
        image = image.T.copy()
        expected = expected.transpose_axes()
    assert find_content_box(image) == expected


def test_find_content_box_without_border_returns_full_image():
    illumination = ndimage.gaussian_filter1d(1.0 * (abs(np.arange(len(CHINA)) - 280) < 50), 25)
    night = (CHINA * illumination[:, None, None]).astype(np.uint8)
    white_sky = CHINA.copy()
    white_sky[:200] = 255
    for image in (CHINA, FLOWER, GREY, white_sky, night, np.full((99, 99), 7, np.uint8)):
        assert find_content_box(image) == BoundingBox(left=0, top=0, right=image.shape[1], bottom=image.shape[0])


def test_find_content_box_in_collage_contains_all_photos():
    collage = np.full((330, 220, 3), 255, np.uint8)
    collage[30:150, 30:190] = make_scene(0)
    collage[180:300, 30:190] = make_scene(1) // 2
    assert find_content_box(collage) == BoundingBox(left=30, top=30, right=190, bottom=300)


def test_score_and_heat_map_of_screenshot_match_its_photo(tmp_path):
    photos = [make_scene(seed, seed % 2, 300, 400) for seed in range(4)]
    screenshots = [np.pad(photo, [(900, 900), (0, 0), (0, 0)], constant_values=255) for photo in photos]
    paths = [save_image(tmp_path / f"{index}.png", screenshot) for index, screenshot in enumerate(screenshots)]
    rows = sipcv.score([*photos, *paths])
    assert [row["group"] for row in rows] == [1, 2, 3, 4] * 2
    assert [row["flood"] for row in rows[4:]] == pytest.approx([row["flood"] for row in rows[:4]], abs=0.05)
    heat_map = sipcv.heat_map(screenshots[1])[0]
    assert heat_map.shape[0] / heat_map.shape[1] == pytest.approx(2100 / 400, rel=0.02)
    assert heat_map[len(heat_map) // 2].any()
    assert not heat_map[: len(heat_map) * 2 // 5].any()


@requires_data
def test_score_of_real_photos_ignores_borders():
    rows = sipcv.score(DATA_DIRECTORY / "cases" / "borders")
    for original, letterboxed in zip(rows[::2], rows[1::2], strict=True):
        assert letterboxed["flood"] == pytest.approx(original["flood"], abs=0.15)
        assert letterboxed["group"] == original["group"]
    assert len({row["group"] for row in sipcv.score(DATA_DIRECTORY / "cases" / "screenshots")}) == 8
