import pickle

import numpy as np
import pytest
from helpers import make_scene
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import norm
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sipcv import bow, features

DESCRIPTORS = np.concatenate([features.dense_sipf(make_scene(seed, seed % 2), 4)[1] for seed in range(10)])


@given(st.integers(1, 70), st.integers(1, 36), st.sampled_from([0, 1000]))
def test_vocabulary_predict_returns_nearest_word(word_count, feature_count, offset):
    sample = DESCRIPTORS[:307, :feature_count] + np.float32(offset)
    vocabulary = bow.Vocabulary(word_count).fit(sample)
    distances = cdist(sample, vocabulary.cluster_centers_)
    assert_allclose(distances[np.arange(307), vocabulary.predict(sample)], distances.min(axis=1), atol=1e-3)


def test_vocabulary_inertia_is_within_two_percent_of_scikit_learn():
    expected = KMeans(50, random_state=0).fit(DESCRIPTORS).inertia_
    assert bow.Vocabulary(50).fit(DESCRIPTORS).inertia_ < 1.02 * expected


@pytest.mark.parametrize("encoder", [bow.WordHistogram(20, max_samples=9000), bow.FisherVector(8, max_samples=9000)])
def test_encoder_output_depends_on_seed_but_not_on_threads_or_pickling(encoder):
    descriptor_sets = np.split(DESCRIPTORS, 10)
    expected = clone(encoder).fit_transform(descriptor_sets)
    assert_array_equal(clone(encoder).set_params(n_jobs=2).fit_transform(descriptor_sets), expected)
    assert (clone(encoder).set_params(random_state=1).fit_transform(descriptor_sets) != expected).any()

    unpickled = pickle.loads(pickle.dumps(clone(encoder).fit(descriptor_sets)))
    actual = unpickled.transform([descriptor_sets[3], None, DESCRIPTORS[:0]])
    zeros = np.zeros_like(expected[3])
    assert_array_equal(actual, [expected[3], zeros, zeros])


@pytest.mark.parametrize(("gaussian_count", "component_count"), [(5, 7), (70, 32)])
def test_fisher_vector_and_contributions_match_reference_formulas(gaussian_count, component_count):
    encoder = bow.FisherVector(gaussian_count, n_components=component_count, softness=2).fit(DESCRIPTORS)
    codebook = encoder.codebook_
    descriptors = DESCRIPTORS[:333]

    projected = (descriptors - codebook.pca_mean) @ codebook.pca_axes
    deviations = np.sqrt(codebook.variances)
    log_likelihoods = np.log(codebook.priors) + norm.logpdf(projected[:, None], codebook.means, deviations).sum(axis=2)
    relative_likelihoods = np.exp((log_likelihoods - log_likelihoods.max(axis=1, keepdims=True)) / 2)
    posteriors = np.maximum(relative_likelihoods - codebook.sparsity_threshold, 0)
    posteriors /= posteriors.sum(axis=1, keepdims=True)
    standardised = (projected[:, None] - codebook.means) / deviations
    terms = np.concatenate([standardised, (standardised**2 - 1) / 2**0.5], axis=2) * posteriors[..., None]
    energy = (terms.sum(axis=0) ** 2).sum(axis=1) + codebook.damping**2 * 2 * component_count
    scales = (gaussian_count * energy) ** -0.5
    terms = (terms * scales[:, None]).reshape(len(descriptors), -1)

    assert_allclose(encoder.transform([descriptors])[0], terms.sum(axis=0), atol=5e-4)
    weights = np.random.default_rng(0).normal(size=terms.shape[1]).astype(np.float32)
    assert_allclose(codebook.compute_contributions(descriptors, weights), terms @ weights, atol=1e-3)


def test_fitted_mixture_is_near_a_fixed_point_of_scikit_learn_em():
    codebook = bow.FisherVector(8, n_components=10).fit(DESCRIPTORS).codebook_
    projected = (DESCRIPTORS - codebook.pca_mean) @ codebook.pca_axes
    component_densities = norm.pdf(projected[:, None], codebook.means, np.sqrt(codebook.variances)).prod(axis=2)
    log_likelihood = np.log(component_densities @ codebook.priors).mean()
    reference = GaussianMixture(
        8,
        covariance_type="diag",
        tol=0.01,
        weights_init=codebook.priors,
        means_init=codebook.means,
        precisions_init=1 / codebook.variances,
    )
    assert log_likelihood == pytest.approx(reference.fit(projected).score(projected), abs=0.05)


@pytest.mark.parametrize(("encoder", "kernel"), [(bow.WordHistogram(30), "chi2"), (bow.FisherVector(4), "linear")])
def test_grid_search_over_image_pipeline_predicts_held_out_labels(encoder, kernel):
    images = [make_scene(seed, seed % 2) for seed in range(40)]
    labels = np.arange(40) % 2
    pipeline = make_pipeline(bow.Descriptors("dense_sipf"), encoder, bow.SVM(kernel))
    search = GridSearchCV(pipeline, {"svm__C": [0.5, 2]}, cv=2, scoring="average_precision")
    search.fit(images[:24], labels[:24])
    assert_array_equal(search.predict(images[24:]), labels[24:])


@pytest.mark.parametrize(
    ("invalid_call", "expected_message"),
    [
        (lambda: bow.Vocabulary(500).fit(DESCRIPTORS[:10]), "500 words require"),
        (lambda: bow.Vocabulary(2).fit([None, DESCRIPTORS[:0]]), "no descriptors"),
        (lambda: bow.Vocabulary(2).fit(DESCRIPTORS * np.nan), "NaN"),
        (lambda: bow.FisherVector(2).fit(DESCRIPTORS).transform([DESCRIPTORS[:, :9]]), r"\(n, 36\)"),
        (lambda: bow.WordHistogram().transform([DESCRIPTORS]), "not fitted"),
    ],
)
def test_encoder_with_invalid_input_raises_value_error(invalid_call, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        invalid_call()
