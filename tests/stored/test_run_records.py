"""Stored run records open with all their content. The one in format1/arrivals was written by release 0.2.0."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from sipcv.io.storage.run_record import open_record, read_first_seen, read_run_metadata

STORED_DIRECTORY = Path(__file__).parent


def read_schema(path):
    with closing(sqlite3.connect(path)) as database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        columns = {table: database.execute(f"PRAGMA table_info({table})").fetchall() for table in tables}
        return database.execute("PRAGMA user_version").fetchone(), columns


@pytest.mark.parametrize("directory", ["format1/arrivals", "format2"])
def test_run_record_loads_completely_and_migrates_to_format_2(tmp_path, directory):
    record_path = shutil.copy(STORED_DIRECTORY / directory / "scores.sipcv-run", tmp_path)
    output = tmp_path / "scores.csv"
    assert read_run_metadata(output).thresholds == {"wet": 0.5}
    for _ in range(2):
        with open_record(output, "a model") as record:
            assert record.load_results([("/photos/a.jpg", "10:20:aa"), ("/photos/b.jpg", "1:2:bb")]) == {
                ("/photos/a.jpg", "10:20:aa"): ("ok", {"wet": 0.25}, b"print"),
                ("/photos/b.jpg", "1:2:bb"): ("ok", {"wet": 0.75}, b"other"),
            }
            assert record.get_arrivals(["bb"]) == {"bb": ("2026-01-02T00:00:00.000+00:00", 2)}
            assert list(record.open_second_stage("deep").iter_results()) == [
                ("/photos/b.jpg", "1:2:bb", ("ok", {"wet": 0.5}, b""))
            ]
    assert read_schema(record_path) == read_schema(
        shutil.copy(STORED_DIRECTORY / "format2/scores.sipcv-run", tmp_path / "expected")
    )


def test_format_2_run_record_erases_file_missing_since_january_2026(tmp_path):
    shutil.copy(STORED_DIRECTORY / "format2" / "scores.sipcv-run", tmp_path)
    output = tmp_path / "scores.csv"
    with open_record(output, "a model"):
        pass
    assert list(read_first_seen(output)) == ["aa"]
    assert b"b.jpg" not in (tmp_path / "scores.sipcv-run").read_bytes()
