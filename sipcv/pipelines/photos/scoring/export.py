"""Copying of selected files into a directory, with a manifest. No file is moved or overwritten."""

import errno
import hashlib
import itertools
import logging
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from sipcv.io.files.archives import get_archive_sort_key, get_file_size, get_outermost_path, open_binary
from sipcv.io.files.atomic import add_number_suffix, open_atomic, reserve_path
from sipcv.io.files.discovery import FileEntry
from sipcv.io.files.text import escape_unprintable
from sipcv.io.tables.table import read_table
from sipcv.io.tables.writers import Row, Rows
from sipcv.pipelines._shared.execution.tasks import OK
from sipcv.pipelines._shared.output_schemas import EXPORT_MANIFEST_SCHEMA, PROVENANCE_COLUMNS
from sipcv.pipelines._shared.path_resolution import resolve_path

MANIFEST_NAME = "sipcv-copies.csv"

_MAX_NAME_BYTES = 240  # File systems allow 255, and a numeric suffix may be added.
_MAX_SUFFIX_BYTES = 16
_MAX_LOGGED_FAILURES = 10
_WINDOWS_RESERVED_PATTERN = re.compile(r'[<>:"|?*\x00-\x1f]')
_DESTINATION_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)  # These would recur for every other file.
_logger = logging.getLogger("sipcv")


class PhotoExporter:
    """Copies the files of ranked rows. It caches their destinations, so that a watch round copies only new files."""

    def __init__(self, output_directory: Path) -> None:
        self._output_directory = output_directory
        self._destinations: dict[FileEntry, Path] = {}

    def export_rows(self, rows: Iterable[Row], entries: Iterable[FileEntry], concept: str) -> int:
        """Copy the file of each scored row, rewrite the manifest, and return the number of new copies.

        A file that cannot be copied is omitted from the manifest, and is tried again in the next call.
        """
        entries_by_path = {entry.path: entry for entry in entries}
        ranked_rows = {rank: row for rank, row in enumerate(rows, 1) if row["status"] == OK and row["file"]}
        selected_entries = [entries_by_path[row["file"]] for row in ranked_rows.values()]
        new_entries = [entry for entry in selected_entries if entry not in self._destinations]
        new_destinations, copied_count = copy_files([entry.path for entry in new_entries], self._output_directory)
        destinations = self._destinations | dict(zip(new_entries, new_destinations, strict=True))
        self._destinations = {entry: path for entry in selected_entries if (path := destinations[entry])}

        manifest = []
        for (rank, row), entry in zip(ranked_rows.items(), selected_entries, strict=True):
            if entry not in self._destinations:
                continue
            name = self._destinations[entry].name
            cells = {"rank": rank, "file": name, "source": entry.path, "concept": concept, "score": row[concept]}
            manifest.append(cells | {column: row[column] for column in PROVENANCE_COLUMNS if column in row})
        _write_manifest(manifest, self._output_directory)
        return copied_count


