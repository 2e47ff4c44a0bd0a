"""The JSON file in which a benchmark records its results."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import sipcv
from sipcv.bench.timing import Measure, hardware
from sipcv.io.tables.writers import write_json


def write_results(output_path: Path, results: Mapping[str, Sequence[Measure]], command: str) -> None:
    """Write each suite's measures, with the hardware, sipcv's version and the ``command`` that repeats the run."""
    suites = {name: [measure._asdict() for measure in measures] for name, measures in results.items()}
    write_json(output_path, {"machine": hardware(), "version": sipcv.__version__, "command": command, "suites": suites})


def read_results(paths: Iterable[Path]) -> dict[str, list[Measure]]:
    """Return the measures of each suite in the files ``paths``, of which no two may record the same suite."""
    results = {}
    for path in paths:
        for name, records in json.loads(path.read_text(encoding="utf-8"))["suites"].items():
            if name in results:
                raise ValueError(f"{path} records the suite {name!r}, as another file does; delete the outdated one")
            results[name] = [Measure(**record) for record in records]
    return results
