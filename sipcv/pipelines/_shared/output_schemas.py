"""The columns of each tabular output. The writer builds its header from a schema, and the output check matches it."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from sipcv.io.tables.columns import METADATA_COLUMNS


class ColumnGroup(NamedTuple):
    """Consecutive columns that vary between runs.

    Attributes
    ----------
    name : str
        The keyword that `OutputSchema.build_columns` takes for the group.
    choices : collection of str, or None
        The permitted column names. None permits any name.
    is_required : bool
        Whether the group has at least one column.
    """

    name: str
    choices: Collection[str] | None = None
    is_required: bool = False


class OutputSchema:
    """The ordered columns of one type of output.

    Parameters
    ----------
    *fields : str or ColumnGroup
        A string is a column that is always present.
    conflict_prefix : str, default=""
        The prefix that the writer prepends to a column name, repeatedly, until the name is unique.
    """

    def __init__(self, *fields: str | ColumnGroup, conflict_prefix: str = "") -> None:
        self.fields = fields
        self.conflict_prefix = conflict_prefix

    def build_columns(self, **groups: Iterable[str]) -> list[str]:
        """Return the header, with the columns of each `ColumnGroup` given by keyword. An omitted group is empty."""
        columns: list[str] = []
        for field in self.fields:
            if isinstance(field, ColumnGroup):
                columns.extend(groups.pop(field.name, ()))
            else:
                columns.append(field)
        if groups:
            raise TypeError(f"the schema has no column group named {next(iter(groups))!r}")
        return columns

    def matches_columns(self, columns: Sequence[str]) -> bool:
        """Return whether ``columns`` is a header of this schema."""
        names = [self._remove_conflict_prefix(column) for column in columns]
        # Group lengths are unknown, so track every index at which the fields so far can end.
        end_indices = {0}
        for field in self.fields:
            if isinstance(field, ColumnGroup):
                end_indices = _match_group(field, names, end_indices)
            else:
                end_indices = {index + 1 for index in end_indices if names[index : index + 1] == [field]}
        return len(names) in end_indices

    def _remove_conflict_prefix(self, column: str) -> str:
        start = 0
        while self.conflict_prefix and column.startswith(self.conflict_prefix, start):
            start += len(self.conflict_prefix)
        return column[start:]


def _match_group(group: ColumnGroup, names: Sequence[str], start_indices: set[int]) -> set[int]:
    """Return every index of ``names`` at which ``group`` can end, if it starts at one of ``start_indices``."""
    end_indices: set[int] = set()
    for index, name in enumerate(names):
        is_reachable = index in start_indices or index in end_indices
        if is_reachable and (group.choices is None or name in group.choices):
            end_indices.add(index + 1)
    return end_indices if group.is_required else end_indices | start_indices


# Photos

INDEX_COLUMNS = ("earlier_copy", "earlier_copy_time", "earlier_copy_id", "index_search")
PROVENANCE_COLUMNS = ("before_since", *INDEX_COLUMNS)

SCORES_SCHEMA = OutputSchema(
    "file",
    "status",
    ColumnGroup("scores", is_required=True),
    "group",
    ColumnGroup("details", ("video_moments", "photo_id", "first_seen", *METADATA_COLUMNS, *PROVENANCE_COLUMNS)),
    "error",
    conflict_prefix="source_",
)
EXPORT_MANIFEST_SCHEMA = OutputSchema(
    "rank", "file", "source", "concept", "score", ColumnGroup("provenance", PROVENANCE_COLUMNS)
)
MATCHES_SCHEMA = OutputSchema(
    "file",
    "match",
    "inlier_count",
    "is_mirrored",
    "file_fraction",
    "match_fraction",
    "file_time",
    "match_time",
    "status",
    "error",
)

# Posts and clips

POST_SCORES_SCHEMA = OutputSchema(
    "row",
    ColumnGroup("identifiers", ("id", "file")),
    "status",
    ColumnGroup("scores", is_required=True),
    ColumnGroup("metadata", METADATA_COLUMNS),
    "text",
    "error",
)
COLLECTED_POSTS_SCHEMA = OutputSchema(
    "file",
    "status",
    "id",
    "time",
    "place",
    "latitude",
    "longitude",
    "title",
    "text",
    "url",
    "error",
    ColumnGroup("extra"),
)
TIMELINE_SCHEMA = OutputSchema(
    "file", "status", "start", "end", "coarse", "coarse_probability", "fine", "fine_probability", "inputs", "error"
)

# Roads

OVERLAY_COLUMNS = ("flooded_metres", "unseen_metres", "flooded_at", "unseen_at")
MODEL_COLUMNS = ("blocked_probability", "worst_x", "worst_y")
WORST_POSITION_COLUMNS = ("worst_lon", "worst_lat")
SOURCE_COLUMNS = ("source", "source_time")

VERDICTS_SCHEMA = OutputSchema(
    ColumnGroup("input_columns"),
    "verdict",
    ColumnGroup("details", OVERLAY_COLUMNS + MODEL_COLUMNS + WORST_POSITION_COLUMNS, is_required=True),
    "reason",
    ColumnGroup("provenance", SOURCE_COLUMNS),
    conflict_prefix="sipcv_",
)
ACCESS_SCHEMA = OutputSchema(
    ColumnGroup("input_columns"),
    "access",
    "metres_before",
    "metres_now",
    "metres_to_road",
    ColumnGroup("details", ("reason",)),
    conflict_prefix="sipcv_",
)
CUTS_SCHEMA = OutputSchema("road", "name", "flooded_metres")
REOPEN_POPULATION_COLUMN = "population_reconnected"
REOPEN_SCHEMA = OutputSchema(
    "rank", *CUTS_SCHEMA.fields, "places_reconnected", ColumnGroup("population", (REOPEN_POPULATION_COLUMN,))
)
FLOOD_MAPS_SCHEMA = OutputSchema("map", "part", "data")
ROUTE_SCHEMA = OutputSchema("access", "metres")
REPORTS_SCHEMA = OutputSchema("source", "status", "time", "road", "outcome", "conflict")
