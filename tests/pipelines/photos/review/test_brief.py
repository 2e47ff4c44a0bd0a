"""The statements of the printed brief, compared with its inputs."""

import json
import re
import sqlite3
from contextlib import closing

import pytest
from helpers import invoke_cli, make_scene, save_dated_image, save_image

from sipcv.io.files.discovery import compute_content_digest
from sipcv.io.media.geotags import read_geotag
from sipcv.io.tables.table import read_table
from sipcv.pipelines._shared.metadata import extract_metadata

NOTE = "The bridge by the old mill on the north side of the village, next to the school, is " + (
    "safe for trucks only if the water drops, DO NOT CROSS now"
)
ARABIC_PLACE = "درنة"
use_chromium = pytest.mark.parametrize("page", ["chromium-laptop"], indirect=True)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A page that ranks 12 of 14 distinct photos. The best one has 14 copies, of which only the last has details."""
    directory = tmp_path_factory.mktemp("brief")
    rows = ["0.jpg,ok,0.99,0,,,,,"] * 14 + [f'copy.jpg,ok,0.6,0,32.76,22.63,2024-10-30,{ARABIC_PLACE},"{NOTE}"']
    rows += ["1.jpg,ok,0.98,1,47.1,9.5,2024-10-31T09:30+01:00,Vaduz,", "other.jpg,ok,0.1,1,47.2,9.5,2024-10-31,Schaan,"]
    rows += [f"2.jpg,ok,0.97,2,,,,,{'x' * 1200}"]
    rows += [f"{index}.jpg,ok,{0.9 - index / 100},{index},,,,," for index in range(3, 13)]
    rows += ["13.jpg,ok,0.2,13,47.3,9.6,2024-10-30 12:00,Ruggell,cellar flooded"]
    for seed, name in enumerate([*range(14), "copy", "other"]):
        save_image(directory / f"{name}.jpg", make_scene(seed))
    header = "file,status,flood,group,latitude,longitude,time,place,text\n"
    (directory / "scores.csv").write_text(header + "\n".join(rows), encoding="utf-8")
    invoke_cli("report", directory / "scores.csv", "-o", directory / "page.html", "--top", 12)
    return directory


def store_marks(page, marks):
    """Store pairs of a path and its label for flood, as an earlier page would have, and reload."""
    items = {
        f"sipcv mark\n{compute_content_digest(str(path)) or 'f' * 24}": {
            "path": str(path),
            "answers": [["flood", label]],
        }
        for path, label in marks
    }
    script = "items => Object.entries(items).forEach(([key, text]) => localStorage.setItem(key, text))"
    page.evaluate(script, {key: json.dumps(value) for key, value in items.items()})
    page.reload()
    page.wait_until_idle()


def open_brief(page, path):
    page.open(path)
    page.wait_until_idle()
    return " ".join(page.get_texts(".brief"))


def test_findings_have_details_of_all_members_and_counts_have_units(page, directory):
    text = open_brief(page, directory / "page.html")
    first, second, third = (" · ".join(page.get_texts(f"#brief-photos > :nth-child({rank}) p")) for rank in (1, 2, 3))
    assert f"\u2068{ARABIC_PLACE}\u2069 · 32.76000, 22.63000 · 2024-10-30 · “{NOTE}”" in first
    assert "Copies differ in place: Vaduz; Schaan" in second
    assert "Copies differ in position: 47.10000, 9.50000; 47.20000, 9.50000 · 2024-10-31 09:30 UTC+01:00" in second
    assert "x…” [200 more characters in the table]" in third
    assert "Dated 2024-10-30 to 2024-10-31," in text
    assert "scores for 29 files (14 distinct photos)" in text
    assert "flagged 27 files (13 distinct photos)" in text
    assert "Not listed here: 4 distinct photos" in text
    assert "made without road verdicts" in text


def test_every_confirmed_photo_is_listed(page, directory):
    page.open(directory / "page.html")
    names = ["copy", *range(2, 12), 13, "another_event"]
    marks = [(directory / f"{name}.jpg", 1) for name in names]
    store_marks(page, [*marks, (directory / "1.jpg", 1), (directory / "other.jpg", 0)])
    assert "confirm 12 distinct photos of the table and reject 0. Reviewers disagree on 1" in page.get_text(
        "#brief-counts"
    )
    assert page.get_texts("#brief-photos b")[0] == "#1 Confirmed by a person"
    *_, unranked, disputed, unmatched = page.get_texts("#brief-photo-list p")
    assert unranked.endswith("13.jpg · Ruggell · 47.30000, 9.60000 · 2024-10-30 12:00 · “cellar flooded”")
    assert disputed.startswith("#2 Reviewers disagree")
    assert "another_event.jpg" in unmatched


@use_chromium
def test_times_have_one_format(page, tmp_path):
    expected_by_cell = {
        "10/30/2024 2:05 PM": "2024-10-30 14:05",
        "30.10.2024": "2024-10-30",
        "02/11/2024": "2024-02-11 or 2024-11-02",
        "31 Oct 2024 09:30:15 CET": "2024-10-31 09:30:15 UTC+01:00",
        "2024-10-31T09:00:00.000+00:00": "2024-10-31 09:00 UTC",
        "10/29/2024 0:00": "2024-10-29 00:00",
        "at dawn": "at dawn",
    }
    rows = [f"a.jpg,ok,0.9,{cell}" for cell in expected_by_cell]
    (tmp_path / "scores.csv").write_text("\n".join(["file,status,flood,time", *rows]))
    result = invoke_cli("report", tmp_path / "scores.csv", "-o", tmp_path / "page.html", "--since", "2024-01-01 08:00")
    assert "(write 2024-10-30 14:05): row 8 'at dawn'." in result.stderr
    text = open_brief(page, tmp_path / "page.html")
    assert page.get_texts("#brief-photos p:nth-last-child(2)") == list(expected_by_cell.values())
    assert re.search(r"Page made [\d-]{10} \d\d:\d\d UTC\S*\. Dated 2024-10-29 00:00 to 2024-10-31 09:00 UTC,", text)
    assert "dated before 2024-01-01 08:00)" in text


def write_road_files(directory, suffix, reports):
    """Three roads lead from the base at (100, 1000). Water cuts the eastern one, and a report may close another."""
    pytest.importorskip("rasterio")
    import geo_files

    roads = [
        ([(100, 1000), (1900, 1000)], {"name": "East Road"}),
        ([(100, 1000), (100, 100)], {"name": "North Road"}),
        ([(100, 1000), (100, 1900)], {"name": "South Road"}),
    ]
    places = [
        ((1800, 1000), {"name": "Eastham", "population": "1,200"}),
        ((1850, 1000), {"name": "Mill", "population": None}),
        ((100, 150), {"name": "Norton", "population": "300"}),
        ((100, 1850), {"name": "Sutton", "population": "50"}),
    ]
    roads_path = geo_files.write_features(directory / "roads.geojson", roads)
    places_path = geo_files.write_features(directory / "places.geojson", places, "Point")
    water = [geo_files.make_box_feature(900, 800, 1100, 1200)]
    water_path = geo_files.write_features(directory / "water.geojson", water, "Polygon")
    (directory / "police.csv").write_text(f"lon,lat,road,status,time\n{reports}")
    verdicts = directory / f"verdicts{suffix}"
    access = directory / f"access{suffix}"
    options = ("--water", water_path, "--reports", directory / "police.csv")
    invoke_cli("passability", "predict", roads_path, *options, "-o", verdicts)
    if not access.exists():
        invoke_cli("passability", "access", verdicts, "--from=-0.8315,38.0988", "--places", places_path, "-o", access)
    (directory / "scores.csv").write_text("file,status,flood\na.jpg,ok,0.9")
    return "report", directory / "scores.csv", "-o", directory / "page.html", "--roads", verdicts, "--access", access


@pytest.mark.parametrize(
    ("page", "suffix"), [("chromium-phone", ".gpkg"), ("firefox-laptop", ".geojson")], indirect=["page"]
)
def test_brief_names_cuts_base_population_and_sources(page, tmp_path, suffix):
    arguments = write_road_files(tmp_path, suffix, ",,way/1,bridge collapsed,2024-10-30\n,,Nort Rd,closed,")
    invoke_cli(*arguments)
    text = open_brief(page, tmp_path / "page.html")
    reported, flooded = page.get_texts("#brief-places tbody tr")
    assert reported.startswith("North Road900 m")
    assert reported.endswith("field report: police.csv row 2\nreported as 'bridge collapsed'2024-10-30")
    assert flooded.startswith("East Road200 m")
    assert flooded.endswith("imagery or flood map: water.geojsonnone recorded")
    assert "Base: 38.09880, -0.83150, for travel by vehicle." in text
    assert "Population cut off: 1,500 in the 2 places with a figure." in text
    assert "No figure for 1 place: Mill." in text
    assert "Best cut to reopen: East Road, 200 m" in text
    assert "reconnect 2 places, with 1,200 people" in text
    assert "water.geojson (no date)" in text
    assert "police.csv (1 located, 1 applied, dated 2024-10-30)" in text
    assert "1 field report that could not be located on any road, and may describe a closure: police.csv row 3" in text
    assert "other road verdicts" not in text

    invoke_cli(*write_road_files(tmp_path, suffix, ""))
    assert "was computed from other road verdicts" in open_brief(page, tmp_path / "page.html")


@use_chromium
def test_brief_states_that_base_and_sources_are_not_recorded(page, tmp_path):
    arguments = write_road_files(tmp_path, ".gpkg", "")
    for name in ("verdicts.gpkg", "access.gpkg"):
        with closing(sqlite3.connect(tmp_path / name)) as connection, connection:
            connection.execute("DELETE FROM gpkg_metadata_reference")
    invoke_cli(*arguments)
    text = open_brief(page, tmp_path / "page.html")
    assert "The base is not recorded in access.gpkg." in text
    assert "behind verdicts.gpkg: not recorded." in text


def test_exif_date_without_time_stays_a_date(tmp_path):
    assert read_geotag(str(save_dated_image(tmp_path / "a.jpg", make_scene(1), "2013:06:02"))).time == "2013-06-02"


def test_truncated_note_ends_with_ellipsis():
    [metadata] = extract_metadata(read_table([{"file": "a.jpg", "text": "x" * 3000}]))
    assert metadata["text"] == "x" * 1999 + "…"
