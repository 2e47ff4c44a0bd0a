"""Validation of output paths. An output replaces only an empty file, or an unchanged output of the same type."""

import csv
import json
import os
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from sipcv._types import FilePath
from sipcv.errors import OptionError
from sipcv.io.files.atomic import remove_stale_partial_files
from sipcv.io.files.outputs import OutputState, read_output_status, register_output
from sipcv.io.plots import PLOT_SUFFIXES, format_plot_marker
from sipcv.io.raster.water_map import WATER_MAP_MARKER
from sipcv.io.storage.model_file import read_pipeline_name
from sipcv.io.tables.columns import METADATA_COLUMNS
from sipcv.io.tables.writers import EMPTY_GEOJSON, WRITERS
from sipcv.io.vector.layer import get_layer_path
from sipcv.io.vector.readers import read_output_marker
from sipcv.pipelines._shared import output_schemas as schemas
from sipcv.pipelines._shared.output_schemas import OutputSchema

_MAX_SEARCH_BYTES = 200_000_000  # Of a plot, a water map or a JSON file.
_MAX_HEADER_BYTES = 1 << 22
_SCORE_PATTERN = re.compile(r"(?:\d\.\d+|\d(?:\.\d+)?e-\d+)?")  # A float's repr. Manual labels are 0 and 1.
_XMI_MARKER = b'xmlns:sipcv="urn:sipcv:results"'
_REVIEW_PAGE_MARKER = "· sipcv review</title>".encode()
_MATCHES_PAGE_MARKER = "· sipcv matches</title>".encode()


class OutputType(NamedTuple):
    """A type of output file.

    Attributes
    ----------
    description : str
        The name of the type in messages. It is stored with each digest, so it must not change.
    suffixes : collection of str
        The permitted file suffixes, in lower case.
    matches_file : callable
        Returns whether a file without a recorded type has this type's layout. It may raise for a malformed file.
    geopackage_key : str
        The value that identifies the type in a GeoPackage's metadata. It is stored, so it must not change.
    edit_hint : str
        The end of the message that rejects an edited file.
    """

    description: str
    suffixes: Collection[str]
    matches_file: Callable[[Path], bool]
    geopackage_key: str = ""
    edit_hint: str = ""


def validate_output_path(
    output: FilePath | None, output_type: OutputType, overwrite: bool, inputs: Iterable[object] = ()
) -> Path | None:
    """Reject an output that is not writable or would destroy another file, and create its parent directory.

    Call it once per run, before any slow work; `open_output` checks again at each write.
    Items of ``inputs`` that are not paths are ignored.
    """
    if output is None:
        return None
    path = Path(output)
    if path.suffix.lower() not in output_type.suffixes:
        raise OptionError(f"{path}: the output's name must end in {' or '.join(output_type.suffixes)}")
    overwrite_digest = _check_replaceable(path, output_type, overwrite, inputs) if path.exists() else None
    path.parent.mkdir(parents=True, exist_ok=True)
    if not all(os.access(target, os.W_OK) for target in (path, path.resolve().parent) if target.exists()):
        raise ValueError(f"{path} cannot be written: permission denied")
    register_output(path, output_type.description, overwrite_digest)
    remove_stale_partial_files(path.resolve().parent)
    return path


def validate_layer_paths(
    output: Path | None, layer_names: Iterable[str], overwrite: bool, inputs: Collection[object]
) -> None:
    """Validate the sibling files to which a GeoJSON ``output`` writes its additional layers."""
    if output and output.suffix.lower() == ".geojson":
        for name in layer_names:
            validate_output_path(get_layer_path(output, name), EXTRA_LAYER_OUTPUT, overwrite, inputs)


def is_output_of_type(path: Path, output_type: OutputType) -> bool:
    try:
        return output_type.matches_file(path)
    except (ValueError, LookupError, TypeError, StopIteration, RecursionError, csv.Error):
        return False


def make_model_output_type(pipeline_name: str) -> OutputType:
    return OutputType(f"a model for {pipeline_name}", [".npz"], lambda path: read_pipeline_name(path) == pipeline_name)


