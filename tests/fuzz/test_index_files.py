"""A corrupt index file gives the original matches or a ValueError that names it, and never a crash."""

import json
import math
import shutil
import struct
import zlib

import numpy as np
import pytest
from file_corruption import allow_rejection
from hypothesis import example, given, settings
from hypothesis import strategies as st
from index_files import make_photo, save_photos, search_names

import sipcv
from sipcv.io.storage.index_writer import open_writer
from sipcv.pipelines import photos

HEADER_BYTES = 64
PREFIX = struct.Struct("<QQL44x")
# A block number, an offset in the block, and new bytes. Small offsets hit the sizes and the JSON.
EDITS = st.lists(
    st.tuples(
        st.integers(0, 10),
        st.integers(0, 600) | st.integers(0, 10**6),
        st.binary(min_size=1, max_size=8) | st.sampled_from([b"0", b"9", b"-", b"\xff" * 8, bytes(8), b"O"]),
    ),
    max_size=4,
)


@pytest.fixture(scope="module")
def index_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("index")
    for path in save_photos(directory, range(2)):
        photos.build_index(path, directory / "original.sipcv-index")
    return directory / "original.sipcv-index"


def split_blocks(content):
    """Return the header and each block."""
    parts = [bytearray(content[:HEADER_BYTES])]
    while (offset := sum(map(len, parts))) < len(content):
        json_bytes, array_bytes, _ = PREFIX.unpack_from(content, offset)
        parts.append(bytearray(content[offset : offset + PREFIX.size + json_bytes + array_bytes]))
    return parts


def write_edited_copy(index_path, edits, updates_checksums):
    parts = split_blocks(index_path.read_bytes())
    for number, offset, replacement in edits:
        part = parts[number % len(parts)]
        start = offset % (len(part) - len(replacement) + 1)
        part[start : start + len(replacement)] = replacement
    if updates_checksums:
        parts[0][-4:] = struct.pack("<L", zlib.crc32(parts[0][:-4]))
        for block in parts[1:]:
            block[16:20] = struct.pack("<L", zlib.crc32(block[PREFIX.size :]))
    path = index_path.with_stem("edited")
    path.unlink(missing_ok=True)  # An earlier example may still map the file.
    path.write_bytes(b"".join(parts))
    return path


def test_unedited_copy_is_identical(index_path):
    assert write_edited_copy(index_path, [], updates_checksums=True).read_bytes() == index_path.read_bytes()


@given(edits=EDITS)
def test_corruption_never_changes_the_matches(index_path, edits):
    path = write_edited_copy(index_path, edits, updates_checksums=False)
    with allow_rejection(path):
        assert search_names(path, range(2)) == [[str(path.with_name(f"{seed}.png"))] for seed in range(2)]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(edits=EDITS)
@example(edits=[(0, 28, bytes(8))])  # The commit ends at offset 0.
def test_invalid_content_with_valid_checksums_does_not_crash(index_path, edits):
    path = write_edited_copy(index_path, edits, updates_checksums=True)
    with allow_rejection(path):
        assert all(match.index in (0, 1) for match in sipcv.load_index(path).search(make_photo(0)))
    with allow_rejection(path):
        open_writer(path, overwrite=False).compact_if_needed()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=settings().max_examples // 3)
@given(st.integers(0, 99), st.integers(0, 99), st.floats(0, 1), st.sampled_from([0, 0x22, 0x7F, 0x80, 0xFF]))
def test_search_with_overwritten_array_returns_rows_or_raises(index_path, block_number, array_number, start, value):
    """Fill the end of one array, and update the checksums. Small arrays are selected as often as large ones."""
    parts = split_blocks(index_path.read_bytes())
    number = 1 + block_number % (len(parts) - 1)
    json_end = PREFIX.size + PREFIX.unpack_from(parts[number])[0]
    layouts = list(json.loads(parts[number][PREFIX.size : json_end]).values())
    dtype, shape, offset = layouts[array_number % len(layouts)]
    size = np.dtype(dtype).itemsize * math.prod(shape)
    skipped_size = int(start * size)
    edit = (number, json_end + offset + skipped_size, bytes([value]) * (size - skipped_size))
    path = write_edited_copy(index_path, [edit], updates_checksums=True)
    query = shutil.copy(index_path.with_name("0.png"), index_path.with_name("query.png"))
    with allow_rejection(path):
        # Values that are in range form a valid index of other images, so a match may be missing.
        assert len(photos.search_index(query, path, jobs=1)) <= 2
