"""File size, peak memory and single-core query latency of an index of 100,000 photos.

python -m benchmarks.performance.index_scale DATASET [-o results.json]

Run `benchmarks.accuracy.copies` on DATASET first. Its real index is extended with synthetic distractors, each of which
has the visual words of a real photo, so that the posting lists have realistic lengths.
"""

import dataclasses
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import sipcv
from benchmarks.accuracy.copies_dataset import INDEX_NAME, read_dataset
from benchmarks.output import create_parser, report_results
from sipcv.bench.timing import SIPCV, Measure
from sipcv.pipelines import photos
from sipcv.retrieval import ImageIndex
from sipcv.retrieval.quantisation import SIGNATURE_BITS

PHOTO_COUNT = 100_000
QUERY_COUNT = 270
SIGNATURE_MASK = np.uint64(2**SIGNATURE_BITS - 1)


def perturb_segment(segment, rng):
    """Give each posting a random real position, and a real signature of the same word with 1/8 of its bits flipped."""
    posting_count = len(segment.codes)
    words = np.repeat(segment.words, np.diff(segment.offsets))
    donors = np.argsort(words + rng.random(posting_count))
    noise = np.bitwise_and.reduce(rng.integers(2**SIGNATURE_BITS, size=(3, posting_count), dtype=np.uint64))
    signatures = (segment.codes[donors] ^ noise) & SIGNATURE_MASK
    return dataclasses.replace(
        segment,
        codes=(segment.codes & ~SIGNATURE_MASK) | signatures,
        geometry=rng.permutation(segment.geometry),
        thumbnails=segment.thumbnails[:, ::-1],
    )


def write_large_index(source_path, output_path):
    """Write the source index and perturbed replicas of it, and return the total number of photos."""
    source = sipcv.load_index(source_path)
    rng = np.random.default_rng(0)
    segments = list(source.segments)
    names = list(source.names)
    for replica_index in range(1, round(PHOTO_COUNT / len(source))):
        segments += [perturb_segment(segment, rng) for segment in source.segments]
        names += [f"{name}.{replica_index}" for name in source.names]
    sipcv.save_index(ImageIndex.from_segments(source.vocabulary, segments, names), output_path)
    return len(names)


def measure_queries(queries, index_path):
    """Yield the latency from file to rows, the accuracy, and this process's peak resident memory."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    photos.search_index(queries[0]["file"], index_path, jobs=1)
    times = []
    hits = []
    false_matches = []
    for query in queries:
        start_times = np.array([time.process_time(), time.perf_counter()])
        rows = photos.search_index(query["file"], index_path, jobs=1)
        times.append(np.array([time.process_time(), time.perf_counter()]) - start_times)
        matched_paths = [row["match"] for row in rows if row["match"]]
        if query["expected"]:
            hits.append(query["expected"] in matched_paths)
        else:
            false_matches.append(bool(matched_paths))
    for unit, samples in zip(("CPU ms", "ms"), 1000 * np.transpose(times), strict=True):
        for label, percentile in ("median", 50), ("95th percentile", 95), ("maximum", 100):
            yield Measure(f"query, {label}", SIPCV, float(np.percentile(samples, percentile)), unit)
    yield Measure(f"copies found, of {len(hits)}", SIPCV, sum(hits), "queries")
    yield Measure(f"absent with a match, of {len(false_matches)}", SIPCV, sum(false_matches), "queries")
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    yield Measure("peak resident memory, including the mapped index", SIPCV, peak_bytes / 1e6, "MB")


def main():
    parser = create_parser(__doc__)
    parser.add_argument("dataset", type=Path)
    options = parser.parse_args()
    directory = options.dataset
    _, queries = read_dataset(directory)
    with tempfile.TemporaryDirectory() as temporary_directory:
        index_path = Path(temporary_directory, INDEX_NAME)
        # A child process builds the index, so that this process's peak memory is that of searching.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            photo_count = executor.submit(write_large_index, directory / INDEX_NAME, index_path).result()
        measures = [Measure(f"size per photo, of {photo_count:,}", SIPCV, index_path.stat().st_size / photo_count, "B")]
        measures += measure_queries(queries[:: len(queries) // QUERY_COUNT], index_path)
    report_results({"index_scale": measures}, "performance.index_scale SET", options.output)


if __name__ == "__main__":
    main()
