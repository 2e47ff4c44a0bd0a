"""`sipcv.score`: input types, row order, and the bundled models."""

import weakref

import numpy as np
import pytest
from helpers import CHINA, DATA_DIRECTORY, make_scene, requires_data, save_image
from PIL import ExifTags, Image

import sipcv
from sipcv.bow import average_precision
from sipcv.pipelines._shared.model_loading import resolve_model_path
from sipcv.pipelines.photos import score as rank_photos
from sipcv.pipelines.photos.training.dataset import read_labels


def get_scores(rows):
    return np.array([[row["flood"], row["person"]] for row in rows])


def test_score_is_consistent_across_files_arrays_and_pillow_images(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    rotated_path = save_image(tmp_path / "rotated.png", np.rot90(CHINA), exif=exif)
    upright_path = save_image(tmp_path / "upright.png", CHINA)
    rows = sipcv.score([rotated_path, str(upright_path), CHINA, CHINA / 255, Image.open(rotated_path)])
    assert np.ptp(get_scores(rows), axis=0).max() < 0.02
    assert rows[1] | {"file": None} == rows[2] == rows[3]
    assert {row["group"] for row in rows} == {1}


def test_score_is_independent_of_thread_count_and_batch(photos):
    rows = sipcv.score(photos, n_jobs=3)
    assert (get_scores(rows) == get_scores(sipcv.score(photos, n_jobs=1))).all()
    assert (get_scores(rows)[4] == get_scores(sipcv.score(rows[4]["file"]))).all()
    assert sipcv.score(photos, sort="Person") == sorted(rows, key=lambda row: -row["person"])


def test_score_with_generator_releases_images_and_preserves_order():
    references = []
    live_counts = []

    def generate_images():
        for seed in range(12):
            live_counts.append(sum(reference() is not None for reference in references))
            image = make_scene(seed)
            references.append(weakref.ref(image))
            yield image

    rows = sipcv.score(generate_images(), "classical", n_jobs=1)
    assert max(live_counts) <= 2
    assert rows == sipcv.score([make_scene(seed) for seed in range(12)], "classical")


def test_both_score_functions_return_equal_rows(photos, tmp_path):
    save_image(photos / "duplicate.png", make_scene(100))
    (photos / "empty.jpg").touch()
    (photos / "notes.txt").write_text("not an image")
    expected = sipcv.score(photos, sort="flood")
    assert rank_photos(photos) == expected
    assert rank_photos(photos, output=tmp_path / "out.csv") == expected


def test_score_with_unusable_inputs_returns_errors_and_no_scores(tmp_path):
    dark_image = np.random.default_rng(0).integers(0, 4, (300, 400, 3), np.uint8)
    rows = sipcv.score([dark_image, CHINA[:16, :16], np.tile(CHINA[:25], (1, 2, 1)), tmp_path / "missing.jpg"])
    assert [row["status"] for row in rows] == ["blank", "tiny", "tiny", "error"]
    assert all(row["error"] and row["flood"] is row["people_in_flood"] is None for row in rows)


@pytest.mark.parametrize("model", ["default", "classical", "sift"])
@pytest.mark.parametrize("shape", [(24, 24), (24, 960), (960, 24), (333, 777)])
def test_bundled_models_score_any_valid_shape(model, shape):
    assert 0 <= sipcv.score(make_scene(0, False, *shape), model)[0]["flood"] < 1


def test_bundled_models_fit_in_wheel_size_limit():
    paths = resolve_model_path("default").parent.glob("*.npz")
    assert sum(path.stat().st_size for path in paths) < 23.5e6  # The limit is 25 MB, and the rest takes under 1.5.


@requires_data
def test_default_model_meets_minimum_average_precision_on_test_split():
    dataset = read_labels(DATA_DIRECTORY / "photos" / "labels.csv", ["flood", "person"], "test", "test")
    rows = sipcv.score(dataset.files)
    for concept, min_average_precision in (("flood", 0.96), ("person", 0.95)):
        labels = dataset.labels[concept]
        scores = np.array([row[concept] for row in rows])
        is_labelled = ~np.isnan(labels)
        assert average_precision(labels[is_labelled], scores[is_labelled]) >= min_average_precision


@pytest.mark.parametrize("convert", [np.asarray, Image.fromarray])
def test_score_rejects_12_bit_values_in_memory(convert):
    with pytest.raises(ValueError, match="4095 for 12 bits"):
        sipcv.score([convert(CHINA[..., 1] * np.uint16(16))])
