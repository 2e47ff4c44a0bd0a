"""The origin of a piece of evidence, as it is reported with a result."""

import json
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any


@dataclass(frozen=True)
class DataSource:
    """`name` is a file name without its directory, `product` the recognised product, and `time` its UTC acquisition."""

    name: str
    product: str = ""
    time: datetime | None = None


@dataclass(frozen=True)
class AccessParameters:
    """The arguments of `passability.access`. `base` is (longitude, latitude); `verdict_digest` identifies its input."""

    base: tuple[float, float]
    on_foot: bool
    verdict_digest: str


@dataclass(frozen=True)
class Provenance:
    """The sources of a result, and whether its roads are from OpenStreetMap, whose licence requires a credit."""

    sources: tuple[DataSource, ...] = ()
    uses_osm: bool = False
    access: AccessParameters | None = None
    unlocated_reports: tuple[str, ...] = ()  # The table rows of the field reports that have no position or road.

    @property
    def base(self) -> tuple[float, float] | None:
        return self.access.base if self.access else None

    def to_json(self) -> str:
        sources = [
            {"name": source.name, "product": source.product, "time": source.time and source.time.isoformat()}
            for source in self.sources
        ]
        access = {"access": asdict(self.access)} if self.access else {}
        reports = {"unlocated_reports": self.unlocated_reports} if self.unlocated_reports else {}
        return json.dumps({"sources": sources, "uses_osm": self.uses_osm} | access | reports)

    @classmethod
    def from_json(cls, text: str) -> "Provenance":
        """Invert `to_json`. Any other text results in an empty record."""
        try:
            record = json.loads(text)
            sources = [
                DataSource(str(item["name"]), str(item["product"]), parse_time(item["time"]))
                for item in record["sources"]
            ]
            uses_osm = bool(record["uses_osm"])
            unlocated_reports = tuple(map(str, record.get("unlocated_reports", ())))
            return cls(tuple(sources), uses_osm, _parse_access_parameters(record), unlocated_reports)
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            return cls()


def _parse_access_parameters(record: dict[str, Any]) -> AccessParameters | None:
    if "access" not in record:
        return None
    fields = record["access"]
    longitude, latitude = map(float, fields["base"])
    if not (abs(longitude) <= 360 and abs(latitude) <= 90):
        raise ValueError(f"`base` must be a longitude and a latitude, got {longitude}, {latitude}")
    return AccessParameters((longitude, latitude), bool(fields["on_foot"]), str(fields["verdict_digest"]))


def parse_time(text: str | None) -> datetime | None:
    """Parse an ISO 8601 time, which is converted to UTC if it has a zone. Return None for any other text."""
    try:
        time = datetime.fromisoformat(text or "")
        return time.astimezone(UTC) if time.tzinfo else time
    except (ValueError, OverflowError):
        return None


def format_time(time: datetime) -> str:
    """Return ISO 8601 text: in UTC if ``time`` has a zone, and otherwise as it is, with midnight as a date alone."""
    if time.tzinfo:
        return time.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
    return time.isoformat(timespec="seconds").removesuffix("T00:00:00")


def describe_source(source: DataSource, include_time: bool = True) -> str:
    """Return the name, followed by the product and the time in parentheses where they are known."""
    time_text = format_time(source.time) if source.time and include_time else ""
    details = ", ".join(filter(None, (source.product, time_text)))
    return f"{source.name} ({details})" if details else source.name
