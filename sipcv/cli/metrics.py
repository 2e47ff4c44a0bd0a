"""Terminal output of evaluation reports."""

import math
from typing import Any

from sipcv.cli.tables import format_table

_METRIC_HEADERS = {
    "chance": "chance",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "balanced_accuracy": "balanced",
    "false_alarms": "false alarms",
    "false_alarms_at_80": "at 80% recall",
}


def print_ranking_metrics(reports: list[dict[str, Any]]) -> None:
    """Print one table for each concept's report, with a row for each event."""
    print("\n\n".join(map(_format_ranking_report, reports)))


def print_class_metrics(report: dict[str, Any]) -> None:
    """Print a clip model's cost, and its per-class metrics at the coarse and the fine level."""
    print(
        f"{report['method']}, {' + '.join(report['modalities'])}; {report['ms_per_clip']:.0f} ms a clip; parameters: "
        f"{report['trained_parameters'] / 1e6:.1f} M trained, {report['frozen_parameters'] / 1e6:.1f} M frozen"
    )
    for level in ("coarse", "fine"):
        rows = [[class_name, *metrics.values()] for class_name, metrics in report[level]["classes"].items()]
        print(f"\n{level} accuracy {report[level]['accuracy']:.3f}")
        print(format_table(["", "n", "precision", "recall"], rows))


def _format_ranking_report(report: dict[str, Any]) -> str:
    threshold = "" if report["threshold"] is None else f"threshold {report['threshold']:.3f}"
    weighting = "" if report["prevalence"] is None else f"weighted to {100 * report['prevalence']:g}% yes"
    notes = "; ".join(filter(None, [threshold, weighting, report["method"]]))
    rows = []
    for group_name, metrics in [("overall", report["overall"]), *report["events"].items()]:
        interval = "-" if math.isnan(metrics["ap"]) else f"{metrics['ap_low']:.3f}-{metrics['ap_high']:.3f}"
        other_metrics = [metrics[key] for key in _METRIC_HEADERS]
        rows.append([group_name, metrics["count"], metrics["positives"], metrics["ap"], interval, *other_metrics])
    header = ["", "n", "yes", "AP", "95% interval", *_METRIC_HEADERS.values()]
    retrieval = ", ".join(f"{name} {value:.3f}" for name, value in report["retrieval"].items())
    return f"{report['concept']} ({notes})\n{format_table(header, rows)}\n{retrieval}".rstrip()
