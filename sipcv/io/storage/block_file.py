"""The container of an index file: a header, and a log of immutable, checksummed blocks. All numbers are little-endian.

The header has the magic bytes, the format version and the commit record, which locates the last committed block. A
block has a prefix (the sizes of its two parts, and their CRC-32), JSON with the type, shape and offset of each named
array, and the arrays. A writer syncs its blocks before it updates the commit record, so readers ignore an unfinished
append.
"""

import dataclasses
import json
import math
import os
import struct
import time
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

FORMAT_VERSION = 1
HEADER_BYTES = 64

_MAGIC = b"\x89sipcv-index\r\n\x1a\n"  # As in PNG, a transfer in text mode changes these bytes.
_SIGNATURE = struct.Struct("<16sL")  # The magic bytes and the format version.
_COMMIT = struct.Struct("<QQ24s")
_CHECKSUM = struct.Struct("<L")
_BLOCK_PREFIX = struct.Struct("<QQL44x")
_ALIGNMENT = 64
_MAX_JSON_BYTES = 1 << 20
_MAX_ARRAY_BYTES = 1 << 30
_HEADER_READ_ATTEMPTS = 3
_HEADER_RETRY_SECONDS = 0.002

Value = TypeVar("Value")
Arrays = dict[str, NDArray[Any]]
ReadRange = Callable[[int, int], bytes | memoryview]
"""Returns the bytes at an offset, given that offset and their number. It returns fewer at the end of the file."""


class CorruptIndexError(ValueError):
    """An index file is not valid."""


class Commit(NamedTuple):
    """The offsets of the start and end of the last committed block, and a random identifier of the commit."""

    block_offset: int
    end_offset: int
    identifier: bytes


def read_commit(stream: IO[bytes], path: Path) -> Commit:
    """Return the commit record. ``stream`` must be unbuffered, since a read that overlaps a commit is repeated."""
    for _ in range(_HEADER_READ_ATTEMPTS):
        header = read_stream_range(stream, 0, HEADER_BYTES)
        if not header.startswith(_MAGIC):
            raise ValueError(f"{path} is not a sipcv index")
        if len(header) < HEADER_BYTES:
            break
        _, version = _SIGNATURE.unpack_from(header)
        if version > FORMAT_VERSION:
            raise ValueError(f"{path} has index format {version}, not {FORMAT_VERSION}; upgrade sipcv to read it")
        commit = Commit(*_COMMIT.unpack_from(header, _SIGNATURE.size))
        if header == _pack_header(commit) and HEADER_BYTES < commit.block_offset < commit.end_offset:
            return commit
        time.sleep(_HEADER_RETRY_SECONDS)
    raise _create_corruption_error(path, "invalid header")


def write_commit(stream: IO[bytes], block_offset: int, end_offset: int) -> Commit:
    """Make the blocks before ``end_offset`` durable, and then visible."""
    commit = Commit(block_offset, end_offset, uuid.uuid4().hex[:24].encode())
    _sync_stream(stream)
    stream.seek(0)
    stream.write(_pack_header(commit))  # One write within one sector, which a kill cannot interrupt.
    _sync_stream(stream)
    stream.seek(end_offset)
    return commit


def write_block(stream: IO[bytes], arrays: Arrays) -> int:
    """Write a block at the stream's position, and return that offset."""
    layouts = {}
    parts: list[Any] = []
    array_bytes = 0
    for name, array in arrays.items():
        stored_array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        layouts[name] = [stored_array.dtype.str, stored_array.shape, array_bytes]
        padding = bytes(-stored_array.nbytes % _ALIGNMENT)
        parts += [stored_array.reshape(-1).view(np.uint8).data, padding]
        array_bytes += stored_array.nbytes + len(padding)
    text = json.dumps(layouts).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    checksum = zlib.crc32(text)
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    offset = stream.tell()
    stream.writelines([_BLOCK_PREFIX.pack(len(text), array_bytes, checksum), text, *parts])
    return offset


