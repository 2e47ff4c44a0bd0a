"""Scoring of photos inside zip archives."""

import io
import zipfile

from sipcv.io.files import archives
from sipcv.pipelines.photos import report, score, train
from sipcv.pipelines.photos.scoring import export


def make_zip(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def get_file_name(row):
    return row["file"][-len("0.jpg") :]


def test_zip_members_are_scored_copied_reported_and_trained_on_like_files(photos, tmp_path):
    names = ["0.jpg", "1.jpg", "2.jpg"]
    contents = [(photos / name).read_bytes() for name in names]
    members = {
        "a/0.jpg": contents[0],
        "../../1.jpg": contents[1],
        "in.ZIP": make_zip({"2.jpg": contents[2]}),
        "__MACOSX/._0.jpg": b"x",
        "a.txt": "x",
    }
    archive_path = tmp_path / "day.zip"
    archive_path.write_bytes(make_zip(members))
    expected_scores = {get_file_name(row): row["flood"] for row in score(photos) if get_file_name(row) in names}
    for expected_resumed in (0, 3):
        rows = score(archive_path, output=tmp_path / "scores.csv", copy_to=tmp_path / "copies")
        assert {get_file_name(row): row["flood"] for row in rows} == expected_scores
        assert rows.resumed == expected_resumed
    assert [path.read_bytes() for path in sorted((tmp_path / "copies").glob("*.jpg"))] == contents

    report(tmp_path / "scores.csv", tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text(encoding="utf-8").count("data:image/jpeg") == 3

    model = train([{"file": rows[-1]["file"], "flood": 1}], start_from="classical")
    assert score(photos / get_file_name(rows[-1]), model)[0]["flood"] > model.thresholds["flood"]


def test_invalid_or_oversized_zip_yields_error_row(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_RATIO_EXEMPT_BYTES", 10**6)
    nested_zip = make_zip({"a.jpg": b"x"})
    for _ in range(3):
        nested_zip = make_zip({"in.zip": nested_zip})
    (tmp_path / "1.zip").write_bytes(make_zip({"a.jpg": bytes(10**7)}))
    (tmp_path / "2.zip").write_bytes(nested_zip[:-30])
    (tmp_path / "3.zip").write_bytes(nested_zip)
    for row, expected_message in zip(score(tmp_path), ("times its size", "truncated", "nested"), strict=True):
        assert expected_message in row["error"]


def test_long_names_and_a_vanished_photo_stop_neither_copies_nor_page(photos, tmp_path, monkeypatch, caplog):
    inbox = tmp_path / "inbox"
    inbox.mkdir()
    contents = [(photos / f"{index}.jpg").read_bytes() for index in range(3)]
    (inbox / "day.zip").write_bytes(make_zip({f"{'я' * 300}{index}.jpg": contents[index] for index in range(2)}))
    (inbox / "vanishing.jpg").write_bytes(contents[2])
    copy_files = export.copy_files

    def delete_and_copy(*arguments):
        (inbox / "vanishing.jpg").unlink(missing_ok=True)
        return copy_files(*arguments)

    monkeypatch.setattr(export, "copy_files", delete_and_copy)
    copies = tmp_path / "copies"
    rows = score(inbox, output=tmp_path / "scores.csv", copy_to=copies, report=tmp_path / "page.html", gps=True)
    assert rows.copied == 2
    assert {path.read_bytes() for path in copies.glob("*.jpg")} == set(contents[:2])
    assert "vanishing.jpg: No such file" in caplog.text
    assert "vanishing" not in (copies / export.MANIFEST_NAME).read_text(encoding="utf-8")
    report(tmp_path / "scores.csv", tmp_path / "report.html", gps=True)
    for name in ("page.html", "report.html"):
        assert (tmp_path / name).read_text(encoding="utf-8").count("data:image/jpeg") == 2
    assert score(inbox, output=tmp_path / "scores.csv", copy_to=copies).copied == 0
