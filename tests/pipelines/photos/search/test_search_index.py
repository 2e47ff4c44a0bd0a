"""`photos.search_index` and `sipcv search`."""

import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import invoke_cli, make_scene, read_csv_rows, save_image
from PIL import ExifTags, Image

from sipcv import OptionError
from sipcv.pipelines import photos
from sipcv.pipelines.retrieval.search import PhotoSearcher

INDEX = "a.sipcv-index"


def list_pairs(rows):
    return [(row["file"], row["match"]) for row in rows]


def test_copies_have_rows_and_unrelated_photo_has_none(scenes):
    save_image("inbox/crop.jpg", scenes[1][:, :240])
    save_image("inbox/mirror.jpg", scenes[2][:, ::-1])
    save_image("inbox/unrelated.jpg", make_scene(9, height=360, width=480))
    result = invoke_cli("search", "inbox", "--index", INDEX)
    crop, mirror = rows = read_csv_rows(result)
    assert list_pairs(rows) == [("inbox/crop.jpg", "archive/1.png"), ("inbox/mirror.jpg", "archive/2.png")]
    assert (crop["is_mirrored"], mirror["is_mirrored"]) == ("False", "True")
    assert float(crop["file_fraction"]) > 0.7
    assert float(crop["match_fraction"]) == pytest.approx(float(crop["file_fraction"]) / 2, abs=0.03)
    assert "Searched for 3 photos" in result.stderr
    assert "2 had a match" in result.stderr


def test_photo_that_was_not_searched_has_row_with_reason(scenes):
    save_image("inbox/blank.png", np.zeros((200, 200), np.uint8))
    save_image("inbox/gradient.png", np.tile(np.arange(256, dtype=np.uint8), (200, 1)))
    Path("inbox/video.mp4").write_bytes(b"\0\0\0\x18ftypmp42")
    Path("inbox/notes.txt").write_text("not a photo")
    Path("inbox/truncated.png").write_bytes(Path("archive/0.png").read_bytes()[:5000])
    result = invoke_cli("search", "inbox", "--index", INDEX, "-o", "m.csv", exit_code=1)
    rows = read_csv_rows(Path("m.csv"))
    assert [row["status"] for row in rows] == ["blank", "featureless", "error", "skipped"]
    assert all(row["error"] and not row["match"] for row in rows)
    assert "no photo could be searched" in result.stderr


def test_file_matches_identical_copy_but_not_its_own_entry(scenes):
    shutil.copy("archive/0.png", "archive/copy.png")
    photos.build_index("archive", output=INDEX)
    expected = [("archive/0.png", "archive/copy.png"), ("archive/copy.png", "archive/0.png")]
    assert list_pairs(photos.search_index("archive", INDEX, top=1)) == expected
    Path("link").symlink_to("archive")
    Path("link.png").symlink_to("archive/2.png")
    assert photos.search_index(["link/1.png", "link.png"], INDEX) == []


def test_zip_members_and_in_memory_images_are_searched(scenes):
    with zipfile.ZipFile("day.zip", "w") as archive:
        archive.write("archive/0.png", "a.png")
    rows = photos.search_index([scenes[1], "day.zip", Image.fromarray(scenes[2])], index=INDEX, output="m.jsonl")
    assert [row["file"] for row in rows] == ["day.zip/a.png", "<image 0>", "<image 1>"]
    assert [row["match"] for row in rows] == ["archive/0.png", "archive/1.png", "archive/2.png"]
    assert list(map(json.loads, Path("m.jsonl").read_text().splitlines())) == rows
    photos.build_index("day.zip", output=INDEX)
    assert list_pairs(photos.search_index("day.zip", INDEX)) == [("day.zip/a.png", "archive/0.png")]


