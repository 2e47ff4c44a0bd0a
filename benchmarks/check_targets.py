"""Check benchmark results against the project's targets. The exit status is 1 if one is missed or not measured.

python -m benchmarks.check_targets [RESULTS.json ...] [--only SUITE ...]
python -m benchmarks.check_targets --run DATA [--more MORE] [--peer PYTHON] [--only SUITE ...]

Without arguments, the files in benchmarks/results are checked. `--run` first runs the suites of `sipcv bench` on the
development data, and checks their results in place of the recorded ones.
"""

import argparse
import logging
import re
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from sipcv import bench
from sipcv.bench.baselines.mobilenet import MOBILENET
from sipcv.bench.baselines.opencv_client import OPENCV_SURF
from sipcv.bench.recording import read_results
from sipcv.bench.suites.photos import DECODING_ONLY, OPENCV_PIPELINE, SIPCV_CLASSICAL
from sipcv.bench.timing import SIPCV
from sipcv.cli.bench import print_measures
from sipcv.cli.tables import format_table

RESULTS_DIRECTORY = Path(__file__).with_name("results")
MET = "met"


class Target(NamedTuple):
    """Bounds on the value of ``tool`` divided by that of ``reference``, or on the value itself if there is none."""

    suite: str
    task_pattern: str
    tool: str
    unit: str
    minimum: float | None = None
    maximum: float | None = None
    reference: str | None = SIPCV


TARGETS = [
    Target("sip", "(to|from)_spiral", "NumPy a[table]", "ms", minimum=2),
    Target("sip", r"correlate 3×3 on \d+², with", "SciPy", "ms", minimum=4),
    Target("filters", r"(Gaussian|Sobel|box|\d×\d).* 1024×680", "OpenCV", "ms", minimum=1 / 1.5),
    Target("filters", "Sobel.* 1024×680", "OpenCV, preallocated", "ms", minimum=1 / 1.5),
    Target("filters", "five filters.* 1024×680", "OpenCV", "ms", minimum=1 / 0.8),
    Target("sift", "SIFT, a photo", "OpenCV", "ms", minimum=8),
    Target("sift", r"SIFT, \d", "OpenCV", "ms", minimum=3),
    Target("sift", "keypoints|OpenCV's correct", SIPCV, "%", minimum=98, reference=None),
    Target("sift", "median cosine", SIPCV, "%", minimum=99, reference=None),
    Target("match", "match SIFT", "NumPy", "ms", minimum=4),
    Target("match", "match", "BFMatcher", "ms", minimum=8),
    Target("match", "match", "FLANN", "ms", minimum=2),
    Target("match", "match", "faiss", "ms", minimum=2),
    Target("match", "two photos", OPENCV_SURF, "ms", minimum=20),
    Target("features", "SURF, upright", OPENCV_SURF, "ms", minimum=35),
    Target("features", "SURF, oriented", OPENCV_SURF, "ms", minimum=35),
    Target("features", "SURF, ", OPENCV_SURF, "ms", minimum=30, reference="sipcv SURF_create"),
    Target("sizes", "SURF (?!64×)", OPENCV_SURF, "ms/MP", minimum=10),
    Target("matching", "", OPENCV_SURF, "matches", maximum=1 / 0.97),
    Target("words", "500 words", "scikit-learn KMeans", "ms", minimum=2),
    Target("words", "500 words", "scikit-learn KMeans", "inertia", minimum=1 / 1.02),
    Target("score", "score", OPENCV_PIPELINE, "ms", minimum=10, reference=SIPCV_CLASSICAL),
    Target("posted", ".* as posted", MOBILENET, "ms", minimum=2),
    Target("feed", ".* 3% floods", MOBILENET, "ms", minimum=1.5),
    Target("feed", ".* all floods", MOBILENET, "ms", minimum=1),
    Target("ranking", "flood$", "default", "AP", minimum=0.9, reference=None),
    Target("ranking", "false alarms at 80% recall", "default", "%", maximum=0.4, reference=None),
    Target("ranking", "test split, people_in_flood", "default", "AP", minimum=0.93, reference=None),
    Target("ranking", "flood$", "classical", "AP", minimum=0.77, reference=None),
    Target("ranking", "flood$", "deep", "AP", minimum=0.93, reference=None),
    Target("waterscapes", "flood$", "default", "AP", minimum=0.75, reference=None),
    Target("cascade", "floods that pass", "cascade", "%", minimum=98.5, reference=None),
    Target("cascade", "flood$", "no gate", "AP", maximum=1.005, reference="cascade"),
    Target("gil", "time that holds", SIPCV, "%", maximum=4, reference=None),
    Target("score", "one photo", SIPCV, "ms", maximum=1000, reference=None),
    Target("files", "JPEG 12 MP", DECODING_ONLY, "ms", minimum=1 / 1.4),
    Target("passability", "concat|sep|join", "NumPy + scikit-learn", "ms", minimum=5),
    Target("water", "water", "reading the bands alone", "ms", minimum=1 / 3),
    Target("roads", "predict", "GeoPandas overlay", "ms", minimum=5),
    Target("roads", "access", "NetworkX", "ms", minimum=5),
    Target("copies", r"recall: all \(", SIPCV, "%", minimum=98, reference=None),
    Target("copies", r"recall: (?!all \()", SIPCV, "%", minimum=92, reference=None),
    Target("copies", r"absent with a match: all \(", SIPCV, "%", maximum=0.5, reference=None),
    Target("index_speed", "indexing|query", "script", "ms", minimum=5),
    Target("index_scale", "size per photo", SIPCV, "B", maximum=12_000, reference=None),
    Target("index_scale", "peak resident memory", SIPCV, "MB", maximum=1000, reference=None),
    Target("index_scale", "query, maximum", SIPCV, "ms", maximum=100, reference=None),
    Target("homographies", "correct", "OpenCV RANSAC", "pairs", maximum=1),
    Target("homographies", "correct", "OpenCV MAGSAC", "pairs", maximum=1),
    Target("homographies", "different sequences", SIPCV, "pairs", maximum=0, reference=None),
]


