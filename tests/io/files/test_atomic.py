import errno
import sys
from pathlib import Path

import pytest
from helpers import invoke_cli, read_csv_rows

from sipcv.io.files.atomic import open_atomic, remove_stale_partial_files


def test_open_atomic_with_failed_write_leaves_only_the_old_file(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(OSError, match=r"out\.csv"), open_atomic(tmp_path / "out.csv", text=True) as stream:
        stream.write("partial")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.csv", "old")]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows uses the file's age instead of a lock")
def test_remove_stale_partial_files_keeps_live_and_foreign_files(tmp_path):
    for name in (".old.csv.0123456789ab.partial", "download.partial"):
        (tmp_path / name).write_text("data")
    with open_atomic(tmp_path / "out.csv", text=True) as stream:
        remove_stale_partial_files(tmp_path)
        stream.write("new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "download.partial": "data",
        "out.csv": "new",
    }


def test_score_with_locked_output_writes_to_fallback_path(photos, tmp_path, monkeypatch):
    output = tmp_path / "out.csv"
    invoke_cli("score", photos, "-o", output)
    original_replace = Path.replace

    def replace_unless_locked(source, target):
        if target == output:
            raise PermissionError(errno.EACCES, "Access is denied")
        return original_replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    assert "out (2).csv" in invoke_cli("score", photos, "-o", output, exit_code=1).stderr
    assert read_csv_rows(tmp_path / "out (2).csv") == read_csv_rows(output)
