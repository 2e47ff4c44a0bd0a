"""Watch mode on Linux: memory over 10,000 new photos, then latency and idle CPU use with a table of 100,000.

python -m benchmarks.performance.watch
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

RNG = np.random.default_rng(0)
IDLE_SECONDS = 5


def write_random_photo(path):
    cv2.imwrite(str(path), cv2.resize(RNG.integers(0, 255, (9, 12, 3), np.uint8), (48, 36)))


@contextmanager
def start_watch_process(directory):
    """Watch ``directory/in``, writing to ``directory/out.csv``, and yield the process id."""
    arguments = ["score", directory / "in", "--watch", "--model", "classical", "-o", directory / "out.csv"]
    with subprocess.Popen([sys.executable, "-m", "sipcv", *arguments], stderr=subprocess.DEVNULL) as process:
        try:
            yield process.pid
        finally:
            process.kill()


def wait_for_row(directory, file_name):
    """Poll the output table until it has a row for ``file_name``, and return the elapsed seconds."""
    table_path = directory / "out.csv"
    start_time = time.monotonic()
    last_mtime = 0
    while True:
        mtime = table_path.stat().st_mtime_ns if table_path.exists() else last_mtime
        if mtime != last_mtime:
            last_mtime = mtime
            if f"/{file_name},".encode() in table_path.read_bytes():
                return time.monotonic() - start_time
        time.sleep(0.02)


def read_resident_megabytes(pid):
    resident_pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return resident_pages * os.sysconf("SC_PAGE_SIZE") >> 20


def read_cpu_seconds(pid):
    user_ticks, system_ticks = map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])
    return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")


def measure_memory_growth(directory, delete_photos):
    """Add ten batches of 1,000 photos. Deleting each batch distinguishes a leak from the rows of a growing table."""
    input_directory = directory / "in"
    input_directory.mkdir(parents=True)
    megabytes = []
    with start_watch_process(directory) as pid:
        for batch_index in range(10):
            if delete_photos:
                for path in list(input_directory.iterdir()):
                    path.unlink()
            for index in range(1000):
                write_random_photo(input_directory / f"{batch_index}-{index}.jpg")
            wait_for_row(directory, f"{batch_index}-999.jpg")
            megabytes.append(read_resident_megabytes(pid))
    print(f"MB after each 1,000 new photos that are {'deleted' if delete_photos else 'retained'}:", *megabytes)


def main(directory):
    measure_memory_growth(directory / "deleted", delete_photos=True)
    measure_memory_growth(directory, delete_photos=False)
    for index in range(90_000):
        write_random_photo(directory / "in" / f"{index}.jpg")
    with start_watch_process(directory) as pid:
        wait_for_row(directory, "89999.jpg")
        for index in range(5):
            time.sleep(1)
            write_random_photo(directory / "in" / f"new{index}.jpg")
            latency = wait_for_row(directory, f"new{index}.jpg")
            print(f"in the table of 100,000 after {latency:.1f} s; {read_resident_megabytes(pid)} MB")
        time.sleep(1)
        start_cpu_seconds = read_cpu_seconds(pid)
        time.sleep(IDLE_SECONDS)
        print(f"idle: {(read_cpu_seconds(pid) - start_cpu_seconds) / IDLE_SECONDS:.1%} of a core")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
