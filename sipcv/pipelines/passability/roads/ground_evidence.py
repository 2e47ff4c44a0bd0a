"""The evidence that overrules imagery: field reports, and the tags of roads that no longer exist."""

from collections.abc import Sequence

from sipcv.io.provenance import DataSource
from sipcv.io.vector.layer import Layer
from sipcv.pipelines.passability.roads.evidence import BLOCKED, Observation, Overlay
from sipcv.pipelines.passability.roads.linear_referencing import Roads
from sipcv.pipelines.passability.roads.report_reading import FieldReport

REPORT_LAYER_NAMES = ("reports", "conflicts")


def apply_ground_evidence(
    roads: Roads, overlay: Overlay, reports: Sequence[FieldReport] | None
) -> tuple[Overlay, dict[str, Layer]]:
    """Return the final overlay and, unless ``reports`` is None, the layers `REPORT_LAYER_NAMES`."""
    layers: dict[str, Layer] = {}
    if reports is not None:
        # Imported here because it loads scipy.spatial, which takes longer than a small overlay.
        from sipcv.pipelines.passability.roads.field_reports import apply_reports

        overlay, layers = apply_reports(roads, overlay, reports)
    source = DataSource(roads.routes.table.path.name, "road tags")
    for line_mask, verdict, reason in roads.find_closures():
        rows = line_mask[overlay.intervals.line]
        if verdict != BLOCKED:
            rows &= ~overlay.has_verdict(BLOCKED)
        overlay = overlay.replace_rows(rows, Observation(verdict, source, reason))
    return overlay, layers
