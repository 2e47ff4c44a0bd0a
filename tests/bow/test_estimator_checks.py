"""scikit-learn's estimator checks. Those that pass a 2-D array apply only to estimators that accept one."""

import pytest
from sklearn.base import clone
from sklearn.utils import estimator_checks as checks

from sipcv import Passability, bow

DATA_FREE_CHECKS = [
    checks.check_estimator_repr,
    checks.check_estimator_tags_renamed,
    checks.check_valid_tag_types,
    checks.check_no_attributes_set_in_init,
    checks.check_do_not_raise_errors_in_init_or_set_params,
    checks.check_parameters_default_constructible,
    checks.check_get_params_invariance,
    checks.check_set_params,
    checks.check_mixin_order,
]


@checks.parametrize_with_checks([bow.Vocabulary(2)])
def test_vocabulary_passes_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "estimator", [bow.WordHistogram(), bow.FisherVector(), bow.Descriptors(), Passability()], ids=repr
)
def test_estimator_with_list_input_passes_data_free_checks(estimator):
    for check in DATA_FREE_CHECKS:
        check(type(estimator).__name__, clone(estimator))


@pytest.mark.extras
def test_backbone_features_passes_data_free_checks():
    pytest.importorskip("torch")
    from sipcv.deep import BackboneFeatures

    for check in DATA_FREE_CHECKS:
        check("BackboneFeatures", BackboneFeatures())
