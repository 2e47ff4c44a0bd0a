"""The timing loop, the record of one measurement, and the description of the hardware."""

import platform
import re
import time
from collections.abc import Callable, Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from sipcv._compute.threads import get_thread_count

SIPCV = "sipcv"
"""The name of the reference tool, with which `ratio` compares the others."""

_MAX_ROUNDS = 1000
_MIN_ROUNDS_FOR_QUARTILES = 4
_REPORTED_PACKAGES = ("numpy", "numba", "scipy", "scikit-learn", "pillow", "onnxruntime")

Tools = dict[str, Callable[[], object]]
"""For each tool's name, a function that performs the task once."""


class Measure(NamedTuple):
    """One measurement of one tool on one task.

    Attributes
    ----------
    task : str
        Description of the task.
    tool : str
        Name of the tool that was measured.
    value : float
        The measured value. For a time, the median over the rounds.
    unit : str, default="ms"
        Unit of ``value``, ``low`` and ``high``.
    low, high : float or None, default=None
        Lower and upper quartile of a time. None if it was measured in fewer than four rounds.
    setting : float, str or None, default=None
        Value of the independent variable, in an experiment that varies one.
    """

    task: str
    tool: str
    value: float
    unit: str = "ms"
    low: float | None = None
    high: float | None = None
    setting: float | str | None = None


def time_tools(
    task: str,
    tools: Tools,
    item_count: float = 1,
    min_rounds: int = 2,
    min_seconds: float = 1,
    warm_up: Iterable[Callable[[], object]] | None = None,
) -> list[Measure]:
    """Return each tool's milliseconds per item, where one call processes ``item_count`` items.

    The tools are interleaved after a warm-up, so that drift in the machine's speed affects them equally. Alternate
    rounds run in reverse order, because a tool that follows a baseline starts with cold caches.
    ``warm_up`` replaces the untimed call of each tool, where that would take seconds and load nothing new.
    """
    for function in tools.values() if warm_up is None else warm_up:
        function()

    durations: dict[str, list[float]] = {name: [] for name in tools}
    order = list(tools.items())
    end_time = time.perf_counter() + min_seconds
    for round_count in range(1, _MAX_ROUNDS + 1):
        for name, function in order:
            start_time = time.perf_counter()
            function()
            durations[name].append((time.perf_counter() - start_time) * 1000 / item_count)
        if round_count >= min_rounds and time.perf_counter() > end_time:
            break
        order.reverse()

    measures = []
    for name, milliseconds in durations.items():
        low, median, high = np.quantile(milliseconds, [0.25, 0.5, 0.75]).tolist()
        quartiles = (low, high) if len(milliseconds) >= _MIN_ROUNDS_FOR_QUARTILES else (None, None)
        measures.append(Measure(task, name, median, "ms", *quartiles))
    return measures


def hardware() -> dict[str, str | int]:
    """Describe the processor and the versions of the libraries that are timed.

    Returns
    -------
    description : dict
        ``processor``, ``cores`` and ``system``, then the version of Python and of each library.
    """
    return {
        "processor": _get_processor_name(),
        "cores": get_thread_count(-1),
        "system": platform.system(),
        "python": platform.python_version(),
        "opencv": cv2.__version__,
        **{package: metadata.version(package) for package in _REPORTED_PACKAGES},
    }


def _get_processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return match[1] if match else platform.processor() or platform.machine()


def ratio(measures: Sequence[Measure], measure: Measure) -> float | None:
    """Divide a measurement by sipcv's for the same task and unit.

    Parameters
    ----------
    measures : sequence of Measure
        The results of a suite, which contain sipcv's measurement.
    measure : Measure
        Another tool's measurement.

    Returns
    -------
    ratio : float or None
        For a time, a ratio above 1 means that sipcv is faster. None if ``measure`` is sipcv's own, or if sipcv's
        value is missing or zero.

    Raises
    ------
    TypeError
        If a measurement's ``value`` is not a number.
    """
    if measure.tool == SIPCV:
        return None
    for reference in measures:
        if (reference.task, reference.unit, reference.tool) == (measure.task, measure.unit, SIPCV):
            return measure.value / reference.value if reference.value else None
    return None
