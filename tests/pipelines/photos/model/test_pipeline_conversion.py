import copy
import json

import numpy as np
import pytest
from helpers import invoke_cli, make_scene, read_csv_rows, run_python, save_image
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.special import logit
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import sipcv
from sipcv import bow, features
from sipcv.bow.extraction import EXTRACTOR_NAMES
from sipcv.pipelines import photos

LABELS = np.arange(12) % 2
CLASS_LABELS = np.array(["dry", "flood", "person"] * 4)
AREA = 90 * 120
TOLERANCE = 1e-6  # Scores have six decimals.


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """Files on which decoding, resizing or border cropping could differ between the pipeline and the scorer."""
    directory = tmp_path_factory.mktemp("pipeline")
    images = [make_scene(seed, seed % 2, 200, 280) for seed in range(12)]
    exif = Image.Exif()
    exif[0x0112] = 6
    images[0] = np.pad(images[0], [(60, 60), (0, 0), (0, 0)])
    images[1] = images[1][..., 0]
    images[2] = images[2][:80, :100]
    options = {3: {"progressive": True}, 4: {"exif": exif}}
    return [
        save_image(directory / f"{index:02}.{'jpg' if index < 9 else 'png'}", image, **options.get(index, {}))
        for index, image in enumerate(images)
    ]


@pytest.fixture(scope="module")
def pipeline(paths):
    descriptors = bow.Descriptors("dense_sipf", options={"cell": np.int64(5)}, area=AREA)
    return make_pipeline(descriptors, bow.FisherVector(4, n_components=8), bow.SVM(cv=2)).fit(paths, LABELS)


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "model.npz"


def get_scores(rows, *columns):
    return np.array([[row[column] for column in columns] for row in rows], float)


