"""Thread-based parallelism over images or tiles."""

import operator
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from sipcv.errors import OptionError

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 256
# Large enough that one slow item does not stall the other threads, and small enough to bound memory use.
_PENDING_TASKS_PER_THREAD = 8


def get_thread_count(n_jobs: int | None) -> int:
    """Return the number of threads for ``n_jobs``, where None and -1 mean all available cores."""
    if n_jobs is None or n_jobs == -1:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not 1 <= operator.index(n_jobs) <= MAX_THREADS:
        raise OptionError(f"the number of jobs must be 1 to {MAX_THREADS}, or -1 for all cores, got {n_jobs}")
    return n_jobs


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None) -> Iterator[Result]:
    """Yield ``function(item)`` in input order, with a bounded number of items in progress."""
    thread_count = get_thread_count(n_jobs)
    if thread_count == 1 or operator.length_hint(items) == 1:
        yield from map(function, items)
        return
    # One executor per call, because the threads of a shared one would not exist in a forked child process.
    executor = ThreadPoolExecutor(thread_count)
    try:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) >= _PENDING_TASKS_PER_THREAD * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
