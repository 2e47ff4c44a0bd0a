"""Plots of benchmark results."""

from collections.abc import Callable
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sipcv.bench.comparison import Comparison, compare_times, format_number, format_speedup, is_time, select_uncompared
from sipcv.bench.registry import DEFAULT_SUITE
from sipcv.bench.timing import SIPCV, Measure
from sipcv.io.plots import open_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _Panel(NamedTuple):
    title: str
    height_inches: float
    draw: Callable[["Axes"], None]


def plot_measures(results: dict[str, list[Measure]], path: Path) -> None:
    """Save a figure with each suite's speed-ups, a bar chart for each other unit, and a line chart per experiment."""
    panels = [panel for suite_name, measures in results.items() for panel in _make_panels(suite_name, measures)]
    heights = [panel.height_inches for panel in panels]
    with open_figure(path, "benchmarks", (11, sum(heights))) as figure:
        all_axes = figure.subplots(len(panels), height_ratios=heights, squeeze=False)[:, 0]
        for axes, panel in zip(all_axes, panels, strict=True):
            axes.set_title(panel.title, loc="left")
            panel.draw(axes)


def _make_panels(suite_name: str, measures: list[Measure]) -> list[_Panel]:
    panels = []
    comparisons = [comparison for comparison in compare_times(measures) if comparison.baseline]
    if comparisons:
        panels.append(_Panel(suite_name, 1 + 0.3 * len(comparisons), partial(_plot_speedups, comparisons=comparisons)))
    if suite_name == DEFAULT_SUITE:
        return panels

    # A task's bars are plotted together, unless the speed-up panel already shows all its times.
    keys = {(measure.task, measure.unit) for measure in select_uncompared(measures)}
    keys |= {(measure.task, measure.unit) for measure, baseline in compare_times(measures) if baseline is None}
    groups: dict[tuple[str, str], list[Measure]] = {}
    for measure in measures:
        if (measure.task, measure.unit) in keys:
            title = suite_name if measure.setting is None else measure.task
            groups.setdefault((title, measure.unit), []).append(measure)
    for (title, unit), group in groups.items():
        if group[0].setting is None:
            panels.append(_Panel(title, 1 + 0.2 * len(group), partial(_plot_bars, measures=group, unit=unit)))
        else:
            panels.append(_Panel(title, 3, partial(_plot_lines, measures=group, unit=unit)))
    return panels


def _plot_speedups(axes: "Axes", comparisons: list[Comparison]) -> None:
    """Draw bars from 1 on a logarithmic axis, so that a loss and a win by the same factor are equally long."""
    speedups = []
    for index, (measure, baseline) in enumerate(comparisons):
        assert baseline
        speedup = baseline.value / measure.value
        speedups.append(speedup)
        axes.barh(index, speedup - 1, left=1, color="C0" if speedup >= 1 else "C1")
        times = f"{format_number(measure.value)} vs {format_number(baseline.value)} {measure.unit}"
        label = f"{format_speedup(speedup)}  {baseline.tool} ({times})"
        axes.annotate(label, (max(speedup, 1), index), (4, 0), textcoords="offset points", va="center", fontsize=9)

    lower_limit = min(*speedups, 1) / 1.3
    longest_bar_end = max(*speedups, 2)
    upper_limit = longest_bar_end * (longest_bar_end / lower_limit) ** 0.7  # Leaves room for the labels.
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set(xlim=(lower_limit, upper_limit), ylim=(len(comparisons) - 0.4, -0.6))
    axes.set_xlabel("speed-up over the fastest baseline; below 1×, sipcv is slower")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(comparisons)), [comparison.measure.task for comparison in comparisons], fontsize=9)


def _plot_bars(axes: "Axes", measures: list[Measure], unit: str) -> None:
    labels = [f"{measure.task}: {measure.tool}" for measure in measures]
    colours = ["C0" if measure.tool.startswith(SIPCV) else "C7" for measure in measures]
    bars = axes.barh(labels, [measure.value for measure in measures], color=colours)
    axes.bar_label(bars, fmt="%.4g", padding=2, fontsize=8)
    is_logarithmic = is_time(measures[0])
    axes.set(xlabel=unit, xscale="log" if is_logarithmic else "linear", ylim=(len(measures) - 0.4, -0.6))
    if is_logarithmic:
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    axes.tick_params(axis="y", labelsize=8)


def _plot_lines(axes: "Axes", measures: list[Measure], unit: str) -> None:
    for tool, points in groupby(sorted(measures, key=attrgetter("tool", "setting")), attrgetter("tool")):
        settings, values = zip(*((point.setting, point.value) for point in points), strict=True)
        axes.plot(settings, values, "o" if isinstance(settings[0], str) else "o-", label=tool)
    axes.set_ylabel(unit)
    axes.legend()
