"""Selection of survey columns, and matching of rows to photos."""

import logging
from unittest import mock

import pytest
from helpers import invoke_cli, make_scene, read_csv_rows, save_image
from PIL import ExifTags, Image

from sipcv.errors import OptionError
from sipcv.io.tables.table import read_table
from sipcv.pipelines._shared.metadata import MetadataReader

SITE = {"latitude": 39.42, "longitude": -0.42}


@pytest.fixture
def join_table(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("sipcv"), "propagate", True)
    caplog.set_level(logging.INFO, "sipcv")

    def join_survey(text, names=("a.jpg",), options=()):
        (tmp_path / "survey.csv").write_text(text, encoding="utf-8")
        names_by_path = {str(tmp_path / "inbox" / name): name for name in names}
        metadata = MetadataReader(tmp_path / "survey.csv", options).join_photos(list(names_by_path))
        return {names_by_path[path]: item.values for path, item in metadata.items()}

    return join_survey


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("_start-geopoint_latitude;_start-geopoint_longitude;_site_latitude;_site_longitude", "1.5;2.5;39.42;-0.42"),
        ("start-geopoint;obs/where", "1.5 2.5 0 20;39.42 -0.42 0 5"),
        ("office_lat;office_lon;bridge_lat;bridge_lon", "1.5;2.5;39,42;-0,42"),
        ("shelter_lat;shelter_lon;site-gps-Latitude;site-gps-Longitude", "1.5;2.5;39.42;-0.42"),
        ("gps;lat;lon", "39.42 -0.42;39.42;-0.42"),
        ("GPSLatitude;GPSLongitude", "39 deg 25' 12.00\" N;0 deg 25' 12.00\" W"),
        ("GPSLatitude;GPSLatitudeRef;GPSLongitude;GPSLongitudeRef", "39.42;North;0.42;West"),
        ("x;y", "-0.42;39.42"),
        ("x;y;Latitude (deg);Longitude (deg)", "1.5;2.5;39.42;-0.42"),
    ],
)
def test_join_selects_position_of_site(join_table, headings, cells):
    assert join_table(f"site-photo;{headings}\na.jpg;{cells}") == {"a.jpg": SITE}


@pytest.mark.parametrize(
    ("headings", "cells", "expected_message"),
    [
        ("a_lat,a_lon,b_lat,b_lon", "1.5,2.5,39.42,-0.42", "'a_lat', 'b_lat' compete"),
        ("office_lat,office_lon", "1.5,2.5", "may not be the site's"),
        ("x,y", "120,45", "may not be in degrees"),
        ("x,y", "725000.5,4370000.5", "may not be in degrees"),
        ("a_date,b_date", "2024-10-30,2024-10-31", "'a_date', 'b_date' compete"),
        ("start-geopoint,_site_latitude,_site_longitude", "1.5 2.5 0 5,,", "position from '_site_latitude'"),
    ],
)
def test_join_with_doubtful_columns_returns_no_value(join_table, caplog, headings, cells, expected_message):
    assert join_table(f"photo,{headings}\na.jpg,{cells}") == {"a.jpg": {}}
    assert expected_message in caplog.text


@pytest.mark.parametrize(
    ("headings", "cells", "expected"),
    [
        ("_submission_time,start,obs/visit_date", "2024-11-02 08:00,2024-11-01 08:00,2024-10-30", "2024-10-30"),
        ("_submission_time,start,travel_time", "2024-11-02 08:00,2024-11-01 08:00,30", "2024-11-01 08:00"),
        ("SubmissionDate,obs-date,obs-time", "2024-11-02,2024-10-30,10:15:00+01:00", "2024-10-30 10:15:00+01:00"),
        ("Timestamp,Date,Time", "2024-11-02 08:00,30/10/2024,10:15", "30/10/2024 10:15"),
        ("_submission_time,Date of observation", "2024-11-02 08:00,30 octubre 2024", "30 octubre 2024"),
    ],
)
def test_join_selects_time_of_observation(join_table, headings, cells, expected):
    assert join_table(f"photo,{headings}\na.jpg,{cells}") == {"a.jpg": {"time": expected}}


