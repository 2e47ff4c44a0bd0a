"""Joining of location, time and text to scored photos and posts."""

from helpers import ROOT, invoke_cli, make_scene, read_csv_rows, save_image

from sipcv.pipelines import posts
from sipcv.pipelines.photos import report, score


def test_metadata_joins_by_file_name_and_adds_positions_only_with_gps(photos, tmp_path):
    save_image(photos / "more" / "1.jpg", make_scene(1))
    lines = [
        "start;Photo;_gps_latitude;_gps_longitude;Notes",
        "2024-05-06 07:08;0.JPG;-30,5;-51,25;=roof",
        "2024;1.jpg;1;1;ambiguous",
    ]
    survey_path = tmp_path / "survey.csv"
    survey_path.write_text("\n".join(lines))
    result = invoke_cli("score", photos, "--metadata", survey_path)
    joined = [(row["time"], row["text"]) for row in read_csv_rows(result) if row["time"]]
    assert joined == [("2024-05-06 07:08", "'=roof")]
    assert "latitude" not in result.stdout
    assert "more than one photo" in result.stderr
    for _ in range(2):
        rows = score(photos, metadata=survey_path, gps=True, output=tmp_path / "scores.csv")
    assert [(row["latitude"], row["longitude"]) for row in rows if row["latitude"]] == [(-30.5, -51.25)]


def test_collected_posts_table_supplies_metadata_to_photo_and_post_scores(photos, tmp_path):
    lines = [
        "file,status,id,time,place,latitude,longitude,title,text,url,error",
        "0.jpg,ok,1,2024-05-06,Passau,48.57,13.46,,river rising,,",
        ",no photo,2,,,48.6,13.4,,help,,",
    ]
    (photos / "posts.csv").write_text("\n".join(lines) + "\n")
    assert [(row["place"], row["latitude"]) for row in score(photos, gps=True) if row["text"]] == [("Passau", 48.57)]

    output = tmp_path / "post_scores.csv"
    for _ in range(2):
        rows = posts.score(photos / "posts.csv", ROOT / "tests/stored/format1/posts.npz", output=output)
    assert {row["latitude"] for row in rows} == {48.57, 48.6}
    assert report(output, tmp_path / "page.html") == 2
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.count('"coordinates": [13.4') == 2
    assert page.count("data:image/jpeg") == 1
