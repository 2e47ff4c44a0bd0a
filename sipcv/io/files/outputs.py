"""Replacement and removal of outputs. Only a file whose digest shows that sipcv wrote it is destroyed.

A digest is recorded before its file is renamed to the output path, so a kill never leaves an unrecognised output.
"""

import errno
import itertools
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import IO, Any, NamedTuple

from sipcv.io.files.atomic import ReplaceError, add_number_suffix, open_temporary, reserve_path
from sipcv.io.files.digests import (
    SQLITE_LOG_SUFFIXES,
    compute_digest,
    compute_stream_digest,
    get_digest_path,
    read_digests,
    record_digest,
)

_SQLITE_SUFFIXES = (*SQLITE_LOG_SUFFIXES, "-shm")


class OutputState(Enum):
    EMPTY = auto()  # Or missing.
    UNCHANGED = auto()
    CHANGED = auto()
    UNRECORDED = auto()  # No digest is stored for the path.


class OutputStatus(NamedTuple):
    """The state of the file at an output path. ``type_name`` is the recorded type of an unchanged file, if any."""

    state: OutputState
    digest: str | None = None
    type_name: str = ""


@dataclass
class _Registration:
    """What the current run has decided about one output path."""

    type_name: str = ""
    overwrite_digest: str | None = None
    fallback_path: Path | None = None


_registrations: dict[Path, _Registration] = {}


def read_output_status(path: Path) -> OutputStatus:
    path = path.resolve()
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return OutputStatus(OutputState.EMPTY)
    digest = compute_digest(path)
    digests = read_digests(path)
    if digest in digests:
        return OutputStatus(OutputState.UNCHANGED, digest, digests[digest])
    return OutputStatus(OutputState.CHANGED if digests else OutputState.UNRECORDED, digest)


def register_output(path: Path, type_name: str, overwrite_digest: str | None) -> None:
    """Start a run on ``path``. The content with ``overwrite_digest`` may be replaced, but no later edit of it."""
    _registrations[path.resolve()] = _Registration(type_name, overwrite_digest)


@contextmanager
def open_output(path: Path, text: bool = False) -> Iterator[IO[Any]]:
    """Yield a stream whose content atomically replaces the output ``path`` when the block exits.

    A file without a recorded digest is first renamed to a backup. If ``path`` has changed since sipcv wrote it, or is
    locked, the content goes to a numbered sibling and `ReplaceError` is raised.
    """
    path = path.resolve()
    digest = ""
    with open_temporary(path, text, lambda source: _commit_output(source, digest, path)) as stream:
        yield stream
        stream.flush()
        # On SMB, the temporary file's lock blocks reads through any other descriptor.
        with open(stream.fileno(), "rb", buffering=0, closefd=False) as content:
            digest = compute_stream_digest(content)


def remove_output(path: Path) -> None:
    """Delete an obsolete output. One that may contain edits is renamed to a backup instead."""
    status = read_output_status(path)
    if _is_replaceable(status, _registrations.pop(path.resolve(), _Registration())):
        path.unlink(missing_ok=True)
    else:
        _rename_to_backup(path, "is obsolete, but may contain edits")
    get_digest_path(path).unlink(missing_ok=True)


def is_fallback_path(path: str | Path) -> bool:
    """Return whether this process writes to ``path`` in place of an output that it cannot replace."""
    fallback_paths = {item.fallback_path for item in list(_registrations.values()) if item.fallback_path}
    return bool(fallback_paths) and Path(os.path.realpath(path)) in fallback_paths


def get_result_path(path: Path) -> Path:
    """Return the file that has this run's last result for the output ``path``: itself, or its numbered sibling."""
    return _registrations.get(path.resolve(), _Registration()).fallback_path or path


def _is_replaceable(status: OutputStatus, registration: _Registration) -> bool:
    is_disposable = status.state in (OutputState.EMPTY, OutputState.UNCHANGED)
    return is_disposable or status.digest == registration.overwrite_digest


