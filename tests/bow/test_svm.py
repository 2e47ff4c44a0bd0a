from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import chi2_kernel
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from sipcv import bow
from sipcv.bow.folds import assign_folds
from sipcv.bow.linear_solver import fit_linear_svm

RNG = np.random.default_rng(0)
X = RNG.random((3000, 21), np.float32)
PROBABILITIES = 1 / (1 + np.exp(-(X - 0.5) @ RNG.normal(0, 1.5, 21)))
Y = RNG.random(3000) < PROBABILITIES
X_TRAIN = X[:300]
Y_TRAIN = Y[:300]
X_TEST = X[300:]
TOTAL_VARIANCE = X_TRAIN.var(axis=0).sum()


def get_expected_failures(svm):
    failures = {"check_sample_weight_equivalence_on_dense_data": "repeated rows change the folds"}
    if svm.kernel == "chi2":
        for name in ("check_class_weight_classifiers", "check_decision_proba_consistency"):
            failures[name] = "the check passes negative values"
    return failures


@parametrize_with_checks(
    [bow.SVM(kernel) for kernel in ("linear", "chi2", "rbf")], expected_failed_checks=get_expected_failures
)
def test_svm_passes_estimator_checks(estimator, check):
    check(estimator)


def test_linear_svm_matches_liblinear():
    reference = LinearSVC(C=2 / TOTAL_VARIANCE, intercept_scaling=100, tol=1e-8).fit(X_TRAIN, Y_TRAIN)
    svm = bow.SVM(C=2, cv=0).fit(X_TRAIN, Y_TRAIN)
    assert_allclose(svm.decision_function(X_TEST), reference.decision_function(X_TEST), atol=0.03)


def test_linear_solver_without_hinge_matches_ridge():
    reference = Ridge(TOTAL_VARIANCE / 2).fit(X_TRAIN, PROBABILITIES[:300])
    svm = fit_linear_svm(X_TRAIN, PROBABILITIES[:300], np.ones(300), hinge=False)
    assert_allclose(svm.decision_function(X_TEST), reference.predict(X_TEST), atol=0.02)


@pytest.mark.parametrize(
    ("kernel", "reference"), [("rbf", SVC(gamma=0.3)), ("chi2", SVC(kernel=partial(chi2_kernel, gamma=0.3)))]
)
def test_kernel_svm_matches_scikit_learn(kernel, reference):
    reference.fit(X_TRAIN, Y_TRAIN)
    svm = bow.SVM(kernel, gamma=0.3, cv=0).fit(X_TRAIN, Y_TRAIN)
    assert_allclose(svm.decision_function(X_TEST), reference.decision_function(X_TEST), atol=0.01)


@pytest.mark.parametrize("kernel", ["linear", "chi2", "rbf"])
def test_svm_is_calibrated_and_gradient_matches_finite_differences(kernel):
    svm = bow.SVM(kernel).fit(X[:1500], Y[:1500])
    assert np.mean(abs(svm.predict_proba(X[1500:])[:, 1] - PROBABILITIES[1500:])) < 0.08
    point = X[0] + 0.02
    steps = np.eye(21, dtype=np.float32) * 0.01
    expected = (svm.decision_function(point + steps) - svm.decision_function(point - steps)) / 0.02
    assert_allclose(svm.estimators_[0].compute_gradient(point), expected, atol=0.05)


def test_assign_folds_preserves_groups_and_balances_classes():
    groups = np.random.default_rng(0).integers(0, 700, 3000)
    folds = assign_folds(Y, groups, 5)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert np.ptp(np.bincount(folds, Y)) <= 5