def make_plot_output_type(subject: str) -> OutputType:
    return _make_marker_output_type(f"a plot of {subject}", PLOT_SUFFIXES, format_plot_marker(subject).encode())


def _check_replaceable(path: Path, output_type: OutputType, overwrite: bool, inputs: Iterable[object]) -> str | None:
    """Raise unless ``path`` may be replaced. With ``overwrite``, return the digest of the content to discard."""
    if not path.is_file():
        raise OptionError(f"{path} exists and is not a file")
    input_paths = (source for source in inputs if isinstance(source, str | os.PathLike))
    if any(os.path.exists(input_path) and path.samefile(input_path) for input_path in input_paths):
        raise OptionError(f"{path} is also an input; choose another name for the output")
    status = read_output_status(path)
    if overwrite or status.state is OutputState.EMPTY:
        return status.digest
    if status.state is OutputState.CHANGED:
        raise OptionError(
            f"{path} has changed since sipcv wrote it; choose another name, or pass `overwrite` to discard the changes"
            f"{output_type.edit_hint}"
        )
    is_same_type = status.type_name == output_type.description
    if not (is_same_type or (not status.type_name and is_output_of_type(path, output_type))):
        raise OptionError(
            f"{path} exists, and is not {output_type.description} as sipcv writes it; "
            "choose another name, or pass `overwrite`"
        )
    return None


def _make_marker_output_type(
    description: str, suffixes: Collection[str], marker: bytes, max_bytes: int = _MAX_SEARCH_BYTES
) -> OutputType:
    """Identify a file by a ``marker`` within its first ``max_bytes``."""
    return OutputType(description, suffixes, lambda path: marker in _read_prefix(path, max_bytes))


def _make_json_output_type(description: str, *key_sets: set[str]) -> OutputType:
    """Identify a JSON object, or the first one in a list, by the presence of all keys of one of ``key_sets``."""

    def matches_file(path: Path) -> bool:
        root = json.loads(_read_prefix(path, _MAX_SEARCH_BYTES))
        keys = set(root[0] if isinstance(root, list) else root)
        return any(key_set <= keys for key_set in key_sets)

    return OutputType(description, [".json"], matches_file)


def _make_table_output_type(description: str, suffixes: Collection[str], schema: OutputSchema) -> OutputType:
    """Identify a table by its columns, so that one to which a user added a column is not replaced."""
    return OutputType(description, suffixes, lambda path: schema.matches_columns(_read_columns(path)))


def _make_vector_output_type(
    description: str, *table_schemas: OutputSchema, geopackage_key: str = "", layer_names: Collection[str] = ()
) -> OutputType:
    """Identify a GeoPackage by its key and layers, so that one to which a user added a layer is not replaced."""

    def matches_file(path: Path) -> bool:
        if path.suffix.lower() == ".gpkg":
            stored_key, stored_layers = read_output_marker(path)
            return stored_key == geopackage_key and set(stored_layers) <= set(layer_names)
        if _is_empty_geojson(path):
            return True
        columns = _read_columns(path)
        return any(schema.matches_columns(columns) for schema in table_schemas)

    return OutputType(description, (".gpkg", ".geojson", ".csv", ".jsonl"), matches_file, geopackage_key)