def _commit_output(source: Path, digest: str, path: Path) -> None:
    registration = _registrations.setdefault(path, _Registration())
    error_number: int | None = errno.EEXIST
    reason = "has changed since sipcv wrote it, so it is not replaced."
    is_edited = True
    try:
        is_replaced = _replace_unless_changed(source, digest, path, registration)
    except OSError as error:  # Windows cannot replace a file that another program has open.
        if error.errno == errno.ENOSPC:
            raise
        error_number = error.errno
        reason = f"cannot be replaced ({error.strerror}); is it open in another program?"
        is_edited = False
        is_replaced = False
    if is_replaced:
        _remove_fallback_file(registration)
        return
    fallback_path = _move_to_fallback_path(source, digest, path, registration)
    replace_error = ReplaceError(error_number, f"{reason} The result is kept as {fallback_path}", str(path))
    replace_error.fallback_path = fallback_path
    replace_error.is_edited = is_edited
    raise replace_error


def _replace_unless_changed(source: Path, digest: str, path: Path, registration: _Registration) -> bool:
    """Rename ``source``, whose digest is ``digest``, to ``path``. Return False if that would destroy an edit."""
    signature = _read_signature(path)
    status = read_output_status(path)
    if not (_is_replaceable(status, registration) or status.digest == digest):
        if status.state is OutputState.CHANGED:
            return False
        _rename_to_backup(path, "has no recorded digest, so it may contain edits")
        signature = _read_signature(path)
    record_digest(path, digest, registration.type_name, status.digest)
    if _read_signature(path) != signature:  # It was saved while its digest was computed.
        return _replace_unless_changed(source, digest, path, registration)
    source.replace(path)
    registration.overwrite_digest = None
    for suffix in _list_companion_suffixes(path):
        with suppress(OSError):
            os.unlink(f"{path}{suffix}")  # SQLite would apply the old file's log to the new file.
    return True


def _read_signature(path: Path) -> list[tuple[int, int] | None]:
    """Return the size and modification time of ``path`` and of its companion files."""
    signature: list[tuple[int, int] | None] = []
    for suffix in ("", *_list_companion_suffixes(path)):
        try:
            status = os.stat(f"{path}{suffix}")
            signature.append((status.st_size, status.st_mtime_ns))
        except OSError:
            signature.append(None)
    return signature


def _move_to_fallback_path(source: Path, digest: str, path: Path, registration: _Registration) -> Path:
    """Reuse the run's fallback file if it is unchanged, so that a watch does not create one in every round."""
    fallback_registration = _Registration(registration.type_name)
    previous_path = registration.fallback_path
    with suppress(OSError):
        if previous_path and _replace_unless_changed(source, digest, previous_path, fallback_registration):
            return previous_path
    fallback_path = reserve_path(_iter_numbered_paths(path, first_number=2))
    source.replace(fallback_path)
    registration.fallback_path = fallback_path
    with suppress(OSError):  # The result is safe without its digest.
        record_digest(fallback_path, digest, registration.type_name, None)
    return fallback_path


def _remove_fallback_file(registration: _Registration) -> None:
    path = registration.fallback_path
    registration.fallback_path = None
    with suppress(OSError):
        if path and read_output_status(path).state is OutputState.UNCHANGED:
            remove_output(path)


def _rename_to_backup(path: Path, reason: str) -> None:
    backup_path = reserve_path(_iter_numbered_paths(path.with_stem(f"{path.stem}.backup"), first_number=1))
    try:
        path.replace(backup_path)
    except OSError:
        backup_path.unlink()
        raise
    for suffix in _list_companion_suffixes(path):
        with suppress(FileNotFoundError):
            os.replace(f"{path}{suffix}", f"{backup_path}{suffix}")
    logging.getLogger("sipcv").warning("%s %s. It is kept as %s.", path, reason, backup_path.name)


def _iter_numbered_paths(path: Path, first_number: int) -> Iterator[Path]:
    return (add_number_suffix(path, number) for number in itertools.count(first_number))


def _list_companion_suffixes(path: Path) -> tuple[str, ...]:
    return _SQLITE_SUFFIXES if path.suffix.lower() == ".gpkg" else ()
