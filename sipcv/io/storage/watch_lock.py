"""The lock that excludes other runs from a watch's output, including between its rounds.

It is an empty SQLite file, so the operating system releases it when the process exits. It is separate from the run
record, which `report` and `passability predict` must be able to read during a watch.
"""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

_TIMEOUT_SECONDS = 0.5  # `check_not_watched` holds the lock briefly.


def get_lock_path(output: Path) -> Path:
    return output.resolve().with_suffix(".sipcv-run-lock")


def check_not_watched(output: Path) -> None:
    """Raise ValueError if a watch holds the lock of ``output``."""
    if get_lock_path(output).exists():
        with suppress(OSError):  # A read-only lock file, for example, is no evidence of a watch.
            _lock_database(output).close()


class WatchLock:
    """An exclusive lock on an output and on the outputs that share its run record."""

    def __init__(self, output: Path) -> None:
        self._output = output
        self._path = get_lock_path(output)
        self._database: sqlite3.Connection | None = None
        self._file_status: os.stat_result | None = None

    def acquire(self) -> None:
        """Take the lock, unless it is held and its file still exists. Raise ValueError if another watch holds it."""
        if self._is_held():
            return
        self.close()
        self._database = _lock_database(self._output)
        self._file_status = self._path.stat()

    def close(self) -> None:
        is_held = self._is_held()
        if self._database:
            self._database.close()
        self._database = None
        self._file_status = None
        if is_held:
            with suppress(OSError):
                self._path.unlink()

    def _is_held(self) -> bool:
        try:
            return self._file_status is not None and os.path.samestat(self._file_status, self._path.stat())
        except OSError:
            return False


def _lock_database(output: Path) -> sqlite3.Connection:
    path = get_lock_path(output)
    database = None
    try:
        database = sqlite3.connect(path, timeout=_TIMEOUT_SECONDS)
        database.execute("PRAGMA journal_mode = MEMORY")  # Nothing is written, so a full disk has no effect.
        database.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        if database:
            database.close()
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
            raise ValueError(
                f"another run is writing {output} in watch mode; stop it, or choose another output"
            ) from error
        raise OSError(f"{path}: {error}") from error
    return database
