"""Atomic writes, which leave either the old file or the complete new one."""

import os
import re
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

if sys.platform != "win32":
    import fcntl

_PARTIAL_NAME_PATTERN = re.compile(r"\..{1,40}\.[0-9a-f]{12}\.partial", re.DOTALL)
_MIN_STALE_SECONDS = 3600  # The age at which a temporary file is stale on a file system without locks.


class ReplaceError(OSError):
    """The target was not replaced, because it is locked or ``is_edited``. The new file is at ``fallback_path``."""

    fallback_path: Path
    is_edited: bool


@contextmanager
def open_atomic(path: Path, text: bool = False, reserve: Callable[[], Path] | None = None) -> Iterator[IO[Any]]:
    """Yield a stream whose content replaces ``path`` when the block exits without an exception.

    With ``reserve``, it instead replaces the file that this function creates and returns at that time.
    """
    path = path.resolve()
    with open_temporary(path, text, lambda source: source.replace(reserve() if reserve else path)) as stream:
        yield stream


@contextmanager
def open_temporary(path: Path, text: bool, commit: Callable[[Path], object]) -> Iterator[IO[Any]]:
    """Yield a stream to a temporary sibling of ``path``, and call ``commit`` with its path once it is complete."""
    temporary_path = path.with_name(f".{path.name[:40]}.{uuid.uuid4().hex[:12]}.partial")
    try:
        with _create_locked_file(temporary_path, text) as stream:
            with suppress(FileNotFoundError):
                shutil.copymode(path, temporary_path)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            if sys.platform == "win32":
                stream.close()  # Windows cannot rename an open file. Elsewhere, closing would release the lock.
            commit(temporary_path)
    except OSError as error:
        if error.filename in (None, str(temporary_path)):
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def remove_stale_partial_files(directory: Path) -> None:
    """Delete the temporary files that killed runs left in ``directory``. A live run holds a lock on its own."""
    with suppress(OSError):
        for name in filter(_PARTIAL_NAME_PATTERN.fullmatch, os.listdir(directory)):
            with suppress(OSError):
                _remove_if_stale(directory / name)


def add_number_suffix(path: Path, number: int) -> Path:
    """Return ``name (number).suffix``, or ``path`` itself for number 1."""
    return path if number == 1 else path.with_stem(f"{path.stem} ({number})")


def reserve_path(candidates: Iterable[Path]) -> Path:
    """Create an empty file at the first unused path of ``candidates``, so that no other process can use it."""
    for path in candidates:
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            return path
    raise FileExistsError("every path in `candidates` exists")


def _create_locked_file(path: Path, text: bool) -> IO[Any]:
    """Open a new file for writing. Where the file system has locks, it is locked until it is closed."""
    while True:
        stream = path.open("w+", encoding="utf-8", newline="") if text else path.open("w+b")
        _lock_file(stream, is_writer=True)
        if path.exists():
            return stream
        stream.close()  # Another run removed the file before it was locked.


def _remove_if_stale(path: Path) -> None:
    if not path.is_file():
        return
    with path.open("rb") as stream:
        if _lock_file(stream, is_writer=False):
            path.unlink()
            return
    if time.time() - path.stat().st_mtime > _MIN_STALE_SECONDS:
        path.unlink()


def _lock_file(stream: IO[Any], is_writer: bool) -> bool:
    """Return False if locks are unsupported. If a lock is held, a writer waits and a reader raises BlockingIOError."""
    if sys.platform == "win32":
        return False
    try:
        fcntl.flock(stream, fcntl.LOCK_EX if is_writer else fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True
