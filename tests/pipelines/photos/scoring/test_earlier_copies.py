"""`score` with an index of earlier photos."""

import shutil

import numpy as np
import pytest
from helpers import invoke_cli, make_scene, read_csv_rows, save_dated_image, save_image

from sipcv.pipelines import photos as photo_pipeline
from sipcv.pipelines.photos.scoring.scorer import PhotoScorer
from sipcv.pipelines.retrieval.search import PhotoSearcher


def make_photo(seed):
    return make_scene(seed, height=360, width=480)


@pytest.fixture
def index(tmp_path):
    """An index of archive/0.jpg to 2.jpg. The inbox has a mirrored crop of the first, and an unrelated photo."""
    for seed in range(3):
        save_dated_image(tmp_path / "archive" / f"{seed}.jpg", make_photo(seed), "2013:06:02 10:00:00")
    save_image(tmp_path / "inbox" / "recycled.jpg", make_photo(0)[30:, :40:-1])
    save_image(tmp_path / "inbox" / "new.jpg", make_photo(9))
    photo_pipeline.build_index(tmp_path / "archive", output=tmp_path / "archive.sipcv-index")
    return tmp_path / "archive.sipcv-index"


def score_directory(index, name="inbox", **options):
    rows = photo_pipeline.score(index.parent / name, "classical", index=index, jobs=1, **options)
    return {row["file"].rpartition("/")[2]: row for row in rows}


def test_outcomes_distinguish_earlier_later_absent_and_unsearched(index, tmp_path):
    save_dated_image(tmp_path / "inbox" / "original.jpg", make_photo(1), "2012:01:05 10:00:00")
    gradient = np.tile(np.linspace(0, 255, 480).astype(np.uint8), (360, 1))
    save_image(tmp_path / "inbox" / "smooth.png", gradient)
    (tmp_path / "inbox" / "empty.jpg").touch()
    rows = score_directory(index)
    assert {name: row["index_search"].partition(":")[0] for name, row in rows.items()} == {
        "recycled.jpg": "match",
        "new.jpg": "no match",
        "original.jpg": "later match",
        "smooth.png": "not searched",
        "empty.jpg": "not searched",
    }
    assert [row["earlier_copy"] for row in rows.values() if row["earlier_copy"]] == [str(tmp_path / "archive/0.jpg")]
    assert rows["recycled.jpg"]["earlier_copy_time"] == "2013-06-02T10:00:00"


def test_file_is_not_its_own_copy_but_identical_file_is(index, tmp_path):
    assert {row["index_search"] for row in score_directory(index, "archive").values()} == {"no match"}
    shutil.copy2(tmp_path / "archive" / "2.jpg", tmp_path / "inbox")
    assert score_directory(index)["2.jpg"]["earlier_copy"] == str(tmp_path / "archive" / "2.jpg")


def test_video_is_dated_by_its_tags_and_not_searched(index, tmp_path):
    pytest.importorskip("av")
    from media_files import write_video

    tags = {"creation_time": "2013-06-02T10:00:00Z"}
    write_video(tmp_path / "inbox" / "clip.mp4", [make_scene(1)] * 3, "mpeg4", tags=tags)
    row = score_directory(index, since="2024-10-29")["clip.mp4"]
    assert row["before_since"] == "yes"
    assert row["index_search"] == "not searched: it is a video"


def test_in_memory_image_is_searched(index, tmp_path):
    [row] = photo_pipeline.score(make_photo(1), "classical", index=index)
    assert row["earlier_copy"] == str(tmp_path / "archive" / "1.jpg")


def test_rerun_searches_only_changed_index_and_never_rescores(index, tmp_path, monkeypatch):
    output = tmp_path / "scores.csv"
    photo_pipeline.score(tmp_path / "inbox", "classical", output=output)
    monkeypatch.setattr(PhotoScorer, "__call__", lambda *_: pytest.fail("a photo was rescored"))
    first_rows = score_directory(index, output=output)
    with monkeypatch.context() as patch:
        patch.setattr(PhotoSearcher, "__call__", lambda *_: pytest.fail("an unchanged index was searched again"))
        assert score_directory(index, output=output) == first_rows
    added_path = save_image(tmp_path / "archive" / "added.jpg", make_photo(9)[20:])
    photo_pipeline.build_index(tmp_path / "archive", output=index)
    assert first_rows["new.jpg"]["earlier_copy"] is None
    assert score_directory(index, output=output)["new.jpg"]["earlier_copy"] == str(added_path)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".geojson", ".xmi"])
def test_every_output_has_earlier_copy_and_is_replaced_by_rerun(index, tmp_path, suffix):
    output = tmp_path / f"scores{suffix}"
    for _ in range(2):
        score_directory(index, output=output, since="2024-10-29", copy_to=tmp_path / "copies")
    expected_path = str(tmp_path / "archive" / "0.jpg")
    assert expected_path in output.read_text(encoding="utf-8")
    manifest = read_csv_rows(tmp_path / "copies" / "sipcv-copies.csv")
    assert {row["file"]: row["earlier_copy"] for row in manifest} == {"recycled.jpg": expected_path, "new.jpg": ""}


def test_invalid_index_is_rejected_before_scoring(photos, tmp_path):
    result = invoke_cli("score", photos, "--index", photos / "0.jpg", "-o", tmp_path / "scores.csv", exit_code=1)
    assert "0.jpg" in result.stderr
    assert not (tmp_path / "scores.sipcv-run").exists()


def test_dask_cluster_gives_same_rows(index):
    distributed = pytest.importorskip("distributed")
    loopback_options = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, processes=False, **loopback_options) as cluster:
        assert score_directory(index, scheduler=cluster.scheduler_address) == score_directory(index)
