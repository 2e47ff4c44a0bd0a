"""Interrupted runs, with real signals and real processes."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest
from helpers import PREVIOUS_OUTPUT, build_command, make_scene, read_csv_rows, run_cli, save_image

from sipcv.io.storage.run_record import open_record

PHOTO_COUNT = 1500
# Simulates a decoder crash, in every Python process that loads it as sitecustomize.
CRASHING_DECODER = """
import os, PIL.Image
original_open = PIL.Image.open
def open_or_crash(stream, **options):
    if "crash.jpg" in stream.name:
        os.kill(os.getpid(), 9)
    return original_open(stream, **options)
PIL.Image.open = open_or_crash
"""
SLOW_DECODER = """
import time, simplejpeg
original_decode = simplejpeg.decode_jpeg
def decode_slowly(*arguments, **options):
    time.sleep(0.01)
    return original_decode(*arguments, **options)
simplejpeg.decode_jpeg = decode_slowly
"""


@pytest.fixture(scope="module")
def large_directory(tmp_path_factory):
    """A directory that takes several seconds to score."""
    directory = tmp_path_factory.mktemp("large")
    paths = [save_image(directory / f"{index}.jpg", make_scene(index, index % 2)) for index in range(50)]
    for index in range(50, PHOTO_COUNT):
        os.link(paths[index % 50], directory / f"{index}.jpg")
    return directory


@pytest.fixture(scope="module")
def expected_csv(large_directory):
    """The output of an uninterrupted run."""
    return run_cli("score", large_directory).stdout


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.csv"


@pytest.fixture
def crashing_environment(photos, tmp_path):
    save_image(photos / "crash.png", make_scene(0)).rename(photos / "crash.jpg")  # A real JPEG would bypass Pillow.
    return make_environment(CRASHING_DECODER, tmp_path)


@pytest.fixture
def slow_environment(tmp_path):
    """Prevents a worker from finishing before it is killed."""
    return make_environment(SLOW_DECODER, tmp_path)


def make_environment(startup_code, directory):
    site_directory = directory / "site"
    site_directory.mkdir()
    (site_directory / "sitecustomize.py").write_text(startup_code)
    search_path = filter(None, [str(site_directory), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(search_path)}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_for_progress(output):
    """Wait until the run record's write-ahead log contains some results."""
    log_path = output.with_suffix(".sipcv-run-wal")
    wait_until(lambda: log_path.exists() and log_path.stat().st_size > 250_000)


@contextmanager
def start_process(arguments, **options):
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def start_scheduler(directory):
    """Yield the address of a Dask scheduler on the loopback interface, and the command that starts a worker for it."""
    pytest.importorskip("distributed")
    dask = [sys.executable, "-m", "dask"]
    scheduler_file = directory / "scheduler.json"
    loopback_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with start_process([*dask, "scheduler", *loopback_options, "--port", "0", "--scheduler-file", scheduler_file]):
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        address = json.loads(scheduler_file.read_text())["address"]
        yield address, [*dask, "worker", address, *loopback_options, "--nthreads", "1", "--local-directory", directory]


def read_rows_without_groups(source):
    return [row | {"group": ""} for row in read_csv_rows(source)]


def test_resume_scores_only_new_and_changed_files(photos, output):
    run_cli("score", photos, "-o", output)
    save_image(photos / "new.jpg", make_scene(1))
    save_image(photos / "0.jpg", make_scene(2))
    (photos / "1.jpg").unlink()
    assert "4 files already done" in run_cli("score", photos, "-o", output).stderr
    assert read_rows_without_groups(output) == read_rows_without_groups(run_cli("score", photos))
    assert "already done" not in run_cli("score", photos, "-o", output, "--model", "sift").stderr