def compute_value(target, measure, measures):
    """Return the value that ``target`` bounds, or None if it or its reference was not measured."""
    if target.reference is None or measure.value is None:
        return measure.value
    for other in measures:
        if (other.task, other.tool, other.unit) == (measure.task, target.reference, measure.unit) and other.value:
            return measure.value / other.value
    return None


def check_target(target, measures):
    """Yield a table row, which ends with the status, for each of a suite's measures to which ``target`` applies."""
    quantity = f"{target.tool} / {target.reference}" if target.reference else f"{target.tool}, {target.unit}"
    bound = f"at most {target.maximum:.5g}" if target.minimum is None else f"at least {target.minimum:.3g}"
    values = [
        (measure.task, compute_value(target, measure, measures))
        for measure in measures
        if re.match(target.task_pattern, measure.task) and (measure.tool, measure.unit) == (target.tool, target.unit)
    ]
    for task, value in values or [(target.task_pattern, None)]:
        if value is None:
            yield [target.suite, task, quantity, bound, "", "NOT MEASURED"]
        else:
            is_met = value <= target.maximum if target.minimum is None else value >= target.minimum
            yield [target.suite, task, quantity, bound, f"{value:.4g}", MET if is_met else "MISSED"]


def run_suites(suites, options):
    logging.basicConfig(format="%(message)s")
    print(bench.hardware())
    labels = [options.run / "photos" / "labels.csv"]
    if options.more:
        labels.append(options.more / "photos.csv")
    results = {}
    for suite in suites:
        if suite == "posted" and not options.more:
            continue
        photos = options.more / "social" if suite == "posted" else options.run / "timing" / "web"
        results |= bench.run(suite, photos=photos, peer=options.peer, labels=labels, progress=print_measures)
    return results


def main(arguments=None):
    """Print a row for each target, and return the exit status."""
    suites = list(dict.fromkeys(target.suite for target in TARGETS))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", nargs="*", type=Path, default=sorted(RESULTS_DIRECTORY.glob("*.json")))
    parser.add_argument("--run", type=Path, metavar="DATA", help="the directory with timing/web and photos/labels.csv")
    parser.add_argument("--more", type=Path, help="the directory with photos.csv and social/")
    parser.add_argument("--peer", help="a Python executable whose OpenCV has SURF")
    parser.add_argument("--only", nargs="+", choices=suites, default=suites, metavar="SUITE")
    options = parser.parse_args(arguments)

    results = read_results(options.results)
    if options.run:
        results |= run_suites([suite for suite in options.only if suite in bench.SUITES], options)
    targets = [target for target in TARGETS if target.suite in options.only]
    rows = [row for target in targets for row in check_target(target, results.get(target.suite, []))]
    print(format_table(["suite", "task", "quantity", "target", "measured", ""], rows))
    statuses = Counter(row[-1] for row in rows)
    print("\n" + ", ".join(f"{count} {status}" for status, count in statuses.items()))
    return 0 if set(statuses) == {MET} else 1


if __name__ == "__main__":
    sys.exit(main())