def test_results_resume_until_index_or_top_changes(scenes):
    save_image("inbox/a.jpg", scenes[0])
    first = photos.search_index("inbox", INDEX, output="m.csv")
    save_image("inbox/b.jpg", scenes[1])
    progress_calls = []
    second = photos.search_index("inbox", INDEX, output="m.csv", progress=lambda *counts: progress_calls.append(counts))
    assert (second.resumed, second[:1], progress_calls) == (1, first, [(2, 2)])
    shutil.copy("archive/0.png", "archive/copy.png")
    photos.build_index("archive", output=INDEX)
    third = photos.search_index("inbox", INDEX, output="m.csv")
    assert (third.resumed, len(third)) == (0, 3)
    assert len(photos.search_index("inbox", INDEX, output="m.csv", top=1)) == 2


def test_capture_times_are_in_rows_but_not_in_run_record(scenes):
    exif = Image.Exif()
    for path, time in [("archive/old.jpg", "2013:05:06 07:08:09"), ("new.jpg", "2024:01:02 03:04:05")]:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
        save_image(path, make_scene(9, height=360, width=480), exif=exif)
    photos.build_index("archive", output=INDEX)
    [row] = photos.search_index("new.jpg", INDEX, output="m.csv")
    assert (row["file_time"], row["match_time"]) == ("2024-01-02T03:04:05", "2013-05-06T07:08:09")
    assert b"2013-05" not in Path("m.sipcv-run").read_bytes()


def test_outputs_are_protected(scenes):
    save_image("inbox/a.jpg", scenes[0])
    Path("notes.html").write_text("<title>notes</title>")
    with pytest.raises(OptionError, match="is not a page of matches"):
        photos.search_index("inbox", INDEX, report="notes.html")
    photos.search_index("inbox", INDEX, output="m.csv")
    Path("inbox/a.jpg").unlink()
    with pytest.raises(ValueError, match=r"found no images; m\.csv is unchanged"):
        photos.search_index("inbox", INDEX, output="m.csv")
    Path("m.csv").write_bytes(Path("m.csv").read_bytes() + b"checked\n")
    with pytest.raises(OptionError, match="has changed"):
        photos.search_index("archive", INDEX, output="m.csv")
    photos.search_index("archive", INDEX, output="m.csv", overwrite=True)
    assert read_csv_rows(Path("m.csv")) == []


def test_names_that_resemble_formulas_remain_valid_paths(scenes):
    for name in ("=1+1.png", "@query.png"):
        save_image(name, make_scene(9, height=360, width=480))
    photos.build_index("=1+1.png", output=INDEX)
    [row] = read_csv_rows(invoke_cli("search", "@query.png", "--index", INDEX))
    assert (row["file"], row["match"]) == ("./@query.png", str(Path("=1+1.png").resolve()))


@pytest.mark.parametrize("index", ["missing.sipcv-index", "archive/0.png"])
def test_invalid_index_is_named_in_error(scenes, index):
    assert index in invoke_cli("search", "archive", "--index", index, "-o", "m.csv", exit_code=1).stderr
    assert not Path("m.csv").exists()


def test_dask_cluster_returns_same_rows(scenes):
    distributed = pytest.importorskip("distributed")
    inputs = [save_image("a.jpg", scenes[0]), "archive/1.png", scenes[2]]
    loopback_options = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, processes=False, **loopback_options) as cluster:
        rows = photos.search_index(inputs, INDEX, scheduler=cluster.scheduler_address)
    assert len(rows) == 2
    assert rows == photos.search_index(inputs, INDEX, jobs=1)


def test_searcher_keeps_its_snapshot_and_worker_rejects_changed_index(scenes):
    searcher = PhotoSearcher(INDEX)
    worker_searcher = pickle.loads(pickle.dumps(searcher))
    shutil.copy("archive/0.png", "archive/copy.png")
    photos.build_index("archive", output=INDEX)
    [result] = searcher([scenes[0]])
    assert [Path(match.photo.path).name for match in searcher.get_matches(result)] == ["0.png"]
    with pytest.raises(ValueError, match="changed during the search"):
        worker_searcher([scenes[0]])
