"""The run record: an SQLite file next to an output, with the model's identity, the base directory and the results.

It stores no photo's position. SQLite's exclusive lock excludes a concurrent run, and is released when the process that
holds it exits.
"""

import json
import os
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from sipcv.io.files.archives import is_file
from sipcv.io.storage import legacy
from sipcv.io.storage.watch_lock import check_not_watched

FORMAT_VERSION = 2
RETENTION_DAYS = 30
"""The result of a missing file is retained for this long, because its drive may only be disconnected."""
_RETENTION_SECONDS = RETENTION_DAYS * 24 * 3600
_APPLICATION_ID = int.from_bytes(b"sipc")
_FILES_TABLE = "files"
_SECOND_STAGE_TABLE = "second_stage"
_INDEX_SEARCH_TABLE = "index_search"
_OBSOLETE_SIGNATURE_PREFIX = "obsolete "  # The signature then matches no file, and still ends with the photo ID.

RecordKey = tuple[str, str]
"""The name of an item, which for a file is its absolute path, and a signature that changes when the item does."""


class RecordAccessError(OSError):
    """The run record cannot be read or written, for example because the disk is full."""


class TaskResult(NamedTuple):
    """The result for one item: its status, its JSON-serialisable columns, and bytes that the pipeline defines."""

    status: str
    values: dict[str, Any]
    extra: bytes = b""


class Arrival(NamedTuple):
    """The time at which a photo was first scored, and its duplicate group."""

    first_seen: str
    group: int


@dataclass(frozen=True, kw_only=True)
class RunMetadata:
    """The description of a scoring run, which `report` needs in addition to the table of scores.

    Attributes
    ----------
    thresholds : mapping of str to float, or None
        The decision threshold of each score column. None if the table has no run record.
    model : str or None
        The name or path of the photo model. None for a run over posts, which stores only ``thresholds`` and the
        two directories.
    model_digest : str or None
        The SHA-256 of the model file.
    rules : mapping of str to sequence
        ``(is_conjunction, operands)`` for each derived concept.
    sort_concept : str or None
        The concept that ranks the rows.
    excluded_counts : mapping of str to int, or None
        The numbers of "scored" and "failed" rows that the selection excluded. None if there was no selection.
    skipped_files : sequence of (str, str)
        The path and reason of the first files that have no row.
    skipped_count : int
        The total number of files that have no row.
    since : str or None
        The ``since`` option, in ISO format.
    duplicate_times : mapping of str to str
        By group number, the earliest capture time of the duplicates that the selection excluded.
    base_directory : Path or None
        The directory that the table's relative paths start from. By default, the working directory at writing.
    record_directory : Path or None
        The directory that contained the run record at writing. `RunRecord.write_metadata` sets it.
    """

    thresholds: Mapping[str, float] | None = None
    model: str | None = None
    model_digest: str | None = None
    rules: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    sort_concept: str | None = None
    excluded_counts: Mapping[str, int] | None = None
    skipped_files: Sequence[Sequence[str]] = ()
    skipped_count: int = 0
    since: str | None = None
    duplicate_times: Mapping[str, str] = field(default_factory=dict)
    base_directory: Path | None = None
    record_directory: Path | None = None

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "RunMetadata":
        """Convert the stored JSON object. An absent key leaves its field at the default."""
        return cls(
            base_directory=Path(stored["base"]),
            record_directory=Path(stored["folder"]),
            **{name: stored[key] for name, key in _STORED_KEYS.items() if key in stored},
        )

    def to_dict(self) -> dict[str, Any]:
        """Convert to the stored JSON object."""
        names = ["thresholds"] if self.model is None else list(_STORED_KEYS)
        directories = {"base": str(self.base_directory), "folder": str(self.record_directory)}
        names = [name for name in names if name not in _OPTIONAL_FIELDS or getattr(self, name)]
        return directories | {_STORED_KEYS[name]: getattr(self, name) for name in names}


# The keys and their order are part of the format.
_STORED_KEYS = {
    "model": "model",
    "model_digest": "identity",
    "thresholds": "thresholds",
    "rules": "rules",
    "sort_concept": "sort",
    "excluded_counts": "left out",
    "skipped_files": "skipped",
    "skipped_count": "skipped count",
    "since": "since",
    "duplicate_times": "duplicate times",
}
_OPTIONAL_FIELDS = ("since", "duplicate_times")  # Stored only if they are set.


def get_photo_id(signature: str) -> str:
    """Return a photo's ID, which is the content digest at the end of its file signature."""
    return signature.rpartition(":")[2]


