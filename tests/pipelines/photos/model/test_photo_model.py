"""The cascade and the thresholds of `PhotoModel`."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from helpers import CHINA, FLOWER, ROOT, make_scene
from scipy.special import expit

import sipcv
from sipcv.errors import Unusable
from sipcv.pipelines._shared.preprocessing import preprocess_image
from sipcv.pipelines.photos.encoders import descriptors
from sipcv.pipelines.photos.encoders.classical import JointEncoder
from sipcv.pipelines.photos.encoders.presets import get_preset
from sipcv.pipelines.photos.model import photo_model
from sipcv.pipelines.photos.model.photo_model import PhotoModel, load_photo_model, predict_probabilities
from sipcv.pipelines.photos.training.correction import apply_corrections

STORED = ROOT / "tests" / "stored"
SCENE = sipcv.read_image(STORED / "format1" / "scene.png")
# In the stored cascade, these have a positive gate margin, an uncertain `person`, and neither.
IMAGES = [SCENE, SCENE[::-1], 255 - SCENE]


@pytest.fixture
def cascade():
    return load_photo_model(STORED / "format3" / "cascade.npz")


def compute_scores(images, model):
    rows = sipcv.score(images, model, n_jobs=1)
    return np.array([[row[name] for name in model.thresholds] for row in rows])


def encode_images(images, model):
    return np.array([model.encoder.encode(preprocess_image(image, model.encoder.area).cropped) for image in images])


def compute_linear_log_odds(svm, vector):
    return svm.slope * (svm.support_vectors[0] @ vector[: svm.feature_count] + svm.bias) + svm.intercept


@pytest.mark.parametrize(("margin", "expected_passes"), [(0.0, [True, False, False]), (1.0, [True, True, False])])
def test_gate_and_uncertainty_margin_select_stage(cascade, margin, expected_passes):
    wet, person = cascade.concepts
    model = replace(cascade, concepts=(wet, replace(person, uncertainty_margin=margin)))
    vectors = encode_images(IMAGES, model)
    with mock.patch.object(photo_model, "compute_embeddings", wraps=photo_model.compute_embeddings) as embedding_spy:
        scores = compute_scores(IMAGES, model)
    networks = [call.args[0] for call in embedding_spy.call_args_list for _ in call.args[1]]
    assert networks.count(model.encoder.coarse_network) == len(IMAGES)
    assert networks.count(model.encoder.network) == sum(expected_passes)
    assert model.passes_gate(vectors).tolist() == expected_passes
    expected = [
        [compute_linear_log_odds((concept if passes else concept.first_stage).svm, vector) for concept in (wet, person)]
        for vector, passes in zip(vectors, expected_passes, strict=True)
    ]
    np.testing.assert_allclose(scores, expit(expected), atol=1e-4)
    np.testing.assert_allclose(list(model.log_odds(vectors).values()), np.transpose(expected), atol=1e-3)


def test_concept_without_first_stage_changes_no_other_score(cascade):
    added_concept = replace(cascade.concepts[0], name="added", first_stage=None)
    scores = compute_scores(IMAGES, cascade.with_first([added_concept]))
    assert scores[:, 1:].tolist() == compute_scores(IMAGES, cascade).tolist()
    expected = [compute_linear_log_odds(added_concept.svm, vector) for vector in encode_images(IMAGES, cascade)]
    np.testing.assert_allclose(scores[:, 0], expit(expected), atol=1e-4)


@pytest.mark.parametrize("name", ["default", STORED / "format2" / "joint.npz", STORED / "format3" / "cascade.npz"])
def test_probabilities_do_not_depend_on_batch(name):
    model = load_photo_model(name)
    images = [*IMAGES, CHINA, FLOWER, *(make_scene(seed, flooded=seed % 2) for seed in range(12))]
    labels = np.resize([1.0, 0.0, np.nan], len(images))
    model = apply_corrections(model, encode_images(images, model), {model.concepts[0].name: labels})
    vectors = np.array([model.first_encoder.encode(image) for image in images])
    expected = [model.probabilities(vector, image) for vector, image in zip(vectors, images, strict=True)]
    for count in (0, 2, 7, len(images)):
        assert predict_probabilities(model, vectors[:count], images[:count]) == expected[:count]


def test_corrections_apply_to_both_stages(cascade):
    labels = compute_scores(IMAGES, cascade)[:, 0] < 0.5
    model = apply_corrections(cascade, encode_images(IMAGES, cascade), {"wet": labels.astype(float)})
    assert (compute_scores(IMAGES, model)[:, 0] >= 0.5).tolist() == labels.tolist()


def test_heat_map_includes_each_network_that_ran(cascade):
    encoder = cascade.encoder
    networks = [
        replace(
            network,
            hidden=replace(network.hidden, bias=0 * network.hidden.bias),
            output=replace(network.output, bias=0 * network.output.bias),
        )
        for network in (encoder.network, encoder.coarse_network)
    ]
    for gate_bias in (-1e6, 1e6):
        model = PhotoModel(
            JointEncoder(encoder.classical, *networks),
            cascade.concepts[:1],
            True,
            replace(cascade.gate, bias=gate_bias),
        )
        heat, baseline = sipcv.heat_map(SCENE, "wet", model)
        assert baseline == pytest.approx(0, abs=1e-2)
        assert expit(heat.sum() + baseline) == pytest.approx(compute_scores([SCENE], model)[0, 0], abs=1e-4)


def test_encoder_computes_only_its_levels(cascade):
    encoder = cascade.first_encoder
    expected = encoder.codebooks[0].encode(get_preset("dense").extract_levels(SCENE)[1].descriptors)
    with mock.patch.object(descriptors, "compute_colour_sipf", wraps=descriptors.compute_colour_sipf) as spy:
        assert encoder.encode(SCENE).tolist() == expected.tolist()
    assert spy.call_count == 1
    with pytest.raises(Unusable, match="no detail to describe"):
        encoder.encode(np.tile(SCENE[:2], (1, 4, 1)))


def test_invalid_cascade_raises_value_error(cascade):
    person = cascade.concepts[1]
    with pytest.raises(ValueError, match="`uncertainty_margin` must be non-negative"):
        replace(person, uncertainty_margin=-1.0)
    with pytest.raises(ValueError, match="requires a `first_stage`"):
        replace(person, first_stage=None)
    with pytest.raises(ValueError, match="`gate` and `first_stage` must have the encoder's 40 features, got 48"):
        replace(cascade, gate=person.svm)


def test_threshold_scales_with_that_of_prerequisite_concept():
    model = load_photo_model("classical")
    modified_model = model.with_first([replace(model.concepts[0], threshold=2 * model.thresholds["flood"])])
    ratios = np.divide(list(modified_model.thresholds.values()), list(model.thresholds.values()))
    assert ratios == pytest.approx([2, 1, 2])
