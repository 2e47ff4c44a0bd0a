"""Execution of items one at a time in a subprocess, so that a decoder crash does not abort the run.

The worker is a `subprocess.Popen` that communicates over pipes. It exits whenever the parent does and, unlike a
`multiprocessing` worker, never re-imports the user's main script.
"""

import faulthandler
import os
import pickle
import subprocess
import sys
from typing import Any

from sipcv.pipelines._shared.execution.tasks import CRASH_RESULT, BatchFunction, IndexedResults, Item, Task

_ITEM_TIMEOUT_SECONDS = 600


def run_isolated(function: BatchFunction[Item], items: Task[Item]) -> IndexedResults:
    """Yield the result of each item. The worker is restarted after an item that kills it or times out."""
    remaining = items[::-1]
    while remaining:
        worker = _start_worker()
        try:
            if _send_request(worker, function) is None:
                raise OSError("could not start a subprocess to retry the files that the previous run left unfinished")
            while remaining:
                index, item = remaining.pop()
                response = _send_request(worker, item)
                if isinstance(response, Exception):
                    raise response
                if response is None:
                    yield index, CRASH_RESULT
                    break
                yield index, response
        finally:
            worker.kill()
            worker.communicate()


def serve_requests() -> None:
    """Run the worker: read the batch function from stdin, then respond to each item with its result or exception."""
    response_stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A decoder's output on stdout would corrupt the responses.
    function = pickle.load(sys.stdin.buffer)
    response: object = True  # Acknowledges the function.
    while True:
        pickle.dump(response, response_stream)
        response_stream.flush()
        item = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(_ITEM_TIMEOUT_SECONDS, exit=True)
        try:
            response = function([item])[0]
        except Exception as error:
            response = error
        faulthandler.cancel_dump_traceback_later()


def _start_worker() -> subprocess.Popen[bytes]:
    code = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import serve_requests; serve_requests()"
    return subprocess.Popen(
        [sys.executable, "-c", code],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Otherwise Ctrl-C would kill the worker and be reported as a crash.
    )


def _send_request(worker: subprocess.Popen[bytes], request: object) -> Any:
    """Return the worker's response, or None if the worker has exited."""
    assert worker.stdin and worker.stdout
    try:
        pickle.dump(request, worker.stdin)
        worker.stdin.flush()
        return pickle.load(worker.stdout)
    except (OSError, EOFError):  # A broken pipe is EPIPE on POSIX and EINVAL on Windows.
        return None
