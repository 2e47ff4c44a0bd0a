"""Indexing and query time from files on one core, against the script of OpenCV's SIFT with faiss.

python -m benchmarks.performance.index_speed DATASET [-o results.json]

Run `benchmarks.accuracy.copies` on DATASET first: queries search its cached indexes. The script's indexing time
excludes the training of its inverted file.
"""

import os
import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import faiss
from PIL import Image

from benchmarks.accuracy.copies_baselines import SiftFaissSearch, load_baseline
from benchmarks.accuracy.copies_dataset import INDEX_NAME, read_dataset
from benchmarks.output import create_parser, report_results
from sipcv.bench.timing import SIPCV, Measure
from sipcv.pipelines import photos

INDEXING_COUNT = 100
QUERY_COUNT = 12
REPEAT_COUNT = 2


def write_enlarged_photos(paths, output_directory):
    enlarged_paths = [str(output_directory / f"{index}.jpg") for index in range(len(paths))]
    for path, enlarged_path in zip(paths, enlarged_paths, strict=True):
        Image.open(path).convert("RGB").resize((1024, 680), Image.Resampling.LANCZOS).save(enlarged_path, quality=85)
    return enlarged_paths


def index_with_sipcv(paths):
    with tempfile.TemporaryDirectory() as directory:
        photos.build_index(paths, output=Path(directory, INDEX_NAME), jobs=1)


def index_with_script(trained_index, paths):
    script = SiftFaissSearch()
    script.index = faiss.clone_index(trained_index)
    script.add([script.extract(path) for path in paths])


def compare_tools(label, functions, paths):
    """Alternate sipcv and the script, and yield the minimum milliseconds per file of each."""
    for function in functions:
        function(paths[:2])
    cpu_times = [[], []]
    wall_times = [[], []]
    for _ in range(REPEAT_COUNT):
        for tool_index, function in enumerate(functions):
            cpu_start = time.process_time()
            wall_start = time.perf_counter()
            function(paths)
            cpu_times[tool_index].append(time.process_time() - cpu_start)
            wall_times[tool_index].append(time.perf_counter() - wall_start)
    for unit, times in ("ms", wall_times), ("CPU ms", cpu_times):
        for tool, samples in zip((SIPCV, "script"), times, strict=True):
            yield Measure(label, tool, 1000 * min(samples) / len(paths), unit)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("dataset", type=Path)
    options = parser.parse_args()
    directory = options.dataset
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    cv2.setNumThreads(1)
    faiss.omp_set_num_threads(1)
    indexed_paths, queries = read_dataset(directory)
    script = load_baseline("script", directory, indexed_paths)
    trained_index = faiss.clone_index(script.index)
    trained_index.reset()
    indexers = [index_with_sipcv, partial(index_with_script, trained_index)]
    searchers = [
        partial(photos.search_index, index=directory / INDEX_NAME, jobs=1),
        lambda paths: [script.search(path) for path in paths],
    ]
    sample_paths = [path for path in indexed_paths if max(Image.open(path).size) == 448][:INDEXING_COUNT]
    query_paths = [query["file"] for query in queries]
    plain_paths = [path for path in query_paths if max(Image.open(path).size) == 448]
    with tempfile.TemporaryDirectory() as temporary_directory:
        enlarged_paths = write_enlarged_photos(sample_paths, Path(temporary_directory))
        measures = [
            *compare_tools("indexing, 448 px", indexers, sample_paths),
            *compare_tools("indexing, 1024×680", indexers, enlarged_paths),
            *compare_tools("query, 448 px", searchers, plain_paths[:: len(plain_paths) // QUERY_COUNT]),
            *compare_tools("query, 1024×680", searchers, enlarged_paths[:QUERY_COUNT]),
            *compare_tools("query, all kinds", searchers, query_paths[:: len(query_paths) // QUERY_COUNT]),
        ]
    report_results({"index_speed": measures}, "performance.index_speed SET", options.output)


if __name__ == "__main__":
    main()
