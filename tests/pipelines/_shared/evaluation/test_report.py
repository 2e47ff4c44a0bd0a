import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

from sipcv.pipelines._shared.evaluation.report import BinaryPredictions, compute_ranking_metrics


def test_decision_metrics_with_prevalence_match_scikit_learn():
    labels, decisions = np.random.default_rng(0).random((2, 50)) < 0.4
    predictions = BinaryPredictions(
        "flood", labels, 1.0 * decisions, decisions, groups=np.arange(50), events=np.full(50, ""), prevalence=0.1
    )

    metrics = compute_ranking_metrics(predictions)["overall"]

    weights = np.where(labels, 0.1 / labels.sum(), 0.9 / (~labels).sum())
    expected = precision_recall_fscore_support(labels, decisions, average="binary", sample_weight=weights)[:3]
    assert [metrics[name] for name in ("precision", "recall", "f1")] == pytest.approx(expected)
