"""Tables of field reports and of photos."""

import csv
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from helpers import make_scene
from PIL import ExifTags, Image

import sipcv
from sipcv.io.files.discovery import compute_content_digest
from sipcv.io.tables.road_status import RoadStatus
from sipcv.pipelines import photos
from sipcv.pipelines.passability.roads import report_reading
from sipcv.pipelines.passability.roads.report_reading import read_reports

SCORES = """file,status,flood,person,group,latitude,longitude,time,error
inbox/a.jpg,ok,0.9,0.1,1,39.1,-0.1,2024-11-02T10:00:00,
inbox/b.jpg,ok,0.8,0.1,2,39.2,-0.2,,
inbox/c.jpg,ok,0.001,0.9,3,39.3,-0.3,2024-11-02T12:00:00,
inbox/d.jpg,error,,,,,,,truncated
"""


def read_texts(directory, *texts):
    paths = [directory / f"table{index}.csv" for index in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text, encoding="utf-8")
    return read_reports(paths)


def write_geotagged_photo(path):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (39.0, 30.0, 0.0), 3: "W", 4: (0.0, 15.0, 0.0)}
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: "2024:11:02 14:05:00"}
    Image.fromarray(make_scene(0, flooded=True)).save(path, exif=exif)
    return path


@pytest.mark.parametrize(
    "text",
    [
        "lon,lat,status,time\n-0.4,39.5,closed,2024-11-02 14:05",
        "Closures\n\nLatitude (deg);Longitude (deg);Road Status;Date;Time\n39,5;-0,4;CLOSED;02.11.2024;14:05",
        "id,X,Y,Condition,Date/Time\n7,-0.4,39.5,Impassable,2 Nov 2024 2:05 PM",
        'Coordinates,Passable?,Reported at\n"39.5, -0.4",No,2024-11-02T14:05',
        "start,road/status,_gps_latitude,_gps_longitude,photo\n2024-11-02T14:05,blocked,39.5,-0.4,a.jpg",
        "latitud,longitud,estado,fecha,hora\n39.5,-0.4,cortada,2024-11-02,14:05",
        "lon,lat,status,passable,time\n-0.4,39.5,open,no,2024-11-02 14:05",
        "lon,lat,type,status,time\n-0.4,39.5,road closure,open,2024-11-02 14:05",
        "lon,lat,old status,new status,Time (UTC+2)\n-0.4,39.5,open,closed,2024-11-02 14:05",
        "lon,lat,status,notes,time\n-0.4,39.5,flooded,the culvert collapsed,2024-11-02 14:05",
    ],
)
def test_read_reports_accepts_typed_headings(tmp_path, text):
    [report] = read_texts(tmp_path, text)
    assert (report.status, report.position, report.road) == (RoadStatus.CLOSED, (-0.4, 39.5), "")
    assert report.time == datetime(2024, 11, 2, 14, 5)


def test_read_reports_takes_zone_from_heading(tmp_path):
    [report] = read_texts(tmp_path, "OSM ID,status,Time (UTC)\n12,open,2024-11-02 14:05")
    assert (report.source, report.road) == ("table0.csv row 2", "12")
    assert report.time == datetime(2024, 11, 2, 14, 5, tzinfo=UTC)


def test_read_reports_uses_id_as_road_only_without_positions(tmp_path):
    reports = read_texts(tmp_path, "id,lon,lat,status\n5,,,open\n,1,2,open")
    assert [report.road for report in reports] == ["5", ""]
    with pytest.raises(ValueError, match=r"needs a position.*row 2"):
        read_texts(tmp_path, "id,lon,lat,status\n5,,,open\n6,1,2,open")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lon,lat,time\n1,2,2024-11-02", "no column named 'status'"),
        ("x,y,status\n690000,4220000,closed", "not a latitude and longitude in degrees"),
        ("file,status,flood,group,error\na.jpg,ok,0.9,1,", "score the photos with `gps`"),
        ("file,status,fire,group,latitude,longitude,error\na.jpg,ok,0.9,1,2,3,", "no column named 'flood'"),
        ("file,photo_id,flood\nmissing.jpg,,1", "no confirmed photo .* has a position"),
    ],
)
def test_read_reports_rejects_unusable_table(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_texts(tmp_path, text)


def test_read_reports_rejects_too_many_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(report_reading, "MAX_REPORTS", 1)
    with pytest.raises(ValueError, match="at most 1 reports, got 2"):
        read_texts(tmp_path, "road,status\n1,open\n2,open")


def test_scores_above_threshold_are_suspected_floods(tmp_path):
    reports = read_texts(tmp_path, SCORES)
    assert [report.position for report in reports] == [(-0.1, 39.1), (-0.2, 39.2)]
    assert {report.status for report in reports} == {RoadStatus.SUSPECTED_FLOOD}


def test_marks_replace_scores_and_take_their_positions(tmp_path):
    marks = 'file,photo_id,flood,person\n"/home/x/inbox/a.jpg",aa,0,\n"C:\\inbox\\c.jpg",cc,1,\n/inbox/b.jpg,bb,,1'
    reports = read_texts(tmp_path, marks, SCORES)
    assert [(report.status, report.position, report.time) for report in reports] == [
        (RoadStatus.FLOODED, (-0.3, 39.3), datetime(2024, 11, 2, 12)),
        (RoadStatus.SUSPECTED_FLOOD, (-0.2, 39.2), None),
    ]


def test_marks_alone_take_position_from_photo_file(tmp_path):
    path = write_geotagged_photo(tmp_path / "a.jpg")
    [report] = read_texts(tmp_path, f"file,photo_id,flood\n{path},{compute_content_digest(str(path))},1")
    assert (report.status, report.position) == (RoadStatus.FLOODED, (-0.25, 39.5))
    assert report.time == datetime(2024, 11, 2, 14, 5)


def test_scores_without_run_record_use_threshold_of_default_model(tmp_path):
    threshold = sipcv.load_model("default").thresholds["flood"]
    rows = [f"a.jpg,ok,{threshold * 0.999},1,39.1,-0.1,", f"b.jpg,ok,{threshold * 1.001},2,39.2,-0.2,"]
    [report] = read_texts(tmp_path, "\n".join(["file,status,flood,group,latitude,longitude,error", *rows]))
    assert report.position == (-0.2, 39.2)


def test_output_of_score_uses_threshold_of_its_run_record(tmp_path):
    model = sipcv.load_model("default")
    threshold = model.thresholds["flood"] / 2
    model = model.with_first([replace(model.concepts[0], threshold=threshold)])
    output = tmp_path / "scores.csv"
    scores = photos.score([write_geotagged_photo(tmp_path / "a.jpg")], model, output=output, gps=True)

    [row] = csv.DictReader(output.read_text("utf-8-sig").splitlines())
    output.write_text(output.read_text("utf-8").replace(f",{row['flood']},", f",{1.5 * threshold},", 1), "utf-8")
    scores[0]["flood"] = 1.5 * threshold
    reports = read_reports([output, scores])
    assert [(report.status, report.position) for report in reports] == [(RoadStatus.SUSPECTED_FLOOD, (-0.25, 39.5))] * 2
