"""`benchmarks.check_targets` exits with 0 only if every selected target was measured and met."""

import pytest

from benchmarks.check_targets import Target, check_target, main
from sipcv.bench.recording import read_results, write_results
from sipcv.bench.timing import Measure


def record_roads(path, sipcv_ms, tasks=("predict", "access")):
    baselines = {"predict": "GeoPandas overlay", "access": "NetworkX"}
    measures = [Measure(task, "sipcv", sipcv_ms) for task in tasks]
    measures += [Measure(task, baselines[task], 100) for task in tasks]
    write_results(path, {"roads": measures}, "sipcv bench roads")
    return str(path)


@pytest.mark.parametrize(
    ("sipcv_ms", "tasks", "expected_status", "expected_summary"),
    [
        (20, ["predict", "access"], 0, "2 met"),
        (21, ["predict", "access"], 1, "2 MISSED"),
        (20, ["predict"], 1, "1 met, 1 NOT MEASURED"),
        (float("nan"), ["predict", "access"], 1, "2 NOT MEASURED"),
    ],
)
def test_exit_status(tmp_path, capsys, sipcv_ms, tasks, expected_status, expected_summary):
    path = record_roads(tmp_path / "roads.json", sipcv_ms, tasks)
    assert main([path, "--only", "roads"]) == expected_status
    assert capsys.readouterr().out.splitlines()[-1] == expected_summary


def test_unrecorded_suite_fails(tmp_path):
    assert main([record_roads(tmp_path / "roads.json", 20), "--only", "roads", "water"]) == 1


def test_suite_without_targets_is_rejected():
    with pytest.raises(SystemExit, match="2"):
        main(["--only", "road"])


def test_baseline_time_is_not_mistaken_for_a_ratio():
    target = Target("roads", "access", "NetworkX", "ms", minimum=5)
    assert [row[-1] for row in check_target(target, [Measure("access", "NetworkX", 100)])] == ["NOT MEASURED"]


@pytest.mark.parametrize(("count", "expected"), [(0, "met"), (1, "MISSED")])
def test_maximum_of_zero(count, expected):
    target = Target("suite", "errors", "sipcv", "pairs", maximum=0, reference=None)
    assert [row[-1] for row in check_target(target, [Measure("errors", "sipcv", count, "pairs")])] == [expected]


def test_suite_recorded_twice_is_rejected(tmp_path):
    paths = [tmp_path / "old.json", tmp_path / "new.json"]
    for path in paths:
        record_roads(path, 20)
    with pytest.raises(ValueError, match=r"new\.json records the suite 'roads'"):
        read_results(paths)
