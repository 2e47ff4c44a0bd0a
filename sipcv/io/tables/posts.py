"""Readers for posts (tables, JSON Lines and MediaEval's DIRSM files) and for word vectors in GloVe's text format."""

import html
import os
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sipcv._types import FilePath
from sipcv.io.files.file_types import get_file_type_by_name
from sipcv.io.files.system_files import exclude_system_paths
from sipcv.io.files.text import parse_json_values, read_text
from sipcv.io.tables.columns import COLUMN_ALIASES, normalise_column_name
from sipcv.io.tables.table import Table, TableSource, build_table, read_table

TEXT_COLUMNS = ("title", "text", "caption", "description", "tags", "user_tags")
MAX_TEXT_LENGTH = 20_000
"""The number of characters that are read from each text column of a post."""

_DIRSM_COLUMNS = {"image_id": "id", "image_url": "url", "date_taken": "time"}
# A tag, or a character reference that is too long for `html.unescape` to convert.
_MARKUP_PATTERN = re.compile(r"</?[a-zA-Z][^<>]{0,500}>|&#\d{9,};?")


def read_posts(
    source: TableSource, labels: TableSource | None = None, target: str = "flood", photos: FilePath | None = None
) -> Table:
    """Read a table of posts.

    ``labels`` is joined by post ID as a column named ``target``. The directory ``photos`` adds a "file" column, with
    the file whose stem is the post's ID.
    """
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in (".json", ".jsonl", ".ndjson"):
        table = _read_json_posts(Path(source))
    else:
        table = read_table(source, "file", *COLUMN_ALIASES["url"], *TEXT_COLUMNS)
    joined_columns: dict[str, dict[str, str]] = {}
    if labels:
        joined_columns[normalise_column_name(target)] = _read_labels_by_id(labels, table)
    if photos:
        joined_columns["file"] = _list_photos_by_stem(Path(photos).resolve())
    if not joined_columns:
        return table
    rows = []
    for row, post_id in zip(table.rows, table.get_strings("id"), strict=True):
        rows.append(row + [values.get(post_id, "") for values in joined_columns.values()])
    return replace(table, columns=table.columns + list(joined_columns), rows=rows)


def get_post_texts(table: Table) -> list[str]:
    """Return each post's `TEXT_COLUMNS` as one plain text."""
    columns = [table.get_strings(name) for name in TEXT_COLUMNS if name in table] or [[""] * len(table)]
    return [to_plain_text(" \n".join(cell[:MAX_TEXT_LENGTH] for cell in cells)) for cells in zip(*columns, strict=True)]


def to_plain_text(text: str) -> str:
    """Remove HTML, and collapse whitespace."""
    return " ".join(strip_html(text).split())


def strip_html(text: str) -> str:
    valid_text = text.encode(errors="replace").decode()  # A truncated text may end in a lone surrogate.
    return html.unescape(_MARKUP_PATTERN.sub(" ", valid_text))


def read_word_vectors(path: Path, words: Collection[str]) -> dict[str, NDArray[np.float32]]:
    """Return the vectors of ``words`` and of the file's first word. The file is streamed, as it may be gigabytes."""
    vectors: dict[str, NDArray[np.float32]] = {}
    dimension = 0
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        for line_number, line in enumerate(stream, 1):
            word, _, remainder = line.strip().partition(" ")
            is_header = line_number == 1 and word.isdecimal() and remainder.isdecimal()  # From word2vec or fastText.
            if not word or is_header or (dimension and (word not in words or word in vectors)):
                continue
            values = remainder.split()
            dimension = dimension or len(values)
            if len(values) > dimension:  # The entry is a phrase that starts with this word.
                continue
            vector = _parse_vector(values)
            if not 0 < len(vector) == dimension or not np.isfinite(vector).all():
                raise ValueError(f"{path}: line {line_number} is not a word followed by its vector")
            vectors[word] = vector
    if not vectors:
        raise ValueError(f"{path} contains no word vectors")
    return vectors


def _list_photos_by_stem(directory: Path) -> dict[str, str]:
    """An image takes precedence over another file with its stem, such as an XMP sidecar."""
    paths = exclude_system_paths(sorted(directory.iterdir()), directory)
    paths.sort(key=lambda path: get_file_type_by_name(path.name) == "image")
    return {path.stem: str(path) for path in paths}


def _parse_vector(values: list[str]) -> NDArray[np.float32]:
    """Return an empty array if any value is not a number."""
    try:
        with np.errstate(over="ignore"):
            return np.array(values, np.float32)
    except ValueError:
        return np.empty(0, np.float32)


def _read_labels_by_id(source: TableSource, posts: Table) -> dict[str, str]:
    table = read_table(source, "id", default_columns=["id", "label"])
    label_ids = table.get_strings("id")
    labels = table.get_strings(table.columns[1])
    post_ids = set(posts.get_strings("id"))
    is_unknown = [label_id not in post_ids for label_id in label_ids]
    table.reject_rows(is_unknown, label_ids, f"no such post in {posts.path.name}")
    return dict(zip(label_ids, labels, strict=True))


def _read_json_posts(path: Path) -> Table:
    text = read_text(path)
    try:
        posts = parse_json_values(text)
        if len(posts) == 1 and isinstance(posts[0], list):
            posts = posts[0]
        elif len(posts) == 1 and "images" in posts[0] and "text" not in posts[0]:
            posts = posts[0]["images"]
        records = [{_DIRSM_COLUMNS.get(key, key): value for key, value in post.items()} for post in posts]
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        layouts = 'one post per line, a list of posts, or {"images": [...]} as in DIRSM'
        raise ValueError(f"{path} must contain {layouts} ({error!s:.100})") from error
    return build_table(records, path)
