import io
import os
import random
import struct
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from sipcv.io.files import archives
from sipcv.io.files.file_views import MAX_OPEN_FILES

ARCHIVE_COUNT = 3 * MAX_OPEN_FILES


@pytest.fixture(params=[False, True], ids=["flat", "nested"])
def member_paths(tmp_path, request):
    """The shuffled members of `ARCHIVE_COUNT` archives. Each contains its own path."""
    is_nested = request.param
    paths = []
    with zipfile.ZipFile(tmp_path / "outer.zip", "w", zipfile.ZIP_DEFLATED) as outer_archive:
        for archive_index in range(ARCHIVE_COUNT):
            name = f"{archive_index}.zip"
            root = tmp_path / "outer.zip" / name if is_nested else tmp_path / name
            stream = io.BytesIO()
            with zipfile.ZipFile(stream, "w") as archive:
                for index in range(5):
                    paths.append(str(root / f"{index}.jpg"))
                    archive.writestr(f"{index}.jpg", paths[-1])
            outer_archive.writestr(name, stream.getvalue())
            (tmp_path / name).write_bytes(stream.getvalue())
    random.Random(0).shuffle(paths)
    archives.close_archives()
    yield paths
    archives.close_archives()


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts descriptors in /proc")
def test_random_access_parses_each_archive_once_with_bounded_descriptors(member_paths, monkeypatch):
    constructor = Mock(wraps=zipfile.ZipFile)
    monkeypatch.setattr(zipfile, "ZipFile", constructor)
    initial_count = len(os.listdir("/proc/self/fd"))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(archives.read_bytes, member_paths)) == [path.encode() for path in member_paths]
    assert constructor.call_count <= ARCHIVE_COUNT + 1
    assert len(os.listdir("/proc/self/fd")) <= initial_count + MAX_OPEN_FILES
    archives.close_archives()
    constructor.reset_mock()
    assert len(os.listdir("/proc/self/fd")) <= initial_count


def test_full_cache_is_evicted_and_members_remain_readable(member_paths, monkeypatch):
    monkeypatch.setattr(archives, "_MAX_CACHED_MEMBERS", 60)
    constructor = Mock(wraps=zipfile.ZipFile)
    monkeypatch.setattr(zipfile, "ZipFile", constructor)
    for path in sorted(member_paths, key=archives.get_archive_sort_key):
        assert archives.read_bytes(path) == path.encode()
    assert ARCHIVE_COUNT + 1 < constructor.call_count < 3 * ARCHIVE_COUNT


@pytest.mark.parametrize(
    ("unicode_name", "crc_offset", "expected_name"),
    [("мост.jpg", 0, "мост.jpg"), ("../мост.jpg", 0, "мост.jpg"), ("мост.jpg", 1, "¼«ßΓ.jpg")],
)
def test_unicode_path_field_applies_if_its_crc_matches(tmp_path, unicode_name, crc_offset, expected_name):
    stored_name = "мост.jpg".encode("cp866")
    field = struct.pack("<BL", 1, zlib.crc32(stored_name) + crc_offset) + unicode_name.encode()
    info = zipfile.ZipInfo("XXXX.jpg")
    info.extra = struct.pack("<HHBHH", 0x5455, 1, 0, 0x7075, len(field)) + field
    path = tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(info, "content")
    path.write_bytes(path.read_bytes().replace(b"XXXX.jpg", stored_name))
    assert list(archives.list_members(str(path))) == [expected_name]
    assert archives.read_bytes(path / expected_name) == b"content"