def get_record_path(output: Path) -> Path:
    """Return the path of the run record. Outputs that differ only in suffix share it, so nothing is scored twice."""
    return output.resolve().with_suffix(".sipcv-run")


def read_run_metadata(output: Path) -> RunMetadata | None:
    """Return the metadata of the last run that finished writing ``output``, or None if there is none."""
    if not get_record_path(output).is_file():
        return None
    with _connect_database(output) as database:
        if not _is_initialised(database, output):
            return None
        stored = _read_setting(database, _get_metadata_key(output))
    return RunMetadata.from_dict(stored) if stored else None


def read_signatures(output: Path) -> list[RecordKey]:
    """Return the path and signature of each photo. Requires that `read_run_metadata` has found the record."""
    with _connect_database(output) as database:
        rows = _select_all(database, "path, stamp", _FILES_TABLE)
        return [(os.fsdecode(path), signature) for path, signature in rows]


def read_first_seen(output: Path, include_missing: bool = True) -> dict[str, str]:
    """Return the arrival times by photo ID. Requires that `read_run_metadata` has found the record."""
    with _connect_database(output) as database:
        first_seen = dict(_select_all(database, "photo, first_seen", "arrivals"))
        if include_missing or database.execute("PRAGMA user_version").fetchone()[0] == 1:  # Format 1 retains none.
            return first_seen
        rows = _select_all(database, "get_photo_id(stamp), missing_since", _FILES_TABLE)
        present_ids = {photo_id for photo_id, missing_since in rows if missing_since is None}
        return {photo_id: first_seen[photo_id] for photo_id in present_ids & first_seen.keys()}


def read_values_by_key(output: Path, key: str) -> Iterator[tuple[str, Any]]:
    """Yield the path and the value of ``key`` of each result that has it, from both stages of scoring."""
    quoted_key = json.dumps(key)
    with _connect_database(output) as database:
        for table in (_FILES_TABLE, _SECOND_STAGE_TABLE):
            for path, columns in _select_all(database, "path, columns", table):
                values = json.loads(columns) if columns and quoted_key in columns else {}
                if key in values:
                    yield os.fsdecode(path), values[key]


@contextmanager
def open_record(
    output: Path, identity: str, table: str = _FILES_TABLE, *, has_watch_lock: bool = False
) -> Iterator["RunRecord"]:
    """Lock the run record of ``output``. The results in ``table`` are discarded if they have another ``identity``.

    When the block exits without an exception, results that have been missing for `RETENTION_DAYS` are erased.
    """
    if not has_watch_lock:
        check_not_watched(output)
    with _connect_database(output) as database:
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        database.execute("PRAGMA secure_delete = ON")  # Otherwise a deleted thumbnail would remain in a free page.
        database.execute("BEGIN EXCLUSIVE")
        if not _is_initialised(database, output):
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            database.execute("CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT)")
        elif database.execute("PRAGMA user_version").fetchone()[0] == 1:
            _migrate_format_1(database)
        record = RunRecord(database, table, identity)
        database.commit()
        # With a write-ahead log, a commit does not wait for the disk, and a power failure cannot corrupt the file.
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = NORMAL")
        try:
            yield record
            _erase_expired_results(database)
        except sqlite3.Error:
            database.rollback()  # Otherwise group numbers could be committed without their photos.
            raise
        finally:
            database.commit()
            database.execute("PRAGMA journal_mode = DELETE")  # A single file is readable in a read-only directory.


