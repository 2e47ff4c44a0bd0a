"""Compilation of kernels on a second core. Numba's compiler lock serialises threads, so this needs a process.

The process only fills the on-disk cache. The caller waits for the kernel that the process is compiling, and itself
compiles any other kernel that is not cached yet.
"""

import contextlib
import os
import pickle
import pkgutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from numba.core import types

from sipcv._compute.gc_control import suspend_gc
from sipcv._compute.jit import cache_miss_callbacks

Signatures = dict[str, tuple[types.Type, ...]]
"""The argument types of kernels, keyed by ``module:name``, in order of compilation."""

_WAIT_TIMEOUT_SECONDS = 30  # Several times the longest compilation of a kernel.


class _BackgroundCompiler:
    """A lazily started process, which writes one byte to its standard output for each compiled kernel."""

    def __init__(self, signatures: Signatures, stack: contextlib.ExitStack) -> None:
        self._signatures = signatures
        self._stack = stack
        self._is_started = False
        self._completion_events = {name: threading.Event() for name in signatures}

    def handle_cache_miss(self, name: str, signature: tuple[types.Type, ...]) -> None:
        if not self._is_started:
            self._is_started = True
            self._start_process()
            return
        pending_names = (key for key, event in self._completion_events.items() if not event.is_set())
        if name == next(pending_names, None) and signature == self._signatures[name]:
            self._completion_events[name].wait(_WAIT_TIMEOUT_SECONDS)

    def _start_process(self) -> None:
        try:
            process = _start_process(self._signatures, self._stack)
        except OSError:
            self._completion_events.clear()
            return
        threading.Thread(target=self._read_progress, args=(process,), daemon=True).start()

    def _read_progress(self, process: subprocess.Popen[bytes]) -> None:
        """Set the event of each compiled kernel, and all remaining events if the process exits."""
        assert process.stdout is not None
        for event in self._completion_events.values():
            with contextlib.suppress(ValueError, OSError):  # The context has closed the pipe.
                process.stdout.read(1)
            event.set()


@contextlib.contextmanager
def compile_in_background(signatures: Signatures) -> Iterator[None]:
    """At the first cache miss within the context, start a process that compiles kernels. Kill it on exit."""
    with contextlib.ExitStack() as stack:
        if _has_python_executable():
            callback = _BackgroundCompiler(signatures, stack).handle_cache_miss
            cache_miss_callbacks.append(callback)
            stack.callback(cache_miss_callbacks.remove, callback)
        yield


def _has_python_executable() -> bool:
    """Test ``sys.executable``, which is the host application if the interpreter is frozen or embedded."""
    return not getattr(sys, "frozen", False) and Path(sys.executable or "").name.lower().startswith("python")


def _start_process(signatures: Signatures, stack: contextlib.ExitStack) -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    stack.enter_context(process)
    stack.callback(process.kill)  # Numba writes cache files atomically.
    assert process.stdin is not None
    pickle.dump(signatures, process.stdin)
    return process


def _exit_with_parent() -> None:
    """Exit when standard input is closed, which also happens if the parent process is killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _compile_requested_kernels() -> None:
    signatures: Signatures = pickle.load(sys.stdin.buffer)
    kernels = list(map(pkgutil.resolve_name, signatures))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for kernel, signature in zip(kernels, signatures.values(), strict=True):
        kernel.compile(signature)
        os.write(sys.stdout.fileno(), b".")
    os._exit(0)  # Skip the slow garbage collection at interpreter shutdown.


if __name__ == "__main__":
    with suspend_gc():
        _compile_requested_kernels()
