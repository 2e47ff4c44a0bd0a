"""Wall time of `sipcv score` with an empty kernel cache, as after an install, and with a full one.

python -m benchmarks.performance.cold_start [PHOTOS] [-o results.json]

The default input is scikit-learn's two sample photos.
"""

import os
import tempfile
from importlib.resources import files
from pathlib import Path

from benchmarks.output import create_parser, report_results
from benchmarks.process import measure_command
from sipcv.bench.timing import Measure


def measure_runs(photos):
    for cores, options in (("all cores", []), ("one core", ["--jobs", 1])):
        with tempfile.TemporaryDirectory() as cache_directory:
            os.environ["NUMBA_CACHE_DIR"] = cache_directory
            for run in "first run", "second run":
                yield Measure(run, cores, 1000 * measure_command(f"{run}, {cores}", "score", photos, *options))


def main():
    parser = create_parser(__doc__)
    parser.add_argument("photos", nargs="?", type=Path, default=files("sklearn.datasets.images"))
    options = parser.parse_args()
    results = {"cold_start": list(measure_runs(options.photos))}
    report_results(results, f"performance.cold_start {options.photos.name}", options.output)


if __name__ == "__main__":
    main()
