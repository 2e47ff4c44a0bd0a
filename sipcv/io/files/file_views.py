"""Seekable views of files. Any number of views share a bounded number of file descriptors."""

import errno
import io
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import lru_cache, partial
from typing import IO

MAX_OPEN_FILES = 16


class _SharedFile:
    """A file that threads can read at any offset. It is closed when the last reference to it is dropped."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._lock = threading.Lock()
        weakref.finalize(self, stream.close)

    def read_range(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._stream.seek(offset)
            return self._stream.read(size)


class FileView(io.BufferedIOBase):
    """A read-only stream of ``size`` bytes from offset ``start`` of the file that ``get_file`` returns."""

    def __init__(self, get_file: Callable[[], _SharedFile], start: int, size: int) -> None:
        self._get_file = get_file
        self._start = start
        self._position = 0
        self.size = size

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        remaining_size = max(self.size - self._position, 0)
        read_size = remaining_size if size is None or size < 0 else min(size, remaining_size)
        content = self._get_file().read_range(self._start + self._position, read_size)
        self._position += len(content)
        return content


class SpoolFile(_SharedFile):
    """One temporary file that stores the contents of many streams."""

    def __init__(self) -> None:
        # Unbuffered, so that closing it in a forked process does not move the parent's file position.
        super().__init__(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115

    def append_stream(self, source: IO[bytes]) -> FileView:
        with self._lock:
            start = self._stream.seek(0, os.SEEK_END)
            shutil.copyfileobj(source, self._stream)
            return FileView(lambda: self, start, self._stream.tell() - start)


def open_file_view(path: str, size: int, mtime_ns: int) -> FileView:
    """Return a view of a whole file, which is reopened whenever its descriptor has been evicted."""
    return FileView(partial(_open_shared_file, path, size, mtime_ns, os.getpid()), 0, size)


def close_viewed_files() -> None:
    _open_shared_file.cache_clear()


@lru_cache(maxsize=MAX_OPEN_FILES)
def _open_shared_file(path: str, *cache_key: int) -> _SharedFile:
    """``cache_key`` prevents reuse after a modification or a fork."""
    return _SharedFile(open(path, "rb"))
