"""Recall and false matches of copy detection, on a data set from `benchmarks.accuracy.copies_dataset`.

python -m benchmarks.accuracy.copies DATASET [sipcv] [script] [pdq] [phash] [--resume] [-o results.json]

Indexes and the baselines' matches are cached in DATASET: delete ``TOOL.*`` there after changing a baseline. sipcv's
index and matches are recomputed. The baselines need ``pip install imagehash pdqhash faiss-cpu``.
"""

import json
from pathlib import Path

import numpy as np

from benchmarks.accuracy.copies_dataset import INDEX_NAME, read_dataset
from benchmarks.output import create_parser, report_results
from sipcv.bench.timing import Measure
from sipcv.pipelines import photos

TOOLS = ("sipcv", "script", "pdq", "phash")
QUERY_STRIDES = {"script": 2}  # The script takes up to a second per query, so it searches for every second one.


def search_with_sipcv(directory, indexed_paths, query_paths):
    """Return the pairs of matched path and score for each query. A query that fails has none."""
    index_path = directory / INDEX_NAME
    summary = photos.build_index(indexed_paths, output=index_path)
    print(f"sipcv indexed {summary.photo_count} of {len(indexed_paths)} photos")
    matches = {path: [] for path in query_paths}
    for row in photos.search_index(query_paths, index_path):
        if row["match"]:
            matches[row["file"]].append((row["match"], row["inlier_count"]))
    return list(matches.values())


def search_with_baseline(tool, directory, indexed_paths, query_paths):
    from benchmarks.accuracy.copies_baselines import load_baseline  # sipcv alone runs without the baselines' packages.

    baseline = load_baseline(tool, directory, indexed_paths)
    sampled_paths = query_paths[:: QUERY_STRIDES.get(tool, 1)]
    return [[(indexed_paths[index], score) for index, score in baseline.search(path)] for path in sampled_paths]


def compute_matches(tool, directory, indexed_paths, query_paths):
    matches_path = directory / f"{tool}.json"
    if tool == "sipcv":
        matches_path.write_text(json.dumps(search_with_sipcv(directory, indexed_paths, query_paths)))
    elif not matches_path.exists():
        matches_path.write_text(json.dumps(search_with_baseline(tool, directory, indexed_paths, query_paths)))
    return json.loads(matches_path.read_text())


def is_positive(query, matches):
    """Return whether a copy's original is among ``matches``, or whether an absent query has any match."""
    if query["expected"]:
        return any(path == query["expected"] for path, _ in matches)
    return bool(matches)


def measure_rates(title, queries, matches_by_tool, is_selected):
    """Yield the percentage of positive results for each kind of selected query, and for all of them."""
    kinds = np.array([query["kind"] for query in queries])
    masks = {str(kind): kinds == kind for kind in kinds[is_selected]} | {"all": is_selected}
    for kind, mask in masks.items():
        for tool, matches in matches_by_tool.items():
            stride = QUERY_STRIDES.get(tool, 1)
            results = np.array(list(map(is_positive, queries[::stride], matches)))
            fraction = float(results[mask[::stride]].mean())
            yield Measure(f"{title}: {kind} ({mask.sum()} queries)", tool, 100 * fraction, "%")


def measure_strict_recall(queries, script_matches):
    """Return the script's recall at the lowest inlier threshold at which at most 0.5% of absent queries match."""
    pairs = list(zip(queries[:: QUERY_STRIDES["script"]], script_matches, strict=True))
    absent_scores = [matches[0][1] if matches else 0 for query, matches in pairs if not query["expected"]]
    threshold = sorted(absent_scores, reverse=True)[len(absent_scores) // 200] + 1
    results = [
        is_positive(query, [match for match in matches if match[1] >= threshold])
        for query, matches in pairs
        if query["expected"]
    ]
    return Measure("strict recall", "script", 100 * float(np.mean(results)), "%", setting=threshold)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("tools", nargs="*", default=TOOLS)
    parser.add_argument("--resume", action="store_true", help="continue the sipcv index of an interrupted run")
    options = parser.parse_args()
    directory = options.dataset
    tools = options.tools
    for tool in set(tools) - set(TOOLS):
        parser.error(f"unknown tool {tool!r}; expected one of {', '.join(TOOLS)}")

    if "sipcv" in tools and not options.resume:
        (directory / INDEX_NAME).unlink(missing_ok=True)
    indexed_paths, queries = read_dataset(directory)
    query_paths = [query["file"] for query in queries]
    matches_by_tool = {tool: compute_matches(tool, directory, indexed_paths, query_paths) for tool in tools}
    is_copy = np.array([bool(query["expected"]) for query in queries])
    measures = list(measure_rates("recall", queries, matches_by_tool, is_copy))
    measures += measure_rates("absent with a match", queries, matches_by_tool, ~is_copy)
    if "script" in tools:
        measures.append(measure_strict_recall(queries, matches_by_tool["script"]))
    report_results({"copies": measures}, f"accuracy.copies SET {' '.join(tools)}", options.output)


if __name__ == "__main__":
    main()
