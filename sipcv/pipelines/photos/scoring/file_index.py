"""The index of the watched files, which is updated from file system events and periodic rescans."""

import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sipcv.io.files.archives import is_zip_name
from sipcv.io.files.discovery import FileEntry, expand_archive, find_files, stat_file
from sipcv.io.files.outputs import is_fallback_path
from sipcv.io.files.system_files import is_system_directory, is_system_file

_MIN_STABLE_SECONDS = 0.125  # Half a poll interval, so a file is read once it is unchanged at the next poll.
_REMOVAL_DELAY_SECONDS = 1  # The files of a directory that is being deleted or moved disappear over several polls.
# Network shares emit no events, so the directories are also rescanned, for at most this fraction of the time.
_MAX_RESCAN_TIME_FRACTION = 0.005
_MIN_RESCAN_INTERVAL_SECONDS = 5


class _PendingFile(NamedTuple):
    entry: FileEntry
    unchanged_since: float


class FileIndex:
    """The files under the watched paths whose size and mtime have stopped changing.

    If all files of an input directory disappear, its drive may be disconnected. They then stay in the index until the
    directory contains a file again.

    Attributes
    ----------
    unavailable_roots : set of str
        The input directories in that state. The empty string stands for the inputs that are files.
    """

    def __init__(self, paths: list[Path], excluded_paths: list[Path]) -> None:
        self.unavailable_roots: set[str] = set()
        self._paths = paths
        self._directory_prefixes = [os.path.join(path, "") for path in paths if path.is_dir()]
        self._missing_since: dict[str, float] = {}
        self._excluded_paths = excluded_paths
        self._excluded_real_paths = {os.path.realpath(path) for path in excluded_paths}
        self._roots_by_real_prefix = {os.path.join(os.path.realpath(path), ""): str(path) for path in paths}
        self._stable_files: dict[str, FileEntry] = {}
        self._pending_files: dict[str, _PendingFile] = {}
        self._archive_members: dict[FileEntry, list[FileEntry]] = {}
        self._next_rescan_time: float | None = None
        self._next_removal_time = math.inf

    @property
    def is_unavailable(self) -> bool:
        """Whether there are indexed files, and all of them have disappeared."""
        return 0 < len(self._stable_files) == len(self._missing_since)

    @property
    def has_pending_files(self) -> bool:
        return bool(self._pending_files)

    def iter_entries(self) -> Iterator[FileEntry]:
        """Yield the stable files, with each zip archive expanded into its members."""
        archives = [entry for entry in self._stable_files.values() if is_zip_name(entry.path)]
        self._archive_members = {
            archive: self._archive_members.get(archive) or list(expand_archive(archive)) for archive in archives
        }
        if not archives:
            yield from self._stable_files.values()
            return
        for entry in self._stable_files.values():
            yield from self._archive_members.get(entry, (entry,))

    def apply_changes(self, changed_real_paths: set[str], rescan: bool = False) -> bool:
        """Update the index, and return whether the stable files have changed."""
        now = time.monotonic()
        if self._next_rescan_time is None:
            self._stable_files = self._scan_files(now)
            return True
        paths = {path for path in map(self._to_input_path, changed_real_paths) if path}
        if rescan or now > self._next_rescan_time or any(map(self._is_directory_event, paths)):
            scanned_files = self._scan_files(now)
            changed_entries = set(scanned_files.values()).symmetric_difference(self._stable_files.values())
            paths = {entry.path for entry in changed_entries} | (self._missing_since.keys() & scanned_files.keys())
        has_changed = False
        for path in sorted(paths | self._pending_files.keys()):
            has_changed |= self._update_file(path, now)
        if paths or has_changed or now > self._next_removal_time:
            has_changed |= self._remove_missing_files(now)
        return has_changed

    def _remove_missing_files(self, now: float) -> bool:
        """Remove the missing files of the available roots after the delay, and return whether there were any."""
        self._next_removal_time = math.inf
        self.unavailable_roots = set(map(self._get_root, self._missing_since))
        for path in self._stable_files:
            if not self.unavailable_roots:
                break
            if path not in self._missing_since:
                self.unavailable_roots.discard(self._get_root(path))
        has_changed = False
        for path, missing_since in list(self._missing_since.items()):
            if self._get_root(path) in self.unavailable_roots:
                continue
            removal_time = missing_since + _REMOVAL_DELAY_SECONDS
            if now < removal_time:
                self._next_removal_time = min(self._next_removal_time, removal_time)
            else:
                del self._missing_since[path]
                del self._stable_files[path]
                has_changed = True
        return has_changed

    def _get_root(self, path: str) -> str:
        return next((prefix for prefix in self._directory_prefixes if path.startswith(prefix)), "")

    def _scan_files(self, start_time: float) -> dict[str, FileEntry]:
        """List all files by path, and schedule the next rescan."""
        entries = find_files(self._paths, self._excluded_paths, unzip=False, log_skipped=self._next_rescan_time is None)
        files = {entry.path: entry for entry in entries if not is_fallback_path(entry.path)}
        duration = time.monotonic() - start_time
        self._next_rescan_time = start_time + max(duration / _MAX_RESCAN_TIME_FRACTION, _MIN_RESCAN_INTERVAL_SECONDS)
        return files

    def _update_file(self, path: str, now: float) -> bool:
        """Debounce one file, and return whether the stable files have changed."""
        stable_entry = self._stable_files.get(path)
        entry = stat_file(path, stable_entry is not None and stable_entry.is_explicit)
        pending = self._pending_files.pop(path, None)
        if not os.path.isfile(path):
            if stable_entry:
                self._missing_since.setdefault(path, now)
            return False
        has_returned = self._missing_since.pop(path, None) is not None
        if pending is None or pending.entry != entry:
            self._pending_files[path] = _PendingFile(entry, now)
        elif now < pending.unchanged_since + _MIN_STABLE_SECONDS:
            self._pending_files[path] = pending
        elif entry != stable_entry:
            self._stable_files[path] = entry
            return True
        return has_returned and entry == stable_entry

    def _is_directory_event(self, path: str) -> bool:
        """Return whether ``path`` is a directory, or was one that contained indexed files."""
        if path in self._stable_files or path in self._pending_files or os.path.isfile(path):
            return False
        return os.path.isdir(path) or any(name.startswith(path + os.sep) for name in self._stable_files)

    def _to_input_path(self, real_path: str) -> str | None:
        """Return the path as `find_files` would list it, or None if `find_files` would skip it."""
        if is_fallback_path(real_path):
            return None
        if not self._excluded_real_paths.isdisjoint([real_path, *map(str, Path(real_path).parents)]):
            return None
        for prefix, root in self._roots_by_real_prefix.items():
            if not (real_path + os.sep).startswith(prefix):
                continue
            relative_path = real_path[len(prefix) :]
            if is_system_file(os.path.basename(relative_path)) and not os.path.isdir(real_path):
                continue
            if not any(map(is_system_directory, Path(relative_path).parts)):
                return os.path.join(root, relative_path) if relative_path else root
        return None
