"""The retention of missing items, which `posts score`, `clips classify` and `passability predict` share."""

import time

import pytest

from sipcv.io.files.discovery import stat_file
from sipcv.io.storage.run_record import TaskResult
from sipcv.pipelines._shared.execution.resume import make_file_key, open_resume_state


@pytest.mark.parametrize("table", ["posts", "clips", "images"])
@pytest.mark.parametrize(("day_count", "is_retained"), [(29, True), (31, False)])
def test_result_of_missing_item_is_retained_for_30_days(tmp_path, monkeypatch, table, day_count, is_retained):
    def open_state(keys):
        return open_resume_state(tmp_path / "out.csv", table, lambda: "model", keys)

    key = (str(tmp_path / "item"), "signature")
    with open_state([key]) as resume:
        resume.store_result(0, TaskResult("ok", {"score": 1}))
    start_time = time.time()
    for elapsed_days in (0, day_count):
        monkeypatch.setattr(time, "time", lambda elapsed_days=elapsed_days: start_time + elapsed_days * 86400)
        with open_state([None]):
            pass
    with open_state([key]) as resume:
        assert bool(resume.cached_outcomes) == is_retained


def test_file_that_disappears_after_discovery_has_no_key(tmp_path):
    path = tmp_path / "a.jpg"
    path.write_bytes(b"content")
    entry = stat_file(str(path))
    assert make_file_key(entry)
    path.unlink()
    assert make_file_key(entry) is None
