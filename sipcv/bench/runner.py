"""Run benchmark suites, with OpenCV and BLAS limited to one thread."""

import importlib
import logging
import shlex
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import cv2
from threadpoolctl import threadpool_limits

from sipcv._types import FilePath
from sipcv.bench.baselines.opencv_client import start_opencv_server
from sipcv.bench.context import SuiteContext, load_photos, write_sample_photos
from sipcv.bench.recording import write_results
from sipcv.bench.registry import DEFAULT_SUITE, SUITES, Suite
from sipcv.bench.reporting import plot_measures
from sipcv.bench.timing import Measure
from sipcv.errors import OptionError
from sipcv.pipelines._shared.output_checks import BENCHMARKS_OUTPUT, make_plot_output_type, validate_output_path
from sipcv.pipelines.options import RepeatedOption, to_list

_MAX_PHOTOS = 20
_logger = logging.getLogger("sipcv")


def run(
    suites: RepeatedOption = None,
    *,
    photos: FilePath | None = None,
    peer: str | None = None,
    labels: Sequence[FilePath] | None = None,
    target: str = "flood",
    quick: bool = False,
    plot: FilePath | None = None,
    output: FilePath | None = None,
    overwrite: bool = False,
    progress: Callable[[str, list[Measure]], None] | None = None,
) -> dict[str, list[Measure]]:
    """Benchmark sipcv against other tools.

    Parameters
    ----------
    suites : str or sequence of str, default=None
        Keys of ``SUITES``. By default overview, which takes about a minute, and also paper if ``labels`` is
        given.
    photos : path-like, default=None
        Directory whose first 20 photos are the input; the posted suite uses all. By default,
        scikit-learn's two sample images.
    peer : str, default=None
        Python executable whose OpenCV has SURF. By default, the current one. Without SURF, that baseline is skipped.
    labels : sequence of path-like, default=None
        Tables of labelled photos. The feed and paper suites require them.
    target : str, default="flood"
        Label column to use.
    quick : bool, default=False
        Whether to time fewer rounds. The inputs are the same.
    plot : path-like, default=None
        Image file for a plot of the results.
    output : path-like, default=None
        JSON file for the results, the hardware, sipcv's version and the command without directories.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    progress : callable, default=None
        Called as ``progress(name, measures)`` when each suite finishes.

    Returns
    -------
    results : dict of str to list of Measure
        The measurements of each suite.

    Raises
    ------
    OptionError
        If a suite is unknown or requires ``labels``, or if ``plot`` or ``output`` is invalid.
    ValueError
        If ``photos`` contains no readable photo, or if the ``peer`` process fails.
    """
    names = _select_suites(suites, has_labels=bool(labels))
    output_path = validate_output_path(output, BENCHMARKS_OUTPUT, overwrite)
    plot_path = validate_output_path(plot, make_plot_output_type("benchmarks"), overwrite)

    results = {}
    with ExitStack() as stack:
        temporary_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        opencv_client = stack.enter_context(start_opencv_server(peer or sys.executable, temporary_directory))
        if opencv_client is None and any(SUITES[name].uses_opencv_surf for name in names):
            _logger.info(
                "%s has no SURF in its OpenCV, so that baseline is skipped. Set `peer` to a Python that has it.",
                peer or "This Python",
            )
        photo_directory = Path(photos) if photos else write_sample_photos(temporary_directory / "samples")
        images, files = load_photos(photo_directory, _MAX_PHOTOS)
        context = SuiteContext(
            images, files, temporary_directory, opencv_client, labels or (), target, quick, photo_directory
        )

        stack.callback(cv2.setNumThreads, cv2.getNumThreads())
        cv2.setNumThreads(1)
        for name in names:
            _logger.info("Running %s.", name)
            results[name] = _run_suite(SUITES[name], context)
            if progress:
                progress(name, results[name])

    if output_path:
        write_results(output_path, results, _format_command(names, photos, peer, labels or (), target, quick))
    if plot_path:
        plot_measures(results, plot_path)
    return results


def _format_command(
    suites: list[str], photos: FilePath | None, peer: str | None, labels: Sequence[FilePath], target: str, quick: bool
) -> str:
    """Return the equivalent command. Paths are reduced to their last component, so that results can be published."""
    arguments = ["sipcv", "bench", *suites]
    for option, path in [("--photos", photos), ("--peer", peer), *(("--labels", table) for table in labels)]:
        if path:
            arguments += [option, Path(path).absolute().name]
    if target != "flood":
        arguments += ["--target", target]
    if quick:
        arguments.append("--quick")
    return shlex.join(arguments)


def _select_suites(suites: RepeatedOption, has_labels: bool) -> list[str]:
    """Return the validated suite names, without duplicates."""
    names = to_list(suites) or [DEFAULT_SUITE, *(["paper"] if has_labels else [])]
    for name in names:
        if name not in SUITES:
            raise OptionError(f"unknown suite {name!r}; expected one of {', '.join(SUITES)}")
    if {"feed", "paper"} & set(names) and not has_labels:
        raise OptionError("the feed and paper suites require `labels`")
    return list(dict.fromkeys(names))


def _run_suite(suite: Suite, context: SuiteContext) -> list[Measure]:
    # The import comes first, because the thread limit applies only to libraries that are already loaded.
    module = importlib.import_module(f"sipcv.bench.suites.{suite.module_name}")
    with threadpool_limits(1):
        return list(getattr(module, suite.function_name)(context))
