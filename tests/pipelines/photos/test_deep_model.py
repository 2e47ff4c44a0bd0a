import os

import numpy as np
import pytest
from helpers import CHINA, FLOWER, invoke_cli, read_csv_rows, require_weights, run_cli, run_python, save_image
from matplotlib import cbook

import sipcv
from sipcv.pipelines.photos.encoders.deep import SIGLIP

pytestmark = pytest.mark.extras

PORTRAIT = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)


@pytest.fixture(autouse=True)
def siglip_weights():
    require_weights(SIGLIP)


def test_trained_and_prompted_concepts_rank_real_photos_correctly():
    rows = sipcv.score([CHINA, FLOWER, PORTRAIT], prompts=["Bloom=an orange flower", "tower=a pagoda"])

    assert list(rows[0])[2:7] == ["bloom", "tower", "flood", "person", "people_in_flood"]
    for expected_index, name in enumerate(["tower", "bloom", "person"]):
        assert np.argmax([row[name] for row in rows]) == expected_index
    assert rows[2]["person"] > 0.5 > rows[2]["flood"]
    assert sipcv.score(FLOWER, "deep", n_jobs=1)[0]["flood"] == rows[1]["flood"]


def test_score_with_rerank_records_the_model_of_each_row_and_resumes(photos, tmp_path, monkeypatch):
    default_rows = sipcv.score(photos, sort="flood")
    deep_rows = sipcv.score([row["file"] for row in default_rows[:2]], "deep", sort="flood")
    expected = [(row["file"], row["flood"], "deep") for row in deep_rows]
    expected += [(row["file"], row["flood"], "default") for row in default_rows[2:]]
    output = tmp_path / "scores.csv"

    invoke_cli("score", photos, "--rerank", 2, "-o", output)
    assert [(row["file"], float(row["flood"]), row["model"]) for row in read_csv_rows(output)] == expected

    first_output = output.read_text()
    monkeypatch.delattr("sipcv.networks.siglip.QuantisedSiglip.__call__")
    invoke_cli("score", photos, "--rerank", 2, "-o", output)
    assert output.read_text() == first_output
    invoke_cli("report", output, "-o", tmp_path / "report.html")


def test_teach_adds_concepts_that_score_without_torch(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(30):
        top, left = rng.integers((0, 0), (130, 250))
        source = FLOWER if index % 2 else CHINA
        crop = source[top : top + 280, left : left + 380]
        save_image(tmp_path / "photos" / f"{index}.jpg", np.rot90(crop, index % 3))
    model_path = tmp_path / "model.npz"
    prompts = ["--prompt", "bloom=an orange flower", "--prompt", "giraffe=a giraffe"]
    arguments = ["teach", tmp_path / "photos", *prompts, "--crops", 0, "-o", model_path]

    result = invoke_cli(*arguments)
    bloom_cells, giraffe_cells = (line.split() for line in result.stdout.splitlines()[-2:])
    assert 10 <= int(bloom_cells[1]) <= 15
    assert float(bloom_cells[3]) > 0.8
    assert giraffe_cells[1:3] == ["0", "0"]
    assert "detects giraffe in 0 of 30" in result.stderr
    assert (tmp_path / "model.teacher.html").read_text(encoding="utf-8").count("data:image/") > 10

    save_image(tmp_path / "new" / "china.png", CHINA)
    save_image(tmp_path / "new" / "flower.png", FLOWER)
    code = (
        "import sys, sipcv; sys.modules['torch'] = None; "
        "print(*(row['bloom'] for row in sipcv.score('new', 'model.npz')))"
    )
    china_score, flower_score = map(float, run_python(code, cwd=tmp_path).split())
    assert china_score < 0.5 < flower_score
    assert sipcv.score(CHINA, model_path)[0]["flood"] == sipcv.score(CHINA)[0]["flood"]

    annotations = tmp_path / "marks.csv"
    annotations.write_text("file,bloom,giraffe\nphotos/1.jpg,no,\nphotos/0.jpg,,yes")
    invoke_cli(*arguments, "--marks", annotations)
    first_row, second_row = sipcv.score([tmp_path / "photos" / f"{index}.jpg" for index in range(2)], model_path)
    assert first_row["giraffe"] > 0.5 > second_row["bloom"]


def test_train_with_deep_teacher_generalises_from_few_labels(labels_csv, tmp_path):
    backbone = "facebook/dinov2-small"
    require_weights(backbone)
    photo_directory = labels_csv.parent
    lines = ["file,wet"]
    for index in range(12):
        class_name = "wet" if index % 2 else "dry"
        label = index % 2 if index < 8 else ""
        lines.append(f"{photo_directory}/{class_name}/{index}.jpg,{label}")
    table = tmp_path / "labels.csv"
    table.write_text("\n".join(lines))
    teacher_path = tmp_path / "teacher.npz"
    student_path = tmp_path / "student.npz"

    invoke_cli("train", table, "--target", "wet", "--preset", "deep", "--backbone", backbone, "-o", teacher_path)
    invoke_cli("train", table, "--target", "wet", "--teacher", teacher_path, "--crops", 1, "-o", student_path)

    dry_row, flooded_row = sipcv.score([photo_directory / "dry/58.jpg", photo_directory / "wet/59.jpg"], student_path)
    assert dry_row["wet"] < 0.5 < flooded_row["wet"]


def test_score_without_weights_prints_one_error_line(photos, tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path), "SIPCV_WEIGHTS": ""}

    result = run_cli("score", photos, "--model", "deep", env=environment, exit_code=1)

    (line,) = result.stderr.splitlines()
    assert f"hf download {SIGLIP}" in line


def test_score_without_torch_runs_deep_model_but_rejects_prompts(photos, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}

    result = run_cli("score", photos / "0.jpg", "--model", "deep", env=environment)
    assert read_csv_rows(result)[0]["status"] == "ok"

    result = run_cli("score", photos, "--prompt", "a=b", env=environment, exit_code=1)
    (line,) = result.stderr.splitlines()
    assert 'pip install ".[deep]"' in line
