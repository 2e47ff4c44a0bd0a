"""The tables that `sipcv bench` prints for a suite."""

from collections.abc import Sequence

from sipcv.bench.comparison import Comparison, compare_times, format_number, format_speedup, select_uncompared
from sipcv.bench.registry import DEFAULT_SUITE
from sipcv.bench.timing import Measure, ratio


def tabulate_measures(suite_name: str, measures: Sequence[Measure]) -> list[list[list[str]]]:
    """Arrange a suite's results as the tables that `sipcv bench` prints.

    Parameters
    ----------
    suite_name : str
        A key of ``SUITES``.
    measures : sequence of Measure
        The results of that suite.

    Returns
    -------
    tables : list of list of list of str
        sipcv's times beside those of the fastest baselines and then, except for the overview suite, all other
        measures. Each table is a list of rows, of which the first is the header. Empty tables are omitted.

    Raises
    ------
    TypeError
        If a measurement's ``value`` is not a number.
    """
    tables = []
    comparisons = compare_times(measures)
    if comparisons:
        tables.append(_tabulate_comparisons(comparisons))
    other_measures = select_uncompared(measures)
    if other_measures and suite_name != DEFAULT_SUITE:
        tables.append(_tabulate_other_measures(other_measures, measures))
    return tables


def _format_value(measure: Measure) -> str:
    return f"{format_number(measure.value)} {measure.unit}"


def _tabulate_comparisons(comparisons: list[Comparison]) -> list[list[str]]:
    rows = [["task", "sipcv", "fastest baseline", "its time", "speed-up"]]
    for comparison in comparisons:
        measure, baseline = comparison
        baseline_cells = ["-", "-", "-"]
        if baseline and comparison.speedup:
            baseline_cells = [baseline.tool, _format_value(baseline), format_speedup(comparison.speedup)]
        rows.append([measure.task, _format_value(measure), *baseline_cells])
    for column_index in 1, 3, 4:  # These columns are numbers with units, which would be left-aligned as text.
        width = max(len(row[column_index]) for row in rows)
        for row in rows:
            row[column_index] = row[column_index].rjust(width)
    return rows


def _tabulate_other_measures(measures: list[Measure], suite_measures: Sequence[Measure]) -> list[list[str]]:
    tasks = list(dict.fromkeys(measure.task for measure in measures))
    rows = [["task", "tool", "value", "quartiles", "ratio to sipcv"]]
    for measure in sorted(measures, key=lambda measure: tasks.index(measure.task)):
        task = measure.task if measure.setting is None else f"{measure.task}: {measure.setting}"
        quartiles = ""
        if measure.low is not None and measure.high is not None:
            quartiles = f"{format_number(measure.low)}-{format_number(measure.high)}"
        factor = ratio(suite_measures, measure)
        rows.append([task, measure.tool, _format_value(measure), quartiles, f"{factor:.3g}×" if factor else ""])
    return rows