@pytest.mark.extras
def test_resume_after_twenty_kills_matches_uninterrupted_run(large_directory, expected_csv, output):
    rng = random.Random(0)
    output.write_text(PREVIOUS_OUTPUT)
    for _ in range(20):
        with start_process(build_command("score", large_directory, "-o", output)):
            time.sleep(rng.uniform(0.3, 1.5))
        assert output.read_text("utf-8-sig") in (PREVIOUS_OUTPUT, expected_csv)
    run_cli("score", large_directory, "-o", output)
    assert output.read_text("utf-8-sig") == expected_csv


def test_sigint_preserves_completed_results(large_directory, expected_csv, output):
    command = build_command("score", large_directory, "-o", output)
    with start_process(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        wait_for_progress(output)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert "already done" in run_cli("score", large_directory, "-o", output).stderr
    assert output.read_text("utf-8-sig") == expected_csv


def test_full_disk_preserves_previous_output_and_completed_results(large_directory, expected_csv, output):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (800_000, 800_000))

    output.write_text(PREVIOUS_OUTPUT)
    result = run_cli("score", large_directory, "-o", output, exit_code=1, preexec_fn=limit_file_size)
    assert "run it again" in result.stderr
    assert output.read_text() == PREVIOUS_OUTPUT
    assert "already done" in run_cli("score", large_directory, "-o", output).stderr
    assert output.read_text("utf-8-sig") == expected_csv


def test_resume_isolates_file_that_crashes_decoder(photos, output, crashing_environment):
    run_cli("score", photos, "-o", output, env=crashing_environment, exit_code=-9)
    for _ in range(2):
        run_cli("score", photos, "-o", output, env=crashing_environment)
        assert [row["status"] for row in read_csv_rows(output)] == ["ok"] * 6 + ["crashed"]


def test_score_with_locked_record_fails(photos, output):
    with open_record(output, "some model"):
        assert "another run" in run_cli("score", photos, "-o", output, exit_code=1).stderr
    run_cli("score", photos, "-o", output)


def test_score_preserves_unrelated_file_at_record_path(photos, output):
    record_path = output.with_suffix(".sipcv-run")
    content = "unrelated text " * 100
    record_path.write_text(content)
    assert "not a run record" in run_cli("score", photos, "-o", output, exit_code=1).stderr
    assert record_path.read_text() == content


@pytest.mark.extras
def test_cluster_output_is_unaffected_by_worker_loss(large_directory, expected_csv, output, tmp_path, slow_environment):
    with (
        start_scheduler(tmp_path) as (address, worker_command),
        start_process([*worker_command, "--no-nanny"], env=slow_environment) as first_worker,
        start_process(build_command("score", large_directory, "-o", output, "--scheduler", address)) as client,
    ):
        wait_for_progress(output)
        first_worker.kill()
        assert not output.exists()
        with start_process([*worker_command, "--no-nanny"]):
            assert client.wait(120) == 0
    assert output.read_text("utf-8-sig") == expected_csv


def test_cluster_isolates_file_that_kills_workers(photos, tmp_path, crashing_environment, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    with (
        start_scheduler(tmp_path) as (address, worker_command),
        start_process(worker_command, env=crashing_environment),
    ):
        rows = read_csv_rows(run_cli("score", photos, "--scheduler", address))
    assert [row["status"] for row in rows] == ["ok"] * 6 + ["crashed"]


@pytest.mark.extras
def test_cluster_reports_loss_of_workers_and_scheduler(large_directory, output, tmp_path, slow_environment):
    log_path = tmp_path / "stderr.txt"
    with ExitStack() as cluster, log_path.open("w") as log_stream:
        address, worker_command = cluster.enter_context(start_scheduler(tmp_path))
        command = build_command("score", large_directory, "-o", output, "--scheduler", address)
        with (
            start_process([*worker_command, "--no-nanny"], env=slow_environment) as worker,
            subprocess.Popen(command, stderr=log_stream) as client,
        ):
            try:
                wait_for_progress(output)
                worker.kill()
                wait_until(lambda: "last worker disconnected" in log_path.read_text())
                cluster.close()
                assert client.wait(120) == 1
            finally:
                client.kill()
    assert "lost the scheduler" in log_path.read_text()
    assert "Traceback" not in log_path.read_text()
