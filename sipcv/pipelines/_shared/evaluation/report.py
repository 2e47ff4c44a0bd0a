"""The evaluation report of every pipeline: metrics, their JSON file and their plot."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv._types import FilePath
from sipcv.bow.metrics import (
    average_precision,
    average_precision_at_k,
    compute_bootstrap_interval,
    compute_precision_recall,
    false_alarm_rate,
)
from sipcv.io.plots import open_figure
from sipcv.io.tables.writers import write_json
from sipcv.pipelines._shared.output_checks import METRICS_OUTPUT, make_plot_output_type, validate_output_path

_MAX_EVENTS = 100
_PLOT_SUBJECT = "figures"  # Part of the marker that identifies a stored plot.

Metrics = dict[str, Any]


class BinaryPredictions(NamedTuple):
    """The labels, scores and decisions of one concept. The bootstrap resamples the rows of a group together.

    ``cutoffs`` are the values of k for AP@k. With ``prevalence``, the negatives are weighted so that the positives
    have that proportion of the total weight.
    """

    name: str
    labels: NDArray[np.bool_]
    scores: NDArray[np.float64]
    decisions: NDArray[np.bool_]
    groups: NDArray[np.intp]
    events: NDArray[np.object_]
    threshold: float | None = None
    method: str = ""
    cutoffs: tuple[int, ...] = ()
    prevalence: float | None = None


class ClassPredictions(NamedTuple):
    """The true and the predicted class of each row, as indices into ``classes``."""

    classes: Sequence[str]
    labels: NDArray[np.intp]
    predictions: NDArray[np.intp]


class EvaluationReport:
    """Writer of the metrics file and the plot. Both paths are validated on construction, before the evaluation."""

    def __init__(
        self, output: FilePath | None, plot: FilePath | None, overwrite: bool, inputs: Collection[object]
    ) -> None:
        self.output = validate_output_path(output, METRICS_OUTPUT, overwrite, inputs)
        self.plot = validate_output_path(plot, make_plot_output_type(_PLOT_SUBJECT), overwrite, inputs)

    def report_rankings(self, concept_predictions: Sequence[BinaryPredictions]) -> list[Metrics]:
        """Compute, write and return the metrics of each concept."""
        metrics = [compute_ranking_metrics(predictions) for predictions in concept_predictions]
        self._write_outputs(metrics, partial(_plot_precision_recall, concept_predictions))
        return metrics

    def report_classification(self, metadata: Metrics, predictions_by_level: dict[str, ClassPredictions]) -> Metrics:
        """Compute, write and return ``metadata`` and the metrics of each level of a class hierarchy."""
        metrics_by_level = {
            level: _compute_class_metrics(predictions) for level, predictions in predictions_by_level.items()
        }
        metrics = metadata | metrics_by_level
        self._write_outputs(metrics, partial(_plot_confusion_matrices, metrics_by_level))
        return metrics

    def _write_outputs(self, metrics: object, write_plot: Callable[[Path], None]) -> None:
        if self.output:
            write_json(self.output, metrics)
        if self.plot:
            write_plot(self.plot)


def compute_ranking_metrics(predictions: BinaryPredictions) -> Metrics:
    """Return the metrics overall and per event. A metric that is undefined for the labels is NaN."""
    events = sorted(set(predictions.events) - {""})
    if not 1 < len(events) <= _MAX_EVENTS:
        events = []
    retrieval_metrics = {
        f"AP@{k}": average_precision_at_k(predictions.labels, predictions.scores, k) for k in predictions.cutoffs
    }
    if retrieval_metrics:
        retrieval_metrics["mean AP"] = float(np.mean(list(retrieval_metrics.values())))
    return {
        "concept": predictions.name,
        "threshold": predictions.threshold,
        "method": predictions.method,
        "prevalence": predictions.prevalence,
        "overall": _compute_subset_metrics(predictions, np.ones(len(predictions.labels), bool)),
        "retrieval": retrieval_metrics,
        "events": {event: _compute_subset_metrics(predictions, predictions.events == event) for event in events},
    }


def _compute_class_metrics(predictions: ClassPredictions) -> Metrics:
    class_count = len(predictions.classes)
    confusion = np.zeros((class_count, class_count), int)
    np.add.at(confusion, (predictions.labels, predictions.predictions), 1)
    metrics_by_class = {}
    for index, name in enumerate(predictions.classes):
        metrics = _compute_decision_metrics(predictions.labels == index, predictions.predictions == index, None)
        metrics_by_class[name] = {
            "count": int(confusion[index].sum()),
            "precision": metrics["precision"],
            "recall": metrics["recall"],
        }
    return {
        "accuracy": float(np.mean(predictions.labels == predictions.predictions)),
        "classes": metrics_by_class,
        "confusion": confusion.tolist(),
    }


def _compute_subset_metrics(predictions: BinaryPredictions, row_mask: NDArray[np.bool_]) -> Metrics:
    labels = predictions.labels[row_mask]
    scores = predictions.scores[row_mask]
    prevalence = predictions.prevalence
    ranking_metrics = dict.fromkeys(("ap", "ap_low", "ap_high", "false_alarms_at_80"), np.nan)
    if _has_both_classes(labels):
        ap_low, ap_high = compute_bootstrap_interval(labels, scores, predictions.groups[row_mask], prevalence)
        ranking_metrics.update(
            ap=average_precision(labels, scores, prevalence),
            ap_low=ap_low,
            ap_high=ap_high,
            false_alarms_at_80=false_alarm_rate(labels, scores),
        )
    return {
        "count": len(labels),
        "positives": int(labels.sum()),
        **ranking_metrics,
        **_compute_decision_metrics(labels, predictions.decisions[row_mask], prevalence),
    }


def _compute_decision_metrics(
    labels: NDArray[np.bool_], decisions: NDArray[np.bool_], prevalence: float | None
) -> dict[str, float]:
    recall = _compute_true_fraction(decisions[labels])
    false_positive_rate = _compute_true_fraction(decisions[~labels])
    if not (prevalence and _has_both_classes(labels)):
        prevalence = _compute_true_fraction(labels)
    # Both are fractions of the total weight.
    true_positives = prevalence * float(np.nan_to_num(recall))
    false_positives = (1 - prevalence) * float(np.nan_to_num(false_positive_rate))
    return {
        "chance": prevalence,
        "precision": true_positives / (true_positives + false_positives) if decisions.any() else np.nan,
        "recall": recall,
        "f1": 2 * true_positives / (prevalence + true_positives + false_positives) if labels.any() else np.nan,
        "false_alarms": false_positive_rate,
        "balanced_accuracy": (recall + 1 - false_positive_rate) / 2,
    }


def _compute_true_fraction(flags: NDArray[np.bool_]) -> float:
    return float(flags.mean()) if len(flags) else np.nan


def _has_both_classes(labels: NDArray[np.bool_]) -> bool:
    return bool(labels.any() and not labels.all())


def _plot_precision_recall(concept_predictions: Sequence[BinaryPredictions], path: Path) -> None:
    with open_figure(path, _PLOT_SUBJECT, (6, 5)) as figure:
        axes = figure.subplots()
        for predictions in concept_predictions:
            labels = predictions.labels
            precision, recall, _, _ = compute_precision_recall(labels, predictions.scores, predictions.prevalence)
            ap = average_precision(labels, predictions.scores, predictions.prevalence)
            legend_label = f"{predictions.name} (AP {ap:.3f})"
            (curve,) = axes.step(np.r_[0, recall], np.r_[precision[0], precision], where="pre", label=legend_label)
            operating_point = _compute_decision_metrics(labels, predictions.decisions, predictions.prevalence)
            axes.axhline(operating_point["chance"], color=curve.get_color(), linestyle=":", linewidth=1)
            axes.plot(operating_point["recall"], operating_point["precision"], "o", color=curve.get_color())
        axes.set(
            xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02), title="Dots: threshold. Dotted: chance."
        )
        axes.legend(loc="lower left")


def _plot_confusion_matrices(metrics_by_level: dict[str, Metrics], path: Path) -> None:
    class_counts = [len(metrics["classes"]) for metrics in metrics_by_level.values()]
    figure_size = (6 + 0.45 * sum(class_counts), 3 + 0.45 * max(class_counts))
    with open_figure(path, _PLOT_SUBJECT, figure_size) as figure:
        subplots = figure.subplots(1, len(class_counts), width_ratios=class_counts)
        for axes, (level, metrics) in zip(subplots, metrics_by_level.items(), strict=True):
            confusion = np.array(metrics["confusion"])
            class_names = list(metrics["classes"])
            normalised = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
            axes.imshow(normalised, cmap="Blues", vmin=0, vmax=1)
            for row, column in np.argwhere(confusion):
                colour = "white" if normalised[row, column] > 0.5 else "black"
                axes.text(column, row, confusion[row, column], ha="center", va="center", color=colour)
            axes.set_xticks(range(len(class_names)), class_names, rotation=45, ha="right")
            axes.set_yticks(range(len(class_names)), class_names)
            axes.set(title=f"{level}: accuracy {metrics['accuracy']:.3f}", xlabel="answer", ylabel="truth")
