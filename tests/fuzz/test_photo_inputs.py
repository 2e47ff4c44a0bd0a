"""Corrupt zip archives and metadata tables produce error rows, or a ValueError that names the file."""

import io
import zipfile

from file_corruption import (
    LENGTH_FRACTIONS,
    OVERWRITES,
    TEXT_EDITS,
    allow_rejection,
    write_corrupt_bytes,
    write_edited_text,
)
from helpers import make_scene
from hypothesis import given
from PIL import Image

from sipcv.io.files.archives import close_archives
from sipcv.pipelines import photos
from sipcv.pipelines._shared.metadata import MetadataReader


def make_archive(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return stream.getvalue()


JPEG = io.BytesIO()
Image.fromarray(make_scene(0, height=40, width=48)).save(JPEG, "JPEG")
ARCHIVE = make_archive({"day/a.jpg": JPEG.getvalue(), "inner.zip": make_archive({"é.jpg": JPEG.getvalue()})})


@given(OVERWRITES, LENGTH_FRACTIONS)
def test_score_with_corrupt_archive_returns_correct_scores_or_error_rows(tmp_path, overwrites, length_fraction):
    close_archives()
    path = write_corrupt_bytes(tmp_path / "in.zip", ARCHIVE, overwrites, length_fraction)
    rows = photos.score(path, "classical", jobs=1)
    expected_score = photos.score(Image.open(JPEG), "classical")[0]["flood"]
    assert all(row["flood"] == expected_score if row["status"] == "ok" else row["error"] for row in rows)
    assert len(rows) == 2 or overwrites or length_fraction < 1


@given(TEXT_EDITS)
def test_metadata_reader_with_edited_table_returns_valid_positions_or_raises(tmp_path, edits):
    for text in ("photo,lat,lon,date,notes\na.jpg,39.4,-0.4,2024-10-30,deep\n", "file;gps\nA.JPG;39.4 -0.4 12 5\n"):
        path = write_edited_text(tmp_path / "survey.csv", text, edits)
        with allow_rejection(path):
            rows = [item.values for item in MetadataReader(path).join_photos([str(tmp_path / "a.jpg")]).values()]
            assert all(abs(row.get("latitude", 0)) <= 90 and abs(row.get("longitude", 0)) <= 180 for row in rows)
            assert edits or [row["latitude"] for row in rows] == [39.4]
