"""The batch runner of all pipelines: ordering, threading, progress reporting, error handling and resumption."""

import itertools
import logging
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import TypeVar

from sipcv._compute.threads import get_thread_count, map_in_threads
from sipcv.errors import Unreadable
from sipcv.io.files.discovery import FileEntry
from sipcv.io.storage.run_record import TaskResult
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.execution.dask_executor import run_on_cluster
from sipcv.pipelines._shared.execution.process_executor import run_isolated
from sipcv.pipelines._shared.execution.resume import ResumeState
from sipcv.pipelines._shared.execution.tasks import OK, BatchFunction, IndexedResults, Item, Task, run_task

Result = TypeVar("Result")

_LOOKAHEAD_ITEMS = 128  # The number of items marked as started in one transaction.
_RAMP_UP_ITEMS = 16  # The batch size grows by one after this many items.
_MAX_LOGGED_FAILURES = 10
_logger = logging.getLogger("sipcv")


def run_batch(
    function: BatchFunction[Item],
    items: Iterable[Item],
    config: ExecutionConfig,
    batch_size: int = 1,
    resume: ResumeState | None = None,
    consume_result: Callable[[int, TaskResult], TaskResult] | None = None,
) -> list[TaskResult]:
    """Return the result of each item, in input order. ``items`` is consumed lazily, with a bounded lookahead.

    The crash suspects of ``resume`` run in a subprocess, which distinguishes a file that crashes the decoder from a run
    that was killed. That and a Dask cluster require ``function`` to be picklable.

    ``consume_result`` receives each new result with its index, in the calling thread. Its return value is recorded and
    returned instead, so that large results need not stay in memory.
    """
    results = dict(resume.cached_outcomes) if resume else {}
    item_count = operator.length_hint(items)
    try:
        with closing(_execute_items(function, items, config, batch_size, resume)) as completed:
            for index, result in completed:
                if consume_result:
                    result = consume_result(index, result)
                results[index] = result
                if resume:
                    resume.store_result(index, result)
                if config.progress:
                    config.progress(len(results), max(item_count, len(results)))
    except KeyboardInterrupt as interrupt:
        # A second interrupt during shutdown means that a decoder hangs, so the started items remain suspects.
        is_second_interrupt = isinstance(interrupt.__context__, GeneratorExit | KeyboardInterrupt)
        if resume and not is_second_interrupt:
            resume.clear_started()
        raise
    return [results[index] for index in range(len(results))]


def iter_results(
    function: Callable[[Item], Result], items: Collection[Item], config: ExecutionConfig
) -> Iterator[Result]:
    """Yield ``function(item)`` in input order, for results that are too large for the run record, as in training."""
    for completed_count, result in enumerate(map_in_threads(function, items, config.jobs), 1):
        if config.progress:
            config.progress(completed_count, len(items))
        yield result


def iter_readable_results(
    function: Callable[[int], Result], names: Collection[str], config: ExecutionConfig, log_failures: bool = True
) -> Iterator[tuple[int, Result]]:
    """Yield ``(index, function(index))`` for each of ``names``, skipping and reporting those that are unreadable."""
    failures = []
    results = iter_results(partial(catch_unreadable, function), range(len(names)), config)
    for index, (name, result) in enumerate(zip(names, results, strict=True)):
        if isinstance(result, Unreadable):
            failures.append((name, str(result)))
        else:
            yield index, result
    if log_failures or len(failures) == len(names):
        report_failures(failures, len(names))


def catch_unreadable(function: Callable[[Item], Result], item: Item) -> Result | Unreadable:
    """Return ``function(item)``, or the `Unreadable` error that it raises, so that one invalid file aborts no run."""
    try:
        return function(item)
    except Unreadable as error:
        return error.with_traceback(None)


def report_failures(failures: Sequence[tuple[str, str]], item_count: int) -> None:
    """Log the ``(name, reason)`` pairs, or raise ValueError if all ``item_count`` items failed."""
    if len(failures) == item_count:
        name, reason = failures[0]
        raise ValueError(f"no input could be used; the first failure is {name}: {reason}")
    for name, reason in failures[:_MAX_LOGGED_FAILURES]:
        _logger.warning("Skipped %s: %s", name, reason)
    if len(failures) > _MAX_LOGGED_FAILURES:
        _logger.warning("Skipped %d more.", len(failures) - _MAX_LOGGED_FAILURES)


def select_successes(results: Sequence[TaskResult], names: Collection[str]) -> list[int]:
    """Return the indices of the successful results, and report the failures by name."""
    failures = [
        (name, result.values["error"]) for name, result in zip(names, results, strict=True) if result.status != OK
    ]
    report_failures(failures, len(results))
    return [index for index, result in enumerate(results) if result.status == OK]


def _execute_items(
    function: BatchFunction[Item],
    items: Iterable[Item],
    config: ExecutionConfig,
    batch_size: int,
    resume: ResumeState | None,
) -> IndexedResults:
    suspects: Task[Item] = []
    pending = _iter_pending_items(items, resume, suspects) if resume else enumerate(items)
    tasks = _make_tasks(pending, batch_size, config)
    if config.scheduler:
        yield from run_on_cluster(function, tasks, config.scheduler)
    else:
        for results in map_in_threads(partial(run_task, function), tasks, config.jobs):
            yield from results
    yield from run_isolated(function, suspects)


def _iter_pending_items(items: Iterable[Item], resume: ResumeState, suspects: Task[Item]) -> Iterator[tuple[int, Item]]:
    """Yield the indexed items that have no cached result, except crash suspects, which are appended to ``suspects``."""
    uncached = ((index, item) for index, item in enumerate(items) if index not in resume.cached_outcomes)
    while window := list(itertools.islice(uncached, _LOOKAHEAD_ITEMS)):
        suspects.extend((index, item) for index, item in window if index in resume.suspect_indices)
        pending = [(index, item) for index, item in window if index not in resume.suspect_indices]
        if resume.detect_crashes:
            resume.mark_started([index for index, _ in pending])
        yield from pending


def _make_tasks(items: Iterable[tuple[int, Item]], batch_size: int, config: ExecutionConfig) -> Iterator[Task[Item]]:
    """Group items into tasks of at most ``batch_size``.

    On the CPU, the first tasks are smaller, so that a short input uses every thread, and an in-memory image ends its
    task, to bound memory use.
    """
    is_cpu = config.device == "cpu"
    is_parallel = get_thread_count(config.jobs) > 1
    task: Task[Item] = []
    for position, (index, item) in enumerate(items):
        task.append((index, item))
        is_at_ramp_limit = is_parallel and len(task) > position // _RAMP_UP_ITEMS
        is_in_memory = not isinstance(item, FileEntry | int)
        if len(task) == batch_size or (is_cpu and (is_at_ramp_limit or is_in_memory)):
            yield task
            task = []
    if task:
        yield task
