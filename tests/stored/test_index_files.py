"""A released index file still opens, finds its photos and grows. It is never regenerated.

The file of format 1 has two commits. The first adds scikit-learn's china.jpg and ``make_photo(0)``, and the second
replaces the latter with flower.jpg.
"""

import json
import shutil
import struct
from pathlib import Path

import pytest
from helpers import CHINA, FLOWER
from index_files import make_photo, save_photos, search_names

import sipcv
from sipcv.io.storage.block_file import FORMAT_VERSION
from sipcv.io.storage.index_file import open_index
from sipcv.pipelines import photos

FORMAT_1_PATH = Path(__file__).parent / "format1" / "archive.sipcv-index"


@pytest.fixture
def index_path(tmp_path):
    return Path(shutil.copy(FORMAT_1_PATH, tmp_path))


def read_block_schemas(path):
    """Return the name, type and dimension count of the arrays of the first three blocks, without sipcv's reader."""
    content = path.read_bytes()
    offset = 64
    schemas = {}
    for block_type in ("vocabulary", "manifest", "segment"):
        json_bytes, array_bytes = struct.unpack_from("<QQ", content, offset)
        layouts = json.loads(content[offset + 64 : offset + 64 + json_bytes])
        schemas[block_type] = [
            f"{name}: {'str' if 'U' in dtype else dtype}[{len(shape)}]" for name, (dtype, shape, _) in layouts.items()
        ]
        offset += 64 + json_bytes + array_bytes
    return schemas


def test_index_schema_matches_its_format_number(tmp_path):
    pinned = json.loads(Path(__file__).with_name("schema.json").read_text(encoding="utf-8"))
    photos.build_index(save_photos(tmp_path, [0]), tmp_path / "a.sipcv-index")
    assert read_block_schemas(tmp_path / "a.sipcv-index") == pinned[f"index file {FORMAT_VERSION}"]


def test_format_1_finds_edited_copies(index_path):
    index = sipcv.load_index(index_path)
    (china,) = index.search(CHINA[50:400, 500:50:-1])
    (flower,) = index.search(FLOWER[::-1, ::-1])
    assert (china.name, china.is_mirrored) == (str(index_path.parent / "archive" / "china.jpg"), True)
    assert (flower.name, flower.is_mirrored) == (str(index_path.parent / "archive" / "río.jpg"), False)
    assert china.indexed_fraction == pytest.approx(350 * 450 / (427 * 640), abs=0.03)
    assert open_index(index_path).get_photo(china.index).capture_time == "2013-06-04T10:00:00"
    assert index.search(make_photo(0)) == []


def test_format_1_grows_with_its_own_vocabulary(index_path):
    (path,) = save_photos(index_path.parent, [1])
    assert photos.build_index(path, index_path).photo_count == 3
    assert search_names(index_path, [1]) == [[str(path)]]
    assert len(sipcv.load_index(index_path).search(CHINA)) == 1
