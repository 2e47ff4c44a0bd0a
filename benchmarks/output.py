"""The `-o` option of the benchmark scripts, which records results in the format of `sipcv bench -o`."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

from sipcv.bench.recording import write_results
from sipcv.bench.timing import Measure
from sipcv.cli.tables import format_table


def create_parser(docstring: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=docstring, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, help="a JSON file for the results")
    return parser


def report_results(results: Mapping[str, Sequence[Measure]], command: str, output_path: Path | None) -> None:
    """Print each suite's measures, and record them unless ``output_path`` is None."""
    for name, measures in results.items():
        print(f"\n{name}\n{format_table(['task', 'tool', 'value', 'unit', 'low', 'high', 'setting'], measures)}")
    if output_path:
        write_results(output_path, results, f"python -m benchmarks.{command}")
