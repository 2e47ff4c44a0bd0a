import cv2
import numpy as np
import pytest

from sipcv.retrieval.verification import clip_to_unit_square

SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)


def test_nearly_coincident_polygon_keeps_its_area():
    corners = [[0.999955893, 0.998488188], [5.24336589e-4, 0.999667048], [-1.17288955e-7, 1.2542702e-3]]
    polygon = np.array([*corners, [0.999431431, 7.54518405e-5]], np.float32)
    assert cv2.contourArea(clip_to_unit_square(polygon)) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("polygon", "expected_area"), [(SQUARE, 1), (3 * SQUARE - 1, 1), (SQUARE[::-1] + 0.5, 0.25)])
def test_clipped_polygon_has_expected_area(polygon, expected_area):
    assert cv2.contourArea(clip_to_unit_square(polygon)) == pytest.approx(expected_area)


def test_disjoint_polygon_has_no_vertices():
    assert clip_to_unit_square(SQUARE + 2).shape == (0, 2)