def copy_files(paths: Sequence[str], output_directory: Path) -> tuple[list[Path | None], int]:
    """Return the destination of each file, and the number of new copies.

    A name that is in use gets a numeric suffix, and one that is too long is shortened. An identical copy from an
    earlier run is reused. A file that cannot be copied is logged, and its destination is None.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    copier = _FileCopier(output_directory)
    destinations: list[Path | None] = [None] * len(paths)
    failures = []
    for index in sorted(range(len(paths)), key=lambda index: get_archive_sort_key(paths[index])):
        try:
            destinations[index] = copier.copy_file(Path(paths[index]))
        except OSError as error:
            if error.errno in _DESTINATION_ERRNOS or not os.access(output_directory, os.W_OK):
                raise
            failures.append(f"{escape_unprintable(paths[index])}: {error.strerror or error}")
    if failures:
        details = "\n  ".join(failures[:_MAX_LOGGED_FAILURES])
        _logger.warning(f"{len(failures):,} of {len(paths):,} files were not copied, such as:\n  {details}")
    if copier.shortened_count:
        _logger.warning(f"Shortened {copier.shortened_count:,} of the file names; {MANIFEST_NAME} lists their sources.")
    return destinations, len(copier.new_copies)


class _FileCopier:
    def __init__(self, output_directory: Path) -> None:
        self._output_directory = output_directory
        self._next_numbers: dict[str, int] = defaultdict(lambda: 1)
        self._existing_files: dict[tuple[str, int], list[Path]] = defaultdict(list)  # By unsuffixed name and size.
        self.new_copies: set[Path] = set()
        self.shortened_count = 0

    def copy_file(self, source: Path) -> Path:
        name = _shorten_name(source.name)
        is_shortened = name != source.name
        if os.name == "nt":  # A zip from another system may contain such names.
            name = _WINDOWS_RESERVED_PATTERN.sub("_", name)
        preferred_path = self._output_directory / name
        while os.path.lexists(path := add_number_suffix(preferred_path, self._next_numbers[name])):
            if path.is_file() and path not in self.new_copies:
                self._existing_files[name, path.stat().st_size].append(path)
            self._next_numbers[name] += 1

        candidates = self._existing_files[name, get_file_size(source)]
        destination = _find_identical_file(source, candidates)
        if destination:
            candidates.remove(destination)
            return destination
        destination = _copy_file(source, preferred_path, self._next_numbers[name])
        self.new_copies.add(destination)
        self.shortened_count += is_shortened
        return destination


def _shorten_name(name: str) -> str:
    """Truncate the stem, at a character boundary, so that the name has at most `_MAX_NAME_BYTES`."""
    if len(os.fsencode(name)) <= _MAX_NAME_BYTES:
        return name
    stem, suffix = os.path.splitext(name)
    suffix = os.fsencode(suffix)[:_MAX_SUFFIX_BYTES].decode(errors="ignore")
    return os.fsencode(stem)[: _MAX_NAME_BYTES - _MAX_SUFFIX_BYTES].decode(errors="ignore") + suffix


def _copy_file(source: Path, preferred_path: Path, first_number: int) -> Path:
    """Copy ``source``, with its timestamps, to the first unused numbered variant of ``preferred_path``."""
    destination = add_number_suffix(preferred_path, first_number)

    def reserve_destination() -> Path:
        # Another process may have taken the name during the copy.
        nonlocal destination
        candidates = (add_number_suffix(preferred_path, number) for number in itertools.count(first_number))
        destination = reserve_path(candidates)
        return destination

    with open_binary(source) as input_stream, open_atomic(destination, reserve=reserve_destination) as output_stream:
        shutil.copyfileobj(input_stream, output_stream)
    with suppress(OSError):  # The copy is complete, even if its source has vanished since.
        source_stat = os.stat(get_outermost_path(str(source)))
        os.utime(destination, ns=(source_stat.st_atime_ns, source_stat.st_mtime_ns))
    return destination


def _find_identical_file(source: Path, candidates: list[Path]) -> Path | None:
    if not candidates:
        return None
    source_digest = _hash_file(source)
    return next((path for path in candidates if _hash_file(path) == source_digest), None)


def _hash_file(path: Path) -> bytes:
    with open_binary(path) as stream:
        return hashlib.file_digest(stream, "sha256").digest()  # type: ignore[call-overload]


def _write_manifest(rows: list[Row], output_directory: Path) -> None:
    """Write ``rows``, followed by the previous manifest's other rows, unranked, if their files still exist."""
    path = output_directory / MANIFEST_NAME
    listed_names = {escape_unprintable(row["file"]) for row in rows}
    previous_rows = []
    with suppress(ValueError, OSError):
        previous_rows = [
            row | {"rank": None}
            for row in read_table(path, "file").to_dicts()
            if row["file"].removeprefix("./") not in listed_names and resolve_path(row["file"], output_directory)
        ]
    all_rows = rows + previous_rows
    provenance_columns = [column for column in PROVENANCE_COLUMNS if any(column in row for row in all_rows)]
    Rows(all_rows, EXPORT_MANIFEST_SCHEMA.build_columns(provenance=provenance_columns)).write(path)