@pytest.mark.parametrize(
    ("method", "area", "encoder", "kernel"),
    [
        *((method, AREA, bow.WordHistogram(8), "chi2") for method in EXTRACTOR_NAMES),
        *((method, None, bow.FisherVector(2, n_components=4), "linear") for method in EXTRACTOR_NAMES),
        (features.dense_sipf, AREA, bow.FisherVector(2), "rbf"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_saved_pipeline_has_same_probabilities_and_decisions(paths, model_path, method, area, encoder, kernel):
    fitted = make_pipeline(bow.Descriptors(method, area=area), clone(encoder), bow.SVM(kernel, cv=2)).fit(paths, LABELS)
    sipcv.save_model(fitted, model_path)
    scores = get_scores(sipcv.score(paths, model_path), "positive")[:, 0]
    assert_allclose(scores, fitted.predict_proba(paths)[:, 1], atol=TOLERANCE, rtol=0)
    assert_array_equal(scores >= sipcv.load_model(model_path).thresholds["positive"], fitted.predict(paths))


def test_saved_pipeline_scores_in_memory_images_identically(paths, pipeline, model_path):
    sipcv.save_model(pipeline, model_path, concept="flood")
    with Image.open(paths[4]) as rotated_image:
        images = [rotated_image, sipcv.read_image(paths[5]), sipcv.read_image(paths[6]) / 255]
        scores = get_scores(sipcv.score(images, model_path), "flood")
        assert_allclose(scores, pipeline.predict_proba(images)[:, 1:], atol=TOLERANCE, rtol=0)


@pytest.mark.parametrize("labels", [CLASS_LABELS, np.array(["flood", "no_flood"] * 6)])
def test_saved_pipeline_with_string_labels_has_column_per_class(paths, pipeline, model_path, labels):
    fitted = clone(pipeline).fit(paths, labels)
    sipcv.save_model(fitted, model_path)
    rows = sipcv.score(paths, model_path)
    assert list(rows[0]) == ["file", "status", *fitted.classes_, "group", "error"]
    scores = get_scores(rows, *fitted.classes_)
    assert_allclose(scores, fitted.predict_proba(paths), atol=TOLERANCE, rtol=0)
    assert_array_equal(fitted.classes_[scores.argmax(axis=1)], fitted.predict(paths))
    with pytest.raises(sipcv.OptionError, match="requires `sort`"):
        photos.score(paths, model_path, top=1)
    with pytest.raises(sipcv.OptionError, match="exclude each other"):
        sipcv.score(paths, model_path, concepts=model_path.with_name("rules.toml"))

    sipcv.save_model(fitted, model_path, concept="flood")
    (best_row,) = photos.score(paths, model_path, top=1)
    assert best_row["flood"] == pytest.approx(get_scores(rows, "flood").max(), abs=TOLERANCE)


def test_save_model_with_search_over_nested_pipeline_stores_best_pipeline(paths, pipeline, model_path):
    nested = Pipeline([("encode", pipeline[:2]), ("scale", "passthrough"), ("svm", pipeline[2])])
    search = GridSearchCV(nested, {"encode__descriptors__cell": [7]}, cv=2).fit(paths, LABELS)
    sipcv.save_model(search, model_path)
    scores = get_scores(sipcv.score(paths, model_path), "positive")
    assert_allclose(scores, search.predict_proba(paths)[:, 1:], atol=TOLERANCE, rtol=0)
    with np.load(model_path, allow_pickle=False) as arrays:
        assert {array.dtype.kind for array in arrays.values()} == {"f", "u"}
        assert json.loads(json.loads(arrays["sipcv"].tobytes())["model"]["encoder"]["options"])["cell"] == 7


def test_score_command_with_saved_pipeline_resumes_and_writes_heat_maps(paths, pipeline, model_path, tmp_path):
    sipcv.save_model(pipeline, model_path, concept="flood")
    output = tmp_path / "scores.csv"
    page = tmp_path / "page.html"
    invoke_cli("score", paths[0].parent, "--model", model_path, "-o", output, "--jobs", 2, "--report", page)
    rows = sorted(read_csv_rows(output), key=lambda row: row["file"])
    assert_allclose(get_scores(rows, "flood"), pipeline.predict_proba(paths)[:, 1:], atol=TOLERANCE, rtol=0)
    assert page.read_text(encoding="utf-8").count('"heatSize"') >= 6
    assert photos.score(paths[0].parent, model_path, output=output).resumed == len(paths)

    sipcv.save_model(copy.deepcopy(pipeline).set_params(descriptors__cell=6), model_path, concept="flood")
    assert photos.score(paths[0].parent, model_path, output=output).resumed == 0


def test_saved_pipeline_on_dask_has_same_scores(paths, pipeline, model_path):
    distributed = pytest.importorskip("distributed")
    sipcv.save_model(pipeline, model_path)
    loopback_options = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, processes=False, **loopback_options) as cluster:
        actual = photos.score(paths, model_path, scheduler=cluster.scheduler_address)
    assert list(actual) == list(photos.score(paths, model_path))


def test_saved_pipeline_scores_without_scikit_learn(paths, pipeline, model_path):
    sipcv.save_model(pipeline, model_path)
    code = f"import sipcv, sys; sipcv.score({str(paths[0])!r}, {str(model_path)!r}); print('sklearn' in sys.modules)"
    assert run_python(code).strip() == "False"


@pytest.mark.parametrize(("area", "expected_shape"), [(None, (200, 280)), (100 * 140, (100, 140))])
def test_heat_map_of_saved_pipeline_sums_to_log_odds(paths, pipeline, model_path, area, expected_shape):
    fitted = clone(pipeline).set_params(descriptors__area=area).fit(paths, LABELS)
    sipcv.save_model(fitted, model_path, concept={0: "dry"})
    heat, baseline = sipcv.heat_map(paths[5], "dry", model_path)
    assert heat.shape == expected_shape
    assert heat.sum() + baseline == pytest.approx(logit(fitted.predict_proba([paths[5]])[0, 0]), abs=1e-3)
    assert baseline == pytest.approx(-fitted[-1].decision_function(np.zeros((1, 64)))[0], abs=1e-3)


def test_saved_pipeline_gives_no_score_without_evidence(paths, pipeline, model_path):
    sipcv.save_model(copy.deepcopy(pipeline).set_params(descriptors__cell=100), model_path)
    rows = sipcv.score([paths[5], np.zeros((99, 99)), np.eye(9)], model_path)
    assert [(row["status"], row["positive"]) for row in rows] == [("blank", None), ("blank", None), ("tiny", None)]


@pytest.mark.parametrize(
    ("modify", "expected_message"),
    [
        (lambda steps: [*steps[:2], StandardScaler(), steps[2]], r"step 'standardscaler' \(StandardScaler\)"),
        (lambda steps: [*steps[:2], SVC()], "step 'svc'"),
        (lambda steps: steps[:2], "no SVM step"),
        (lambda steps: [steps[0], clone(steps[1]), steps[2]], "step 'fishervector' .* not fitted"),
        (lambda steps: [*steps[:2], clone(steps[2])], "step 'svm' .* not fitted"),
        (lambda steps: [*steps[:2], bow.SVM().fit(np.eye(2), [0, 1])], "step 'svm' .* fitted to 2 features"),
        (
            lambda steps: [bow.Descriptors(lambda image: features.dense_sipf(image)), *steps[1:]],
            "step 'descriptors' .* contains no code",
        ),
        (lambda steps: [bow.Descriptors("local_colour"), *steps[1:]], "step 'descriptors' .* fitted to length 36"),
        (lambda steps: [bow.Descriptors(options={"mask": np.eye(9)}), *steps[1:]], "step 'descriptors' .* 'mask'"),
    ],
)
def test_save_model_with_unsupported_pipeline_names_the_step(pipeline, model_path, modify, expected_message):
    with pytest.raises(sipcv.OptionError, match=expected_message):
        sipcv.save_model(make_pipeline(*modify(list(pipeline.named_steps.values()))), model_path)
    assert not model_path.exists()


def test_saved_pipeline_is_evaluated_but_rejects_unsupported_options(paths, pipeline, model_path):
    sipcv.save_model(pipeline, model_path, concept="flood")
    table = [{"file": str(path), "flood": int(label)} for path, label in zip(paths, LABELS, strict=True)]
    (report,) = photos.evaluate(table, model=model_path)
    expected_precision = bow.average_precision(LABELS, pipeline.predict_proba(paths)[:, 1])
    assert report["overall"]["ap"] == pytest.approx(expected_precision)
    with pytest.raises(sipcv.OptionError, match="`start_from` does not support a saved pipeline"):
        photos.train(table, start_from=model_path)
    with pytest.raises(sipcv.OptionError, match="`folds` does not support a saved pipeline"):
        photos.evaluate(table, model=model_path, folds=2)
    with pytest.raises(sipcv.OptionError, match="does not run on the GPU"):
        sipcv.score(paths, model_path, device="cuda")
    with pytest.raises(sipcv.OptionError, match="save_model and pass the path"):
        sipcv.score(paths, pipeline)