class RunRecord:
    """One table of results, keyed by item name. An item that was started and has not finished has no status."""

    def __init__(self, database: sqlite3.Connection, table: str, identity: str) -> None:
        self._database = database
        self._table = table
        self._execute_sql(
            "CREATE TABLE IF NOT EXISTS {} "
            "(path BLOB PRIMARY KEY, stamp TEXT, status TEXT, columns TEXT, extra BLOB, missing_since REAL)"
        )
        if self.get_value(f"identity of {table}") != identity:
            self._discard_results()
            self.set_value(f"identity of {table}", identity)

    def open_second_stage(self, identity: str) -> "RunRecord":
        """Return the table, in the same file, of the model that rescores some of the files."""
        return RunRecord(self._database, _SECOND_STAGE_TABLE, identity)

    def open_index_search(self, identity: str) -> "RunRecord":
        """Return the table, in the same file, of the files' matches in an index."""
        return RunRecord(self._database, _INDEX_SEARCH_TABLE, identity)

    def get_value(self, name: str) -> Any:
        return _read_setting(self._database, name)

    def set_value(self, name: str, value: object) -> None:
        self._database.execute("REPLACE INTO settings VALUES (?, ?)", (name, json.dumps(value)))

    def write_metadata(self, output: Path, metadata: RunMetadata) -> None:
        """Store the metadata that `read_run_metadata` returns for ``output``."""
        metadata = replace(
            metadata,
            base_directory=metadata.base_directory or Path.cwd(),
            record_directory=get_record_path(output).parent,
        )
        self.set_value(_get_metadata_key(output), metadata.to_dict())

    def iter_results(self) -> Iterator[tuple[str, str, TaskResult | None]]:
        """Yield each item's name, signature and result. The result is None if a run crashed during the item."""
        for path, signature, *cells in self._execute_sql("SELECT path, stamp, status, columns, extra FROM {}"):
            yield os.fsdecode(path), signature, _parse_result(*cells)

    def load_results(self, keys: Iterable[RecordKey | None]) -> dict[RecordKey, TaskResult | None]:
        """Return the stored results of ``keys``, which then no longer count as missing. Migrate legacy signatures."""
        results = {}
        query = "SELECT stamp, missing_since, status, columns, extra FROM {} WHERE path = ?"
        for key in filter(None, keys):
            path, signature = key
            row = self._execute_sql(query, (os.fsencode(path),)).fetchone()
            if row is None:
                continue
            stored_signature, missing_since, *cells = row
            result = _parse_result(*cells)
            if stored_signature == signature:
                results[key] = result
                if missing_since is not None:
                    self._clear_missing([path])
                continue
            is_legacy = stored_signature == legacy.to_legacy_signature(signature)
            if is_legacy and result and result.status != legacy.NON_RESUMABLE_STATUS:
                results[key] = result
                self.store_result(path, signature, result)
        return results

    def has_item(self, path: str) -> bool:
        return self._execute_sql("SELECT 1 FROM {} WHERE path = ?", (os.fsencode(path),)).fetchone() is not None

    def mark_started(self, keys: Iterable[RecordKey]) -> None:
        rows = ((os.fsencode(path), signature) for path, signature in keys)
        self._database.executemany(f"REPLACE INTO {self._table} (path, stamp) VALUES (?, ?)", rows)
        self.commit_changes()

    def store_result(self, path: str, signature: str, result: TaskResult) -> None:
        row = (os.fsencode(path), signature, result.status, json.dumps(result.values), result.extra)
        self._execute_sql("REPLACE INTO {} VALUES (?, ?, ?, ?, ?, NULL)", row)

    def delete_result(self, path: str) -> None:
        self._execute_sql("DELETE FROM {} WHERE path = ?", (os.fsencode(path),))

    def update_missing(self, current_names: Collection[str]) -> list[str]:
        """Mark the items that are neither in ``current_names`` nor existing files as missing, and unmark the others.

        Return the names that were not marked before.
        """
        missing_names = []
        restored_names = []
        for table in self._list_stage_tables():
            for path, missing_since in self._database.execute(f"SELECT path, missing_since FROM {table}"):
                name = os.fsdecode(path)
                if name not in current_names and not is_file(name):
                    if missing_since is None:
                        missing_names.append(name)
                elif missing_since is not None:
                    restored_names.append(name)
        self.mark_missing(missing_names)
        self._clear_missing(restored_names)
        return sorted(set(missing_names))

    def mark_missing(self, names: Collection[str]) -> None:
        """Start the retention period of each item, unless it has already started."""
        now = time.time()
        for table in self._list_stage_tables():
            statement = f"UPDATE {table} SET missing_since = ? WHERE path = ? AND missing_since IS NULL"
            self._database.executemany(statement, ((now, os.fsencode(name)) for name in names))

    def iter_fingerprints(self) -> Iterator[tuple[str, bytes]]:
        """Iterate over the ID and the ``extra`` bytes of each photo that has any."""
        rows = self._execute_sql("SELECT stamp, extra FROM {}")
        return ((get_photo_id(signature), extra) for signature, extra in rows if extra)

    def get_arrivals(self, photo_ids: Iterable[str]) -> dict[str, Arrival]:
        """Return the arrivals of those ``photo_ids`` that have one. Arrivals persist when the model changes."""
        self._execute_sql(
            "CREATE TABLE IF NOT EXISTS arrivals (photo TEXT PRIMARY KEY, first_seen TEXT, number INTEGER)"
        )
        arrivals = {}
        for photo_id in photo_ids:
            for row in self._database.execute("SELECT first_seen, number FROM arrivals WHERE photo = ?", (photo_id,)):
                arrivals[photo_id] = Arrival(*row)
        return arrivals

    def add_arrivals(self, arrivals: Iterable[tuple[str, Arrival]]) -> None:
        rows = ((photo_id, *arrival) for photo_id, arrival in arrivals)
        self._database.executemany("REPLACE INTO arrivals VALUES (?, ?, ?)", rows)

    def prune_arrivals(self) -> None:
        """Delete the arrivals of photos that have no result."""
        _prune_arrivals(self._database)

    def commit_changes(self) -> None:
        self._database.commit()

    def _discard_results(self) -> None:
        """Delete all results. That of a missing photo is only invalidated, so that its arrival is retained."""
        if self._table != _FILES_TABLE:
            self._execute_sql("DELETE FROM {}")
            return
        for (path,) in self._execute_sql("SELECT path FROM {}").fetchall():
            if is_file(os.fsdecode(path)):
                self.delete_result(os.fsdecode(path))
        statement = "UPDATE {} SET stamp = ? || replace(stamp, ?, '')"
        self._execute_sql(statement, (_OBSOLETE_SIGNATURE_PREFIX, _OBSOLETE_SIGNATURE_PREFIX))

    def _clear_missing(self, names: Collection[str]) -> None:
        for table in self._list_stage_tables():
            statement = f"UPDATE {table} SET missing_since = NULL WHERE path = ?"
            self._database.executemany(statement, ((os.fsencode(name),) for name in names))

    def _list_stage_tables(self) -> list[str]:
        """Return the name of this table, followed by those of its later stages that exist."""
        later_tables = (_SECOND_STAGE_TABLE, _INDEX_SEARCH_TABLE) if self._table == _FILES_TABLE else ()
        return [self._table, *(table for table in later_tables if _has_table(self._database, table))]

    def _execute_sql(self, statement: str, parameters: Sequence[object] = ()) -> sqlite3.Cursor:
        """Execute ``statement``, in which ``{}`` stands for the name of this table."""
        return self._database.execute(statement.format(self._table), parameters)


