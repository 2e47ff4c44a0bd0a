"""The words of a field report."""

import pytest

from sipcv.io.tables.road_status import RoadStatus, parse_flag, parse_status

TEXTS_BY_STATUS = {
    RoadStatus.OPEN: "open|OPEN.|Re-opened|road is now passable|open to all traffic|cleared|Abierta|geöffnet",
    RoadStatus.FLOODED: "flooded|Under water|closed due to flooding|inondée|high-water",
    RoadStatus.CLOSED: (
        "closed|Road Closed|blocked by a tree|impassable|not passable|isn't open|not yet open|no longer passable|"
        "bridge out|washed away|flood damage|closed, no access|cortada|nicht befahrbar|closed, will reopen soon"
    ),
    RoadStatus.NO_WATER: "dry|not flooded|no water",
    RoadStatus.UNCERTAIN: (
        "|ok|yes|1|opne|open?|open to 4x4 only|one lane open|partially closed|was closed, now open|not closed|"
        "flooded but passable|open tomorrow|to be reopened|road|unopened"
    ),
}


@pytest.mark.parametrize("expected", TEXTS_BY_STATUS)
def test_parse_status_recognises_typed_phrases(expected):
    texts = TEXTS_BY_STATUS[expected].split("|")
    assert {text: parse_status(text) for text in texts} == dict.fromkeys(texts, expected)


@pytest.mark.parametrize(
    ("heading", "text", "expected"),
    [
        ("passable", "Yes", RoadStatus.OPEN),
        ("passable", "0.0", RoadStatus.CLOSED),
        ("closed", "TRUE", RoadStatus.CLOSED),
        ("flooded", "no", RoadStatus.NO_WATER),
        ("passable", "unsure", RoadStatus.UNCERTAIN),
    ],
)
def test_parse_flag_depends_on_heading(heading, text, expected):
    assert parse_flag(heading, text) == expected
