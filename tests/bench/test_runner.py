"""The benchmark suites run and report results. Their speed targets are checked in benchmarks/, not here."""

import json

import pytest
from helpers import invoke_cli

import sipcv
from sipcv import bench
from sipcv.bench import runner
from sipcv.bench.baselines.mobilenet import MOBILENET
from sipcv.bench.suites import photos as photo_suites

NAMED_CPU_SUITES = [name for name in bench.SUITES if name not in ("overview", "gpu")]


def test_output_records_the_version_and_the_command_without_directories(tmp_path, monkeypatch):
    monkeypatch.setattr("sipcv.bench.runner._run_suite", lambda suite, context: [])
    bench.run("sip", labels=[tmp_path / "my labels.csv"], quick=True, output=tmp_path / "out.json")
    record = json.loads((tmp_path / "out.json").read_text())
    assert record["command"] == "sipcv bench sip --labels 'my labels.csv' --quick"
    assert record["version"] == sipcv.__version__


def test_default_run_prints_one_table_with_a_baseline_in_every_row(small_inputs, tmp_path):
    stdout = invoke_cli("bench", "-o", tmp_path / "out.json", "--plot", tmp_path / "out.svg").stdout
    results = json.loads((tmp_path / "out.json").read_text())["suites"]
    assert list(results) == ["overview"]
    tasks = list(dict.fromkeys(measure["task"] for measure in results["overview"]))
    header, *rows = stdout.split("\noverview\n")[1].splitlines()
    assert header.split() == ["task", "sipcv", "fastest", "baseline", "its", "time", "speed-up"]
    assert [row.split("  ")[0] for row in rows] == tasks
    assert all(row.endswith("×") for row in rows)
    for baseline in "OpenCV SIFT", "OpenCV ORB", "NumPy matrix product", "cv2.GaussianBlur", "MiniBatchKMeans":
        assert baseline in {measure["tool"] for measure in results["overview"]}
    plot = (tmp_path / "out.svg").read_text()
    assert all(task in plot for task in tasks)


@pytest.mark.extras
@pytest.mark.parametrize("name", NAMED_CPU_SUITES)
def test_named_suite_writes_table_json_and_plot(name, small_inputs, labels_csv, tmp_path, monkeypatch):
    if name != "posted":  # One suite covers the subprocess, whose start-up would dominate the time of the others.
        monkeypatch.setattr(photo_suites, "_run_command", lambda *arguments: None)
    if name != "feed":  # Likewise for the export of the network.
        monkeypatch.setattr(photo_suites, "_create_mobilenet", lambda context: None)
    output_options = ["-o", tmp_path / "out.json", "--plot", tmp_path / "out.svg"]
    process = invoke_cli("bench", name, "--labels", labels_csv, "--target", "wet", *output_options)
    measures = json.loads((tmp_path / "out.json").read_text())["suites"][name]
    assert measures
    assert all(measure["task"] in process.stdout and measure["tool"] in process.stdout for measure in measures)
    assert all(measure["value"] > 0 for measure in measures if "false alarms" not in measure["task"])
    assert "<svg" in (tmp_path / "out.svg").read_text()

    tools = {measure["tool"] for measure in measures}
    if name == "feed":
        assert (MOBILENET in tools) != (f"{MOBILENET} is skipped" in process.stderr)
    if name == "features":
        assert "OpenCV ORB" in tools
        assert ("OpenCV SURF" in tools) != ("has no SURF" in process.stderr)


def test_bench_with_missing_peer_executable_reports_error(tmp_path):
    assert "No such file" in invoke_cli("bench", "features", "--peer", tmp_path / "python", exit_code=1).stderr


def test_run_passes_each_suites_measures_to_progress(small_inputs):
    reported = {}
    results = bench.run("matching", progress=reported.__setitem__)
    assert reported == results
    assert results["matching"]


def test_quick_reduces_rounds_and_keeps_inputs(photos, monkeypatch):
    contexts = []
    monkeypatch.setattr(runner, "_run_suite", lambda suite, context: contexts.append(context) or [])
    bench.run(photos=photos, quick=True)
    (context,) = contexts
    assert len(context.photos) == 6
    assert not context.smoke_test
    (measure,) = context.time_tools("task", {"sipcv": lambda: None}, min_rounds=5, min_seconds=0)
    assert (measure.low, measure.high) == (None, None)
