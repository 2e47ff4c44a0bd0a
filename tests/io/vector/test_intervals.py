"""The text format of intervals along routes."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from sipcv.io.vector.intervals import RouteIntervals, format_intervals, parse_intervals

METRES = st.floats(0, 1e7).map(abs)


def test_format_intervals_returns_one_cell_per_route():
    intervals = RouteIntervals(np.array([0, 0, 2]), np.array([12.5, 300, 0]), np.array([80, 310.24, 1]))
    assert format_intervals(intervals, 3) == ["12.5..80.0 300.0..310.2", None, "0.0..1.0"]


@given(st.lists(st.tuples(st.integers(0, 2), METRES, METRES)))
@example([(0, 0.15, 0.45)])  # np.round and string formatting disagree on these.
def test_round_endpoints_equals_text_round_trip(records):
    route_indices, starts, ends = np.array(sorted(records), float).reshape(-1, 3).T
    intervals = RouteIntervals(route_indices.astype(np.intp), starts, ends)
    route_mask = np.array([True, False, True])
    expected = parse_intervals(format_intervals(intervals, 3), route_mask)
    actual = intervals.select_routes(route_mask).round_endpoints()
    assert_array_equal(actual.route_indices, expected.route_indices)
    assert_array_equal(actual.start, expected.start)
    assert_array_equal(actual.end, expected.end)