def test_join_reads_all_photo_columns_and_kobo_attachment_names(join_table, caplog):
    text = "obs/photo,photo_2,photo_credit,obs/notes\nmy photo (1).jpg,b.jpg,Ana,roof\nc.jpg,,Ana,road"
    assert join_table(text, ["my_photo_1.jpg", "b.jpg"]) == {
        "my_photo_1.jpg": {"text": "roof"},
        "b.jpg": {"text": "roof"},
    }
    assert "1 of 2 rows did not join (row 3 'c.jpg')" in caplog.text


def test_join_accepts_name_without_extension_if_unambiguous(join_table, caplog):
    text = "photo,notes\nIMG_1,roof\nIMG_2,road\nday1/IMG_3,bridge\nIMG_4.png,field"
    names = ["IMG_1.jpg", "IMG_2.jpg", "IMG_2.png", "day1/IMG_3.jpg", "day2/IMG_3.jpg", "IMG_4.jpg"]
    assert join_table(text, names) == {"IMG_1.jpg": {"text": "roof"}, "day1/IMG_3.jpg": {"text": "bridge"}}
    assert "more than one photo, and were ignored: row 3 'IMG_2'" in caplog.text


def test_join_gives_each_photo_the_position_of_its_group(join_table):
    text = "site/photo,site/gps,shelter/photo,shelter/gps\na.jpg,39.42 -0.42,b.jpg,1.5 2.5"
    assert join_table(text, ["a.jpg", "b.jpg"]) == {"a.jpg": SITE, "b.jpg": {"latitude": 1.5, "longitude": 2.5}}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("file,notes\nday1/a.jpg,one\nday2/a.jpg,two", "two"),
        ("file,notes\nday1/a.jpg,one", None),
        ("file,notes\na.jpg,one\nday2/a.jpg,two", "two"),
        ("file,notes\na.jpg,one\na.jpg,two", None),
        ("file,notes\na.jpg,two\na.jpg,two", "two"),
        ("file,notes,lat,lon\na.jpg,one,,\na.jpg,,39.42,-0.42", None),
        ("filename,path,notes\na.jpg,day1/a.jpg,one", None),
        ("folder,file,notes\nday1,a.jpg,one\nday2,a.jpg,two", "two"),
        ("file,notes\nC:\\old\\day1\\a.jpg,one\nC:\\old\\day2\\a.jpg,two", "two"),
        ("file,notes\nC:\\old\\day1\\a.jpg,one", None),
        ("photo,_uuid,notes\na.jpg,day1,one\na.jpg,day2,two", "two"),
    ],
)
@pytest.mark.parametrize("name", ["day2/a.jpg", "day2.zip/a.jpg"])
def test_join_never_uses_row_of_another_photo(join_table, text, expected, name):
    assert join_table(text, [name]).get(name, {}).get("text") == expected


def test_join_ignores_photo_of_submission_that_table_lacks(join_table):
    submission_id = "1b4e28ba-2fa1-41d2-883f-0016d3cca421"
    text = f"photo,_uuid,notes\nimage.jpg,{submission_id},one"
    assert not join_table(text, [f"{submission_id[:-1]}2/image.jpg"])
    assert join_table(text, [f"{submission_id}/image.jpg"])
    assert join_table(text, ["day1/image.jpg"])


def test_join_skips_invalid_cells_and_names_their_rows(join_table, caplog):
    lines = [
        "photo,lat,lon,date,notes",
        "a.jpg,39.42,-0.42,soon,one",
        "b.jpg,394.2,-0.42,2024-10-30,two",
        "c.jpg,39.42,-0.42,,three, unquoted",
    ]
    assert join_table("\n".join(lines), ["a.jpg", "b.jpg", "c.jpg"]) == {
        "a.jpg": SITE | {"text": "one"},
        "b.jpg": {"time": "2024-10-30", "text": "two"},
    }
    for message in ("row 2 'soon'", "row 3 '394.2 -0.42'", "row 4 'c.jpg"):
        assert message in caplog.text


