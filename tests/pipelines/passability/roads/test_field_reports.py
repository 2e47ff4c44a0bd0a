"""Fusion of field reports with an overlay. Coordinates are metres east and north of `ORIGIN`."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from sipcv.io.crs import LON_LAT, compute_metres_per_degree
from sipcv.io.provenance import DataSource
from sipcv.io.vector.layer import Layer, to_columns, to_rows
from sipcv.io.vector.routes import Routes
from sipcv.pipelines.passability.roads.evidence import BLOCKED, PASSABLE, UNKNOWN, Observation, Overlay
from sipcv.pipelines.passability.roads.field_reports import apply_reports
from sipcv.pipelines.passability.roads.linear_referencing import Intervals, Roads
from sipcv.pipelines.passability.roads.report_reading import read_reports

ORIGIN = np.array([-0.4, 39.5])
IMAGE_TIME = datetime(2024, 11, 5, 10, 30, tzinfo=UTC)
BEFORE, AFTER, LATER = "2024-11-02", "2024-11-07", "2024-11-09"
MAIN_ROAD = ([(0, 0), (3000, 0)], {"id": "way/11", "name": "Main Street"})


def to_lon_lat(points):
    return ORIGIN + np.array(points) / compute_metres_per_degree(ORIGIN[1])


def make_report(status, time=None, at=None, **columns):
    longitude, latitude = to_lon_lat(at) if at else (None, None)
    return {"status": status, "time": time, "lon": longitude, "lat": latitude} | columns


def make_photo(score, time, at):
    return make_report("ok", time, at, file="a.jpg", flood=score, error="")


class Fused:
    """The result for roads that an image shows dry, except for ``intervals``: (line, start, end, verdict)."""

    def __init__(self, *tables, features=(MAIN_ROAD,), intervals=(), image_time=IMAGE_TIME):
        lines = [shapely.linestrings(to_lon_lat(points)) for points, _ in features]
        geometries = np.array([shapely.multilinestrings(line) if np.ndim(line) else line for line in lines])
        layer = Layer(geometries, LON_LAT, to_columns([properties for _, properties in features]))
        self.roads = Roads(Routes.from_layer(layer, Path("roads")))
        source = DataSource("water.tif", time=image_time)
        overlay = Overlay.from_observation(self.roads, Observation(PASSABLE, source))
        for line, start, end, verdict in intervals:
            offset = self.roads.lines.start[[line]]
            interval = Intervals(np.array([line]), offset + start, offset + end)
            overlay = overlay.overwrite_intervals(interval, np.array([0]), [Observation(verdict, source)])
        self.overlay, layers = apply_reports(self.roads, overlay, read_reports(tables))
        self.reports = to_rows(layers["reports"].columns)
        self.conflicts = to_rows(layers["conflicts"].columns)

    def get_intervals(self, verdict=BLOCKED):
        line, start, end = self.overlay.select_intervals(verdict)
        offsets = self.roads.lines.start[line]
        return list(zip(line.tolist(), np.rint(start - offsets).tolist(), np.rint(end - offsets).tolist(), strict=True))

    def get_lines(self, verdict=BLOCKED):
        return sorted({line for line, _, _ in self.get_intervals(verdict)})

    def get_observation(self, metres):
        row = self.overlay.intervals.find_containing(np.array([metres]))[0]
        return self.overlay.observations[self.overlay.observation_indices[row]]


@pytest.mark.parametrize(
    ("image_verdict", "image_time", "events", "expected"),
    [
        (PASSABLE, IMAGE_TIME, [("flooded", AFTER)], BLOCKED),
        (PASSABLE, IMAGE_TIME, [("flooded", BEFORE)], PASSABLE),
        (PASSABLE, IMAGE_TIME, [("flooded", "2024-11-05")], BLOCKED),
        (PASSABLE, IMAGE_TIME, [("flooded", None)], BLOCKED),
        (PASSABLE, None, [("flooded", BEFORE)], BLOCKED),
        (UNKNOWN, IMAGE_TIME, [("flooded", BEFORE)], BLOCKED),
        (PASSABLE, IMAGE_TIME, [("closed", BEFORE)], BLOCKED),
        (PASSABLE, IMAGE_TIME, [("4x4 only", BEFORE)], UNKNOWN),
        (BLOCKED, IMAGE_TIME, [("4x4 only", AFTER)], BLOCKED),
        (BLOCKED, IMAGE_TIME, [("dry", AFTER)], BLOCKED),
        (BLOCKED, IMAGE_TIME, [("open", AFTER)], PASSABLE),
        (UNKNOWN, IMAGE_TIME, [("open", AFTER)], PASSABLE),
        (BLOCKED, None, [("open", BEFORE)], PASSABLE),
        (BLOCKED, IMAGE_TIME, [("open", BEFORE)], BLOCKED),
        (UNKNOWN, IMAGE_TIME, [("open", BEFORE)], UNKNOWN),
        (BLOCKED, IMAGE_TIME, [("open", "2024-11-05")], BLOCKED),
        (BLOCKED, IMAGE_TIME, [("open", "2024-11-05 11:00")], BLOCKED),
        (BLOCKED, IMAGE_TIME, [("open", "2024-11-05 11:00Z")], PASSABLE),
        (BLOCKED, None, [("open", None)], BLOCKED),
        (BLOCKED, None, [("open", "2124-11-05")], BLOCKED),
        (PASSABLE, None, [("open", LATER), ("closed", AFTER)], PASSABLE),
        (PASSABLE, None, [("closed", LATER), ("open", AFTER)], BLOCKED),
        (PASSABLE, None, [("closed", AFTER), ("open", AFTER)], BLOCKED),
        (PASSABLE, None, [("closed", None), ("open", LATER)], BLOCKED),
        (BLOCKED, IMAGE_TIME, [("closed", "2024-11-01"), ("open", BEFORE)], BLOCKED),
        (BLOCKED, IMAGE_TIME, [("open", AFTER), ("unsure", LATER)], UNKNOWN),
    ],
)
@pytest.mark.parametrize("location", [{"at": (1000, 5)}, {"road_id": 11}], ids=["position", "id"])
def test_certainly_later_evidence_decides(image_verdict, image_time, events, expected, location):
    reports = [make_report(status, time, **location) for status, time in events]
    fused = Fused(reports, intervals=[(0, 900, 1100, image_verdict)], image_time=image_time)
    assert fused.get_observation(1000).verdict == expected


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["open", "closed"]), st.integers(6, 9)), min_size=1, max_size=6))
def test_last_report_decides_in_any_row_order(events):
    reports = [make_report(status, f"2024-11-0{day}", (1000, 0)) for status, day in events]
    last_status, last_day = max(events, key=lambda event: (event[1], event[0] == "closed"))
    observation = Fused(reports, intervals=[(0, 900, 1100, BLOCKED)]).get_observation(1000)
    assert observation.verdict == {"open": PASSABLE, "closed": BLOCKED}[last_status]
    assert observation.source.time == datetime(2024, 11, last_day)


def test_opening_at_point_clears_only_nearby_part_of_its_interval():
    floods = [(0, 100, 200, BLOCKED), (0, 260, 300, BLOCKED), (0, 1000, 2000, BLOCKED)]
    fused = Fused([make_report("open", AFTER, (150, 0)), make_report("open", AFTER, (1100, 0))], intervals=floods)
    assert fused.get_intervals() == [(0, 260, 300), (0, 1400, 2000)]


def test_opening_at_point_lifts_only_nearby_closures():
    reports = [make_report("closed", AFTER, (x, 0)) for x in (1000, 1150)] + [make_report("open", LATER, (1020, 8))]
    assert Fused(reports, intervals=[(0, 900, 1200, BLOCKED)]).get_intervals() == [(0, 1135, 1165)]


def test_opening_at_point_leaves_rest_of_closed_road_closed():
    reports = [make_report("closed", AFTER, road="w11"), make_report("open", LATER, (1000, 0))]
    assert Fused(reports).get_intervals() == [(0, 0, 985), (0, 1015, 3000)]


def test_closure_at_junction_closes_every_arm_until_reopened():
    features = [([(0, 0), end], {"id": index}) for index, end in enumerate([(500, 0), (-500, 0), (0, 500)])]
    closure = make_report("closed", AFTER, (3, 2))
    assert Fused([closure], features=features).get_lines() == [0, 1, 2]
    assert Fused([closure, make_report("open", LATER, (-2, 4))], features=features).get_lines() == []


def test_overpass_needs_road_to_tell_levels_apart():
    features = [MAIN_ROAD, ([(1000, -50), (1000, 50)], {"id": "way/12", "bridge": "yes"})]
    flooded = {"features": features, "intervals": [(0, 980, 1020, BLOCKED)]}
    assert Fused([make_report("closed", AFTER, (1000, 0))], features=features).get_lines() == [0, 1]
    assert Fused([make_report("closed", AFTER, (1000, 0), road="12")], features=features).get_lines() == [1]
    assert Fused([make_report("open", AFTER, (1001, 0))], **flooded).get_lines() == [0]
    assert Fused([make_report("open", AFTER, (1001, 0), road="main street")], **flooded).get_lines() == []
    reports = [make_report("closed", AFTER, (1000, 0), road="11"), make_report("open", LATER, (1000, 0), road="")]
    assert Fused(reports, features=features).get_lines() == [0]


def test_later_dry_image_does_not_lift_report_on_bridge():
    features = [([(0, 0), (100, 0)], {"bridge": "yes"})]
    assert Fused([make_report("flooded", BEFORE, (50, 0))], features=features).get_lines() == [0]


def test_footpath_does_not_absorb_closure_or_pass_on_opening():
    features = [([(0, y), (500, y)], {"highway": highway}) for y, highway in [(0, "primary"), (25, "footway")]]
    assert Fused([make_report("closed", AFTER, (100, 26))], features=features).get_lines() == [0, 1]
    floods = [(line, 50, 150, BLOCKED) for line in (0, 1)]
    assert Fused([make_report("open", AFTER, (100, 26))], features=features, intervals=floods).get_lines() == [0]


NAMESAKES = [MAIN_ROAD, ([(0, 900), (500, 900)], {"id": "way/12", "name": "Main Street"})]


def test_closure_by_shared_name_closes_and_lists_all_roads(caplog):
    fused = Fused([make_report("closed", AFTER, street="MAIN STREET")], features=NAMESAKES)
    assert fused.get_lines() == [0, 1]
    for text in (fused.conflicts[0]["conflict"], caplog.text):
        assert "2 separate roads (way/11 at lat 39.5000 lon -0.3826, way/12 at lat 39.5081 lon -0.3971)" in text
    assert fused.get_observation(1000).reason.endswith("(the report may concern another road)")


def test_opening_by_shared_name_lifts_nothing(caplog):
    reports = [make_report("closed", AFTER, road="Main Street"), make_report("open", LATER, road="Main Street")]
    fused = Fused(reports, features=NAMESAKES)
    assert fused.get_intervals() == [(0, 0, 3000), (1, 0, 500)]
    assert fused.conflicts[1]["outcome"] == "not applied"
    assert "so it opens none" in caplog.text
    assert Fused([*reports, make_report("open", LATER, road="12")], features=NAMESAKES).get_lines() == [0]


def test_opening_by_name_of_one_road_of_several_ways_lifts_closure_but_no_flood(caplog):
    features = [MAIN_ROAD, ([(3040, 0), (3500, 0)], {"id": "way/12", "name": "Main Street"})]
    reports = [make_report("closed", AFTER, street="MAIN STREET"), make_report("open", LATER, street="Main Street")]
    assert Fused(reports, features=features, intervals=[(1, 50, 90, BLOCKED)]).get_intervals() == [(1, 50, 90)]
    assert "separate roads" not in caplog.text


def test_opening_by_name_of_one_feature_with_distant_parts_lifts_nothing():
    features = [([points for points, _ in NAMESAKES], {"name": "Main Street"})]
    fused = Fused([make_report("open", LATER, road="Main Street")], features=features, intervals=[(1, 50, 90, BLOCKED)])
    assert fused.get_intervals() == [(1, 50, 90)]


def test_closure_by_ref_includes_ways_with_several_refs():
    features = [([(x, 0), (x + 100, 0)], {"ref": ref}) for x, ref in [(0, "A-7"), (100, "E-15; A-7"), (200, "A-70")]]
    assert Fused([make_report("closed", AFTER, road="A-7")], features=features).get_lines() == [0, 1]


def test_opening_whose_position_contradicts_its_road_opens_nothing():
    features = [MAIN_ROAD, ([(0, 900), (500, 900)], {"id": "way/12"})]
    floods = [(line, 50, 150, BLOCKED) for line in (0, 1)]
    assert Fused([make_report("open", AFTER, (100, 0), road=12)], features=features, intervals=floods).get_lines() == [
        0,
        1,
    ]
    fused = Fused([make_report("closed", AFTER, (100, 0), road=12)], features=features)
    assert fused.get_lines() == [0, 1]
    assert fused.conflicts[0]["conflict"].startswith("no road '12' is within 100 m, so it applies to the whole")


def test_snapping_distance_is_shorter_for_opening():
    assert Fused([make_report("closed", AFTER, (1000, 90))]).get_lines() == [0]
    assert Fused([make_report("open", AFTER, (1000, 40))], intervals=[(0, 900, 1100, BLOCKED)]).get_lines() == [0]


def test_unmatched_reports_are_listed_and_logged(caplog):
    fused = Fused([make_report("closed", AFTER, (1000, 110), road=""), make_report("closed", AFTER, road="99")])
    assert fused.get_lines() == []
    assert [(row["outcome"], row["conflict"]) for row in fused.conflicts] == [
        ("unmatched", "no road is within 100 m"),
        ("unmatched", "no road has the ID or name '99'"),
    ]
    assert "unmatched: 2" in caplog.text


def test_unmatched_name_lists_similar_names_without_applying_report():
    fused = Fused([make_report("closed", AFTER, road="Main St.")])
    assert fused.get_lines() == []
    assert fused.conflicts[0]["conflict"].endswith("(similar: 'Main Street')")


def test_conflict_states_no_time_of_day_for_image_with_date_only():
    fused = Fused([make_report("closed", AFTER, road="11")], image_time=datetime(2024, 11, 5, tzinfo=UTC))
    assert fused.conflicts[0]["conflict"] == "overrules water.tif (passable, 2024-11-05)"


def test_swapped_coordinates_are_rejected():
    latitude, longitude = to_lon_lat((1000, 0))
    with pytest.raises(ValueError, match=r"swapped.*row 2"):
        Fused([make_report("closed", AFTER, (500, 0)), {"status": "closed", "lon": longitude, "lat": latitude}])


def test_score_makes_road_unknown_but_never_passable():
    photos = [make_photo(0.9, AFTER, (500, 0)), make_photo(0.9, AFTER, (1000, 0)), make_photo(0.0, AFTER, (2000, 0))]
    floods = [(0, 900, 1100, BLOCKED), (0, 1900, 2100, BLOCKED)]
    fused = Fused(photos, intervals=floods)
    assert fused.get_intervals(UNKNOWN) == [(0, 485, 515)]
    assert fused.get_intervals() == [(0, 900, 1100), (0, 1900, 2100)]
    assert Fused(photos, [make_report("open", LATER, (500, 0))], intervals=floods).get_intervals(UNKNOWN) == []


def test_conflicts_name_both_sources_with_dates():
    reports = [make_report("open", AFTER, (1000, 0)), make_report("closed", LATER, (1000, 0))]
    reports += [make_report("open", BEFORE, (2000, 0)), make_report("open", AFTER, (2500, 0))]
    fused = Fused(reports, intervals=[(0, 1900, 2100, BLOCKED)])
    assert [(row["source"], row["outcome"], row["conflict"]) for row in fused.conflicts] == [
        ("the rows row 1", "overruled", "is not certainly later than the rows row 2 (closed, 2024-11-09)"),
        ("the rows row 2", "applied", "overrules water.tif (passable, 2024-11-05T10:30:00Z)"),
        ("the rows row 3", "overruled", "is not certainly later than water.tif (blocked, 2024-11-05T10:30:00Z)"),
    ]
    assert fused.get_observation(1000).source == DataSource("the rows row 2", "field report", datetime(2024, 11, 9))


def test_table_without_flooded_photo_changes_nothing():
    fused = Fused([make_photo(0.01, AFTER, (500, 0))], intervals=[(0, 900, 1100, BLOCKED)])
    assert (fused.get_intervals(), fused.reports) == ([(0, 900, 1100)], [])
