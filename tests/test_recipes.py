"""The training recipes of `make models` agree with the inference code in the package."""

import cv2
import numpy as np
import pytest
from helpers import CHINA, require_weights

from sipcv.bow.linear_solver import fit_linear_svm
from sipcv.bow.svm_model import BinarySVM
from sipcv.networks._native.mobilenet import compute_embedding
from sipcv.networks.mobilenet import prepare_input
from sipcv.pipelines.photos.model.photo_model import load_photo_model

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.extras


def test_fisher_layer_matches_exported_codebook():
    from recipes.codebooks import FisherLayer

    encoder = load_photo_model("classical").encoder
    layer = FisherLayer(encoder.codebooks[0])
    descriptors = encoder.extract_descriptors(CHINA)[0].descriptors
    torch.manual_seed(0)
    for offset in layer.offsets:
        torch.nn.init.normal_(offset, std=0.02)
    expected = layer(torch.tensor(descriptors[None]))[0].detach().numpy()
    np.testing.assert_allclose(layer.to_codebook().encode(descriptors), expected, atol=1e-3)


@pytest.mark.parametrize("config_name", ["FULL_STUDENT", "COARSE_STUDENT"])
def test_student_matches_exported_network(config_name):
    import recipes.student

    config = getattr(recipes.student, config_name)
    require_weights(config.pretrained_weights)
    student = recipes.student.Student(config).eval()
    torch.manual_seed(0)
    torch.nn.init.normal_(student.output.weight, std=0.1)
    normalised = (prepare_input(CHINA, config.image_size) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    batch = torch.tensor(normalised[None]).float().permute(0, 3, 1, 2)
    expected = student.output(student.network(batch))[0, 3:].detach()
    actual = compute_embedding(student.export_network(), CHINA)[3:]
    assert np.corrcoef(actual, expected)[0, 1] > 0.9999


@pytest.mark.parametrize("seed", range(6))
def test_view_tokens_cover_the_region_of_its_pixels(seed):
    from recipes.views import sample_view

    rng = np.random.default_rng(seed)
    tokens = rng.integers(60, 190, (11, 11, 1)).astype(np.float16)
    pixels = np.kron(tokens, np.ones((30, 30, 3))).astype(np.uint8)
    view = sample_view(pixels, 0.5, rng)
    expected = cv2.resize(view.pixels, (5, 5), interpolation=cv2.INTER_AREA).mean(axis=2)
    assert np.corrcoef(view.pool_tokens(tokens, 5).ravel(), expected.ravel())[0, 1] > 0.98


def test_workspace_computes_only_unfinished_stages(tmp_path):
    from recipes.workspace import Workspace

    def interrupt():
        raise KeyboardInterrupt

    assert Workspace(tmp_path).run_stage("first", lambda: [1]) == [1]
    with pytest.raises(KeyboardInterrupt):
        Workspace(tmp_path).run_stage("second", interrupt)
    assert Workspace(tmp_path).run_stage("first", interrupt) == [1]
    assert Workspace(tmp_path).run_stage("second", lambda: [2]) == [2]


def test_calibrate_concept_applies_feed_prevalence_and_minimum_recall():
    from recipes.calibration import calibrate_concept

    labels = np.arange(40_000) % 2.0
    margins = np.random.default_rng(0).normal(2 * labels - 1)  # With equal priors, the true log-odds are 2 · margin.
    identity_svm = BinarySVM("linear", np.ones((1, 1), np.float32), np.ones(1, np.float32), 0)
    concept = calibrate_concept("flood", identity_svm, margins, labels)
    assert (concept.svm.slope, concept.svm.intercept) == pytest.approx((2, np.log(3 / 97)), abs=0.06)
    predictions = concept.svm.predict_probability(margins[:, None].astype(np.float32)) >= concept.threshold
    assert predictions[labels == 1].mean() == pytest.approx(0.85, abs=0.005)


def test_classical_svms_with_landmarks_fit_nonlinear_target():
    from recipes.classical import _fit_kernel_svms
    from recipes.dataset import DistillationDataset

    vectors = np.random.default_rng(0).normal(size=(3000, 40)).astype(np.float32)
    log_odds = np.tile(2 * vectors[:, :1] * vectors[:, 1:2], 3).astype(float)
    is_held_out = np.arange(3000) >= 2500
    embeddings = vectors * np.r_[9, 9, [1] * 38].astype(np.float32)
    dataset = DistillationDataset([], log_odds, is_held_out, np.ones(3000), embeddings, embeddings, log_odds)
    costs = 30.0 * ~is_held_out

    _, similarities, svms = _fit_kernel_svms(vectors, dataset, costs, None)
    margins = svms[0].decision_function(np.hstack([vectors, similarities])[is_held_out])
    linear_margins = fit_linear_svm(vectors, log_odds[:, 0], costs, hinge=False).decision_function(vectors[is_held_out])
    assert np.corrcoef(margins, log_odds[is_held_out, 0])[0, 1] > 0.9
    assert np.corrcoef(linear_margins, log_odds[is_held_out, 0])[0, 1] < 0.2
