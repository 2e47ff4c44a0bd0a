"""Digests of the outputs that sipcv wrote, each stored in a hidden sibling file that moves with its directory."""

import hashlib
import json
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

from sipcv.io.files.atomic import open_atomic

DIGEST_SUFFIX = ".sipcv-digest"
SQLITE_LOG_SUFFIXES = ("-wal", "-journal")

_MAX_DIGEST_COUNT = 8
_MAX_NAME_BYTES = 240
_CHUNK_BYTES = 1 << 20
_SQLITE_MAGIC = b"SQLite format 3\0"
# The journal mode, change counter, and library version in a SQLite header. A GIS updates them when it opens the file.
_SQLITE_VOLATILE_RANGES = ((18, 20), (24, 28), (92, 100))


def compute_digest(path: Path) -> str:
    """Return the SHA-256 of a file. For a GeoPackage, it includes the edits that are pending in its log files."""
    if _has_content(Path(f"{path}-wal")):
        with suppress(sqlite3.Error, FileNotFoundError):
            return _compute_checkpointed_digest(path)
    with path.open("rb") as stream:
        digest = compute_stream_digest(stream)
    has_pending_edits = any(_has_content(Path(f"{path}{suffix}")) for suffix in SQLITE_LOG_SUFFIXES)
    return f"{digest} with a log" if has_pending_edits else digest


def compute_stream_digest(stream: IO[bytes]) -> str:
    stream.seek(0)
    head = bytearray(stream.read(_CHUNK_BYTES))
    if head.startswith(_SQLITE_MAGIC):
        for start, stop in _SQLITE_VOLATILE_RANGES:
            head[start:stop] = bytes(stop - start)
    digest = hashlib.sha256(head)
    while chunk := stream.read(_CHUNK_BYTES):
        digest.update(chunk)
    return digest.hexdigest()


def get_digest_path(path: Path) -> Path:
    encoded_name = os.fsencode(path.name)
    name = path.name if len(encoded_name) <= _MAX_NAME_BYTES else hashlib.sha256(encoded_name).hexdigest()
    return path.with_name(f".{name}{DIGEST_SUFFIX}")


def read_digests(path: Path) -> dict[str, str]:
    """Return the output type by digest for the latest writes to ``path``. A missing or corrupt record is empty."""
    try:
        digests = json.loads(get_digest_path(path).read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    is_valid = isinstance(digests, dict) and all(isinstance(type_name, str) for type_name in digests.values())
    return digests if is_valid else {}


def record_digest(path: Path, digest: str, type_name: str, current_digest: str | None) -> None:
    """Record ``digest`` for ``path``. ``current_digest`` stays valid, since the replacement may yet fail."""
    digests = read_digests(path)
    retained = {key: value for key, value in digests.items() if key == current_digest}
    others = [item for item in digests.items() if item[0] != digest]
    with open_atomic(get_digest_path(path), text=True) as stream:
        json.dump(dict(others[-_MAX_DIGEST_COUNT:]) | retained | {digest: type_name}, stream, indent=0)


def _has_content(path: Path) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0


def _compute_checkpointed_digest(path: Path) -> str:
    """Merge the write-ahead log into a copy of the database. Any reader may do so to the original at any time."""
    with tempfile.TemporaryDirectory() as directory:
        copy_path = Path(directory, "copy.gpkg")
        for suffix in ("-wal", ""):  # In this order, a concurrent checkpoint cannot hide an edit.
            shutil.copyfile(f"{path}{suffix}", f"{copy_path}{suffix}")
        with closing(sqlite3.connect(copy_path)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        with copy_path.open("rb") as stream:
            return compute_stream_digest(stream)
