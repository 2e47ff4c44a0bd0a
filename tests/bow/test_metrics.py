import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, f1_score, roc_curve

from sipcv.bow import metrics

# Labels and scores, with ties and with both classes.
RANKINGS = st.lists(st.tuples(st.booleans(), st.integers(0, 9)), max_size=40).map(
    lambda pairs: np.array([(True, 5), (False, 4), *pairs]).T
)


@given(RANKINGS)
def test_metrics_with_tied_scores_match_scikit_learn(ranking):
    labels, scores = ranking
    assert metrics.average_precision(labels, scores) == pytest.approx(average_precision_score(labels, scores))
    assert metrics.f1(labels, scores > 4) == pytest.approx(f1_score(labels, scores > 4))
    false_positive_rates, recalls, _ = roc_curve(labels, scores, drop_intermediate=False)
    assert metrics.false_alarm_rate(labels, scores) == pytest.approx(false_positive_rates[recalls >= 0.8][0])


@given(RANKINGS)
def test_find_best_threshold_maximises_f1(ranking):
    labels, scores = ranking
    expected = max(f1_score(labels, scores >= threshold) for threshold in set(scores))
    assert metrics.f1(labels, scores >= metrics.find_best_threshold(labels, scores)) == pytest.approx(expected)


@given(st.lists(st.booleans(), min_size=1, max_size=30), st.integers(1, 40))
def test_average_precision_at_k_equals_mean_precision_at_positives(labels, k):
    precisions = [np.mean(labels[: rank + 1]) for rank, is_positive in enumerate(labels[:k]) if is_positive]
    scores = -np.arange(len(labels))
    assert metrics.average_precision_at_k(labels, scores, k) == pytest.approx(np.mean(precisions or [0]))


def test_bootstrap_interval_contains_estimate_and_ignores_grouped_duplicates():
    rng = np.random.default_rng(0)
    labels = rng.random(200) < 0.3
    scores = labels + rng.normal(size=200)
    lower, upper = metrics.compute_bootstrap_interval(labels, scores)
    assert lower < metrics.average_precision(labels, scores) < upper < lower + 0.3
    groups = np.repeat(np.arange(200), 9)
    assert metrics.compute_bootstrap_interval(labels[groups], scores[groups], groups) == pytest.approx((lower, upper))


@pytest.mark.parametrize(
    ("labels", "scores", "expected_message"),
    [([1, 2], [0, 1], "labels must"), ([1, 0], [np.nan, 1], "NaN"), ([1], [], "same length")],
)
def test_average_precision_with_invalid_input_raises_value_error(labels, scores, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        metrics.average_precision(labels, scores)
