"""An output replaces only an empty file, or an unchanged output of the same type."""

import shutil
from pathlib import Path

import pytest
from helpers import CHINA, ROOT, invoke_cli, save_image

import sipcv
from sipcv.io.files.digests import get_digest_path
from sipcv.pipelines._shared.output_checks import POST_SCORES_OUTPUT, is_output_of_type

STORED = ROOT / "tests" / "stored" / "format1"
PREDICT_ROADS = ["passability", "predict", STORED / "cases.csv", "--model", STORED / "route.npz"]
SCORE_POSTS = ["posts", "score", STORED / "posts.csv", "--model", STORED / "posts.npz"]


@pytest.fixture
def commands(photos, labels_csv, tmp_path):
    """For each output type, the arguments that precede the output path, and the suffixes."""
    scores_path = tmp_path / "scores.csv"
    model_path = tmp_path / "model.npz"
    invoke_cli("score", photos, "-o", scores_path, "--model", "classical")
    invoke_cli("train", labels_csv, "--target", "wet", "--split", "test", "-o", model_path)
    evaluate = ["evaluate", labels_csv, "--model", model_path]
    return [
        (["score", photos, "--model", "classical", "-o"], [".csv", ".jsonl", ".geojson", ".xmi"]),
        (["report", scores_path, "-o"], [".html"]),
        ([*PREDICT_ROADS, "-o"], [".csv", ".jsonl"]),
        ([*SCORE_POSTS, "-o"], [".csv", ".jsonl"]),
        ([*PREDICT_ROADS, "--plot"], [".png", ".svg", ".pdf"]),
        ([*evaluate, "--plot"], [".png"]),
        ([*evaluate, "-o"], [".json"]),
    ]


def test_commands_replace_only_unchanged_outputs_of_the_same_type(commands, tmp_path):
    arguments_by_path = {}
    for index, (arguments, suffixes) in enumerate(commands):
        for suffix in suffixes:
            path = tmp_path / f"{index}{suffix}"
            path.write_text("my notes")
            assert "--overwrite" in invoke_cli(*arguments, path, exit_code=2).stderr
            assert path.read_text() == "my notes"
            invoke_cli(*arguments, path, "--overwrite")
            invoke_cli(*arguments, path)
            arguments_by_path[path] = arguments
    for path, writer_arguments in arguments_by_path.items():
        original_content = path.read_bytes()
        for arguments, suffixes in commands:
            if arguments != writer_arguments and path.suffix in suffixes:
                invoke_cli(*arguments, path, exit_code=2)
        assert path.read_bytes() == original_content
        path.write_bytes(original_content[:-1])
        assert "has changed" in invoke_cli(*writer_arguments, path, exit_code=2).stderr
        assert path.read_bytes() == original_content[:-1]
        get_digest_path(path).unlink()  # As for an output of 0.2.0.
        invoke_cli(*writer_arguments, path)
        assert path.with_stem(f"{path.stem}.backup").read_bytes() == original_content[:-1]


@pytest.mark.parametrize(
    "text",
    [
        "file,flood\na.jpg,1\n",
        "file,status,flood,group,error,my note\na.jpg,ok,0.5,1,,checked\n",
        "file,status,flood,group,error\na.jpg,ok,1,1,\n",
    ],
    ids=["annotations", "added column", "edited scores"],
)
def test_score_with_user_table_as_output_preserves_it(photos, tmp_path, text):
    path = tmp_path / "marks.csv"
    path.write_text(text)
    invoke_cli("score", photos, "-o", path, exit_code=2)
    assert path.read_text() == text
    assert not path.with_suffix(".sipcv-run").exists()
    path.write_text("")
    invoke_cli("score", photos, "-o", path)


def test_output_over_photo_or_other_pipelines_model_is_rejected(labels_csv, tmp_path):
    invoke_cli("evaluate", labels_csv, "--plot", save_image(tmp_path / "photo.png", CHINA), exit_code=2)
    road_model_path = Path(shutil.copy(STORED / "route.npz", tmp_path))
    result = invoke_cli("posts", "train", STORED / "posts.csv", "-o", road_model_path, exit_code=2)
    assert "not a model for posts" in result.stderr
    with pytest.raises(sipcv.OptionError, match="overwrite"):
        sipcv.save_model(sipcv.load_model("classical"), road_model_path)
    sipcv.save_model(sipcv.load_model(road_model_path), road_model_path)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("row,status,flood,text,error", True),
        ("row,id,file,status,need,need_food,need_water,time,text,error", True),
        ("row,id,status,flood,checked,text,error", False),
    ],
)
def test_post_scores_output_accepts_only_the_targets_columns(tmp_path, header, expected):
    (tmp_path / "scores.csv").write_text(header)
    assert is_output_of_type(tmp_path / "scores.csv", POST_SCORES_OUTPUT) is expected
