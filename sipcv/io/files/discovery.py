"""Discovery of the files under the input paths."""

import hashlib
import itertools
import os
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sipcv._types import FilePath
from sipcv.io.files.archives import is_zip_name, list_members, open_binary
from sipcv.io.files.system_files import is_system_directory, is_system_file, is_system_path, log_skipped_files

MAX_FILES = 2_000_000
_DIGEST_SAMPLE_BYTES = 4096
_NOT_REGULAR_ERROR = "not a regular file"


class FileEntry(NamedTuple):
    """A discovered file.

    Attributes
    ----------
    path : str
        The path, which may lead into a zip archive.
    signature : str
        ``size:mtime``, or ``size:crc`` for an archive member.
    is_explicit : bool
        Whether the user named the file itself, and not a directory that contains it.
    error : str
        The reason why the file is inaccessible. Empty if it is accessible.
    """

    path: str
    signature: str = ""
    is_explicit: bool = False
    error: str = ""


def find_files(
    paths: Iterable[FilePath], skip: Iterable[Path] = (), unzip: bool = True, log_skipped: bool = True
) -> list[FileEntry]:
    """List each file once, in the order of ``paths`` and then by name.

    Symbolic links are followed, but no directory is visited twice, and its real path takes precedence over a link.
    Pipes and devices inside directories are excluded, as are the paths in ``skip``. System files and directories are
    skipped and counted, unless they are in ``paths``. With ``unzip``, a zip archive is treated as a directory.
    """
    walker = _DirectoryWalker(skip)
    files: list[FileEntry] = []
    skipped_members: list[str] = []
    for path in paths:
        entries = walker.iter_files(os.fspath(path))
        if unzip:
            entries = itertools.chain.from_iterable(expand_archive(entry, skipped_members) for entry in entries)
        for entry in entries:
            files.append(entry)
            if len(files) > MAX_FILES:
                raise ValueError(f"more than {MAX_FILES:,} files; score them in parts")
    if log_skipped:
        log_skipped_files(walker.list_skipped_files() + skipped_members)
    return files


def expand_archive(entry: FileEntry, skipped_paths: list[str] | None = None) -> Iterator[FileEntry]:
    """Yield the members of a zip archive recursively, or ``entry`` itself if it is not an archive.

    System files are appended to ``skipped_paths`` instead.
    """
    if entry.error or not is_zip_name(entry.path):
        yield entry
        return
    try:
        members = list_members(entry.path)
    except OSError as error:
        yield entry._replace(error=error.strerror or str(error))
        return
    for name, info in sorted(members.items()):
        path = os.path.join(entry.path, *name.split("/"))
        if not is_system_path(name):
            yield from expand_archive(FileEntry(path, f"{info.file_size}:{info.CRC}"), skipped_paths)
        elif skipped_paths is not None and not name.startswith("__MACOSX/"):  # This directory contains no photos.
            skipped_paths.append(path)


def validate_input_paths(inputs: FilePath | Iterable[FilePath]) -> list[Path]:
    """Raise ValueError for a missing path, so that a mistyped name stops a run before it replaces an output."""
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else list(map(Path, inputs))
    for path in paths:
        if not path.exists():
            raise ValueError(f"{path}: no such file or directory")
    return paths


def stat_file(path: str, is_explicit: bool = True) -> FileEntry:
    try:
        status = os.stat(path)
    except (OSError, ValueError) as error:
        return FileEntry(path, is_explicit=is_explicit, error=getattr(error, "strerror", None) or str(error))
    if not stat.S_ISREG(status.st_mode):
        return FileEntry(path, is_explicit=is_explicit, error=_NOT_REGULAR_ERROR)
    return FileEntry(path, f"{status.st_size}:{status.st_mtime_ns}", is_explicit)


def compute_content_digest(path: str) -> str:
    """Hash a file's size and samples of its start, middle and end. Return an empty string if it cannot be read."""
    with suppress(OSError), open_binary(path) as stream:
        size = stream.seek(0, os.SEEK_END)
        digest = hashlib.blake2b(str(size).encode(), digest_size=12)
        for offset in (0, size // 2, max(size - _DIGEST_SAMPLE_BYTES, 0)):
            stream.seek(offset)
            digest.update(stream.read(_DIGEST_SAMPLE_BYTES))
        return digest.hexdigest()
    return ""


class _DirectoryWalker:
    def __init__(self, excluded_paths: Iterable[Path]) -> None:
        self.visited_paths = {str(path.resolve()) for path in excluded_paths}
        self._system_directories: list[str] = []
        self._system_files: list[str] = []

    def list_skipped_files(self) -> list[str]:
        """Return the system files and the files in system directories, except those that another path included."""
        paths = list(self._system_files)
        for directory in self._system_directories:
            paths += [os.path.join(root, name) for root, _, names in os.walk(directory) for name in names]
        return [path for path in paths if os.path.realpath(path) not in self.visited_paths]

    def iter_files(self, path: str) -> Iterator[FileEntry]:
        """Yield the unvisited files under ``path`` depth first, and those under linked directories last."""
        if not os.path.isdir(path):
            directory, name = os.path.split(path)
            if "\0" in path or self._mark_visited(os.path.join(os.path.realpath(directory), name)):
                yield stat_file(path)
            return
        queue = deque([path])
        while queue:
            directory = queue.popleft()
            real_directory = os.path.realpath(directory)
            if not self._mark_visited(real_directory):
                continue
            try:
                with os.scandir(directory) as listing:
                    children = sorted(listing, key=lambda child: child.name)
            except OSError as error:
                yield FileEntry(directory, is_explicit=True, error=f"directory not read: {error.strerror}")
                continue
            subdirectories = []
            for child in children:
                if is_system_directory(child.name) and child.is_dir():
                    self._system_directories.append(child.path)
                elif child.is_dir(follow_symlinks=False):
                    subdirectories.append(child.path)
                elif child.is_symlink() and os.path.isdir(child.path):
                    queue.append(child.path)
                elif is_system_file(child.name):
                    self._system_files.append(child.path)
                elif self._mark_visited(os.path.join(real_directory, child.name)):
                    entry = stat_file(child.path, is_explicit=False)
                    if entry.error != _NOT_REGULAR_ERROR:
                        yield entry
            queue.extendleft(reversed(subdirectories))

    def _mark_visited(self, real_path: str) -> bool:
        """Record ``real_path`` as visited, and return whether this is its first visit."""
        is_first_visit = real_path not in self.visited_paths
        self.visited_paths.add(real_path)
        return is_first_visit
