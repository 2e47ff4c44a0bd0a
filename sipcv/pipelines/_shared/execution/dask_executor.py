"""Execution of tasks on a Dask cluster. Workers must have access to the same files at the same paths."""

import itertools
import logging
import pickle
import queue
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

from sipcv.errors import import_optional
from sipcv.pipelines._shared.execution.tasks import CRASH_RESULT, BatchFunction, IndexedResults, Item, Task, run_task

_CONNECT_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 2
_TASKS_PER_SUBMISSION = 8  # Amortises the round trip through the scheduler, which takes milliseconds.
_MAX_PENDING_PER_THREAD = 3
_logger = logging.getLogger("sipcv")


def run_on_cluster(function: BatchFunction[Item], tasks: Iterator[Task[Item]], address: str) -> IndexedResults:
    """Yield results in order of completion. Dask reschedules the tasks of a worker that dies."""
    distributed = import_optional("distributed", "cluster", "`scheduler`")
    with _suppress_client_logs():
        try:
            client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise OSError(f"cannot connect to a Dask scheduler at {address}; start one with: dask scheduler") from error
        with client:
            try:
                yield from _DaskExecutor(distributed, client, function, address).run_tasks(tasks)
            except Exception as error:  # The type of a connection error depends on the call that encounters it.
                is_disconnected = isinstance(error, distributed.CancelledError | distributed.comm.CommClosedError)
                if is_disconnected or client.status != "running":
                    raise OSError(f"lost the scheduler connection to {address}; run it again to resume") from error
                raise


class _DaskExecutor:
    def __init__(self, distributed: ModuleType, client: Any, function: BatchFunction[Item], address: str) -> None:
        self._distributed = distributed
        self._client = client
        self._address = address
        # Submitted as a task rather than scattered, so that Dask can recompute it if its worker dies.
        self._function_future = client.submit(pickle.loads, pickle.dumps(function))
        self._had_workers: bool | None = None  # None until the first poll.

    def run_tasks(self, tasks: Iterator[Task[Item]]) -> IndexedResults:
        suspects: Task[Item] = []
        yield from self._submit_tasks(_merge_tasks(tasks), suspects, _MAX_PENDING_PER_THREAD)
        # Retry the items one at a time, so that only the item that kills its worker is reported as crashed.
        for suspect in suspects:
            crashed: Task[Item] = []
            yield from self._submit_tasks(iter([[suspect]]), crashed, 1)
            for index, _ in crashed:
                yield index, CRASH_RESULT

    def _submit_tasks(
        self, tasks: Iterator[Task[Item]], killed_items: Task[Item], max_pending_per_thread: int
    ) -> IndexedResults:
        """Yield the results of ``tasks``, and append to ``killed_items`` the items of those that killed a worker."""
        pending: dict[Any, Task[Item]] = {}
        completed: queue.SimpleQueue[Any] = queue.SimpleQueue()
        while True:
            max_pending = max_pending_per_thread * max(self._count_worker_threads(), 1)
            for task in itertools.islice(tasks, max(max_pending - len(pending), 0)):
                future = self._client.submit(run_task, self._function_future, task, pure=False)
                pending[future] = task
                future.add_done_callback(completed.put)
            if not pending:
                return
            try:
                future = completed.get(timeout=_POLL_INTERVAL_SECONDS)
            except queue.Empty:
                continue
            task = pending.pop(future)
            try:
                yield from future.result()
            except self._distributed.KilledWorker:
                killed_items.extend(task)

    def _count_worker_threads(self) -> int:
        """Return the total thread count of the workers, and log a warning when it becomes zero."""
        thread_count = sum(self._client.nthreads().values())
        if not thread_count and self._had_workers:
            _logger.warning(
                f"The last worker disconnected at {time.strftime('%X')}. Waiting for one: dask worker {self._address}"
            )
        elif not thread_count and self._had_workers is None:
            _logger.warning(f"Waiting for a worker. Start one with: dask worker {self._address}")
        self._had_workers = bool(thread_count)
        return thread_count


def _merge_tasks(tasks: Iterator[Task[Item]]) -> Iterator[Task[Item]]:
    while batch := list(itertools.islice(tasks, _TASKS_PER_SUBMISSION)):
        yield list(itertools.chain.from_iterable(batch))


@contextmanager
def _suppress_client_logs() -> Iterator[None]:
    """Silence Dask's client, which logs a traceback for every call that fails after the scheduler disconnects."""
    loggers = [logging.getLogger(name) for name in ("distributed", "distributed.client", "tornado", "asyncio")]
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # The graph contains the model, and is sent once.
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        yield