def read_block(read_range: ReadRange, offset: int, is_verified: bool = False) -> Arrays:
    """Return the arrays of the block at ``offset``, as read-only views. ``is_verified`` skips the checksum."""
    json_bytes, array_bytes, checksum = _read_block_prefix(read_range, offset)
    content = memoryview(read_range(offset + _BLOCK_PREFIX.size, json_bytes + array_bytes))
    if not is_verified and zlib.crc32(content) != checksum:
        raise ValueError(f"wrong checksum in the block at offset {offset}")
    layouts = json.loads(bytes(content[:json_bytes]))
    return {name: _view_array(content[json_bytes:], *layout) for name, layout in layouts.items()}


def to_arrays(value: Any) -> Arrays:
    """Return the fields of a dataclass by name. A scalar becomes an array without dimensions."""
    return {field.name: np.asarray(getattr(value, field.name)) for field in dataclasses.fields(value)}


def from_arrays(cls: type[Value], arrays: Arrays) -> Value:
    """Invert `to_arrays`. ``cls`` must validate its fields."""
    return cls(**{name: array if array.ndim else array.item() for name, array in arrays.items()})


def read_block_size(read_range: ReadRange, offset: int) -> int:
    json_bytes, array_bytes, _ = _read_block_prefix(read_range, offset)
    return _BLOCK_PREFIX.size + json_bytes + array_bytes


def iter_complete_blocks(read_range: ReadRange, file_size: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end offsets of the blocks that end within ``file_size``."""
    offset = HEADER_BYTES
    while offset + _BLOCK_PREFIX.size <= file_size:
        end_offset = offset + read_block_size(read_range, offset)
        if end_offset > file_size:
            return
        yield offset, end_offset
        offset = end_offset


def read_stream_range(stream: IO[bytes], offset: int, size: int) -> bytes:
    stream.seek(offset)
    return stream.read(size)


@contextmanager
def translate_format_errors(path: Path) -> Iterator[None]:
    """Convert any error in decoding the content of ``path`` to a `CorruptIndexError`."""
    try:
        yield
    except (OSError, MemoryError, CorruptIndexError):
        raise
    except Exception as error:  # struct, json, NumPy and the dataclasses each raise their own exception types.
        raise _create_corruption_error(path, " ".join(str(error).split())) from error


def _create_corruption_error(path: Path, cause: str) -> CorruptIndexError:
    return CorruptIndexError(f"{path} is corrupt ({cause:.200}); restore a copy, or build a new index")


def _pack_header(commit: Commit) -> bytes:
    content = _SIGNATURE.pack(_MAGIC, FORMAT_VERSION) + _COMMIT.pack(*commit)
    return content + _CHECKSUM.pack(zlib.crc32(content))


def _read_block_prefix(read_range: ReadRange, offset: int) -> tuple[int, int, int]:
    if offset < HEADER_BYTES or offset % _ALIGNMENT:
        raise ValueError(f"invalid block offset {offset}")
    json_bytes, array_bytes, checksum = _BLOCK_PREFIX.unpack(read_range(offset, _BLOCK_PREFIX.size))
    if not 0 < json_bytes <= _MAX_JSON_BYTES or array_bytes > _MAX_ARRAY_BYTES or json_bytes % _ALIGNMENT:
        raise ValueError(f"invalid size of the block at offset {offset}")
    return json_bytes, array_bytes, checksum


def _view_array(content: memoryview, dtype_name: str, shape: list[int], offset: int) -> NDArray[Any]:
    dtype = np.dtype(str(dtype_name))
    if dtype.kind not in "buifU" or offset % _ALIGNMENT or not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError("invalid array layout")
    return np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape)


def _sync_stream(stream: IO[bytes]) -> None:
    stream.flush()
    os.fsync(stream.fileno())
