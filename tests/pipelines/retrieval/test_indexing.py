import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import invoke_cli, save_image
from index_files import make_photo, save_photos, search_names, to_expected_names
from PIL import ExifTags, Image

import sipcv
from sipcv.io.storage import index_writer
from sipcv.io.storage.index_file import open_index
from sipcv.pipelines import photos
from sipcv.pipelines.retrieval import indexing

# Commits after each photo, and crashes on 3.png. The subprocess that retries a suspect imports this module too.
CRASHING_MODULE = """
import os, signal
from sipcv.pipelines import photos
from sipcv.pipelines.retrieval import indexing

class CrashingExtractor(indexing._FeatureExtractor):
    def __call__(self, entries):
        if entries[0].path.endswith("3.png"):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__call__(entries)

def build_index():
    indexing._FeatureExtractor = CrashingExtractor
    indexing._COMMIT_INTERVAL_SECONDS = 0
    indexing._BATCH_SIZE = 1
    summary = photos.build_index("archive", "archive.sipcv-index", jobs=1)
    print(summary.unchanged_count, summary.added_count, summary.failed[0]["status"])
"""


@pytest.fixture
def output(tmp_path):
    return tmp_path / "archive.sipcv-index"


@pytest.fixture
def paths(tmp_path):
    return save_photos(tmp_path / "archive", range(3))


def get_counts(summary):
    return summary.photo_count, summary.added_count, summary.replaced_count, summary.unchanged_count


def test_rerun_skips_unchanged_replaces_changed_and_keeps_deleted_files(paths, output):
    directory = paths[0].parent
    assert get_counts(photos.build_index(directory, output=output)) == (3, 3, 0, 0)
    content = output.read_bytes()
    assert get_counts(photos.build_index(directory, output=output)) == (3, 0, 0, 3)
    assert output.read_bytes() == content

    paths[0].unlink()
    save_image(paths[1], make_photo(10))
    paths += save_photos(directory, [3])
    assert get_counts(photos.build_index(directory, output=output)) == (4, 1, 1, 1)
    assert search_names(output, [0, 10, 2, 3, 1]) == [*to_expected_names(paths), []]
    assert sorted(os.listdir(output.parent)) == ["archive", output.name]


