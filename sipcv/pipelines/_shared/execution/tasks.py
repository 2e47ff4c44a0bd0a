"""Types and status values shared by the runner and its executors: threads, a Dask cluster and a subprocess."""

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from sipcv.errors import Unreadable
from sipcv.io.storage.run_record import TaskResult

Item = TypeVar("Item")

BatchFunction = Callable[[Sequence[Item]], list[TaskResult]]
"""Returns one result per item, including invalid items. It raises only if the run must be aborted."""
Task = list[tuple[int, Item]]
"""A batch of items, each paired with its index in the run."""
IndexedResults = Generator[tuple[int, TaskResult], None, None]

OK = "ok"
ERROR = "error"
CRASHED = "crashed"
SKIPPED = "skipped"
OTHER = "other"
"""The status of a non-image file. Like a `SKIPPED` video, it is counted but has no output row."""

CRASH_RESULT = TaskResult(CRASHED, {"error": "the decoder crashed or timed out on this file"})


def make_failure(reason: object, status: str = ERROR) -> TaskResult:
    """Return a failed result. If ``reason`` is an `Unreadable` error, its status overrides ``status``."""
    if isinstance(reason, Unreadable):
        status = reason.status
    return TaskResult(status, {"error": str(reason)})


def run_task(function: BatchFunction[Item], task: Task[Item]) -> list[tuple[int, TaskResult]]:
    indices = [index for index, _ in task]
    results = function([item for _, item in task])
    return list(zip(indices, results, strict=True))
