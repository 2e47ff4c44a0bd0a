"""Matching of the file names in a table to photos. A name never matches a photo in a directory that it contradicts."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from sipcv.pipelines._shared.path_resolution import resolve_path

_URL_PATTERN = re.compile(r"https?://", re.IGNORECASE)
_ABSOLUTE_PATH_PATTERN = re.compile(r"([a-z]:|file:)?[/\\]", re.IGNORECASE)
_UUID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MAX_DEPTH = 50

PathParts = tuple[str, ...]


class Match(NamedTuple):
    """The photos that a cell may name. Of several rows for one photo, that with the greatest ``specificity`` joins."""

    paths: Sequence[str]
    specificity: int = 0


def split_path(cell: str) -> PathParts:
    """Return the components without case or ".zip". A URL's directories are the server's, so it gives only a name."""
    text = cell.strip()
    if _URL_PATTERN.match(text):
        text = unquote(text.partition("?")[0]).rpartition("/")[2]
    parts = unicodedata.normalize("NFC", text).casefold().replace("\\", "/").split("/")
    return tuple(part.removesuffix(".zip") for part in parts if part not in ("", ".", ".."))[-_MAX_DEPTH:]


def to_attachment_name(name: str) -> str:
    """Return the name under which KoBo stores an attachment, which is that of Django's `get_valid_filename`."""
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


class PhotoMatcher:
    """Finds the photos that cells name, in time that is linear in the number of cells and photos.

    ``submission_ids`` are the table's values of KoBo's ``_uuid``, which names the directory of a row's attachments.
    """

    def __init__(
        self, photo_paths: Sequence[str], table_directory: Path, cells: Collection[str], submission_ids: Collection[str]
    ) -> None:
        self._table_directory = table_directory
        self._parts_by_path = {path: split_path(os.path.abspath(path)) for path in photo_paths}
        self._indices_by_depth: dict[int, dict[PathParts, list[str]]] = {}
        self._paths_by_real_path: dict[str, list[str]] | None = None
        # A directory may belong to a submission that is newer than the table.
        self._names_with_submission = {
            parts[-1]
            for parts in self._parts_by_path.values()
            if len(parts) > 1 and (parts[-2] in submission_ids or _UUID_PATTERN.fullmatch(parts[-2]))
        }
        directories = {split_path(cell)[:-1] for cell in cells if _ABSOLUTE_PATH_PATTERN.match(cell.strip())}
        # The common root of another machine's paths has moved. Its last directory must still match.
        levels = zip(*directories, strict=False)
        self._root_depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))

    def has_name(self, name: str) -> bool:
        """Return whether ``name``, a last component from `split_path`, is that of any photo."""
        return bool(self._find_by_suffix((name,)))

    def find_photos(self, cell: str, submission_id: str = "") -> Match:
        parts = split_path(cell)
        if not parts:
            return Match([])
        name = parts[-1]
        if self._find_by_suffix((name,)):
            resolved_path = resolve_path(cell, self._table_directory)
            if resolved_path:
                return Match(self._find_by_real_path(resolved_path), len(parts))
        else:
            name = to_attachment_name(name)
        directories = parts[:-1]
        if _ABSOLUTE_PATH_PATTERN.match(cell.strip()) and not os.path.isdir(os.path.dirname(cell.strip())):
            directories = directories[self._root_depth :] or directories[-1:]
        if submission_id and not directories and name in self._names_with_submission:
            directories = (submission_id,)
        return Match(self._find_by_suffix((*directories, name)), len(parts))

    def _find_by_suffix(self, suffix: PathParts) -> list[str]:
        depth = len(suffix)
        if depth not in self._indices_by_depth:
            index = defaultdict(list)
            for path, parts in self._parts_by_path.items():
                index[parts[-depth:]].append(path)
                # File managers hide extensions, so a name that was typed by hand often has none.
                stem, extension = os.path.splitext(parts[-1])
                if extension:
                    index[(*parts[:-1], stem)[-depth:]].append(path)
            self._indices_by_depth[depth] = index
        return self._indices_by_depth[depth].get(suffix, [])

    def _find_by_real_path(self, resolved_path: str) -> list[str]:
        if self._paths_by_real_path is None:
            self._paths_by_real_path = defaultdict(list)
            for path in self._parts_by_path:
                self._paths_by_real_path[os.path.realpath(path)].append(path)
        return self._paths_by_real_path.get(os.path.realpath(resolved_path), [])
