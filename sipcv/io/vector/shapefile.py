"""Detection of an incomplete Shapefile. GDAL returns a record that it cannot read as a feature without geometry."""

import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sipcv.io.files.file_types import read_header

_SIGNATURE = b"\0\0\x27\x0a"
_HEADER_BYTES = 100
_RECORD_HEADER_BYTES = 8
_MIN_LINE_BYTES = 80  # The content of a line of two points. A null or empty shape is smaller.
_PLANAR_TYPES = (3, 5)  # PolyLine and Polygon, whose records end with their last point.
_RECORD_START = struct.Struct("<i4d")  # The shape type and the bounding box.
_POINT_BYTES = 16
_DBASE_HEADER = struct.Struct("<4xIHH")  # The record count, and the sizes of the header and of a record.


def check_shapefile(path: Path, null_records: Sequence[int]) -> None:
    """Raise ValueError if ``path`` is a Shapefile with missing data. GDAL read no geometry for ``null_records``."""
    if not read_header(path).startswith(_SIGNATURE):
        return
    index_path = _find_sidecar(path, ".shx")
    if index_path and not _is_complete(path, index_path, null_records):
        raise ValueError(f"{path} or its .shx file is truncated or corrupt; copy or download both again")
    attribute_path = _find_sidecar(path, ".dbf")
    if attribute_path and not _has_last_attributes(attribute_path):
        raise ValueError(f"{attribute_path} is truncated or corrupt; copy or download it again")


def _find_sidecar(path: Path, suffix: str) -> Path | None:
    return next(filter(Path.is_file, map(path.with_suffix, (suffix, suffix.upper()))), None)


def _has_last_attributes(path: Path) -> bool:
    """Return whether a dBASE file has its last record. GDAL reads an empty or zero-filled file as null attributes."""
    with path.open("rb") as stream:
        header = stream.read(_DBASE_HEADER.size)
        if len(header) < _DBASE_HEADER.size:
            return False
        record_count, header_bytes, record_bytes = _DBASE_HEADER.unpack(header)
        if record_count == 0:
            return header_bytes > 0
        stream.seek(header_bytes + (record_count - 1) * record_bytes)
        return any(stream.read(record_bytes))  # A record starts with its deletion flag, a space or an asterisk.


def _is_complete(path: Path, index_path: Path, null_records: Sequence[int]) -> bool:
    index = index_path.read_bytes()
    record_count = (2 * int.from_bytes(index[24:28]) - _HEADER_BYTES) // 8
    if not 0 <= record_count <= (len(index) - _HEADER_BYTES) // 8:
        return False
    if record_count == 0:
        return True
    # Each entry is the offset and the content length of a record, in 16-bit words.
    entries = np.frombuffer(index, ">u4", 2 * record_count, _HEADER_BYTES).reshape(-1, 2)
    offsets, sizes = 2 * entries.T.astype(np.int64)
    starts = offsets + _RECORD_HEADER_BYTES
    if (sizes == 0).any() or (starts + sizes > path.stat().st_size).any():
        return False
    if any(sizes[record] >= _MIN_LINE_BYTES for record in null_records if record < record_count):
        return False
    last_record = starts.argmax()
    with path.open("rb") as stream:
        stream.seek(int(starts[last_record]))
        return not _has_zeroed_end(stream.read(int(sizes[last_record])))


def _has_zeroed_end(content: bytes) -> bool:
    """Return whether a record ends in zeros that are outside its bounding box, as in an incomplete download."""
    if len(content) < _MIN_LINE_BYTES or any(content[-_POINT_BYTES:]):
        return False
    shape_type, west, south, east, north = _RECORD_START.unpack_from(content)
    return shape_type in _PLANAR_TYPES and not (west <= 0 <= east and south <= 0 <= north)
