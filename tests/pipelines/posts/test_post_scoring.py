import re
from dataclasses import replace

import pytest
from helpers import make_scene, save_image

from sipcv.io.storage.run_record import read_run_metadata
from sipcv.pipelines import photos, posts


def train_model(target, classes):
    texts = ["sunny cake party", "river flood rescue"]
    rows = [{"text": f"{texts[index % 2]} {index}", target: classes[index % 2]} for index in range(30)]
    return replace(posts.train(rows, target=target, method="tfidf", jobs=1), threshold=0.25)


@pytest.mark.parametrize(
    ("target", "classes", "expected_thresholds"),
    [
        ("t", ("no", "yes"), {"t": 0.25}),
        ("la", ("no", "yes"), {"la": 0.25}),
        ("t", ("dry", "wet"), {"t_dry": 0.75, "t_wet": 0.25}),
    ],
)
def test_score_records_model_threshold_for_score_columns_only(tmp_path, target, classes, expected_thresholds):
    rows = [{"text": "river flood", "latitude": 50, "longitude": 7, "time": "2026-01-01"}]
    posts.score(rows, train_model(target, classes), output=tmp_path / "ranked.csv")
    assert read_run_metadata(tmp_path / "ranked.csv").thresholds == expected_thresholds


def test_collect_reads_long_and_keeps_row_with_invalid_latitude(tmp_path):
    rows = [{"text": "flood", "lat": "50.5", "long": "7.5"}, {"text": "river", "lat": "north", "long": "7.5"}]
    collected = posts.collect(rows, tmp_path)
    assert [(row["latitude"], row["longitude"]) for row in collected] == [("50.5", "7.5"), ("north", "7.5")]


def test_score_omits_only_the_invalid_position(caplog):
    rows = [{"text": "river flood", "lat": latitude, "long": "7.5"} for latitude in ("50.5", "950", "north")]
    scores = posts.score(rows, train_model("flood", ("no", "yes")))
    assert [(row["status"], row["latitude"]) for row in scores] == [("ok", 50.5), ("ok", None), ("ok", None)]
    assert caplog.records


def test_report_of_returned_rows_uses_model_threshold_and_table_directory(tmp_path, monkeypatch):
    (tmp_path / "day1").mkdir()
    photo_path = save_image(tmp_path / "day1" / "a.jpg", make_scene(0, 0))
    save_image(tmp_path / "a.jpg", make_scene(1, 1))
    (tmp_path / "day1" / "posts.csv").write_text("text,file\nriver flood,a.jpg\n")
    monkeypatch.chdir(tmp_path)
    photos.report(posts.score("day1/posts.csv", train_model("flood", ("no", "yes"))), "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert re.findall(r'"threshold": ?([\d.]+)', page) == ["0.25"]
    assert photo_path.as_uri() in page
