"""Released files still load and give the same outputs. Never rewrite them; add a directory for a new format."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import invoke_cli, read_csv_rows, require_weights, run_cli
from synthetic_models import build_model_file

import sipcv
from sipcv.io.storage.checkpoints import Checkpoint
from sipcv.io.storage.run_record import open_record, read_run_metadata

FORMAT_1 = Path(__file__).parent / "format1"
FORMAT_2 = Path(__file__).parent / "format2"
FORMAT_3 = Path(__file__).parent / "format3"


def compute_predictions(directory):
    predictions = {}
    for name in ("dense", "paper", "sift"):
        predictions[name] = [sipcv.score(directory / "scene.png", directory / f"{name}.npz")[0]["wet"]]
    for name in ("route", "join"):
        result = invoke_cli("passability", "predict", directory / "cases.csv", "--model", directory / f"{name}.npz")
        predictions[name] = [float(row["blocked_probability"]) for row in read_csv_rows(result)]
    result = invoke_cli("posts", "score", directory / "posts.csv", "--model", directory / "posts.npz")
    predictions["posts"] = [float(row["flood"]) for row in read_csv_rows(result)]
    return predictions


def test_format_1_models_give_stored_predictions():
    actual = compute_predictions(FORMAT_1)
    for name, expected in json.loads((FORMAT_1 / "answers.json").read_text()).items():
        np.testing.assert_allclose(actual[name], expected, atol=0.01, err_msg=name)


def test_format_1_model_does_not_crop_borders():
    image = sipcv.read_image(FORMAT_1 / "scene.png")
    letterboxed = np.pad(image, [(150, 150), (0, 0), (0, 0)])
    original_row, letterboxed_row = sipcv.score([image, letterboxed], FORMAT_1 / "dense.npz")
    assert letterboxed_row["wet"] == pytest.approx(0.535221, abs=0.001)  # As 0.1.0 scores it.
    assert letterboxed_row["group"] == original_row["group"]


def test_corrected_cascade_model_gives_stored_predictions():
    image = sipcv.read_image(FORMAT_1 / "scene.png")
    rows = sipcv.score([image, image[::-1], np.pad(image, [(150, 150), (0, 0), (0, 0)])], FORMAT_2 / "joint.npz")
    for name, expected in json.loads((FORMAT_2 / "answers.json").read_text()).items():
        np.testing.assert_allclose([row[name] for row in rows], expected, atol=0.002, err_msg=name)


def test_coarse_cascade_model_gives_stored_predictions():
    image = sipcv.read_image(FORMAT_1 / "scene.png")
    rows = sipcv.score([image, image[::-1], 255 - image], FORMAT_3 / "cascade.npz")
    for name, expected in json.loads((FORMAT_3 / "cascade.json").read_text()).items():
        np.testing.assert_allclose([row[name] for row in rows], expected, atol=0.002, err_msg=name)


def test_landmark_model_gives_stored_prediction():
    assert sipcv.score(FORMAT_1 / "scene.png", FORMAT_2 / "landmarks.npz")[0]["wet"] == pytest.approx(0.0510, abs=0.002)


def test_frame_model_gives_stored_predictions():
    photo = sipcv.read_image(FORMAT_1 / "scene.png")[:120].repeat(2, axis=0).repeat(2, axis=1)
    photo[130:230, 200:300] = 240  # Cloud at the default size, but not at the stored one.
    routes = [[(60, 60), (260, 60)], [(60, 60), (260, 200)]]
    verdicts = sipcv.load_model(FORMAT_3 / "frames.npz").judge([(photo, route) for route in routes])
    assert verdicts.reason.tolist() == [None, None]
    np.testing.assert_allclose(verdicts.probability, [0.1085, 0.4591], atol=0.01)


def test_format_1_run_record_loads_completely(tmp_path):
    shutil.copy(FORMAT_1 / "scores.sipcv-run", tmp_path)
    assert read_run_metadata(tmp_path / "scores.csv").thresholds == {"wet": 0.5}
    with open_record(tmp_path / "scores.csv", "a model") as record:
        assert list(record.iter_results()) == [
            ("/photos/a.jpg", "10:20", ("ok", {"wet": 0.25}, b"print")),
            ("/photos/b.jpg", "1:2", None),
        ]


@pytest.mark.extras
@pytest.mark.parametrize(
    ("name", "weights"),
    [
        ("pretrained", ["facebook/dinov2-small", "openai/whisper-base"]),
        ("mhgsa", []),
        ("mhsa", []),
        ("bilstm", ["timm/inception_v3.tv_in1k"]),
        ("resnet", ["timm/resnet50.a1_in1k"]),
    ],
)
def test_format_1_networks_give_stored_predictions(tmp_path, name, weights):
    require_weights(*weights)
    directory = FORMAT_1 / "described"
    model = build_model_file(directory / f"{name}.json.gz", tmp_path / "model.npz")
    if name in ("bilstm", "resnet"):
        rows = read_csv_rows(invoke_cli("posts", "score", directory / "posts.csv", "--model", model))
        actual = [[row["id"], float(row["flood"])] for row in rows if row["flood"]]
    else:
        rows = read_csv_rows(
            invoke_cli("clips", "classify", directory / "a.mp4", directory / "b.mp4", "--model", model)
        )
        actual = [[row["fine"], float(row["fine_probability"]), float(row["coarse_probability"])] for row in rows]
    expected = json.loads((directory / "answers.json").read_text())[name]
    assert actual == [pytest.approx(row, abs=0.002) for row in expected]


def copy_with_fixed_mtime(source, target):
    target.parent.mkdir(exist_ok=True)
    shutil.copy(source, target)
    os.utime(target, ns=(10**18, 10**18))


def test_score_resumes_format_1_run(tmp_path):
    shutil.copytree(FORMAT_1 / "run", tmp_path, dirs_exist_ok=True)
    copy_with_fixed_mtime(FORMAT_1 / "scene.png", tmp_path / "photos" / "a.png")
    copy_with_fixed_mtime(FORMAT_1 / "described" / "stripes.png", tmp_path / "photos" / "b.png")
    with closing(sqlite3.connect(tmp_path / "scores.sipcv-run")) as database, database:
        # The record names each file by its absolute path.
        database.execute("UPDATE files SET path = CAST(replace(path, '/pinned', ?) AS BLOB)", [str(tmp_path)])
    shutil.copy(FORMAT_1 / "scene.png", tmp_path / "photos" / "new.png")
    result = run_cli("score", "photos", "--model", FORMAT_1 / "dense.npz", "-o", "scores.csv", cwd=tmp_path)
    assert "2 files already done" in result.stderr
    rows = {row["file"]: row for row in read_csv_rows(tmp_path / "scores.csv")}
    assert rows.pop("photos/new.png")["group"] == rows["photos/a.png"]["group"]
    assert list(rows.values()) == read_csv_rows(FORMAT_1 / "run" / "scores.csv")


@pytest.mark.extras
@pytest.mark.parametrize(
    ("arguments", "identity"),
    [
        ("posts train posts.csv --method inception-bilstm", "a55e892de1449fd54db828c79d77e904"),
        ("clips train clips.csv --method mhsa --inputs audio", "57d41681611d237af946e66a82f85463"),
    ],
)
def test_checkpoint_identity_matches_release(tmp_path, monkeypatch, arguments, identity):
    require_weights("timm/inception_v3.tv_in1k")
    for name in ("a.mp4", "b.mp4", "stripes.png"):
        copy_with_fixed_mtime(FORMAT_1 / "described" / name, tmp_path / name)
    (tmp_path / "posts.csv").write_text("text,file,flood\nriver,stripes.png,1\nrescue,,1\ncake,,0\nsunny,,0\n")
    (tmp_path / "clips.csv").write_text("file,coarse,fine\na.mp4,wet,rain\nb.mp4,dry,fire\n")

    def raise_identity(checkpoint):
        raise LookupError(checkpoint.identity)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Checkpoint, "load_state", raise_identity)
    with pytest.raises(LookupError, match=identity):
        invoke_cli(*arguments.split(), "--epochs", 3, "-o", "model.npz")
