"""Computations whose results must be equal on the CPU and the GPU.

Each case takes `to_device`, which moves an array to the device under test, and the estimators from `fit_estimators`.
It returns a sequence of arrays.
"""

import itertools

import numpy as np
from helpers import CHINA, FLOWER, GREY, make_scene

import sipcv
from sipcv import bow, features, sip

RNG = np.random.default_rng(0)
KERNEL = RNG.integers(-9, 9, (3, 5))
DESCRIPTORS = RNG.dirichlet(np.ones(12), 600).astype(np.float32)
SVM_KERNELS = ("linear", "chi2", "rbf")


def make_crops():
    return [np.tile(GREY, (2, 2))[180:, 150:][:620, :750], GREY[:9, :9], GREY[250:, 260:][:710, :500]]


def fit_estimators():
    """Fit encoders and SVMs on the CPU, and return them by name."""
    samples = DESCRIPTORS[:40]
    labels = samples[:, 0] > 0.08
    estimators = {kernel: bow.SVM(kernel, cv=0).fit(samples, labels) for kernel in SVM_KERNELS}
    estimators["words"] = bow.WordHistogram(20).fit(DESCRIPTORS)
    estimators["fisher"] = bow.FisherVector(5, n_components=7).fit(DESCRIPTORS)
    return estimators


def run_sip_operations(to_device, _):
    images = np.tile(CHINA, (2, 2, 2, 1))[:, :110, :310]
    tiles = sip.to_tiles(to_device(images), layer=2, batch=True)
    vector = sip.to_spiral(to_device(images[0, ..., 0] / np.float32(255)))
    filtered_tiles = sip.correlate(tiles, KERNEL, shape=images.shape, batch=True, tiled=True)
    return [
        tiles,
        vector,
        sip.from_tiles(filtered_tiles, images.shape, batch=True),
        sip.from_spiral(vector),
        sip.single_pass(vector, KERNEL, 7),
        sip.pyramid(vector)[1],
        sip.neighbourhood(vector, 9),
    ]


def extract_surf_features(to_device, _):
    images = list(map(to_device, make_crops()))
    mask = np.zeros(images[0].shape)
    mask[:, 35:] = 1
    results = [
        *features.extract_all(features.sipf, images),
        *features.extract_all(features.surf, images, upright=True),
        *features.extract_all(features.surf, images, extended=True),
        features.surf(images[0], mask=mask),
        features.sipf(images[0], keypoints=[(30, 30, 20), (-5, 3, 9), (1, 60, 33), (25, 31, 5)]),
    ]
    return list(itertools.chain.from_iterable(results))


def extract_dense_features(to_device, _):
    rgb = to_device(np.tile(CHINA, (2, 2, 1))[200:, 150:][:400, :500] / 255)
    results = features.extract_all(features.dense_sipf, list(map(to_device, make_crops())), cell=7, diagonals=True)
    histograms = features.patch_histograms(rgb, [(5, 5), (30, 20), (-99, 0)], 20, mask=np.eye(*rgb.shape[:2]) == 0)
    return [
        *itertools.chain.from_iterable(results),
        *features.local_colour(rgb, 5),
        histograms,
        *features.colour_sipf(rgb),
    ]


def apply_estimators(to_device, estimators):
    descriptor_sets = [to_device(rows) for rows in np.split(DESCRIPTORS[:200], [70, 70, 150])]
    return [
        estimators["words"].transform(descriptor_sets),
        estimators["fisher"].transform(descriptor_sets),
        estimators["words"].predict(descriptor_sets[0]),
        *(estimators[kernel].decision_function(descriptor_sets[0][:5]) for kernel in SVM_KERNELS),
    ]


def match_descriptors(to_device, _):
    queries = to_device(DESCRIPTORS[:200])
    targets = to_device(DESCRIPTORS[200:])
    return [to_device(features.match(queries, targets, 0.9, cross_check=cross_check)) for cross_check in (False, True)]


def score_photos(to_device, _):
    device = "cpu" if to_device is np.asarray else "cuda"
    photos = [CHINA, np.zeros((50, 50)), FLOWER[:, :300], *(make_scene(seed, seed % 2) for seed in range(99))]
    rows = sipcv.score(photos, device=device)
    assert [row["status"] for row in rows[:3]] == ["ok", "blank", "ok"]
    return [to_device(np.array([[row["flood"] or 0, row["person"] or 0] for row in rows]))]


def fit_vocabulary(to_device, _):
    """k-means++ and Lloyd's iterations must converge to the same centres."""
    return [to_device(bow.Vocabulary(6).fit(to_device(DESCRIPTORS)).cluster_centers_)]


CASES = {
    "sip": run_sip_operations,
    "surf": extract_surf_features,
    "dense": extract_dense_features,
    "estimators": apply_estimators,
    "matching": match_descriptors,
    "default_model": score_photos,
    "vocabulary": fit_vocabulary,
}


def assert_results_close(actual_arrays, expected_arrays):
    """Compare a case's results. Rounding may change a small fraction of the keypoints and of their descriptors."""
    assert len(actual_arrays) == len(expected_arrays)
    for index, (actual, expected) in enumerate(zip(actual_arrays, expected_arrays, strict=True)):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), index
        follows_keypoints = index > 0 and actual_arrays[index - 1].dtype.names
        if actual.dtype.names:
            is_close = [np.isclose(actual[name], expected[name], rtol=1e-4, atol=0.01) for name in actual.dtype.names]
            assert np.all(is_close, axis=0).sum() >= 0.999 * len(actual), index
        elif follows_keypoints and actual.shape[1] > 6:
            is_similar = (actual * expected).sum(axis=1) >= 0.9999 * (expected**2).sum(axis=1)
            assert is_similar.sum() >= 0.99 * len(actual), index
        else:
            np.testing.assert_allclose(actual, expected, atol=1e-3, err_msg=str(index))