def _parse_result(status: str | None, columns: str, extra: bytes) -> TaskResult | None:
    return TaskResult(status, json.loads(columns), extra) if status else None


def _list_result_tables(database: sqlite3.Connection) -> list[str]:
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT IN ('settings', 'arrivals')"
    return [name for (name,) in database.execute(query)]


def _migrate_format_1(database: sqlite3.Connection) -> None:
    for table in _list_result_tables(database):
        database.execute(f'ALTER TABLE "{table}" ADD COLUMN missing_since REAL')
    database.execute("PRAGMA user_version = 2")


def _erase_expired_results(database: sqlite3.Connection) -> None:
    expiry_time = time.time() - _RETENTION_SECONDS
    for table in _list_result_tables(database):
        cursor = database.execute(f'DELETE FROM "{table}" WHERE missing_since < ?', (expiry_time,))
        if cursor.rowcount and table == _FILES_TABLE:
            _prune_arrivals(database)


def _prune_arrivals(database: sqlite3.Connection) -> None:
    if _has_table(database, "arrivals"):
        database.execute(f"DELETE FROM arrivals WHERE photo NOT IN (SELECT get_photo_id(stamp) FROM {_FILES_TABLE})")


@contextmanager
def _connect_database(output: Path) -> Iterator[sqlite3.Connection]:
    path = get_record_path(output)
    try:
        with closing(sqlite3.connect(path, timeout=1)) as database:
            database.create_function("get_photo_id", 1, get_photo_id)
            yield database
    except sqlite3.Error as error:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if primary_code == sqlite3.SQLITE_BUSY:
            raise ValueError(f"another run is writing {output}; wait for it, or choose another output") from error
        if primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise ValueError(f"{path} is corrupt or not a run record; remove it to restart the run") from error
        message = f"{path}: {error}. Completed results are kept: fix the cause and run it again"
        raise RecordAccessError(message) from error


def _is_initialised(database: sqlite3.Connection, output: Path) -> bool:
    """Return False for an empty database. Raise ValueError for another application's, or for a newer format."""
    if not database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
        return False
    if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise ValueError(f"{get_record_path(output)} is not a run record; choose another output")
    if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
        raise ValueError(f"{get_record_path(output)} has a newer format; upgrade sipcv to read it")
    return True


def _has_table(database: sqlite3.Connection, table: str) -> bool:
    return database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchone() is not None


def _select_all(database: sqlite3.Connection, columns: str, table: str) -> Iterable[Any]:
    """Select ``columns`` of every row. A missing table is read as empty."""
    return database.execute(f"SELECT {columns} FROM {table}") if _has_table(database, table) else ()


def _get_metadata_key(output: Path) -> str:
    return "output " + output.resolve().name


def _read_setting(database: sqlite3.Connection, name: str) -> Any:
    row = database.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
    return json.loads(row[0]) if row else None