def test_join_reports_serial_date_and_invalid_clock(join_table, caplog):
    assert join_table("photo,start,obs/date\na.jpg,2024-11-01 08:00,45595") == {"a.jpg": {}}
    assert "row 2 '45595'" in caplog.text
    text = "photo,date,time\na.jpg,2024-10-30,noon?\nb.jpg,2024-10-30,10:15\nc.jpg,2024-10-30,10:20"
    assert join_table(text) == {"a.jpg": {"time": "2024-10-30"}}
    assert "not a time of day" in caplog.text


def test_repeated_join_logs_once_and_keeps_last_readable_table(join_table, tmp_path, caplog):
    join_table("photo,lat,lon,notes\na.jpg,north,1,roof", names=[])
    reader = MetadataReader(tmp_path / "survey.csv")
    for _ in range(3):
        assert reader.join_photos(["a.jpg"])["a.jpg"].values == {"text": "roof"}
        (tmp_path / "survey.csv").write_text("")
    assert caplog.text.count("row 2") == caplog.text.count("last readable") == caplog.text.count("photos from") == 1


def test_join_uses_named_columns(join_table):
    text = "shot,a_lat,a_lon,b_lat,b_lon,damage,notes\na.jpg,1.5,2.5,39.42,-0.42,roof,other"
    options = ["file=shot", "position=b_lat", "text=Damage"]
    assert join_table(text, options=options) == {"a.jpg": SITE | {"text": "roof"}}
    with pytest.raises(ValueError, match="no column named 'c_lat'"):
        join_table(text, options=["position=c_lat"])
    with pytest.raises(OptionError, match="KEY=HEADING"):
        join_table(text, options=["b_lat"])


def test_score_prefers_exif_time_to_submission_time(tmp_path):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2024:10:29 08:00:00"
    save_image(tmp_path / "inbox" / "a.jpg", make_scene(0), exif=exif)
    table_path = tmp_path / "survey.csv"
    table_path.write_text("photo,_submission_time,north,east\na.jpg,2024-11-02 08:00,39.42,-0.42")
    options = ["--metadata-column", "latitude=north", "--metadata-column", "longitude=east"]
    [row] = read_csv_rows(invoke_cli("score", tmp_path / "inbox", "--gps", "--metadata", table_path, *options))
    assert (row["time"], float(row["latitude"])) == ("2024-10-29T08:00:00", 39.42)


@pytest.mark.parametrize(
    ("headings", "options", "expects_warning"),
    [("lat,lon", [], True), ("lat,lon", ["--gps"], False), ("depth,width", [], False)],
)
def test_score_warns_if_positions_are_omitted(tmp_path, headings, options, expects_warning):
    save_image(tmp_path / "b.jpg", make_scene(0))
    (tmp_path / "survey.csv").write_text(f"photo,{headings}\nb.jpg,39.42,-0.42")
    result = invoke_cli("score", tmp_path / "b.jpg", "--metadata", tmp_path / "survey.csv", *options)
    assert ("omitted from the output; specify --gps" in result.stderr) == expects_warning


def test_reader_accepts_table_without_rows_and_joins_later_rows(tmp_path):
    path = tmp_path / "survey.csv"
    path.write_text("photo,lat,lon\n")
    reader = MetadataReader(path)
    assert reader.join_photos(["a.jpg"]) == {}
    path.write_text("photo,lat,lon\na.jpg,39.42,-0.42\n")
    assert reader.join_photos(["a.jpg"])["a.jpg"].values == SITE


def test_reader_parses_table_only_when_its_content_changes(tmp_path):
    path = tmp_path / "survey.csv"
    with mock.patch("sipcv.pipelines._shared.metadata.read_table", wraps=read_table) as read_table_spy:
        path.write_text("photo,notes\na.jpg,one\nb.jpg,two\n")
        reader = MetadataReader(path)
        assert list(reader.join_photos(["a.jpg"])) == ["a.jpg"]
        assert list(reader.join_photos(["a.jpg", "b.jpg"])) == ["a.jpg", "b.jpg"]
        assert read_table_spy.call_count == 1
        path.write_text("photo,notes\na.jpg,six\nb.jpg,two\n")
        assert reader.join_photos(["a.jpg"])["a.jpg"].values == {"text": "six"}
