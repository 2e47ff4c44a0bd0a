"""Heat maps are additive decompositions of a score."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import CHINA, FLOWER, make_scene
from scipy.special import expit

import sipcv
from sipcv.networks._native.mobilenet import compute_contributions, compute_embedding
from sipcv.pipelines.photos.model.photo_model import load_photo_model


@pytest.mark.parametrize("model", ["default", "classical", "sift"])
def test_heat_map_plus_baseline_sums_to_log_odds(model):
    images = [CHINA, FLOWER, make_scene(1, flooded=True)]
    for concept in ("person", "people_in_flood"):
        for image, row in zip(images, sipcv.score(images, model), strict=True):
            heat_map, baseline = sipcv.heat_map(image, concept, model)
            assert expit(heat_map.sum() + baseline) == pytest.approx(row[concept], rel=1e-3, abs=1e-6)
    if model != "default":
        assert np.ptp([sipcv.heat_map(image, "person", model)[1] for image in images]) < 0.01


def test_network_contributions_without_biases_sum_to_output():
    network = load_photo_model("default").encoder.network
    weights = np.random.default_rng(0).normal(size=network.output_length).astype(np.float32)
    hidden_layer = replace(network.hidden, bias=0 * network.hidden.bias)
    output_layer = replace(network.output, bias=0 * network.output.bias)
    unbiased_network = replace(network, hidden=hidden_layer, output=output_layer)
    expected = weights @ compute_embedding(unbiased_network, CHINA)
    assert compute_contributions(unbiased_network, CHINA, weights).sum() == pytest.approx(expected, abs=5e-3)
