"""Compare `features.estimate_transform` with OpenCV's SIFT on the Oxford affine sequences, in one thread.

python -m benchmarks.accuracy.homographies HOMOGRAPHIES.csv [--unrelated 2] [--photos DIRECTORY] [-o results.json]

A pair is correct if the mean distance between the estimated and the true corners of the first image is at most
3 pixels. `--photos` adds the synthetic pairs on which the thresholds were chosen.
"""

import csv
import itertools
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from benchmarks.accuracy import warps
from benchmarks.output import create_parser, report_results
from sipcv import features
from sipcv.bench.timing import SIPCV, Measure

MAX_CORNER_ERROR = 3
OPENCV_METHODS = {"OpenCV RANSAC": cv2.RANSAC, "OpenCV MAGSAC": cv2.USAC_MAGSAC}


def read_rgb(path):
    return cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)


def read_matrix(path):
    """Read a 3×3 matrix from plain text, or from OpenCV's XML."""
    text = path.read_text(encoding="utf-8")
    if "<data>" in text:
        text = text.partition("<data>")[2].partition("</data>")[0]
    return np.array(text.split(), np.float64).reshape(3, 3)


def compute_corner_error(matrix, true_matrix, shape):
    if matrix is None:
        return np.inf
    corners = np.float64([[[0, 0], [1, 0], [1, 1], [0, 1]]]) * (shape[1] - 1, shape[0] - 1)
    differences = cv2.perspectiveTransform(corners, matrix) - cv2.perspectiveTransform(corners, true_matrix)
    return np.linalg.norm(differences, axis=2).mean()


def match_with_opencv(source, target):
    detector = cv2.SIFT_create()
    source_keypoints, source_descriptors = detector.detectAndCompute(source[..., ::-1], None)
    target_keypoints, target_descriptors = detector.detectAndCompute(target[..., ::-1], None)
    neighbours = cv2.BFMatcher().knnMatch(source_descriptors, target_descriptors, k=2)
    matches = [first for first, second in neighbours if first.distance < 0.75 * second.distance]
    source_points = np.float32([source_keypoints[match.queryIdx].pt for match in matches])
    return source_points, np.float32([target_keypoints[match.trainIdx].pt for match in matches])


def measure_related_pairs(sequences):
    correct_counts = Counter()
    seconds = Counter()
    reliable_errors = []
    pair_count = 0
    print("pair", "sipcv", *OPENCV_METHODS, "reason", sep="\t")
    for name, paths in sequences.items():
        source = read_rgb(paths[0])
        features.estimate_transform(source[:200, :200], source[:200, :200])  # Loads the kernels.
        for number, path in enumerate(paths[1:], 2):
            target = read_rgb(path)
            start = time.process_time()
            result = features.estimate_transform(source, target)
            seconds["sipcv"] += time.process_time() - start
            matrices = {"sipcv": result.matrix}
            start = time.process_time()
            points = match_with_opencv(source, target)
            matching_seconds = time.process_time() - start
            for method, flag in OPENCV_METHODS.items():
                start = time.process_time()
                matrices[method] = cv2.findHomography(*points, flag, 3.0)[0] if len(points[0]) >= 4 else None
                seconds[method] += matching_seconds + time.process_time() - start
            true_matrix = read_matrix(path.with_name(f"H1to{number}p"))
            errors = {key: compute_corner_error(matrix, true_matrix, source.shape) for key, matrix in matrices.items()}
            correct_counts.update(method for method, error in errors.items() if error <= MAX_CORNER_ERROR)
            pair_count += 1
            if result.is_reliable:
                reliable_errors.append(errors["sipcv"])
            print(f"{name} 1-{number}", *(f"{error:.1f}" for error in errors.values()), result.reason, sep="\t")
    for method, total in seconds.items():
        yield Measure(f"correct, of {pair_count}", method, correct_counts[method], "pairs")
        yield Measure("registering a pair", method, 1000 * total / pair_count, "CPU ms")
    wrong_errors = [float(error) for error in reliable_errors if error > MAX_CORNER_ERROR]
    yield Measure("called reliable", SIPCV, len(reliable_errors), "pairs")
    yield Measure("called reliable, but not correct", SIPCV, len(wrong_errors), "pairs")
    yield Measure("largest corner error of those", SIPCV, max(wrong_errors, default=0), "pixels")


def measure_unrelated_pairs(sequences, image_count):
    pairs = [
        pair
        for first, second in itertools.permutations(sequences.values(), 2)
        for pair in zip(first[:image_count], second[::-1], strict=False)
    ]
    reliable_count = sum(features.estimate_transform(*map(read_rgb, pair)).is_reliable for pair in pairs)
    return Measure(f"different sequences called reliable, of {len(pairs)}", SIPCV, reliable_count, "pairs")


def report_synthetic_pairs(photo_directory, pair_count=20):
    rng = np.random.default_rng(0)
    paths = sorted(photo_directory.glob("*.jpg"))
    for kind in warps.RELATED_KINDS + warps.UNRELATED_KINDS:
        counts = Counter()
        for _ in range(pair_count):
            photos = [read_rgb(path) for path in rng.choice(paths, 2, replace=False)]
            if kind in warps.RELATED_KINDS:
                source, target, true_matrix = warps.make_related_pair(*photos, kind, rng)
            else:
                source, target = warps.make_unrelated_pair(*photos, kind, rng)
                true_matrix = None
            result = features.estimate_transform(source, target)
            if result.is_reliable:
                error = (
                    np.inf if true_matrix is None else compute_corner_error(result.matrix, true_matrix, source.shape)
                )
                counts.update(reliable=1, wrong=int(error > MAX_CORNER_ERROR))
        print(f"{kind}: {counts['reliable']} of {pair_count} reliable, {counts['wrong']} of them wrong")


def main():
    parser = create_parser(__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--unrelated", type=int, default=2, help="pairs for each ordered pair of sequences, up to 6")
    parser.add_argument("--photos", type=Path, help="directory of JPEG photos for the synthetic pairs")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    sequences = {}
    with arguments.manifest.open(encoding="utf-8") as file:
        for row in sorted(csv.DictReader(file), key=lambda row: row["file"]):
            if row["kind"] == "photo":
                sequences.setdefault(row["group"], []).append(arguments.manifest.parent / row["file"])
    measures = [*measure_related_pairs(sequences), measure_unrelated_pairs(sequences, arguments.unrelated)]
    command = f"accuracy.homographies MORE/homographies.csv --unrelated {arguments.unrelated}"
    report_results({"homographies": measures}, command, arguments.output)
    if arguments.photos:
        report_synthetic_pairs(arguments.photos)


if __name__ == "__main__":
    main()
