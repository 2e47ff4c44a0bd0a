"""The `sipcv score` command."""

import json
import os
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from helpers import CHINA, PREVIOUS_OUTPUT, build_command, make_scene, read_csv_rows, run_cli, save_image
from PIL import ExifTags, Image

import sipcv

DEFAULT_COLUMNS = ["file", "status", "flood", "person", "people_in_flood", "group", "error"]
UNSAFE_NAMES = [
    "<script>alert(1).jpg",
    "=cmd().jpg",
    "a&b.jpg",
    'q";=1,.jpg',
    "new\nline.jpg",
    os.fsdecode(b"caf\xe9.jpg"),
]


def test_score_with_mixed_directory_outputs_one_ranked_row_per_image(photos):
    shutil.copy(photos / "0.jpg", photos / "copy of 0")
    (photos / "cut.JPG").write_bytes((photos / "1.jpg").read_bytes()[:2000])
    for name in ("empty.png", "notes.txt", "._0.jpg"):
        (photos / name).touch()
    result = run_cli("score", "photos", cwd=photos.parent)
    rows = read_csv_rows(result)
    assert list(rows[0]) == DEFAULT_COLUMNS
    assert [(row["file"], row["flood"], bool(row["error"])) for row in rows[7:]] == [
        ("photos/cut.JPG", "", True),
        ("photos/empty.png", "", True),
    ]
    assert [float(row["flood"]) for row in rows[:7]] == [row["flood"] for row in sipcv.score(photos, sort="flood")[:7]]
    assert len({row["group"] for row in rows[:7]}) == 6
    assert "Scored 7 photos" in result.stderr
    assert "2 failed; skipped 2 files" in result.stderr
    assert [path.name for path in photos.parent.iterdir()] == ["photos"]


def test_score_with_selection_options_outputs_and_copies_best_rows(photos):
    ranked_rows = sipcv.score(photos, sort="person")
    copy_directory = photos / "best"
    for _ in range(2):
        rows = read_csv_rows(run_cli("score", photos, "--sort", "person", "--top", 2, "--copy-to", copy_directory))
        assert [row["file"] for row in rows] == [row["file"] for row in ranked_rows[:2]]
    names = [os.path.basename(row["file"]) for row in ranked_rows[:2]]
    assert sorted(os.listdir(copy_directory)) == sorted([*names, "sipcv-copies.csv", ".sipcv-copies.csv.sipcv-digest"])
    manifest = read_csv_rows(copy_directory / "sipcv-copies.csv")
    assert [(row["rank"], row["file"]) for row in manifest] == [("1", names[0]), ("2", names[1])]
    shutil.rmtree(copy_directory)
    result = run_cli("score", photos, "--sort", "person", "--min-score", ranked_rows[3]["person"])
    assert len(read_csv_rows(result)) == 4


def test_score_outputs_positions_only_with_gps_or_geojson(photos, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (9, 58, 30), 3: "E", 4: (76, 15, 0)}
    save_image(photos / "geotagged.jpg", CHINA, exif=exif)
    for suffix in ("csv", "jsonl", "xmi", "geojson"):
        run_cli("score", photos, "-o", tmp_path / f"out.{suffix}")
    run_cli("report", tmp_path / "out.csv", "-o", tmp_path / "out.html")
    assert [path.suffix for path in tmp_path.glob("out.*") if b"9.975" in path.read_bytes()] == [".geojson"]
    geometries = [feature["geometry"] for feature in json.loads((tmp_path / "out.geojson").read_text())["features"]]
    assert len(geometries) == 7
    assert list(filter(None, geometries)) == [{"type": "Point", "coordinates": [76.25, 9.975]}]
    assert read_csv_rows(run_cli("score", photos / "geotagged.jpg", "--gps"))[0]["latitude"] == "9.975"


def test_unsafe_file_names_are_escaped_and_round_trip(tmp_path):
    csv_path = tmp_path / "out.csv"
    for index, name in enumerate(UNSAFE_NAMES):
        save_image(tmp_path / "in" / name, make_scene(index, index % 2))
    for suffix in ("csv", "jsonl", "xmi"):
        run_cli("score", *UNSAFE_NAMES, "-o", f"../out.{suffix}", cwd=tmp_path / "in")
    assert not any(row["file"].startswith("=") for row in read_csv_rows(csv_path))
    assert {json.loads(line)["file"] for line in (tmp_path / "out.jsonl").read_text().splitlines()} == set(UNSAFE_NAMES)
    images = list(ElementTree.parse(tmp_path / "out.xmi").getroot())
    assert {image.get("file") for image in images} >= set(UNSAFE_NAMES[:4])
    assert [image[0].get("value") for image in images] == [row["flood"] for row in read_csv_rows(csv_path)]
    assert "could not be found" not in run_cli("report", csv_path, "-o", tmp_path / "out.html").stderr

    header, *lines = csv_path.read_text().splitlines()
    labelled_lines = [f"{line},{index % 2}" for index, line in enumerate(lines)]
    csv_path.write_text("\n".join([f"{header},boat", *labelled_lines]))
    assert "3 yes and 3 no" in run_cli("train", csv_path, "--target", "boat", "-o", tmp_path / "model.npz").stderr


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_message"),
    [
        (["typo"], 1, "no such file or directory"),
        (["empty"], 1, "found no images"),
        (["photos", "--model", "photos/0.jpg"], 1, "not a sipcv model"),
        (["photos", "--model", "best"], 2, "bundled models are"),
        (["photos", "--sort", "fire"], 2, "unknown concept 'fire'"),
        (["photos", "--copy-to", "photos"], 2, "other than those being scored"),
        (["photos", "--report", "photos/0.jpg"], 2, "must end in"),
        (["photos", "--jobs", "0"], 2, "--jobs"),
    ],
)
def test_score_with_invalid_arguments_preserves_output(photos, tmp_path, arguments, exit_code, expected_message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "out.csv").write_text(PREVIOUS_OUTPUT)
    assert expected_message in run_cli("score", "-o", "out.csv", *arguments, exit_code=exit_code, cwd=tmp_path).stderr
    assert (tmp_path / "out.csv").read_text() == PREVIOUS_OUTPUT


def test_score_with_distinct_selects_one_row_per_group_and_records_excluded_counts(photos, tmp_path):
    ranked_rows = read_csv_rows(run_cli("score", photos))
    shutil.copy(ranked_rows[0]["file"], photos / "copy.jpg")
    (photos / "empty.jpg").touch()
    run_cli("score", photos, "--distinct", "--top", 3, "-o", tmp_path / "out.csv")
    assert [row["flood"] for row in read_csv_rows(tmp_path / "out.csv")] == [row["flood"] for row in ranked_rows[:3]]
    run_cli("report", tmp_path / "out.csv", "-o", tmp_path / "out.html")
    assert '"excludedCounts": {"failed": 1, "scored": 4}' in (tmp_path / "out.html").read_text()


@pytest.mark.skipif(os.name == "nt", reason="requires a pseudo-terminal")
def test_score_on_terminal_prints_aligned_table(photos):
    (photos / "broken.jpg").write_bytes(b"")
    reader_fd, terminal_fd = os.openpty()
    subprocess.run(build_command("score", photos.name), stdout=terminal_fd, cwd=photos.parent, check=True)
    lines = os.read(reader_fd, 10_000).decode().splitlines()
    header, first_row, *_, last_row = (line.split() for line in lines)
    assert header == DEFAULT_COLUMNS
    assert first_row[1] == "ok"
    assert len(first_row[2]) == len("0.123")
    assert last_row == ["photos/broken.jpg", "error", "-", "-", "-", "-", "empty", "file"]
