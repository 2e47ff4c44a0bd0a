"""Pair each of sipcv's times with the fastest baseline on the same task."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from sipcv.bench.timing import SIPCV, Measure

# The other entry points of sipcv whose tool names do not start with "sipcv".
_SIPCV_VARIANTS = ("SIFT_create", "max_keypoints=500", "our BFMatcher")
# A tool such as "reduced decoding alone" performs only a part of the task, so its time is a lower bound.
_LOWER_BOUND_SUFFIX = " alone"


class Comparison(NamedTuple):
    """sipcv's time on one task, and the fastest baseline's, which is None if no baseline was timed."""

    measure: Measure
    baseline: Measure | None

    @property
    def speedup(self) -> float | None:
        """The baseline's time divided by sipcv's. Below 1, sipcv is slower."""
        return self.baseline.value / self.measure.value if self.baseline else None


def is_time(measure: Measure) -> bool:
    return measure.unit.startswith("ms")


def is_baseline(tool: str) -> bool:
    """Return whether ``tool`` performs the whole task without sipcv."""
    return not (tool.startswith(SIPCV) or tool in _SIPCV_VARIANTS or tool.endswith(_LOWER_BOUND_SUFFIX))


def compare_times(measures: Sequence[Measure]) -> list[Comparison]:
    """Return a comparison for each task of a suite on which sipcv was timed."""
    times = [measure for measure in measures if is_time(measure) and measure.setting is None]
    baselines = [measure for measure in times if is_baseline(measure.tool)]
    comparisons = []
    for measure in times:
        if measure.tool == SIPCV:
            candidates = [other for other in baselines if (other.task, other.unit) == (measure.task, measure.unit)]
            comparisons.append(Comparison(measure, min(candidates, key=attrgetter("value"), default=None)))
    return comparisons


def select_uncompared(measures: Sequence[Measure]) -> list[Measure]:
    """Return the measures that `compare_times` omits: other tools' times, and all that are not times."""
    compared = {measure for comparison in compare_times(measures) for measure in comparison}
    return [measure for measure in measures if measure not in compared]


def format_number(value: float) -> str:
    """Format ``value`` with three significant digits, or as an integer from 100."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_speedup(speedup: float) -> str:
    return f"{speedup:,.{2 if speedup < 10 else 0}f}×" if speedup >= 0.1 else f"{speedup:.2g}×"
