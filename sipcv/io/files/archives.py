"""Reading of files that may be inside zip archives. A member's path includes the archive, as in ``day1.zip/a.jpg``."""

import errno
import io
import os
import re
import shutil
import struct
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from typing import IO

from sipcv._types import FilePath
from sipcv.io.files.file_views import FileView, SpoolFile, close_viewed_files, open_file_view

MAX_MEMBERS = 500_000
MAX_MEMBER_BYTES = 8_000_000_000
MAX_DEPTH = 3
_MAX_COMPRESSION_RATIO = 100  # Images barely compress, so a higher ratio indicates a zip bomb.
_RATIO_EXEMPT_BYTES = 500_000_000
_MAX_IN_MEMORY_BYTES = 1 << 26
_ARCHIVE_SUFFIX_PATTERN = re.compile(r"\.zip(?=[/\\])" if os.name == "nt" else r"\.zip(?=/)", re.IGNORECASE)
_MAX_CACHED_MEMBERS = 1_000_000
_MAX_SPOOLED_BYTES = 4_000_000_000
_UTF8_FLAG = 0x800
_EXTRA_FIELD_HEADER = struct.Struct("<HH")  # ID and size.
_UNICODE_PATH_FIELD_ID = 0x7075

Members = dict[str, zipfile.ZipInfo]
_Archive = tuple[zipfile.ZipFile, Members]


def is_zip_name(path: str) -> bool:
    return path[-4:].lower() == ".zip"


def list_members(path: str) -> Members:
    """Return the files in an archive, by names that cannot escape from it. Raise OSError if it cannot be read."""
    _, members = _get_archive(path)
    return members


def open_binary(path: FilePath, max_bytes: int | None = None) -> IO[bytes]:
    """Open a file or an archive member for reading. ``max_bytes`` limits how much of a member is extracted."""
    member = _find_member(os.fspath(path))
    if member is None:
        return open(path, "rb")
    archive, info = member
    if info.file_size > MAX_MEMBER_BYTES:
        raise OSError(f"too large: the limit inside a zip is {MAX_MEMBER_BYTES // 10**9} GB")
    with _translate_zip_errors(), archive.open(info) as stream:
        if max_bytes or info.file_size <= _MAX_IN_MEMORY_BYTES:
            return io.BytesIO(stream.read(max_bytes or info.file_size))
        extracted_file = tempfile.TemporaryFile()  # noqa: SIM115
        shutil.copyfileobj(stream, extracted_file)
        extracted_file.seek(0)
        return extracted_file


def read_bytes(path: FilePath) -> bytes:
    with open_binary(path) as stream:
        return stream.read()


def read_zip_member(path: FilePath, info: zipfile.ZipInfo, max_bytes: int) -> bytes:
    """Read the start of a member that `list_members` returned, from an archive that may have any suffix."""
    with _translate_zip_errors(), zipfile.ZipFile(path) as archive, archive.open(info) as stream:
        return stream.read(max_bytes)


def compute_unpacked_size_limit(archive_size: int) -> int:
    return max(_MAX_COMPRESSION_RATIO * archive_size, _RATIO_EXEMPT_BYTES)


def is_file(path: FilePath) -> bool:
    try:
        return os.path.isfile(path) or _find_member(os.fspath(path)) is not None
    except OSError:
        return False


def get_file_size(path: FilePath) -> int:
    member = _find_member(os.fspath(path))
    if member is None:
        return os.path.getsize(path)
    _, info = member
    return info.file_size


def get_outermost_path(path: str) -> str:
    """Return the archive on disk that contains ``path``, or ``path`` itself if it is not in an archive."""
    archive_paths = (path[: match.end()] for match in _ARCHIVE_SUFFIX_PATTERN.finditer(path))
    return next(filter(os.path.isfile, archive_paths), path)


def get_archive_sort_key(path: str) -> str:
    """Return a key that makes the members of each archive consecutive. It is empty for all other files."""
    return max((path[: match.end()] for match in _ARCHIVE_SUFFIX_PATTERN.finditer(path)), default="")


def close_archives() -> None:
    """Close the cached archives, because Windows cannot move or delete an open file."""
    _get_process_cache.cache_clear()
    close_viewed_files()


def _find_member(path: str) -> tuple[zipfile.ZipFile, zipfile.ZipInfo] | None:
    """Return the innermost archive in ``path`` and the member's entry, or None if ``path`` is not in an archive."""
    if ".zip" not in path.lower():  # Several times as fast as the pattern, and it runs for every file.
        return None
    for match in reversed(list(_ARCHIVE_SUFFIX_PATTERN.finditer(path))):
        archive_path = path[: match.end()]
        if is_file(archive_path):
            archive, members = _get_archive(archive_path)
            name = path[match.end() + 1 :].replace(os.sep, "/")
            if name not in members:
                raise FileNotFoundError(errno.ENOENT, "not in its zip file", path)
            return archive, members[name]
    return None


