"""What a scoring run stores in its run record, what it deletes, and how the record resolves paths."""

import errno
import os
import shutil
import sqlite3
import time
from contextlib import closing

import pytest
from helpers import make_scene, save_image

import sipcv
from sipcv.io.tables.table import read_table
from sipcv.pipelines._shared.path_resolution import resolve_table_paths
from sipcv.pipelines.photos import report, score
from sipcv.pipelines.photos.scoring import plan


def test_score_resumes_across_package_versions_but_not_feature_versions(photos, tmp_path, monkeypatch):
    score(photos, output=tmp_path / "out.csv")
    monkeypatch.setattr(sipcv, "__version__", "9.9")
    assert score(photos, output=tmp_path / "out.csv").resumed == 6
    monkeypatch.setattr(plan, "FEATURE_VERSION", "9.9")
    assert score(photos, output=tmp_path / "out.csv").resumed == 0


def test_replaced_file_with_same_size_and_mtime_is_rescored(tmp_path):
    path = tmp_path / "in" / "a.bmp"
    output = tmp_path / "out.csv"
    original_stat = save_image(path, make_scene(1)).stat()
    original_score = score(path.parent, output=output)[0]["flood"]
    save_image(path, make_scene(2, flooded=True))
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert path.stat().st_size == original_stat.st_size
    assert original_score != score(path.parent, output=output)[0]["flood"] == score(path.parent)[0]["flood"]


def test_deleted_file_is_erased_from_record_after_retention_period(photos, tmp_path, monkeypatch):
    output = tmp_path / "out.csv"
    record_path = tmp_path / "out.sipcv-run"
    shutil.move(photos / "1.jpg", photos / "private name.jpg")
    score(photos, "classical", output=output)
    with closing(sqlite3.connect(record_path)) as database:
        query = "SELECT stamp, extra FROM files WHERE CAST(path AS TEXT) LIKE '%private%'"
        signature, thumbnail = database.execute(query).fetchone()
    private_values = [b"private name", thumbnail[100:200], signature.rpartition(":")[2].encode()]
    (photos / "private name.jpg").unlink()
    start_time = time.time()
    for day_count, is_retained in ((0, True), (29, True), (31, False)):
        monkeypatch.setattr(time, "time", lambda day_count=day_count: start_time + day_count * 86400)
        assert score(photos, "classical", output=output).resumed == 5
        assert [value in record_path.read_bytes() for value in private_values] == [is_retained] * 3


def test_score_on_empty_mount_point_preserves_table_and_record(photos, tmp_path, monkeypatch):
    output = tmp_path / "out.csv"
    expected = score(photos, "classical", output=output)
    table = output.read_bytes()
    photos.rename(tmp_path / "drive")
    photos.mkdir()
    assert not score(photos, "classical", output=output)
    assert output.read_bytes() == table

    photos.rmdir()
    (tmp_path / "drive").rename(photos)
    start_time = time.time()
    for day_count in (0, 31, 32):  # The return cancels the retention period.
        monkeypatch.setattr(time, "time", lambda day_count=day_count: start_time + day_count * 86400)
        actual = score(photos, "classical", output=output)
        assert (actual, actual.first_seen, actual.resumed) == (expected, expected.first_seen, 6)


def test_score_on_unreadable_directory_preserves_table(photos, tmp_path, monkeypatch):
    def raise_io_error(path):
        raise OSError(errno.EIO, "Input/output error")

    output = tmp_path / "out.csv"
    score(photos, "classical", output=output)
    table = output.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="Input/output error"):
        patch.setattr(os, "scandir", raise_io_error)
        score(photos, "classical", output=output)
    assert output.read_bytes() == table


def test_group_numbers_are_stable_across_runs_and_models(photos, tmp_path):
    output = tmp_path / "out.csv"
    groups_before = {row["file"]: row["group"] for row in score(photos, output=output)}
    (photos / "0.jpg").unlink()
    duplicate_path = save_image(photos / "! duplicate.png", make_scene(103, flooded=True))
    new_path = save_image(photos / "! new.jpg", make_scene(1))
    groups_after = {row["file"]: row["group"] for row in score(photos, "classical", output=output)}
    assert groups_after.pop(str(duplicate_path)) == groups_before[str(photos / "3.jpg")]
    assert groups_after.pop(str(new_path)) == 7
    assert groups_after.items() < groups_before.items()


def test_table_paths_resolve_only_to_files_with_scored_content(tmp_path, monkeypatch):
    for name, seed in (("a", 1), ("b", 2)):
        save_image(tmp_path / "job" / "in" / f"{name}.jpg", make_scene(seed))
    monkeypatch.chdir(tmp_path / "job")
    score("in", output="out.csv")
    monkeypatch.chdir(tmp_path)
    os.rename("job", "old")
    for name, seed in (("job/in/a", 3), ("job/in/b", 4), ("old/in/b", 5)):
        save_image(tmp_path / f"{name}.jpg", make_scene(seed))
    table = read_table(tmp_path / "old" / "out.csv", "file")
    resolved_paths = dict(zip(table.get_strings("file"), resolve_table_paths(table), strict=True))
    assert os.path.samefile(resolved_paths["in/a.jpg"], "old/in/a.jpg")
    assert resolved_paths["in/b.jpg"] is None
    report("old/out.csv", "page.html")
    assert (tmp_path / "page.html").read_text(encoding="utf-8").count("data:image/jpeg") == 1
