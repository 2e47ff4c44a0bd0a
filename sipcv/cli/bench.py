"""`sipcv bench`"""

import textwrap
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import sipcv.bench
from sipcv.cli.options import MetricsOutput, Overwrite, Plot
from sipcv.cli.tables import format_table
from sipcv.cli.terminal import register_options

_HELP_WIDTH = 76
_HELP_INDENT = 13


def run_benchmarks(
    suites: Annotated[
        list[str] | None, Argument(metavar="SUITE", help="Any of the suites below.  [default: overview]")
    ] = None,
    photos: Annotated[
        Path | None, Option(metavar="DIRECTORY", help="The input photos.  [default: two sample photos]")
    ] = None,
    peer: Annotated[str | None, Option(metavar="PYTHON", help="A Python executable whose OpenCV has SURF.")] = None,
    labels: Annotated[
        list[Path] | None, Option(metavar="TABLE", help="Labelled photos, for feed and paper. May be repeated.")
    ] = None,
    target: Annotated[str, Option(metavar="NAME", help="The label column to use.")] = "flood",
    quick: Annotated[bool, Option("--quick", help="Time fewer rounds, on the same inputs.")] = False,
    plot: Plot = None,
    output: MetricsOutput = None,
    overwrite: Overwrite = False,
) -> None:
    """Benchmark sipcv against other tools.

    Without SUITE, run overview, which needs no extras or data, and also paper if --labels is given. Times are medians
    on one thread, unless a suite uses all cores. The speed-up is the fastest baseline's time divided by sipcv's: below
    1, sipcv is slower. --output also records the other baselines and the quartiles.
    """
    options = register_options(locals())
    print(", ".join(f"{name} {value}" for name, value in sipcv.bench.hardware().items()))
    sipcv.bench.run(**options, progress=print_measures)


def format_suite_help() -> str:
    """Return the description of each suite, for the end of ``--help``."""
    lines = ["\b", "Suites:"]  # Click does not rewrap a paragraph that starts with a backspace character.
    indent = " " * _HELP_INDENT
    for name, suite in sipcv.bench.SUITES.items():
        lines += textwrap.wrap(
            f"{suite.description}.", _HELP_WIDTH, initial_indent=name.ljust(_HELP_INDENT), subsequent_indent=indent
        )
        for label, text in ("Baselines", suite.baselines), ("Requires", suite.requirements):
            if text:
                lines += textwrap.wrap(
                    f"{label}: {text}.", _HELP_WIDTH, initial_indent=indent, subsequent_indent=indent
                )
    return "\n".join(lines)


def print_measures(suite_name: str, measures: "list[sipcv.bench.Measure]") -> None:
    """Print the tables of one suite."""
    tables = [format_table(header, rows) for header, *rows in sipcv.bench.tabulate_measures(suite_name, measures)]
    print(f"\n{suite_name}\n" + "\n\n".join(tables), flush=True)