def _is_scores_file(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix == ".xmi":
        return _XMI_MARKER in _read_prefix(path)
    if _is_empty_geojson(path):
        return True
    columns = _read_columns(path)
    if not schemas.SCORES_SCHEMA.matches_columns(columns):
        return False
    return suffix != ".csv" or _has_unedited_scores(path, columns)


def _has_unedited_scores(path: Path, columns: list[str]) -> bool:
    """Return False if a user has typed labels over the scores of a CSV file."""
    indices = range(columns.index("status") + 1, columns.index("group"))
    score_indices = [index for index in indices if columns[index] not in ("seconds", "model")]
    with path.open(encoding="utf-8-sig", newline="") as stream:
        rows = csv.reader(stream)
        next(rows)
        return all(_SCORE_PATTERN.fullmatch(row[index]) for row in rows for index in score_indices)


def _is_post_scores_file(path: Path) -> bool:
    """The model determines the score columns: its target, and then ``<target>_<class>`` for each class."""
    columns = _read_columns(path)
    if not schemas.POST_SCORES_SCHEMA.matches_columns(columns):
        return False
    target, *other_columns = columns[columns.index("status") + 1 : -1]
    return all(column.startswith(f"{target}_") or column in METADATA_COLUMNS for column in other_columns)


def _is_empty_geojson(path: Path) -> bool:
    return _read_prefix(path, 100) == EMPTY_GEOJSON.encode()


def _read_columns(path: Path) -> list[str]:
    """Return the column names of a CSV, JSON Lines or GeoJSON file, in the layout that sipcv writes."""
    lines = _read_prefix(path).decode("utf-8-sig", "replace").split("\n")
    if path.suffix.lower() == ".csv":
        return next(csv.reader(lines))
    if path.suffix.lower() == ".jsonl":
        return list(json.loads(lines[0]))
    if not EMPTY_GEOJSON.startswith(lines[0]):
        return []
    first_feature = json.loads(lines[1].rstrip(","))
    return list(first_feature["properties"])


def _read_prefix(path: Path, max_bytes: int = _MAX_HEADER_BYTES) -> bytes:
    with path.open("rb") as stream:
        return stream.read(min(max_bytes, path.stat().st_size))


SCORES_OUTPUT = OutputType("a table of scores", WRITERS, _is_scores_file)
EXPORT_MANIFEST_OUTPUT = _make_table_output_type("a list of copies", [".csv"], schemas.EXPORT_MANIFEST_SCHEMA)
REVIEW_PAGE_OUTPUT = _make_marker_output_type("a review page", (".html", ".htm"), _REVIEW_PAGE_MARKER, max_bytes=4096)
MATCHES_OUTPUT = _make_table_output_type("a table of matches", (".csv", ".jsonl"), schemas.MATCHES_SCHEMA)
MATCHES_PAGE_OUTPUT = _make_marker_output_type("a page of matches", (".html", ".htm"), _MATCHES_PAGE_MARKER, 4096)
POST_SCORES_OUTPUT = OutputType("a table of post scores", (".csv", ".jsonl"), _is_post_scores_file)
COLLECTED_POSTS_OUTPUT = _make_table_output_type("a list of collected posts", [".csv"], schemas.COLLECTED_POSTS_SCHEMA)
TIMELINE_OUTPUT = _make_table_output_type("a timeline", (".csv", ".jsonl"), schemas.TIMELINE_SCHEMA)
METRICS_OUTPUT = _make_json_output_type("a file of metrics", {"concept", "overall"}, {"clips", "coarse", "fine"})
BENCHMARKS_OUTPUT = _make_json_output_type("a file of benchmarks", {"machine", "suites"})
WATER_MAP_OUTPUT = _make_marker_output_type("a water map", (".tif", ".tiff"), WATER_MAP_MARKER.encode())
VERDICTS_OUTPUT = _make_vector_output_type(
    "a table of verdicts",
    schemas.VERDICTS_SCHEMA,
    geopackage_key="a table of verdicts",
    layer_names=("roads", "cuts", "places", "reports", "conflicts", "flood_maps"),
)._replace(edit_hint=". To keep a verdict across runs, save it as a field report and pass `reports`")
ACCESS_OUTPUT = _make_vector_output_type(
    "a table of access",
    schemas.ACCESS_SCHEMA,
    geopackage_key="a table of access",
    layer_names=("places", "route", "reopen"),
)
REPORTS_OUTPUT = _make_vector_output_type("a table of field reports", schemas.REPORTS_SCHEMA)
EXTRA_LAYER_OUTPUT = _make_vector_output_type(
    "a layer of cuts, routes or flood maps",
    schemas.CUTS_SCHEMA,
    schemas.REOPEN_SCHEMA,
    schemas.ROUTE_SCHEMA,
    schemas.FLOOD_MAPS_SCHEMA,
)
