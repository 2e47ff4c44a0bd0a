"""Wall time and peak memory of a child process."""

import os
import subprocess
import sys
import time


def measure_python(label, *arguments):
    """Run Python with ``arguments``, print its wall time and peak resident memory, and return the seconds."""
    start_time = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        raise SystemExit(f"{label} failed with exit code {os.waitstatus_to_exitcode(wait_status)}")
    seconds = time.perf_counter() - start_time
    print(f"{label}: {seconds:.1f} s, {usage.ru_maxrss / 1024:.0f} MB", flush=True)
    return seconds


def measure_command(label, *arguments):
    """Run `measure_python` on the sipcv command with ``arguments``."""
    return measure_python(label, "-m", "sipcv", *arguments)
