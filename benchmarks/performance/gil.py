"""The share of `sipcv score`'s CPU time that holds the GIL, from py-spy samples of all threads.

python -m benchmarks.performance.gil PHOTO_DIRECTORY [MODEL [FILE_COUNT]]

The reciprocal of the share bounds the speed-up from more cores. Imports and the loading of the model are excluded.
"""

import itertools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.output import create_parser, report_results
from sipcv.bench.timing import SIPCV, Measure
from sipcv.pipelines import photos
from sipcv.pipelines.photos.model.photo_model import load_photo_model

FILE_COUNT = 3000
SAMPLES_PER_SECOND = 250
CHILD_CODE = "import sys; from benchmarks.performance.gil import run_workload; run_workload(*sys.argv[1:])"
MEASURED_FRAMES = ("score_measured_files ", "_worker ")  # The main thread, and the threads of an executor.


def score_measured_files(directory, model, output):
    photos.score(directory, model, output=output)


def run_workload(source_directory, directory, model, output):
    model = load_photo_model(model)
    photos.score(sorted(Path(source_directory).iterdir())[:30], model, jobs=1)  # Loads the kernels and the weights.
    score_measured_files(directory, model, output)


def count_samples(source_directory, directory, model, *spy_options):
    """Run the workload under py-spy, and return the number of samples in its measured part."""
    with tempfile.TemporaryDirectory() as output_directory:
        profile = Path(output_directory, "profile.txt")
        spy_command = ["py-spy", "record", "--nonblocking", "--format", "raw", "--rate", str(SAMPLES_PER_SECOND)]
        workload = [sys.executable, "-c", CHILD_CODE, source_directory, directory, model, profile.with_suffix(".csv")]
        # The exit status of py-spy is unreliable after its child exits, so the table shows whether the run succeeded.
        process = subprocess.run(
            [*spy_command, *spy_options, "--output", profile, "--", *workload], capture_output=True, text=True
        )
        if not (profile.exists() and profile.with_suffix(".csv").exists()):
            raise SystemExit(f"profiling failed: {process.stderr}")
        stacks = [line.rsplit(" ", 1) for line in profile.read_text().splitlines()]
    return sum(int(count) for stack, count in stacks if any(frame in stack for frame in MEASURED_FRAMES))


def measure_gil_share(source_directory, model, file_count):
    if not shutil.which("py-spy"):
        raise SystemExit("py-spy is not on PATH; install the `dev` extra")
    sources = sorted(path for path in Path(source_directory).iterdir() if path.is_file())
    with tempfile.TemporaryDirectory() as directory:
        for index, source in enumerate(itertools.islice(itertools.cycle(sources), file_count)):
            shutil.copy(source, Path(directory, f"{index}{source.suffix}"))
        gil_count = count_samples(source_directory, directory, model, "--gil")
        active_count = count_samples(source_directory, directory, model)
    return Measure(f"time that holds the GIL, of {active_count:,} samples", SIPCV, 100 * gil_count / active_count, "%")


def main():
    parser = create_parser(__doc__)
    parser.add_argument("photos")
    parser.add_argument("model", nargs="?", default="default")
    parser.add_argument("file_count", nargs="?", type=int, default=FILE_COUNT)
    options = parser.parse_args()
    measure = measure_gil_share(options.photos, options.model, options.file_count)
    command = f"performance.gil PHOTOS {Path(options.model).name} {options.file_count}"
    report_results({"gil": [measure]}, command, options.output)


if __name__ == "__main__":
    main()
