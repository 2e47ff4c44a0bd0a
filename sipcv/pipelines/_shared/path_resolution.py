"""Resolution of the file names in a table. A table that `score` wrote resolves only to the files that were scored."""

import itertools
import logging
import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from sipcv.io.files.archives import is_file
from sipcv.io.files.discovery import FileEntry, compute_content_digest, expand_archive
from sipcv.io.storage.legacy import upgrade_signature
from sipcv.io.storage.run_record import RunMetadata, get_photo_id, get_record_path, read_run_metadata, read_signatures
from sipcv.io.tables.table import Table

_MAX_SEARCHED_FILES = 200_000  # Under one directory.
_ESCAPE_PATTERN = re.compile(r"\\u(dc[89a-f][0-9a-f]|00[01][0-9a-f])")  # As `escape_unprintable` writes them.


def resolve_table_paths(table: Table) -> list[str | None]:
    """Return the path of each row's "file" cell, or None where that file does not exist.

    Relative names start from the table's directory. Cameras reuse names, so another directory applies only on
    evidence: a run record that identifies the file, or a table of scores that was written to standard output.
    """
    names = table.get_raw_cells("file")
    metadata = read_run_metadata(table.path)
    if metadata is not None:
        return _resolve_recorded_names(names, table.path, metadata)
    paths = [resolve_path(name, table.path.parent) for name in names]
    if os.path.realpath(table.path.parent) == os.getcwd():
        return paths
    if "status" in table and "error" in table:  # Scores, whose names may start from the working directory.
        return [_select_unambiguous(path, resolve_path(name, Path())) for name, path in zip(names, paths, strict=True)]
    if not any(paths) and any(resolve_path(name, Path()) for name in names):
        logging.getLogger("sipcv").warning(
            f"The file names in {table.path} are relative to its directory, which contains none of them. If they name "
            "the files in the working directory, move the table there."
        )
    return paths


def resolve_path(name: str, directory: Path) -> str | None:
    """Return the file that ``name`` refers to in ``directory``, or None.

    If the exact name does not exist, escapes, padding, Windows separators and Unicode normalisation are reversed.
    """
    exact_path = os.path.join(directory, name)
    if is_file(exact_path):
        return exact_path
    posix_name = name.strip().replace("\\", "/")
    variants = [_unescape_name(name), name.strip(), posix_name]
    variants += [unicodedata.normalize(form, posix_name) for form in ("NFC", "NFD")]
    candidates = (os.path.join(directory, variant) for variant in dict.fromkeys(variants) if variant != name)
    return next(filter(is_file, candidates), None)


def find_photos_by_id(
    names: Sequence[str], paths: Sequence[str | None], photo_ids: Sequence[str], table_path: Path
) -> list[str | None]:
    """Return the path of each photo, verified against its ID if it has one.

    A photo that is not at its path is searched for near its former location, and near the table.
    """
    verified_paths = [
        path if path and photo_id in ("", compute_content_digest(path)) else None
        for path, photo_id in zip(paths, photo_ids, strict=True)
    ]
    missing_paths = {
        photo_id: Path(_unescape_name(name).replace("\\", "/"))
        for name, photo_id, path in zip(names, photo_ids, verified_paths, strict=True)
        if photo_id and not path
    }
    file_names = {path.name for path in missing_paths.values()}
    moved_paths: dict[str, str] = {}
    for directory in _list_search_directories(missing_paths.values(), table_path.parent):
        if missing_paths.keys() <= moved_paths.keys():
            break
        moved_paths |= {compute_content_digest(path): path for path in _find_files_by_name(directory, file_names)}
    return [
        path or (moved_paths.get(photo_id) if photo_id else None)
        for path, photo_id in zip(verified_paths, photo_ids, strict=True)
    ]


def _resolve_recorded_names(names: Sequence[str], table_path: Path, metadata: RunMetadata) -> list[str | None]:
    """Return the file of each name whose content the run record confirms, wherever it has been moved with the table."""
    base_directory = cast(Path, metadata.base_directory)
    old_directory = cast(Path, metadata.record_directory)
    new_directory = get_record_path(table_path).parent
    directories = [*_list_relocations(base_directory, old_directory, new_directory), table_path.parent, Path()]
    signatures = {os.path.normpath(path): signature for path, signature in read_signatures(table_path)}
    photo_ids = set(map(get_photo_id, signatures.values())) - {""}
    is_post_table = metadata.model is None and bool(photo_ids)

    def resolve_name(name: str) -> str | None:
        scored_path = os.path.normpath(os.path.join(base_directory, _unescape_name(name)))
        relocations = _list_relocations(Path(scored_path), old_directory, new_directory)
        candidates = itertools.chain(
            (resolve_path(name, directory) for directory in directories),
            (resolve_path(str(path), Path()) for path in relocations),
        )
        if scored_path in signatures:
            return next((path for path in candidates if path and _has_signature(path, signatures[scored_path])), None)
        # The record of posts is not keyed by path, and a user may have added a row or corrected its path.
        if is_post_table:
            return next((path for path in candidates if path and compute_content_digest(path) in photo_ids), None)
        return resolve_path(name, base_directory if os.path.isdir(base_directory) else directories[1])

    return list(map(resolve_name, names))


def _select_unambiguous(first_path: str | None, second_path: str | None) -> str | None:
    """Return the path that exists, or None if both exist and have different contents."""
    if not first_path or not second_path or first_path == second_path:
        return first_path or second_path
    return first_path if compute_content_digest(first_path) == compute_content_digest(second_path) else None


def _list_relocations(path: Path, old_directory: Path, new_directory: Path) -> list[Path]:
    """Return ``path``, and its location if it has moved together with ``old_directory`` to ``new_directory``."""
    if path.drive != old_directory.drive:
        return [path]
    return [path, new_directory / os.path.relpath(path, old_directory)]


def _list_search_directories(missing_paths: Collection[Path], table_directory: Path) -> list[Path]:
    """Return each path's nearest existing ancestor, then their parents, the table's and the working directory."""
    ancestors = [
        next(filter(os.path.isdir, (table_directory / path).parents), table_directory) for path in missing_paths
    ]
    parents = [ancestor.parent for ancestor in ancestors]
    directories = dict.fromkeys([*ancestors, *parents, table_directory, Path()])
    return [directory for directory in directories if len(directory.absolute().parts) > 1]  # Not a file system's root.


def _find_files_by_name(directory: Path, file_names: Collection[str]) -> Iterator[str]:
    paths = (os.path.join(root, name) for root, _, names in os.walk(directory) for name in names)
    for path in itertools.islice(paths, _MAX_SEARCHED_FILES):
        for entry in expand_archive(FileEntry(path)):
            if os.path.basename(entry.path) in file_names and is_file(entry.path):
                yield entry.path


def _unescape_name(name: str) -> str:
    return _ESCAPE_PATTERN.sub(lambda match: chr(int(match[1], 16)), name)


def _has_signature(path: str, signature: str) -> bool:
    with suppress(OSError):  # The file may have vanished.
        return compute_content_digest(path) == get_photo_id(upgrade_signature(signature, path))
    return False
