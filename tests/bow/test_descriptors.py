import numpy as np
import pandas as pd
import pytest
from helpers import make_scene, save_image
from numpy.testing import assert_array_equal
from PIL import Image
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import sipcv
from sipcv import bow, features

IMAGES = [make_scene(seed, seed % 2) for seed in range(12)]
LABELS = np.arange(12) % 2
REVERSED_INDEX = np.arange(12)[::-1]


@pytest.fixture
def paths(tmp_path):
    return [save_image(tmp_path / f"{index}.png", image) for index, image in enumerate(IMAGES)]


@pytest.mark.parametrize(
    "convert",
    [
        list,
        iter,
        np.array,
        lambda paths: [str(path) for path in paths],
        lambda paths: np.array(paths, str),
        lambda paths: np.array(paths, bytes),
        lambda paths: np.array(paths, str)[:, None],
        lambda paths: pd.Series(map(str, paths), REVERSED_INDEX),
        lambda paths: pd.DataFrame({"file": paths}, REVERSED_INDEX),
        lambda paths: [*paths[:6], *IMAGES[6:]],
    ],
)
def test_transform_with_paths_matches_extractor_on_pixels(paths, convert):
    actual = bow.Descriptors("dense_sipf", n_jobs=2).transform(convert(paths))
    assert_array_equal(actual, [features.dense_sipf(image)[1] for image in IMAGES])


def test_transform_with_path_applies_exif_orientation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save_image(tmp_path / "rotated.png", np.rot90(IMAGES[0]), exif=exif)
    assert_array_equal(bow.Descriptors("dense_sipf").transform([path])[0], features.dense_sipf(IMAGES[0])[1])


def test_transform_with_area_resizes_files_and_arrays(tmp_path):
    enlarged = IMAGES[0].repeat(2, axis=0).repeat(2, axis=1)
    sources = [enlarged, save_image(tmp_path / "enlarged.png", enlarged)]
    actual = bow.Descriptors("dense_sipf", area=120 * 160).transform(sources)
    assert_array_equal(actual, [features.dense_sipf(IMAGES[0])[1]] * 2)


@pytest.mark.parametrize("shape", [(0, 5), (1, 50_000), (50_000, 1, 3)])
def test_transform_with_area_returns_no_descriptors_for_degenerate_image(shape):
    (descriptors,) = bow.Descriptors("dense_sipf", area=3000).transform([np.zeros(shape, np.uint8)])
    assert descriptors.shape == (0, 36)


@pytest.mark.parametrize("content", [None, b"", b"plain text", b"\xff\xd8\xff\xe0"])
def test_transform_with_unreadable_file_names_it(paths, tmp_path, content):
    path = tmp_path / "invalid.jpg"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(sipcv.Unreadable, match=r"cannot read .*invalid\.jpg: \w"):
        bow.Descriptors("dense_sipf", n_jobs=2).transform([*paths, path])


@pytest.mark.parametrize(
    ("parameters", "sources", "expected_message"),
    [
        ({}, "a.jpg", "single path 'a.jpg'"),
        ({}, IMAGES[0], "single image of shape"),
        ({}, pd.Series(["a.jpg", None]), "at position 1"),
        ({}, pd.Series(["a.jpg", None], dtype="string"), "at position 1"),
        ({}, pd.DataFrame({"file": ["a.jpg"], "flood": [1]}), "got 2 columns"),
        ({"area": 256}, IMAGES, "`area` must be an integer from 1,600"),
        ({"area": 10_000}, [IMAGES[0].astype(np.uint16) * 16], "full scale of 65535"),
        ({"options": {"cell": 4}}, IMAGES, "sipf has no option 'cell'; it has threshold"),
    ],
)
def test_transform_with_invalid_input_raises_value_error(parameters, sources, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        bow.Descriptors(**parameters).transform(sources)


@pytest.mark.parametrize("name", ["cell", "options__cell"])
def test_set_params_with_option_survives_clone_and_copies_options(name):
    options = {"diagonals": True}
    descriptors = clone(bow.Descriptors(options=options).set_params(**{name: 8}, method="dense_sipf"))
    assert descriptors.options == {"diagonals": True, "cell": 8}
    assert descriptors.get_params()["options__cell"] == 8
    assert options == {"diagonals": True}
    with pytest.raises(ValueError, match="no option 'cel'"):
        descriptors.set_params(cel=8)


def test_grid_search_over_series_tunes_options_and_area(paths):
    pipeline = make_pipeline(bow.Descriptors("dense_sipf"), bow.WordHistogram(10), bow.SVM("chi2", cv=0))
    # A cell of 100 pixels leaves no descriptors, so only the other value can be fitted.
    grid = {"descriptors__cell": [100, 8], "descriptors__area": [10_000]}
    search = GridSearchCV(pipeline, grid, cv=2)
    with pytest.warns(Warning) as warning_records:
        search.fit(pd.Series(paths, REVERSED_INDEX), pd.Series(LABELS, REVERSED_INDEX))
    assert any("no descriptors" in str(record.message) for record in warning_records)
    assert (search.best_estimator_[0].options, search.best_estimator_[0].area) == ({"cell": 8}, 10_000)


def test_encoder_and_svm_read_series_by_position():
    descriptor_sets = bow.Descriptors("dense_sipf").transform(IMAGES)
    columns = {
        "X": descriptor_sets,
        "y": LABELS,
        "svm__sample_weight": np.arange(1, 13),
        "svm__groups": np.arange(12) // 2,
    }
    series = {name: pd.Series(values, REVERSED_INDEX) for name, values in columns.items()}
    pipeline = make_pipeline(bow.WordHistogram(10), bow.SVM("chi2", cv=2))
    expected = clone(pipeline).fit(**columns).predict_proba(descriptor_sets)
    assert_array_equal(pipeline.fit(**series).predict_proba(series["X"]), expected)
