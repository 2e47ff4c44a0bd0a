"""Watch mode under faults. A script runs between the polls of a watch in this process, with real events."""

import errno
import logging
import os
import shutil
import sqlite3
import time
from contextlib import closing

import pytest
from helpers import invoke_cli, make_scene, read_csv_rows, save_image

from sipcv.io.storage.run_record import RunRecord
from sipcv.pipelines.photos import build_index, report, score
from sipcv.pipelines.photos.scoring import events, file_index, watch
from sipcv.pipelines.photos.scoring.plan import ScoringPlan
from sipcv.pipelines.photos.scoring.scorer import PhotoScorer

TIMEOUT_SECONDS = 60


@pytest.fixture
def output(tmp_path):
    return tmp_path / "scores.csv"


@pytest.fixture
def run_watch(monkeypatch, output, caplog):
    """Return a function that watches until ``script``, a generator that is advanced at each poll, ends."""
    monkeypatch.setattr(events, "_POLL_INTERVAL_MILLISECONDS", 50)
    monkeypatch.setattr(file_index, "_REMOVAL_DELAY_SECONDS", 0.1)
    monkeypatch.setattr(file_index, "_MIN_RESCAN_INTERVAL_SECONDS", 2 * TIMEOUT_SECONDS)
    monkeypatch.setattr(watch, "_RETRY_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(logging.getLogger("sipcv"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("sipcv"), "propagate", False)

    def run_script(script, paths, **options):
        def iter_scripted_changes(watched_paths):
            with closing(events.iter_changes(watched_paths)) as changes:
                yield next(changes)
                for _ in script:
                    yield next(changes)

        monkeypatch.setattr(watch, "iter_changes", iter_scripted_changes)
        return score(paths, "classical", output=output, watch=True, jobs=1, **options)

    return run_script


def poll_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        yield


def read_rows(output):
    return {os.path.basename(row["file"]): row for row in read_csv_rows(output)}


def count_messages(caplog, text):
    return sum(text in message for message in caplog.messages)


def spy_on_scorer(monkeypatch):
    scored_names = []
    original_call = PhotoScorer.__call__

    def record_call(scorer, sources):
        scored_names.extend(os.path.basename(source.path) for source in sources)
        return original_call(scorer, sources)

    monkeypatch.setattr(PhotoScorer, "__call__", record_call)
    return scored_names


@pytest.mark.parametrize("mount_point", ["absent", "empty", "with a note", "since the start"])
def test_watch_preserves_rows_while_inbox_is_missing(photos, tmp_path, output, run_watch, monkeypatch, mount_point):
    def disconnect_drive():
        photos.rename(tmp_path / "drive")
        if mount_point != "absent":
            photos.mkdir()
        if mount_point == "with a note":
            (photos / "not mounted.txt").write_text("note")

    def run_steps():
        if mount_point != "since the start":
            disconnect_drive()
        yield from range(15)
        assert read_rows(output) == expected_rows
        shutil.rmtree(photos, ignore_errors=True)
        (tmp_path / "drive").rename(photos)
        yield from range(5)
        save_image(photos / "new.jpg", make_scene(1))  # Only an event can reveal this file.
        yield from poll_until(lambda: "new.jpg" in read_rows(output))

    run_watch([], photos)
    expected_rows = read_rows(output)
    scored_names = spy_on_scorer(monkeypatch)
    if mount_point == "since the start":
        disconnect_drive()
    run_watch(run_steps(), photos)
    assert expected_rows.items() < read_rows(output).items()
    assert [name for name in scored_names if name.endswith(".jpg")] == ["new.jpg"]


def test_watch_preserves_rows_of_one_missing_inbox_among_two(photos, tmp_path, output, run_watch, caplog):
    second_inbox = save_image(tmp_path / "second" / "a.jpg", make_scene(1)).parent

    def run_steps():
        photos.rename(tmp_path / "drive")
        yield from range(10)
        save_image(second_inbox / "b.jpg", make_scene(2))
        yield from poll_until(lambda: "b.jpg" in read_rows(output))

    run_watch(run_steps(), [photos, second_inbox])
    assert [row["status"] for row in read_csv_rows(output)] == ["ok"] * 8
    assert count_messages(caplog, "have disappeared") == 1


def test_watch_restores_returned_file_without_rescoring(photos, tmp_path, output, run_watch, monkeypatch):
    def run_steps():
        expected_rows = read_rows(output)
        scored_names = spy_on_scorer(monkeypatch)
        (photos / "0.jpg").rename(tmp_path / "0.jpg")
        yield from poll_until(lambda: "0.jpg" not in read_rows(output))
        (tmp_path / "0.jpg").rename(photos / "0.jpg")
        yield from poll_until(lambda: "0.jpg" in read_rows(output))
        assert read_rows(output) == expected_rows
        assert scored_names == []

    run_watch(run_steps(), photos)


def test_idle_watch_erases_expired_results(photos, output, run_watch, monkeypatch):
    def count_results():
        with closing(sqlite3.connect(output.with_suffix(".sipcv-run"))) as database:
            return database.execute("SELECT count(*) FROM files").fetchone()[0]

    def run_steps():
        shutil.rmtree(photos)
        yield from range(3)
        assert count_results() == 6
        later_time = time.time() + 31 * 86400
        monkeypatch.setattr(time, "time", lambda: later_time)
        yield from poll_until(lambda: count_results() == 0)

    monkeypatch.setattr(watch, "_EXPIRY_INTERVAL_SECONDS", 0)
    run_watch(run_steps(), photos)


def test_idle_watch_rejects_second_run_but_allows_report(photos, tmp_path, output, run_watch):
    def run_steps():
        yield
        for options in ({"output": output.with_suffix(".jsonl")}, {"output": output, "watch": True}):
            with pytest.raises(ValueError, match="another run"):
                score(photos, "classical", **options)
        assert report(output, tmp_path / "page.html") == 6

    run_watch(run_steps(), photos)
    assert score(photos, "classical", output=output).resumed == 6
    assert not list(tmp_path.glob("*-lock"))


@pytest.mark.parametrize("failing_output", ["table", "page", "copies", "record"])
def test_watch_reports_full_disk_once_and_recovers(photos, tmp_path, output, run_watch, caplog, failing_output):
    page_path = tmp_path / "page.html"
    is_updated = {
        "table": lambda: "new.jpg" in read_rows(output),
        "page": lambda: "new.jpg" in page_path.read_text(encoding="utf-8"),
        "copies": (tmp_path / "copies" / "new.jpg").exists,
    }
    original_fsync = os.fsync

    def fsync_on_full_disk(descriptor):
        pattern = {"table": ".scores.csv*", "page": ".page.html*", "copies": "copies/.*"}[failing_output]
        if any(os.path.samestat(path.stat(), os.fstat(descriptor)) for path in tmp_path.glob(pattern)):
            raise OSError(errno.ENOSPC, "the disk is full")
        original_fsync(descriptor)

    def store_on_full_disk(*arguments):
        raise sqlite3.OperationalError("database or disk is full")

    def run_steps():
        with pytest.MonkeyPatch.context() as patch:
            if failing_output == "record":
                patch.setattr(RunRecord, "add_arrivals", store_on_full_disk)
            else:
                patch.setattr(os, "fsync", fsync_on_full_disk)
            save_image(photos / "new.jpg", make_scene(1))
            yield from poll_until(lambda: count_messages(caplog, "disk is full"))
            yield from range(4)
            for name, check in is_updated.items():
                assert check() == (failing_output not in (name, "record"))
        yield from poll_until(lambda: all(check() for check in is_updated.values()))

    run_watch(run_steps(), photos, report=page_path, copy_to=tmp_path / "copies")
    assert count_messages(caplog, "disk is full") == 1
    assert read_rows(output)["new.jpg"]["group"] == "7"


def test_watch_rereads_replaced_metadata_and_survives_invalid_version(photos, tmp_path, output, run_watch, caplog):
    survey_path = tmp_path / "survey.csv"

    def replace_survey(text):
        (tmp_path / "next.csv").write_text(text)
        (tmp_path / "next.csv").replace(survey_path)

    def run_steps():
        for place in ("version 1", "version 2"):
            replace_survey(f"file,place\n0.jpg,{place}\n")
            yield from poll_until(lambda place=place: read_rows(output)["0.jpg"]["place"] == place)
        replace_survey("")
        yield from range(2)
        save_image(photos / "new.jpg", make_scene(1))
        yield from poll_until(lambda: "new.jpg" in read_rows(output))
        assert read_rows(output)["0.jpg"]["place"] == "version 2"
        replace_survey("file,place\nnew.jpg,version 3\n")
        yield from poll_until(lambda: read_rows(output)["new.jpg"]["place"] == "version 3")

    replace_survey("file,place\n0.jpg,version 0\n")
    run_watch(run_steps(), photos, metadata=survey_path)
    assert count_messages(caplog, "last readable version") == 1


def test_page_lists_all_photos_before_their_cards_are_rendered(photos, tmp_path, run_watch, monkeypatch):
    page_path = tmp_path / "page.html"

    def count_thumbnails():
        return page_path.read_text(encoding="utf-8").count("data:image/jpeg")

    def run_steps():
        assert count_thumbnails() == 1
        assert all(path.name in page_path.read_text(encoding="utf-8") for path in photos.glob("*.jpg"))
        yield
        assert count_thumbnails() == 2

    monkeypatch.setattr(watch, "_CARD_TIMEOUT_SECONDS", 0)
    run_watch(run_steps(), photos, report=page_path)
    assert count_thumbnails() == 6


def test_watch_scores_new_photo_before_rest_of_batch(photos, output, run_watch, monkeypatch):
    def run_steps():
        for index in range(8):
            save_image(photos / f"batch {index}.jpg", make_scene(index))
        yield from poll_until(lambda: len(read_rows(output)) > 6)
        save_image(photos / "a.jpg", make_scene(9))
        yield from poll_until(lambda: "a.jpg" in read_rows(output))
        assert len(read_rows(output)) < 15
        yield from poll_until(lambda: len(read_rows(output)) == 15)

    monkeypatch.setattr("sipcv.pipelines.photos.scoring.state._MIN_ROUND_SIZE", 1)
    monkeypatch.setattr(file_index, "_MIN_STABLE_SECONDS", 0)
    run_watch(run_steps(), photos)


def test_watch_preserves_edited_table_and_updates_fallback_file(photos, tmp_path, output, run_watch, caplog):
    fallback_path = tmp_path / "scores (2).csv"

    def run_steps():
        edited_content = output.read_bytes() + b"a note\r\n"
        output.write_bytes(edited_content)
        for index in range(2):
            name = save_image(photos / f"new {index}.jpg", make_scene(index)).name
            yield from poll_until(lambda name=name: fallback_path.exists() and name in read_rows(fallback_path))
        assert output.read_bytes() == edited_content

    scores = run_watch(run_steps(), tmp_path)
    assert scores.statuses == {"ok": 8}
    assert count_messages(caplog, "has changed since") == 1


def test_watch_ignores_temporary_and_trashed_files(photos, output, run_watch):
    def run_steps():
        for name in (".trashed-1700000000-a.jpg", ".syncthing.a.jpg.tmp", ".a.jpg.Xy12Zq", "z.jpg"):
            shutil.copy(photos / "0.jpg", photos / name)
        yield from poll_until(lambda: "z.jpg" in read_rows(output))

    assert len(run_watch(run_steps(), photos)) == 7


def test_missing_subdirectory_is_reported_once(photos, tmp_path, output, run_watch, caplog):
    subdirectory = save_image(photos / "day1" / "a.jpg", make_scene(1)).parent

    def run_steps():
        subdirectory.rename(tmp_path / "drive")
        yield from poll_until(lambda: "a.jpg" not in read_rows(output))

    run_watch(run_steps(), photos)
    assert count_messages(caplog, "are missing: 1, such as") == 1
    (photos / "0.jpg").unlink()
    for _ in range(2):
        score(photos, "classical", output=output, jobs=1)
        assert count_messages(caplog, "are missing: 1, such as") == 2


def test_missing_photo_keeps_its_arrival_when_model_changes(photos, tmp_path, output, run_watch, monkeypatch):
    run_watch([], photos)
    expected_rows = read_rows(output)
    (photos / "0.jpg").rename(tmp_path / "0.jpg")
    monkeypatch.setattr(ScoringPlan, "format_record_identity", lambda plan, digest: "another model")
    run_watch([], photos)
    (tmp_path / "0.jpg").rename(photos / "0.jpg")
    scored_names = spy_on_scorer(monkeypatch)
    run_watch([], photos)
    assert read_rows(output) == expected_rows
    assert [name for name in scored_names if name.endswith(".jpg")] == ["0.jpg"]


def test_watch_summary_names_numbered_file_after_edit(photos, output, monkeypatch):
    def iter_changes_with_edit(paths):
        yield events.Changes(set(), False)
        output.write_text("edited")
        save_image(photos / "new.jpg", make_scene(1))
        for _ in poll_until(output.with_name("scores (2).csv").exists):
            yield events.Changes(set(), True)

    monkeypatch.setattr(watch, "iter_changes", iter_changes_with_edit)
    result = invoke_cli("score", photos, "-o", output, "--model", "classical", "--watch")
    assert f"results are in {output.with_name('scores (2).csv')}." in result.stderr
    assert "Wrote" not in result.stderr


def test_watch_searches_grown_index_and_survives_missing_index(run_watch, output, tmp_path, monkeypatch):
    monkeypatch.setattr("sipcv.pipelines.photos.scoring.state._MIN_ROUND_SIZE", 1)
    scenes = [make_scene(seed, height=360, width=480) for seed in range(4)]
    index_path = tmp_path / "archive.sipcv-index"
    save_image(tmp_path / "archive" / "0.jpg", scenes[0])
    build_index(tmp_path / "archive", output=index_path)
    for number in (1, 2):
        save_image(tmp_path / "inbox" / f"{number}.jpg", scenes[number])

    def wait_for_outcomes(*expected):
        return poll_until(
            lambda: tuple(row["index_search"] for _, row in sorted(read_rows(output).items())) == expected
        )

    def script():
        yield from wait_for_outcomes("no match", "no match")
        save_image(tmp_path / "archive" / "2.jpg", scenes[2][20:])
        build_index(tmp_path / "archive", output=index_path)
        yield from wait_for_outcomes("no match", "match")
        index_path.rename(tmp_path / "moved")
        save_image(tmp_path / "inbox" / "3.jpg", scenes[0][20:])
        yield from wait_for_outcomes("no match", "match", "not searched: the index is unreadable")
        (tmp_path / "moved").rename(index_path)
        yield from wait_for_outcomes("no match", "match", "match")

    run_watch(script(), tmp_path / "inbox", index=index_path)