def _get_archive(path: str) -> _Archive:
    if _get_process_cache(os.getpid()).is_full:
        _get_process_cache.cache_clear()
    return _get_process_cache(os.getpid()).get_archive(os.path.abspath(path))


class _ArchiveCache:
    """Parsed archives, which own no file descriptor, so that each is parsed once in any order of access."""

    def __init__(self) -> None:
        self._archives: dict[tuple[str, int, int], _Archive] = {}
        self._lock = threading.RLock()
        self._member_count = 0
        self._spooled_bytes = 0
        self.is_full = False

    @cached_property
    def _spool(self) -> SpoolFile:
        return SpoolFile()

    def get_archive(self, path: str) -> _Archive:
        status = os.stat(get_outermost_path(path))
        key = (path, status.st_size, status.st_mtime_ns)
        if key not in self._archives:
            with self._lock:
                if key not in self._archives:
                    self._archives[key] = self._load_archive(path, status)
        return self._archives[key]

    def _load_archive(self, path: str, outermost_status: os.stat_result) -> _Archive:
        # Only earlier archives count, so that a single large one does not evict itself.
        is_full = self._member_count > _MAX_CACHED_MEMBERS or self._spooled_bytes > _MAX_SPOOLED_BYTES
        outermost_path = get_outermost_path(path)
        is_nested = outermost_path != path
        depth = len(_ARCHIVE_SUFFIX_PATTERN.findall(path, len(outermost_path) - len(".zip")))
        if depth >= MAX_DEPTH:
            raise OSError(f"zip files are nested more than {MAX_DEPTH} deep; unpack it first")
        if is_nested:
            with open_binary(path) as stream:
                view = self._spool.append_stream(stream)
            self._spooled_bytes += view.size
        else:
            view = open_file_view(path, outermost_status.st_size, outermost_status.st_mtime_ns)
        self.is_full = is_full
        archive, members = _parse_archive(view, is_nested, outermost_status.st_size)
        self._member_count += len(archive.infolist())
        return archive, members


@lru_cache(maxsize=1)
def _get_process_cache(process_id: int) -> _ArchiveCache:
    """A forked process gets its own cache, as it must share neither locks nor file positions."""
    return _ArchiveCache()


def _parse_archive(view: FileView, is_nested: bool, outermost_size: int) -> _Archive:
    with _translate_zip_errors():
        archive = zipfile.ZipFile(view)
    infos = [info for info in archive.infolist() if not info.filename.endswith(("/", "\\"))]
    if len(infos) > MAX_MEMBERS:
        raise OSError(f"the zip has more than {MAX_MEMBERS:,} files; unpack it first")

    archive_limit = max(_MAX_COMPRESSION_RATIO * view.size, 0 if is_nested else _RATIO_EXEMPT_BYTES)
    outermost_limit = compute_unpacked_size_limit(outermost_size)
    if sum(info.file_size for info in infos) > min(archive_limit, outermost_limit):
        raise OSError(f"the zip would unpack to over {_MAX_COMPRESSION_RATIO} times its size, and is not read")

    members: Members = {}
    for index, info in enumerate(infos):
        name = sanitise_member_name(_decode_name(info))
        if name in members:
            name = f"{name} ({index}){os.path.splitext(name)[1]}"
        members[name] = info
    return archive, members


def _decode_name(info: zipfile.ZipInfo) -> str:
    if info.flag_bits & _UTF8_FLAG:
        return _read_unicode_path(info.extra, info.orig_filename.encode()) or info.filename
    stored_name = info.orig_filename.encode("cp437")
    with suppress(UnicodeError):  # macOS writes UTF-8 without setting the flag.
        return _read_unicode_path(info.extra, stored_name) or info.filename.encode("cp437").decode()
    return info.filename


def _read_unicode_path(extra: bytes, stored_name: bytes) -> str:
    """Return the name in Info-ZIP's Unicode path field, which `zipfile` reads only from Python 3.12, or "".

    The field applies if it has version 1 and the CRC of ``stored_name``.
    """
    offset = 0
    while offset + _EXTRA_FIELD_HEADER.size <= len(extra):
        field_id, size = _EXTRA_FIELD_HEADER.unpack_from(extra, offset)
        start = offset + _EXTRA_FIELD_HEADER.size
        offset = start + size
        if field_id == _UNICODE_PATH_FIELD_ID:
            prefix = struct.pack("<BL", 1, zlib.crc32(stored_name))
            if extra.startswith(prefix, start, offset):
                with suppress(UnicodeError):
                    return extra[start + len(prefix) : offset].decode().partition("\0")[0]
    return ""


def sanitise_member_name(name: str) -> str:
    """Return a relative path that cannot escape from its archive."""
    return "/".join(part for part in re.split(r"[/\\]", name) if part.strip(".")) or "unnamed"


@contextmanager
def _translate_zip_errors() -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise OSError("unsupported compression method; unpack it first") from error
    except RuntimeError as error:
        raise OSError("protected by a password; unpack it first") from error
    except OSError:
        raise
    except Exception as error:  # Each compression method has its own exception types.
        raise OSError("the zip file is corrupt or truncated") from error