def test_replacement_with_same_size_and_mtime_is_detected(tmp_path, output):
    path = save_image(tmp_path / "a.bmp", make_photo(0))
    photos.build_index(path, output)
    status = path.stat()
    save_image(path, make_photo(1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    photos.build_index(path, output)
    assert search_names(output, [0, 1]) == [[], [str(path)]]


def test_other_paths_to_the_same_file_add_no_duplicates(paths, output, tmp_path, monkeypatch):
    photos.build_index(paths, output)
    (tmp_path / "link").symlink_to("archive")
    monkeypatch.chdir(tmp_path / "archive")
    for name in (".", "../archive", "../link", tmp_path):
        assert get_counts(photos.build_index(name, Path("..", output.name))) == (3, 0, 0, 3)


@pytest.mark.parametrize("moves_photos", [True, False])
def test_moved_index_locates_its_files(tmp_path, moves_photos):
    save_photos(tmp_path / "old" / "archive", [0])
    photos.build_index(tmp_path / "old", tmp_path / "old" / "a.sipcv-index")
    (tmp_path / "new").mkdir()
    output = shutil.move(tmp_path / "old" / "a.sipcv-index", tmp_path / "new")
    directory = tmp_path / "old" / "archive"
    if moves_photos:
        directory = Path(shutil.move(directory, tmp_path / "new"))
    assert search_names(output, [0]) == [[str(directory / "0.png")]]
    assert get_counts(photos.build_index(directory, output)) == (1, 0, 0, 1)


def test_zip_member_has_its_path_and_capture_time(tmp_path, output):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2013:06:04 10:00:00"
    with zipfile.ZipFile(tmp_path / "day.zip", "w") as archive:
        archive.write(save_image(tmp_path / "a.jpg", make_photo(0), exif=exif), "río/a.jpg")
    photos.build_index(tmp_path / "day.zip", output)
    photo = open_index(output).get_photo(0)
    assert (photo.path, photo.capture_time) == (str(tmp_path / "day.zip" / "río" / "a.jpg"), "2013-06-04T10:00:00")
    assert get_counts(photos.build_index(tmp_path / "day.zip", output)) == (1, 0, 0, 1)


def test_command_reports_each_failure_in_every_run(paths, output):
    directory = paths[0].parent
    (directory / "notes.txt").write_text("notes")
    (directory / "text.jpg").write_text("not a photo")
    (directory / "truncated.png").write_bytes(paths[0].read_bytes()[:1000])
    save_image(directory / "blank.png", np.zeros((99, 99), np.uint8))
    for _ in range(2):
        result = invoke_cli("index", directory, "-o", output)
        assert result.stdout == ""
        assert "3 failed; skipped 1 file with no image" in result.stderr
        assert all(f"{name}: " in result.stderr for name in ("text.jpg", "truncated.png", "blank.png"))
        assert "has 3 photos" in result.stderr


def test_exit_codes(paths, output, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.jpg").write_text("not a photo")
    assert "found no images" in invoke_cli("index", tmp_path / "empty", "-o", output, exit_code=1).stderr
    assert "no photo could" in invoke_cli("index", tmp_path / "text.jpg", "-o", output, exit_code=1).stderr
    assert "no such file" in invoke_cli("index", tmp_path / "missing", "-o", output, exit_code=1).stderr
    assert "must end in .sipcv-index" in invoke_cli("index", paths[0], "-o", tmp_path / "a.csv", exit_code=2).stderr
    assert not output.exists()


def test_foreign_file_is_replaced_only_with_overwrite(paths, output):
    output.write_text("notes")
    assert "is not a sipcv index" in invoke_cli("index", paths[0], "-o", output, exit_code=1).stderr
    assert output.read_text() == "notes"
    for path in paths[:2]:
        invoke_cli("index", path, "-o", output, "--overwrite")
    assert len(sipcv.load_index(output)) == 2


def test_size_limit_is_checked_before_decoding(paths, output, monkeypatch):
    monkeypatch.setattr(index_writer, "MAX_PHOTOS", 2)
    with pytest.raises(ValueError, match="at most 2 photos, not 3"):
        photos.build_index(paths, output, progress=lambda *_: pytest.fail("a photo was processed"))


def test_second_writer_is_rejected_and_reader_sees_each_commit(paths, output, monkeypatch):
    monkeypatch.setattr(indexing, "_COMMIT_INTERVAL_SECONDS", 0)
    snapshots = []

    def check_access(completed_count, total_count):
        snapshots.append(open_index(output))
        if completed_count == 1:
            with pytest.raises(ValueError, match="another run is writing"):
                photos.build_index(paths, output)

    photos.build_index(paths, output, progress=check_access)
    assert [len(snapshot.index) for snapshot in snapshots] == [1, 2, 3]
    assert len({snapshot.identity for snapshot in snapshots}) == 3
    assert open_index(output) is snapshots[-1]


def test_interrupt_commits_the_completed_photos(paths, output):
    def raise_interrupt(completed_count, total_count):
        if completed_count == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        photos.build_index(paths, output, progress=raise_interrupt)
    assert get_counts(photos.build_index(paths, output)) == (3, 1, 0, 2)


@pytest.mark.skipif(sys.platform == "win32", reason="uses SIGKILL")
def test_killed_run_resumes_and_isolates_the_file_that_crashes(tmp_path, output):
    paths = save_photos(tmp_path / "archive", range(5))
    (tmp_path / "crashing.py").write_text(CRASHING_MODULE)
    command = [sys.executable, "-c", "import crashing; crashing.build_index()"]
    assert subprocess.run(command, cwd=tmp_path, timeout=600).returncode == -9
    assert search_names(output, range(3)) == to_expected_names(paths[:3])
    assert subprocess.check_output(command, cwd=tmp_path, timeout=600).split() == [b"3", b"1", b"crashed"]
    assert search_names(output, [4]) == to_expected_names(paths[4:])


def test_dask_cluster_indexes_every_photo(paths, output):
    distributed = pytest.importorskip("distributed")
    loopback_options = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, processes=False, **loopback_options) as cluster:
        photos.build_index(paths, output, scheduler=cluster.scheduler_address)
    assert search_names(output, range(3)) == to_expected_names(paths)
