import logging
import zipfile

import pytest

from sipcv.io.files.discovery import find_files
from sipcv.io.raster.containers import Container
from sipcv.io.tables.posts import read_posts

SYSTEM_PATHS = [
    ".trashed-1732900000-b.jpg",
    ".pending-1732900000-b.jpg",
    ".a.jpg.Xy3Zq9",
    ".~tmp~/a.jpg",
    ".syncthing.a.jpg.tmp",
    "~syncthing~a.jpg.tmp",
    ".stversions/a~20260101-120000.jpg",
    "a.jpg.!sync",
    ".sync/Archive/c.jpg",
    ".a.jpg.~4ef5a1",
    ".dropbox.cache/2026-01-01/a.jpg",
    "OneDriveTemp/a.jpg",
    "a.jpg.part",
    "Unconfirmed 1.crdownload",
    "a.jpg.download/a.jpg",
]
PHOTO_PATHS = [
    "a.jpg",
    "no_suffix",
    ".hidden.jpg",
    "IMG_1~2.jpg",
    "~a.jpg",
    "trashed-1-car.jpg",
    ".pending-review.jpg",
    "a.part.jpg",
    "a.tmp.jpg",
    "a.sync-conflict-20260101-120000-ABCDEFG.jpg",
    "a (conflicted copy).jpg",
    "sync/Archive/a.jpg",
    "flood.download/a.jpg",
    "east.part/a.jpg",
    ".day.monday/a.jpg",
]


@pytest.fixture
def inbox(tmp_path):
    directory = tmp_path / "inbox"
    for name in SYSTEM_PATHS + PHOTO_PATHS:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return directory


@pytest.mark.parametrize("is_zipped", [False, True])
def test_find_files_counts_and_skips_only_system_files(inbox, caplog, is_zipped):
    root = inbox.with_suffix(".zip") if is_zipped else inbox
    with zipfile.ZipFile(inbox.with_suffix(".zip"), "w") as archive:
        for name in SYSTEM_PATHS + PHOTO_PATHS:
            archive.writestr(name, "")
    with caplog.at_level(logging.INFO, "sipcv"):
        assert {entry.path for entry in find_files([root])} == {str(root / name) for name in PHOTO_PATHS}
    assert f"Skipped {len(SYSTEM_PATHS)} " in caplog.text


def test_find_files_lists_explicitly_named_system_files(inbox, caplog):
    with caplog.at_level(logging.INFO, "sipcv"):
        entries = find_files([inbox, inbox / "a.jpg.part", inbox / ".sync"])
    assert [entry.path for entry in entries[-2:]] == [str(inbox / "a.jpg.part"), str(inbox / ".sync/Archive/c.jpg")]
    assert f"Skipped {len(SYSTEM_PATHS) - 2} " in caplog.text


def test_raster_container_skips_system_files(inbox):
    assert set(Container().list_files(inbox)) == {inbox / name for name in PHOTO_PATHS}


def test_read_posts_joins_neither_partial_downloads_nor_sidecars(tmp_path):
    for name in ("1.jpg", "1.xmp", "2.crdownload"):
        (tmp_path / name).touch()
    table = read_posts([{"id": "1", "text": "a"}, {"id": "2", "text": "b"}], photos=tmp_path)
    assert table.get_strings("file") == [str(tmp_path / "1.jpg"), ""]
