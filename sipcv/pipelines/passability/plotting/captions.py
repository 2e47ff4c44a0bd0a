"""The text around the road map, which makes it self-contained: dates, sources and credits."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

from sipcv import __version__
from sipcv.io.provenance import DataSource, Provenance
from sipcv.io.tables.times import ReportTime
from sipcv.io.vector.layer import Layer
from sipcv.pipelines.passability.plotting.labels import shorten_text
from sipcv.pipelines.passability.roads.verdicts import RoadConditions

OSM_CREDIT = "Roads and places © OpenStreetMap contributors, ODbL (openstreetmap.org/copyright)."
_MAX_LISTED_NAMES = 4
_MAX_NAME_LENGTH = 80


def format_image_summary(provenance: Provenance) -> str:
    """Return the sensors and the period of the images. What is unknown is stated, so that nobody assumes it recent."""
    sources = provenance.sources
    products = list(dict.fromkeys(source.product or "sensor unknown" for source in sources)) or ["sensor unknown"]
    dates = sorted(source.time.date().isoformat() for source in sources if source.time)
    period = f"image date {_format_period(dates)}" if dates else "image date unknown"
    if 0 < len(dates) < len(sources):
        period += f" ({len(sources) - len(dates)} undated)"
    return f"{period.capitalize()} · {_join_names(products)}"


def format_road_counts(conditions: RoadConditions) -> str:
    roads, flooded, unobserved = conditions
    blocked = set(roads.route_indices[flooded.line].tolist())
    unknown = set(roads.route_indices[unobserved.line].tolist()) - blocked
    passable_count = len(roads.routes) - len(blocked) - len(unknown)
    return f"Roads: {len(blocked):,} blocked, {len(unknown):,} unknown, {passable_count:,} passable"


def format_place_counts(statuses: Sequence[str]) -> str:
    return "Places: " + ", ".join(f"{count:,} {status}" for status, count in sorted(Counter(statuses).items()))


def format_credits(provenance: Provenance, reports: Layer | None) -> list[str]:
    """Return the paragraphs below the map."""
    paragraphs = []
    sources = provenance.sources
    if sources:
        paragraphs.append(f"Water: {_join_names(list(map(_describe_source, sources)), '; ')}.")
    if reports:
        tables = list(dict.fromkeys(str(source).rpartition(" row ")[0] for source in reports.columns["source"]))
        dates = sorted(str(time)[:10] for time in reports.columns["time"] if time)
        period = _format_period(dates) if dates else "undated"
        paragraphs.append(f"Field reports: {len(reports):,}, {period}, from {_join_names(tables)}.")
    if provenance.uses_osm:
        paragraphs.append(OSM_CREDIT)
    return [
        *paragraphs,
        f"Drawn by sipcv {__version__} on {datetime.now(UTC):%Y-%m-%d %H:%M} UTC. "
        "Images show neither water depth nor damage, and can miss water: confirm a route on the ground.",
    ]


def _describe_source(source: DataSource) -> str:
    details = [source.product, str(ReportTime(source.time)) if source.time else "undated"]
    return f"{shorten_text(source.name, _MAX_NAME_LENGTH)} ({', '.join(filter(None, details))})"


def _format_period(sorted_dates: Sequence[str]) -> str:
    return " to ".join(dict.fromkeys([sorted_dates[0], sorted_dates[-1]]))


def _join_names(names: Sequence[str], separator: str = ", ") -> str:
    text = separator.join(shorten_text(name, 2 * _MAX_NAME_LENGTH) for name in names[:_MAX_LISTED_NAMES])
    return text if len(names) <= _MAX_LISTED_NAMES else f"{text} and {len(names) - _MAX_LISTED_NAMES:,} more"
