"""Intersections of segments with each other and with pixels."""

import numpy as np
import shapely
from helpers import run_python

from sipcv.pipelines.passability.roads.intersections import find_intersections, trace_pixel_runs

CALL_KERNELS = """
import sys
import numpy as np
from sipcv.pipelines.passability.roads.intersections import find_intersections, trace_pixel_runs
find_intersections(np.eye(4), None)
trace_pixel_runs(np.ones((2, 2), np.uint8), np.eye(2), np.arange(2.0), np.array([0, 2]))
print("numba.np.arrayobj" in sys.modules)
"""


def test_pairs_equal_shapely_if_they_outnumber_segments():
    segments, other_segments = np.random.default_rng(0).uniform(0, 100, (2, 60, 4))
    lines = shapely.linestrings(segments.reshape(-1, 2, 2))
    other_lines = shapely.linestrings(other_segments.reshape(-1, 2, 2))
    expected_pairs = np.argwhere(shapely.intersects(lines[:, None], other_lines))
    pairs, _ = find_intersections(segments, other_segments)
    assert len(pairs) > len(segments)
    assert sorted(pairs.tolist()) == expected_pairs.tolist()


def test_all_runs_are_returned_if_they_outnumber_vertices():
    codes = np.array([[1, 0, 2, 2, 0, 1, 0, 3]], np.uint8)
    vertices = np.array([[0, 0.5], [8, 0.5]])
    runs = trace_pixel_runs(codes, vertices, np.array([0.0, 80.0]), np.array([0, 2]))
    np.testing.assert_allclose(runs, [[0, 0, 10, 1], [0, 20, 40, 2], [0, 50, 60, 1], [0, 70, 80, 3]])


def test_cached_kernels_import_no_array_implementations():
    find_intersections(np.eye(4), None)
    trace_pixel_runs(np.ones((2, 2), np.uint8), np.eye(2), np.arange(2.0), np.array([0, 2]))
    assert run_python(CALL_KERNELS).split() == ["False"]
