"""A write destroys only content that sipcv wrote, or that `overwrite` covers."""

import errno
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from sipcv.io.files import outputs
from sipcv.io.files.atomic import ReplaceError
from sipcv.io.files.digests import get_digest_path
from sipcv.io.files.outputs import OutputState, open_output, read_output_status, register_output, remove_output


def write_output(path, text):
    with open_output(path, text=True) as stream:
        stream.write(text)


def read_visible_files(directory):
    return {path.name: path.read_text() for path in directory.iterdir() if not path.name.startswith(".")}


@pytest.fixture
def path(tmp_path):
    write_output(tmp_path / "out.csv", "first")
    return tmp_path / "out.csv"


@pytest.fixture
def geopackage_path(tmp_path):
    with closing(sqlite3.connect(tmp_path / "source.db")) as database:
        database.executescript("CREATE TABLE roads (verdict); INSERT INTO roads VALUES ('passable')")
    with open_output(tmp_path / "out.gpkg") as stream:
        stream.write((tmp_path / "source.db").read_bytes())
    return tmp_path / "out.gpkg"


def test_edited_output_is_kept_and_one_fallback_file_is_reused(path):
    path.write_text("edited")
    for text in ("second", "third"):
        with pytest.raises(ReplaceError, match="has changed") as error:
            write_output(path, text)
        assert error.value.is_edited
        assert read_visible_files(path.parent) == {"out.csv": "edited", "out (2).csv": text}
    path.unlink()
    write_output(path, "fourth")
    assert read_visible_files(path.parent) == {"out.csv": "fourth"}


def test_edited_fallback_file_is_kept(path):
    for name in ("out.csv", "out (2).csv"):
        path.with_name(name).write_text("edited")
        with pytest.raises(ReplaceError):
            write_output(path, "second")
    assert read_visible_files(path.parent) == {"out.csv": "edited", "out (2).csv": "edited", "out (3).csv": "second"}


def test_edit_between_check_and_replacement_is_kept(path, monkeypatch):
    monkeypatch.setattr(outputs, "record_digest", lambda *_: path.write_text("edited"))
    with pytest.raises(ReplaceError):
        write_output(path, "second")
    assert path.read_text() == "edited"


def test_overwrite_covers_no_later_edit(path):
    path.write_text("edited")
    register_output(path, "a table", read_output_status(path).digest)
    write_output(path, "second")
    path.write_text("edited")
    with pytest.raises(ReplaceError):
        write_output(path, "third")


@pytest.mark.parametrize("record", [None, "", "[1]"])
def test_file_without_valid_digest_is_backed_up_once(path, record):
    get_digest_path(path).unlink()
    if record is not None:
        get_digest_path(path).write_text(record)
    path.with_name("out.backup.csv").write_text("older")
    write_output(path, "second")
    write_output(path, "third")
    expected = {"out.csv": "third", "out.backup.csv": "older", "out.backup (2).csv": "first"}
    assert read_visible_files(path.parent) == expected


def test_output_in_copied_directory_is_unchanged(path, tmp_path_factory):
    directory = shutil.copytree(path.parent, tmp_path_factory.mktemp("copy") / "new", copy_function=shutil.copyfile)
    write_output(directory / path.name, "second")
    assert read_visible_files(directory) == {"out.csv": "second"}


@pytest.mark.parametrize("is_renamed", [False, True])
def test_output_is_unchanged_after_interrupt_at_rename(path, monkeypatch, is_renamed):
    original_replace = Path.replace

    def interrupt_replace(source, target):
        if target != path or is_renamed:
            original_replace(source, target)
        if target == path:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupt_replace)
    for index in range(12):  # More than the number of digests that are stored.
        with pytest.raises(KeyboardInterrupt):
            write_output(path, str(index))
        assert read_output_status(path).state is OutputState.UNCHANGED
    assert path.read_text() == ("11" if is_renamed else "first")


def test_full_disk_at_digest_leaves_the_old_output(path, monkeypatch):
    def raise_full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(outputs, "record_digest", raise_full_disk)
    with pytest.raises(OSError, match="No space"):
        write_output(path, "second")
    assert read_visible_files(path.parent) == {"out.csv": "first"}


def test_concurrent_outputs_in_one_directory_are_all_recognised(tmp_path):
    paths = [tmp_path / f"{'x' * 245}{index}.csv" for index in range(8)]
    with ThreadPoolExecutor(8) as executor:
        for text in ("first", "second"):
            list(executor.map(write_output, paths, [text] * 8))
    assert read_visible_files(tmp_path) == {path.name: "second" for path in paths}


@pytest.mark.parametrize(("text", "expected"), [("first", {}), ("edited", {"out.backup.csv": "edited"})])
def test_remove_output_deletes_only_unchanged_content(path, text, expected):
    path.write_text(text)
    remove_output(path)
    assert read_visible_files(path.parent) == expected


def test_geopackage_is_changed_by_pending_edit_but_not_by_opening(geopackage_path):
    original_content = geopackage_path.read_bytes()
    with closing(sqlite3.connect(geopackage_path, isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("SELECT * FROM roads").fetchall()
        assert geopackage_path.read_bytes() != original_content
        assert read_output_status(geopackage_path).state is OutputState.UNCHANGED
        database.execute("UPDATE roads SET verdict = 'blocked'")
        assert b"blocked" not in geopackage_path.read_bytes()
        pending_status = read_output_status(geopackage_path)
        assert pending_status.state is OutputState.CHANGED
    assert read_output_status(geopackage_path) == pending_status  # `overwrite` still covers it after a checkpoint.


def test_geopackage_backup_includes_pending_edits(geopackage_path):
    path = geopackage_path.with_name("copy.gpkg")
    with closing(sqlite3.connect(geopackage_path, isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = WAL; UPDATE roads SET verdict = 'blocked'")
        for suffix in ("", "-wal"):
            shutil.copy(f"{geopackage_path}{suffix}", f"{path}{suffix}")
    write_output(path, "second")
    assert not Path(f"{path}-wal").exists()
    with closing(sqlite3.connect(path.with_name("copy.backup.gpkg"))) as database:
        assert database.execute("SELECT * FROM roads").fetchall() == [("blocked",)]
