import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sipcv.io.files.discovery import compute_content_digest
from sipcv.io.storage.run_record import RunMetadata, TaskResult, open_record
from sipcv.io.tables.table import read_table
from sipcv.io.tables.writers import Rows
from sipcv.pipelines._shared.path_resolution import resolve_table_paths


def test_resolve_table_paths_with_windows_separators_finds_file(tmp_path):
    (tmp_path / "day 1").mkdir()
    (tmp_path / "day 1" / "a.jpg").touch()
    (tmp_path / "table.csv").write_text("file\nday 1\\a.jpg \nmissing.jpg")
    table = read_table(tmp_path / "table.csv", "file")
    assert resolve_table_paths(table) == [str(tmp_path / "day 1" / "a.jpg"), None]


@given(st.text(" =+@-'\";,\\\t\r\n<&é\udcffa", min_size=1, max_size=8))
def test_resolve_table_paths_finds_any_written_name(tmp_path, stem):
    path = tmp_path / f"{stem}.jpg"
    path.touch()
    Rows([{"file": path.name, "flood": 1}], ["file", "flood"]).write(tmp_path / "out.csv")
    table = read_table(tmp_path / "out.csv", "file")
    assert os.path.samefile(resolve_table_paths(table)[0], path)
    assert table.get_strings("file")[0][0] not in "=+-@"


def test_resolve_table_paths_with_legacy_signatures_compares_file_size(tmp_path):
    output = tmp_path / "scores.csv"
    output.write_text("file\nsame.jpg\nresized.jpg\n")
    (tmp_path / "same.jpg").write_bytes(b"123")
    (tmp_path / "resized.jpg").write_bytes(b"1234")
    with open_record(output, "identity") as record:
        for name in ("same.jpg", "resized.jpg"):
            record.store_result(str(tmp_path / name), "3:20", TaskResult("ok", {}))
        record.write_metadata(output, RunMetadata(thresholds={}, base_directory=tmp_path))
    assert resolve_table_paths(read_table(output, "file")) == [str(tmp_path / "same.jpg"), None]


@pytest.fixture
def survey_days(tmp_path, monkeypatch):
    """Two directories with different photos named a.jpg. The second is the working directory."""
    directories = [tmp_path / "day1", tmp_path / "day2"]
    for directory in directories:
        directory.mkdir()
        (directory / "a.jpg").write_text(directory.name)
    monkeypatch.chdir(directories[1])
    return directories


def test_resolve_table_paths_ignores_same_name_in_working_directory(survey_days, caplog):
    path = survey_days[0] / "labels.csv"
    path.write_text("file,flood\na.jpg,1\n")
    assert resolve_table_paths(read_table(path, "file")) == [str(survey_days[0] / "a.jpg")]
    (survey_days[0] / "a.jpg").unlink()
    assert resolve_table_paths(read_table(path, "file")) == [None]
    assert "relative to its directory" in caplog.text


def test_resolve_table_paths_of_redirected_scores_rejects_ambiguous_name(survey_days):
    path = survey_days[0] / "scores.csv"
    path.write_text("file,status,flood,error\na.jpg,ok,1,\n")
    assert resolve_table_paths(read_table(path, "file")) == [None]
    (survey_days[0] / "a.jpg").unlink()
    assert resolve_table_paths(read_table(path, "file")) == [os.path.join(".", "a.jpg")]


@pytest.mark.parametrize("model", [None, "default"], ids=["posts", "photos"])
def test_resolve_table_paths_of_row_without_recorded_path_ignores_other_directories(survey_days, model):
    photo_path = survey_days[0] / "a.jpg"
    output = survey_days[1] / "scores.csv"
    output.write_text("file\na.jpg\n")
    with open_record(output, "identity") as record:
        record.store_result("key", compute_content_digest(str(photo_path)), TaskResult("ok", {}))
        record.write_metadata(output, RunMetadata(model=model, thresholds={}, base_directory=survey_days[0]))
    assert resolve_table_paths(read_table(output, "file")) == [str(photo_path)]
    photo_path.unlink()
    assert resolve_table_paths(read_table(output, "file")) == [None]
