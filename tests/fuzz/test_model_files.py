"""A corrupt model file produces valid probabilities, or a ValueError that sipcv raises."""

import numpy as np
import pytest
from file_corruption import ARRAY_MUTATIONS, JSON_REPLACEMENTS, is_raised_by_sipcv, write_corrupt_model
from helpers import ROOT, require_weights
from hypothesis import example, given, settings
from synthetic_models import build_model_file

import sipcv
from sipcv.io.media.image import read_image
from sipcv.pipelines import clips, passability, posts
from sipcv.pipelines.photos.encoders.deep import SIGLIP

STORED = ROOT / "tests" / "stored" / "format1"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
fewer_examples = settings(max_examples=settings.default.max_examples // 4)


def score_photo(path):
    row = sipcv.score(read_image(STORED / "scene.png"), path, n_jobs=1)[0]
    return [value for value in row.values() if isinstance(value, float)]


def score_roads(path):
    return [row["blocked_probability"] for row in passability.predict(STORED / "cases.csv", path, jobs=1)]


def score_posts(path):
    rows = posts.score(STORED / "posts.csv", path)
    return [value for row in rows for value in row.values() if isinstance(value, float)]


def score_clip(path):
    return [row["fine_probability"] for row in clips.classify(STORED / "described" / "a.mp4", path, jobs=1)]


def check_corrupt_model(compute_scores, source, directory, replacements, mutations):
    try:
        scores = compute_scores(write_corrupt_model(source, directory / "model.npz", replacements, mutations))
    except ValueError as error:
        assert replacements or mutations, "an unmodified model was rejected"
        assert is_raised_by_sipcv(error), error
    else:
        assert all(score is None or 0 <= score <= 1 for score in scores)
        assert any(scores) or replacements or mutations


@pytest.mark.parametrize(
    ("name", "compute_scores"),
    [
        ("dense", score_photo),
        ("paper", score_photo),
        ("../format2/joint", score_photo),
        ("../format2/landmarks", score_photo),
        ("route", score_roads),
        ("join", score_roads),
        ("posts", score_posts),
    ],
)
@given(JSON_REPLACEMENTS, ARRAY_MUTATIONS)
def test_corrupt_classical_model_gives_probabilities_or_raises(tmp_path, name, compute_scores, replacements, mutations):
    check_corrupt_model(compute_scores, STORED / f"{name}.npz", tmp_path, replacements, mutations)


@pytest.fixture
def offline_hub(monkeypatch):
    """Disable downloads, because a corrupt file may name any pretrained weights."""
    require_weights(SIGLIP, "facebook/dinov2-small", "openai/whisper-base")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.mark.extras
@fewer_examples
@given(JSON_REPLACEMENTS, ARRAY_MUTATIONS)
def test_corrupt_deep_model_gives_probabilities_or_raises(tmp_path, offline_hub, replacements, mutations):
    check_corrupt_model(score_photo, ROOT / "sipcv" / "models" / "deep.npz", tmp_path, replacements, mutations)


@pytest.mark.extras
@fewer_examples
@given(JSON_REPLACEMENTS, ARRAY_MUTATIONS)
@example([], [(27, lambda array: np.full_like(array, 3e38))])
def test_corrupt_clip_model_gives_probabilities_or_raises(tmp_path, offline_hub, replacements, mutations):
    source = tmp_path / "source.npz"
    if not source.exists():
        build_model_file(STORED / "described" / "pretrained.json.gz", source)
    check_corrupt_model(score_clip, source, tmp_path, replacements, mutations)
