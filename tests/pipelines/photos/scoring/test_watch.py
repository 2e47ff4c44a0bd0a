"""Watch mode, in a subprocess and with real file system events."""

import shutil
import signal
import subprocess
import time
import zipfile
from contextlib import contextmanager, suppress

import pytest
from helpers import build_command, make_scene, read_csv_rows, save_image

TIMEOUT_SECONDS = 60


@contextmanager
def start_watch(*arguments):
    with subprocess.Popen(
        build_command("score", *arguments, "--watch"),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_rows(path, row_count):
    """Wait until the table has ``row_count`` rows, and return them by file name."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(FileNotFoundError):
            rows = read_csv_rows(path)
            if len(rows) == row_count:
                return {row["file"].rpartition("/")[2]: row for row in rows}
        time.sleep(0.05)
    pytest.fail(f"{path} did not reach {row_count} rows within {TIMEOUT_SECONDS} s")


def test_watch_tracks_file_changes_and_resumes_after_kill(photos, tmp_path):
    output = photos / "scores.csv"
    page_path = photos / "page.html"
    content = save_image(tmp_path / "complete.jpg", make_scene(1)).read_bytes()
    arguments = [photos, "-o", output, "--report", page_path, "--copy-to", photos / "copies", "--model", "classical"]
    with start_watch(*arguments):
        initial_rows = wait_for_rows(output, 6)
        (photos / "upload.jpg").write_bytes(content[:2000])
        save_image(photos / "new" / "a.jpg", make_scene(2))
        assert "upload.jpg" not in wait_for_rows(output, 7)

        (photos / "upload.jpg").write_bytes(content)
        with zipfile.ZipFile(photos / "day.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("z.jpg", content)
        rows = wait_for_rows(output, 9)
        assert rows["upload.jpg"]["status"] == "ok"
        assert rows["upload.jpg"]["photo_id"] == rows["z.jpg"]["photo_id"]
        assert rows["a.jpg"]["first_seen"] > initial_rows["0.jpg"]["first_seen"] == rows["0.jpg"]["first_seen"]

        shutil.rmtree(photos / "new")
        rows = wait_for_rows(output, 8)

    save_image(photos / "between_runs.jpg", make_scene(3))
    with start_watch(*arguments) as process:
        assert rows.items() < wait_for_rows(output, 9).items()
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT_SECONDS) == 0
    assert "between_runs.jpg" in page_path.read_text(encoding="utf-8")


def test_watch_clears_text_removed_from_metadata(photos, tmp_path):
    survey_path = tmp_path / "survey.csv"
    output = tmp_path / "scores.csv"
    survey_path.write_text("file,text\n0.jpg,first\n1.jpg,second\n")
    with start_watch(photos, "-o", output, "--metadata", survey_path, "--model", "classical"):
        assert wait_for_rows(output, 6)["0.jpg"]["text"] == "first"
        survey_path.write_text("file,text\n1.jpg,second\n")
        save_image(photos / "new.jpg", make_scene(2))
        rows = wait_for_rows(output, 7)
    assert rows["0.jpg"]["text"] == ""
    assert rows["1.jpg"]["text"] == "second"
