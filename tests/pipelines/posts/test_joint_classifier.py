"""The bundled post model, through `posts.score` without a model."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import invoke_cli, make_scene, read_csv_rows, save_image
from hypothesis import given
from hypothesis import strategies as st

import sipcv
from sipcv.pipelines import posts
from sipcv.pipelines._shared import model_loading

REPORT = "Main Street is flooded and closed at the bridge"
UNRELATED = "Lovely pasta dinner with my grandma tonight"
TAMIL = "எங்கள் வீட்டில் தண்ணீர் புகுந்தது"
MODEL = sipcv.load_model("posts")


def score_rows(*rows, **options):
    """Return the rows in input order. One more is added, since a table without any score is an error."""
    scores = posts.score([*rows, {"text": REPORT}], **options)
    return sorted(scores, key=lambda row: row["row"])[:-1]


@pytest.fixture
def photo_path(tmp_path):
    return str(save_image(tmp_path / "scene.jpg", make_scene(0, 0)))


def test_cli_without_model_ranks_report_then_sympathy_then_unrelated_text(tmp_path):
    sympathy = "Praying for everyone affected by the floods"
    (tmp_path / "posts.csv").write_text(f"text\n{UNRELATED}\n{sympathy}\n{REPORT}\n")
    rows = read_csv_rows(invoke_cli("posts", "score", tmp_path / "posts.csv"))
    assert [row["text"] for row in rows] == [REPORT, sympathy, UNRELATED]


@pytest.mark.parametrize(
    "text",
    [
        "Hochwasser in Passau, die Altstadt ist gesperrt",
        "Inondations à Nice : routes coupées",
        "BANJIR setinggi 1 meter di Jakarta",
        "武汉发生洪水",
        "गाँव में बाढ़ आ गई",
        "#KeralaFloods",
        "We are trapped on the roof, please send a boat",
    ],
)
def test_report_in_any_listed_language_reaches_threshold(text):
    assert score_rows({"text": text})[0]["flood"] >= MODEL.threshold


@pytest.mark.parametrize(
    "text", [UNRELATED, "The match was played under floodlights", "A walk along the river", "The wildfire is spreading"]
)
def test_unrelated_text_scores_below_prevalence(text):
    assert score_rows({"text": text})[0]["flood"] < 0.03


@pytest.mark.parametrize(
    "text",
    [TAMIL, "😢😢", "IMG_0316", "https://example.org/flood @flood", "Der Keller ist nass und wir kommen nicht raus"],
)
def test_unrecognised_text_has_reason_and_no_score(text):
    (row,) = score_rows({"text": text})
    assert (row["status"], row.get("flood")) == ("error", None)
    assert "language" in row["error"]


def test_place_names_do_not_change_score():
    rows = score_rows(*({"text": f"The road is flooded in {name}"} for name in ("Calgary", "Manila", "Kochi")))
    assert len({row["flood"] for row in rows}) == 1


def test_photo_without_recognised_text_gets_score_of_default_photo_model(photo_path):
    photo_only, with_text, empty = score_rows({"file": photo_path}, {"file": photo_path, "text": TAMIL}, {"id": "1"})
    assert photo_only["flood"] == with_text["flood"] == sipcv.score(photo_path)[0]["flood"]
    assert photo_only["error"] is None
    assert with_text["error"].startswith("only the photo was scored")
    assert (empty.get("flood"), empty["error"]) == (None, "no text or photo")


def test_threshold_equals_that_of_default_photo_model():
    assert MODEL.threshold == sipcv.load_model("default").thresholds["flood"], "run python -m recipes.posts DATA"


@pytest.mark.parametrize("content", [b"not an image", None])
def test_unreadable_or_missing_photo_permits_only_a_positive_score(tmp_path, content):
    path = tmp_path / "photo.jpg"
    if content:
        path.write_bytes(content)
    report, unrelated = score_rows({"file": str(path), "text": REPORT}, {"file": str(path), "text": UNRELATED})
    assert report["flood"] == score_rows({"text": REPORT})[0]["flood"]
    assert report["error"] == f"only the text was scored: {unrelated['error']}"
    assert (unrelated["status"], unrelated.get("flood")) == ("error", None)


def test_blank_photo_leaves_score_of_text(tmp_path):
    path = save_image(tmp_path / "blank.png", np.zeros((64, 64, 3), np.uint8))
    with_photo, text_only = score_rows({"file": str(path), "text": UNRELATED}, {"text": UNRELATED})
    assert with_photo["flood"] == text_only["flood"]


def test_join_adds_weighted_log_likelihood_ratio_of_photo():
    classifier = replace(MODEL.classifier, prevalence=0.1, photo_weight=0.5)
    # The photo multiplies the prior odds by 9, so the text's odds of 1 become 3.
    assert classifier.join_probabilities(0.5, 0.5, threshold=0.2) == pytest.approx(0.75)


@given(st.floats(0, 1), st.floats(0, 1))
def test_join_preserves_photo_score_and_positive_decision_of_text(text, photo):
    joint = MODEL.classifier.join_probabilities(text, photo, threshold=0.2)
    assert photo <= joint <= 1
    assert joint >= 0.2 or text < 0.2


def test_rerun_resumes_until_photo_model_changes(tmp_path, monkeypatch):
    output = tmp_path / "ranked.csv"
    rows = [{"text": REPORT}]
    assert [posts.score(rows, output=output).resumed for _ in range(2)] == [0, 1]
    shutil.copy(model_loading.resolve_model_path("posts"), tmp_path)
    (tmp_path / "default.npz").write_bytes(b"another model")
    monkeypatch.setattr(model_loading, "_BUNDLED_DIRECTORY", tmp_path)
    assert posts.score(rows, output=output).resumed == 0


def test_evaluate_accepts_bundled_model_name():
    rows = [{"text": f"{text} {index}", "flood": int(text == REPORT)} for index in range(5) for text in (REPORT, TAMIL)]
    (metrics,) = posts.evaluate(rows, "posts")
    assert metrics["overall"]["ap"] == 1


def test_model_file_is_small_and_scoring_imports_no_training_library():
    assert model_loading.resolve_model_path("posts").stat().st_size < 600_000
    code = (
        "import sys; from sipcv.pipelines import posts; posts.score([{'text': 'flood'}]); "
        "assert not {'torch', 'sklearn', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
