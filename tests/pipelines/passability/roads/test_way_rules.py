"""Tag rules, for each way in which exporters store tags."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sipcv.io.vector.layer import to_columns
from sipcv.pipelines.passability.roads.way_rules import WayClass, classify_ways

ROAD = {"highway": "secondary"}
ENCODINGS = {
    "columns": lambda tags: tags,
    "shapefile": lambda tags: {key.replace(":", "_")[:10].upper(): value for key, value in tags.items()},
    "hstore": lambda tags: {"other_tags": ",".join(f'"{key}"=>"{value}"' for key, value in tags.items())},
    "json": lambda tags: {"tags": json.dumps(tags)},
    "dict": lambda tags: {"tags": tags},
}


def classify_feature(properties, other_properties=ROAD):
    """Classify a feature of a layer that has one other feature."""
    return classify_ways(to_columns([properties, other_properties]), 2)[0]


@pytest.mark.parametrize("value", ["yes", " Yes ", "T", True, 1, 1.0, "viaduct", "movable", ["yes"]])
def test_classify_ways_recognises_bridges(value):
    way = classify_feature({"bridge": value, "tunnel": "F", "ford": "nan", "osmid": 7})
    assert way["is_bridge"]
    assert way["is_grade_separated"]


@pytest.mark.parametrize("value", ["nan", "NA", "<NA>", "unknown", "", "F", None, float("nan"), 0, "no", "proposed"])
def test_classify_ways_ignores_null_and_negative_structures(value):
    way = classify_feature({"bridge": value, "tunnel": value})
    assert not way["is_bridge"]
    assert not way["is_grade_separated"]


@given(st.text().map("x{}".format))
def test_classify_ways_grants_nothing_to_unrecognised_text(text):
    assert not classify_feature({"bridge": text})["is_bridge"]
    assert classify_feature({"highway": text})["vehicle_class"] >= WayClass.CLOSED
    assert classify_feature(ROAD | {"access": text})["vehicle_class"] == WayClass.CLOSED


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("tags", "is_grade_separated"),
    [
        ({"tunnel": "yes"}, True),
        ({"tunnel": "culvert"}, True),
        ({"tunnel": "building_passage"}, False),
        ({"bridge": "low_water_crossing"}, False),
        ({"bridge": "boardwalk"}, False),
        ({"bridge": "yes", "ford": "yes"}, True),
        ({"bridge": "yes", "flood_prone": "yes"}, True),
        ({"bridge": "yes", "bridge:structure": "floating"}, True),
    ],
)
def test_classify_ways_separates_grades_without_immunity(encoding, tags, is_grade_separated):
    way = classify_feature(ENCODINGS[encoding](ROAD | tags))
    assert not way["is_bridge"]
    assert not way["is_partial_bridge"]
    assert way["is_grade_separated"] == is_grade_separated


@pytest.mark.parametrize(
    "properties",
    [
        *({"bridge": "yes", "osmid": ids} for ids in ([1, 2], "[1, 2]", "(2:1,2)", "1;2", "[1 2]")),
        {"bridge": "['yes', nan]"},
        {"road_flags": [{"values": ["is_bridge"], "between": [0.2, 0.4]}]},
    ],
)
def test_classify_ways_marks_merged_bridges_as_partial(properties):
    way = classify_feature(properties)
    assert not way["is_bridge"]
    assert way["is_partial_bridge"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("tags", "expected_class", "is_walkable"),
    [
        (ROAD | {"railway": "tram"}, WayClass.ROAD, True),
        (ROAD | {"access": "no", "motor_vehicle": "yes"}, WayClass.ROAD, False),
        (ROAD | {"proposed:highway": "primary", "construction": "minor"}, WayClass.ROAD, True),
        (ROAD | {"access": "destination"}, WayClass.ROAD, True),
        (ROAD | {"motor_vehicle": "agricultural"}, WayClass.TRACK, True),
        ({"highway": "track"}, WayClass.TRACK, True),
        ({"fclass": "track_grade3"}, WayClass.TRACK, True),
        ({"highway": "path", "abandoned:highway": "track"}, WayClass.FOOTPATH, True),
        (ROAD | {"access": "no"}, WayClass.CLOSED, False),
        (ROAD | {"access": "private"}, WayClass.CLOSED, False),
        (ROAD | {"motor_vehicle": "no"}, WayClass.CLOSED, True),
        (ROAD | {"smoothness": "impassable"}, WayClass.CLOSED, True),
        (ROAD | {"disused": "yes"}, WayClass.CLOSED, False),
        (ROAD | {"construction": "yes"}, WayClass.CLOSED, False),
        (ROAD | {"abandoned:highway": "secondary"}, WayClass.CLOSED, False),
        (ROAD | {"bridge": "abandoned"}, WayClass.CLOSED, False),
        ({"highway": "proposed"}, WayClass.CLOSED, False),
        ({"highway": "construction"}, WayClass.CLOSED, False),
        ({"highway": "raceway"}, WayClass.CLOSED, False),
        ({"proposed:highway": "primary"}, WayClass.CLOSED, False),
        ({"railway": "rail"}, WayClass.NON_ROAD, False),
        ({"waterway": "river", "highway": "nan"}, WayClass.NON_ROAD, False),
        ({"fclass": "river"}, WayClass.NON_ROAD, False),
        ({"route": "ferry", "motor_vehicle": "yes"}, WayClass.NON_ROAD, False),
        ({"power": "line"}, WayClass.NON_ROAD, False),
    ],
)
def test_classify_ways_assigns_class_in_every_encoding(encoding, tags, expected_class, is_walkable):
    encode = ENCODINGS[encoding]
    way = classify_feature(encode(tags), encode(ROAD))
    assert (way["vehicle_class"], way["is_walkable"]) == (expected_class, is_walkable)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "tags",
    [
        {"bridge": "collapsed"},
        {"destroyed:highway": "secondary"},
        {"destroyed:bridge": "yes"},
        {"status": "impassable"},
        {"damage": "destroyed"},
    ],
)
def test_classify_ways_recognises_destroyed_ways(encoding, tags):
    way = classify_feature(ENCODINGS[encoding](ROAD | {"bridge": "yes"} | tags))
    assert way["is_destroyed"]
    assert not way["is_bridge"]


def test_classify_ways_uses_worst_class_of_merged_edge():
    assert classify_feature({"highway": "['residential', 'track']"})["vehicle_class"] == WayClass.TRACK
    assert classify_feature(ROAD | {"access": ["yes", "no"]})["vehicle_class"] == WayClass.CLOSED


def test_classify_ways_requires_class_only_of_osm_features():
    assert classify_feature({"osm_id": "12"})["vehicle_class"] == WayClass.NON_ROAD
    assert classify_feature({"name": "drawn in a GIS"})["vehicle_class"] == WayClass.ROAD


def test_classify_ways_accepts_plain_layer_with_similar_column_names():
    properties = {"HIGHWAY": "A7", "Class": "B", "Access": "limited", "Barrier": "guardrail", "Construction": "asphalt"}
    assert classify_feature(properties, {})["vehicle_class"] == WayClass.ROAD
    assert classify_feature(properties | {"Status": "Under construction"}, {})["vehicle_class"] == WayClass.CLOSED


@pytest.mark.parametrize("encode", [lambda rules: rules, json.dumps])
def test_classify_ways_reads_overture_rules(encode):
    def classify_segment(**rules):
        return classify_feature({"subtype": "road", "class": "primary"} | {k: encode(v) for k, v in rules.items()}, {})

    assert classify_segment(road_flags=[{"values": ["is_link", "is_bridge"], "between": None}])["is_bridge"]
    assert classify_segment(road_flags=[{"values": ["is_under_construction"]}])["vehicle_class"] == WayClass.CLOSED
    for when, expected_class in (
        (None, WayClass.CLOSED),
        ({"mode": ["motor_vehicle"], "heading": None}, WayClass.CLOSED),
        ({"heading": "backward"}, WayClass.ROAD),
        ({"mode": ["bicycle"]}, WayClass.ROAD),
    ):
        rules = [{"access_type": "denied", "when": when}]
        assert classify_segment(access_restrictions=rules)["vehicle_class"] == expected_class
    assert classify_feature({"subtype": "rail", "class": "unknown"}, {})["vehicle_class"] == WayClass.NON_ROAD


def test_classify_ways_logs_unrecognised_values(caplog):
    classify_feature({"highway": "secundary", "bridge": "ja"})
    assert "bridge='ja' (1), highway='secundary' (1)" in caplog.text
