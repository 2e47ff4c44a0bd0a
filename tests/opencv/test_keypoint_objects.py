"""Conversion of keypoint arrays to `cv2.KeyPoint` objects."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sipcv.features.keypoints import KEYPOINT
from sipcv.opencv import keypoint_objects


@pytest.mark.parametrize("count", [0, 1, 20_000])
@pytest.mark.parametrize("uses_constructor", [False, True])
def test_to_opencv_keypoints_preserves_every_field(count, uses_constructor, monkeypatch):
    if uses_constructor:
        monkeypatch.setattr(keypoint_objects, "_has_record_layout", lambda: False)
    random_fields = np.random.default_rng(0).uniform(-1000, 1000, (7, 2 * count))
    points = np.rec.fromarrays(random_fields, KEYPOINT)[::2]
    keypoints = keypoint_objects.to_opencv_keypoints(points)
    fields = [(*point.pt, point.size, point.angle, point.response, point.octave, point.class_id) for point in keypoints]
    assert fields == points.tolist()
    if count:
        assert_array_equal(cv2.KeyPoint_convert(keypoints), np.column_stack([points["x"], points["y"]]))


def test_to_opencv_keypoints_with_different_object_layout_uses_constructor(monkeypatch):
    class OtherKeyPoint:
        __slots__ = ("fields", "padding1", "padding2", "padding3")

        def __init__(self, *fields):
            self.fields = fields

    has_record_layout = keypoint_objects._has_record_layout
    monkeypatch.setattr(keypoint_objects, "_has_record_layout", has_record_layout.__wrapped__)
    monkeypatch.setattr(cv2, "KeyPoint", OtherKeyPoint)
    (keypoint,) = keypoint_objects.to_opencv_keypoints(np.ones(1, KEYPOINT))
    assert keypoint.fields == (1,) * 7
