from dataclasses import replace

import pytest

from sipcv.io.storage.run_record import RunMetadata, TaskResult, open_record, read_run_metadata

PHOTO_METADATA = RunMetadata(
    thresholds={"flood": 0.5},
    model="default",
    model_digest="0123",
    sort_concept="flood",
    skipped_files=[["notes.txt", "not an image"]],
    skipped_count=1,
)
PHOTO_KEYS = ["model", "identity", "thresholds", "rules", "sort", "left out", "skipped", "skipped count"]


@pytest.mark.parametrize(
    ("metadata", "expected_keys"),
    [(PHOTO_METADATA, PHOTO_KEYS), (RunMetadata(thresholds={"flood": 0.5}), ["thresholds"])],
    ids=["photos", "posts"],
)
def test_run_metadata_round_trips_with_stored_keys(tmp_path, monkeypatch, metadata, expected_keys):
    monkeypatch.chdir(tmp_path)
    output = tmp_path / "scores.csv"
    with open_record(output, "identity") as record:
        record.write_metadata(output, metadata)
        stored = record.get_value("output scores.csv")
    assert list(stored) == ["base", "folder", *expected_keys]
    assert read_run_metadata(output) == replace(metadata, base_directory=tmp_path, record_directory=tmp_path)
    assert read_run_metadata(output.with_suffix(".jsonl")) is None


def test_load_results_migrates_only_resumable_legacy_signatures(tmp_path):
    result = TaskResult("ok", {"flood": 0.25})
    keys = [("a.jpg", "1:2:digest"), ("modified.jpg", "1:3:digest"), ("b.heic", "1:2:digest"), None]
    with open_record(tmp_path / "scores.csv", "identity") as record:
        record.store_result("a.jpg", "1:2", result)
        record.store_result("modified.jpg", "1:2", result)
        record.store_result("b.heic", "1:2", TaskResult("other", {}))
        results = record.load_results(keys)
        assert {key: results[key] for key in keys if key in results} == {keys[0]: result}
        assert (*keys[0], result) in record.iter_results()
