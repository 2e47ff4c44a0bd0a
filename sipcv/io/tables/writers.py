"""Writers for result tables, selected by the output's suffix. Each escapes untrusted text for its format."""

import csv
import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

from sipcv.io.files.outputs import open_output
from sipcv.io.files.text import escape_formula, escape_unprintable
from sipcv.io.tables.columns import normalise_column_name

Row = dict[str, Any]
EMPTY_GEOJSON = '{"type": "FeatureCollection", "features": [\n]}\n'

# The row keys of a feature's geometry, as GeoJSON text, and of its ID. The null byte prevents a clash with a column.
GEOMETRY = "\0geometry"
FEATURE_ID = "\0id"

_NON_SCORE_COLUMNS = ("latitude", "longitude", "seconds")


class VerbatimNumber(float):
    """A number from an input file, which is written to CSV as its original ``text``."""

    __slots__ = ("text",)
    text: str


class Rows(list[Row]):
    """A list of result rows, each a dict by column name.

    Parameters
    ----------
    rows : iterable of dict
        The rows. A column that a row lacks is added to it as None.
    columns : iterable of str
        The column names, in output order.
    resumed : int, default=0
        The number of files or posts whose results came from an earlier run.

    Attributes
    ----------
    columns : list of str
        The column names, in output order.
    resumed : int
        The number of files or posts whose results came from an earlier run.
    """

    def __init__(self, rows: Iterable[Row], columns: Iterable[str], resumed: int = 0) -> None:
        super().__init__(rows)
        self.columns = list(columns)
        self.resumed = resumed
        column_set = set(self.columns)
        for row in self:
            if not column_set <= row.keys():
                row.update(dict.fromkeys(column for column in self.columns if column not in row))

    def write(self, path: Path | None) -> None:
        """Write the rows to a file atomically, or to standard output.

        Parameters
        ----------
        path : Path or None
            The output file, whose suffix selects the format: ``.csv``, ``.jsonl``, ``.geojson`` or ``.xmi``.
            None writes CSV to standard output.

        Raises
        ------
        OSError
            If the file cannot be written, or is locked or was edited. The message then names the file with the rows.
        """
        if path is None:
            _write_csv(sys.stdout, self.columns, self)
            sys.stdout.flush()
            return
        suffix = path.suffix.lower()
        with open_output(path, text=True) as stream:
            if suffix == ".csv":
                stream.write("\ufeff")  # Without a byte-order mark, Excel decodes the file with the local code page.
            WRITERS[suffix](stream, self.columns, self)


def make_unique_names(names: Iterable[str], existing_names: Iterable[str], prefix: str) -> dict[str, str]:
    """Map each of ``names`` to itself, with ``prefix`` prepended until it matches none of ``existing_names``."""
    normalised_names = set(map(normalise_column_name, existing_names))
    unique_names = {}
    for name in names:
        unique_name = name
        while normalise_column_name(unique_name) in normalised_names:
            unique_name = prefix + unique_name
        unique_names[name] = unique_name
    return unique_names


def write_json(path: Path, value: object) -> None:
    """Write ``value`` atomically, with null in place of NaN and the infinities, which JSON cannot represent."""
    with open_output(path, text=True) as stream:
        finite_value = json.loads(json.dumps(value), parse_constant=lambda _: None)
        print(json.dumps(finite_value, indent=2), file=stream)


def _write_csv(stream: IO[str], columns: Sequence[str], rows: Iterable[Row]) -> None:
    minimal_writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_MINIMAL)
    quoting_writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_ALL)

    def write_row(cells: list[object], is_path: list[bool]) -> None:
        needs_quotes = False
        for index, cell in enumerate(cells):
            if isinstance(cell, dict | list):
                cell = json.dumps(cell, ensure_ascii=False)
            if isinstance(cell, str):
                cells[index] = escape_formula(cell, is_path[index])
                # In a locale whose list separator is a semicolon, a spreadsheet would split an unquoted cell there.
                needs_quotes = needs_quotes or ";" in cell or "\r" in cell or cell[:1] == " "
            elif isinstance(cell, VerbatimNumber):
                cells[index] = cell.text
        writer = quoting_writer if needs_quotes else minimal_writer
        writer.writerow(cells)

    write_row(list(columns), [False] * len(columns))
    is_path_column = [column == "file" for column in columns]
    for row in rows:
        write_row([row.get(column) for column in columns], is_path_column)


def _write_json_lines(stream: IO[str], columns: Sequence[str], rows: Iterable[Row]) -> None:
    for row in rows:
        stream.write(json.dumps({column: row.get(column) for column in columns}) + "\n")


def write_geojson(
    stream: IO[str], columns: Sequence[str], rows: Iterable[Row], members: Mapping[str, str] | None = None
) -> None:
    """Write one feature per line. Its geometry is the row's `GEOMETRY`, or else its position, or else null.

    ``members`` are added to the feature collection on the last line. Their values are JSON text.
    """
    header, _ = EMPTY_GEOJSON.split("\n", 1)
    stream.write(header)
    for index, row in enumerate(rows):
        geometry = row.get(GEOMETRY)
        if geometry is None and row.get("latitude") is not None:
            geometry = json.dumps({"type": "Point", "coordinates": [row["longitude"], row["latitude"]]})
        id_member = "" if row.get(FEATURE_ID) is None else f'"id": {json.dumps(row[FEATURE_ID])}, '
        properties = json.dumps({column: row.get(column) for column in columns})
        stream.write(",\n" if index else "\n")
        stream.write(f'{{"type": "Feature", {id_member}"geometry": {geometry or "null"}, "properties": {properties}}}')
    footer = "".join(f', "{name}": {value}' for name, value in (members or {}).items())
    stream.write(f"\n]{footer}}}\n")


def _write_xmi(stream: IO[str], columns: Sequence[str], rows: Iterable[Row]) -> None:
    """Write one element per image, in rank order. Scores are child elements, as concept names are user-defined."""
    stream.write('<?xml version="1.0" encoding="UTF-8"?>\n')
    stream.write('<xmi:XMI xmi:version="2.0" xmlns:xmi="http://www.omg.org/XMI" xmlns:sipcv="urn:sipcv:results">\n')
    for rank, row in enumerate(rows, 1):
        element = ElementTree.Element("sipcv:Image", {"xmi:id": f"image{rank}", "rank": str(rank)})
        for column in columns:
            value = row.get(column)
            if isinstance(value, float) and column not in _NON_SCORE_COLUMNS:
                ElementTree.SubElement(element, "score", concept=column, value=str(value))
            elif value is not None:
                element.set(column, escape_unprintable(str(value)))
        stream.write(f"  {ElementTree.tostring(element, encoding='unicode')}\n")
    stream.write("</xmi:XMI>\n")


WRITERS: dict[str, Callable[[IO[str], Sequence[str], Iterable[Row]], None]] = {
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".geojson": write_geojson,
    ".xmi": _write_xmi,
}
