import errno
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from index_files import make_photo, save_photos, search_names, to_expected_names

import sipcv
from sipcv.io.storage import index_writer
from sipcv.io.storage.block_file import HEADER_BYTES
from sipcv.io.storage.index_file import open_index
from sipcv.pipelines import photos


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Three photos, and the content of their index after each was appended."""
    directory = tmp_path_factory.mktemp("history")
    paths = save_photos(directory, range(3))
    contents = []
    for path in paths:
        photos.build_index(path, directory / "a.sipcv-index")
        contents.append((directory / "a.sipcv-index").read_bytes())
    return paths, contents


@pytest.fixture
def output(tmp_path):
    return tmp_path / "a.sipcv-index"


def list_offsets(start, stop, count):
    return np.linspace(start, stop, count).astype(int).tolist()


def test_append_changes_only_the_header(history):
    _, (first, second, _) = history
    assert second[HEADER_BYTES : len(first)] == first[HEADER_BYTES:]


def test_unfinished_append_is_ignored_and_then_replaced(history, output):
    paths, (_, committed, final) = history
    for offset in list_offsets(len(committed), len(final), 25):
        output.write_bytes(committed + final[len(committed) : offset])
        assert len(sipcv.load_index(output)) == 2
    assert photos.build_index(paths, output).added_count == 1
    assert search_names(output, range(3)) == to_expected_names(paths)


def test_truncated_file_is_an_error_for_readers(history, output):
    _, contents = history
    for offset in [0, 10, 30, *list_offsets(HEADER_BYTES, len(contents[-1]) - 1, 25)]:
        output.write_bytes(contents[-1][:offset])
        with pytest.raises(ValueError, match=r"a\.sipcv-index is (truncated|corrupt|not a sipcv index)"):
            open_index(output)


def test_writer_recovers_every_complete_commit_of_truncated_file(history, output, caplog):
    paths, contents = history
    sizes = list(map(len, contents))
    for offset in [*list_offsets(sizes[0], sizes[2] - 1, 8), sizes[1] - 1, sizes[1]]:
        output.write_bytes(contents[-1][:offset])
        summary = photos.build_index(paths, output)
        assert summary.unchanged_count == sum(size <= offset for size in sizes)
    assert "was truncated" in caplog.text
    assert search_names(output, range(3)) == to_expected_names(paths)


@pytest.mark.parametrize("offset", [25, 70, 5000, -1000, -100])
def test_corrupt_file_is_rejected_and_left_unchanged(history, output, offset):
    paths, contents = history
    content = bytearray(contents[-1])
    content[offset] ^= 1
    output.write_bytes(content)
    with pytest.raises(ValueError, match="is corrupt"):
        open_index(output)
    with pytest.raises(ValueError, match="is corrupt"):
        photos.build_index(paths, output)
    assert output.read_bytes() == content


def test_newer_format_is_rejected(history, output):
    paths, (content, *_) = history
    output.write_bytes(content[:16] + struct.pack("<L", 2) + content[20:])
    with pytest.raises(ValueError, match=r"index format 2.*upgrade sipcv"):
        open_index(output)
    with pytest.raises(ValueError, match="upgrade sipcv"):
        photos.build_index(paths, output)


def test_small_appends_are_merged_and_open_snapshot_stays_valid(tmp_path, output, monkeypatch):
    monkeypatch.setattr(index_writer, "MAX_SEGMENT_SIZE", 8)
    paths = save_photos(tmp_path, range(14))
    photos.build_index(paths[0], output)
    snapshot = open_index(output)
    for path in paths[1:]:
        photos.build_index(path, output)
    assert len(open_index(output).index.segments) <= 5
    assert search_names(output, range(14)) == to_expected_names(paths)
    assert [match.name for match in snapshot.index.search(make_photo(0))] == [str(paths[0])]


def test_replaced_photos_do_not_accumulate(tmp_path, output):
    paths = save_photos(tmp_path, range(2))
    photos.build_index(paths, output)
    size = output.stat().st_size
    for _ in range(3):
        shutil.copyfile(shutil.move(paths[0], tmp_path / "moved"), paths[0])
        assert photos.build_index(paths, output).replaced_count == 1
    assert output.stat().st_size <= size + 256


def test_replaced_photo_is_hidden_if_file_cannot_be_replaced(tmp_path, output, monkeypatch, caplog):
    def deny_replace(source, target):
        raise PermissionError(errno.EACCES, "Access is denied")  # As on Windows, while a reader maps the target.

    paths = save_photos(tmp_path, range(3))
    photos.build_index(paths[:2], output)
    paths[2].replace(paths[0])
    monkeypatch.setattr(Path, "replace", deny_replace)
    assert photos.build_index(paths[:2], output).photo_count == 2
    assert "was not compacted" in caplog.text
    assert search_names(output, range(3)) == [[], [str(paths[1])], [str(paths[0])]]
    monkeypatch.undo()
    sipcv.save_index(sipcv.load_index(output), tmp_path / "copy.sipcv-index")
    assert search_names(tmp_path / "copy.sipcv-index", range(3)) == search_names(output, range(3))


def test_change_by_another_program_stops_the_writer(history, output):
    paths, contents = history
    output.write_bytes(contents[0])
    with pytest.raises(ValueError, match="changed by another program"):
        photos.build_index(paths[1], output, progress=lambda *_: output.write_bytes(contents[2]))
    assert output.read_bytes() == contents[2]
