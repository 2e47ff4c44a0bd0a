"""Matches posts against flood terms, and downloads their photos into a directory that `sipcv score` accepts."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from sipcv._types import FilePath
from sipcv.io.files.atomic import open_atomic
from sipcv.io.files.download import DownloadError, DownloadLimits, fetch_url
from sipcv.io.files.file_types import HEADER_BYTES, detect_image_format
from sipcv.io.files.text import escape_unprintable, truncate_text
from sipcv.io.tables.columns import COLUMN_ALIASES
from sipcv.io.tables.posts import MAX_TEXT_LENGTH, TEXT_COLUMNS, get_post_texts, read_posts, strip_html, to_plain_text
from sipcv.io.tables.table import Table, TableSource, read_table
from sipcv.io.tables.writers import Row, Rows, make_unique_names
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.execution.runner import iter_results
from sipcv.pipelines._shared.execution.tasks import ERROR, OK
from sipcv.pipelines._shared.output_checks import COLLECTED_POSTS_OUTPUT, is_output_of_type, validate_output_path
from sipcv.pipelines._shared.output_schemas import COLLECTED_POSTS_SCHEMA
from sipcv.pipelines.options import ProgressCallback, RepeatedOption, to_list, validate_options
from sipcv.pipelines.posts.terms import FloodTermMatcher

_logger = logging.getLogger("sipcv")

_OUTPUT_COLUMNS = COLLECTED_POSTS_SCHEMA.build_columns(extra=["flood_term"])
_INPUT_ALIASES = COLUMN_ALIASES | {"longitude": (*COLUMN_ALIASES["longitude"], "long")}
_IDENTITY_COLUMNS = (*COLUMN_ALIASES, "text")


@validate_options
def collect(
    posts: TableSource,
    output: FilePath,
    *,
    term: RepeatedOption = None,
    only_matching: bool = False,
    max_megabytes: float = 50,
    timeout: float = 60,
    allow_private: bool = False,
    overwrite: bool = False,
    jobs: int = 8,
    progress: ProgressCallback | None = None,
) -> Rows:
    """Download the photos of posts, starting with the posts that contain a flood term.

    Photos that are already in ``output`` are not downloaded again.

    Parameters
    ----------
    posts : path or list of dict
        A table, JSON lines or DIRSM's JSON. The "url" column contains whitespace-separated photo URLs.
    output : path
        The directory for the photos and for ``posts.csv``, into which the returned rows are merged.
    term : str or list of str, optional
        Additional flood terms. ``*`` matches the rest of a word, and a leading ``-`` excludes a term.
    only_matching : bool, default=False
        Exclude the posts without a flood term.
    max_megabytes : float, default=50
        The maximum size of a download.
    timeout : float, default=60
        The maximum duration of one download attempt, in seconds.
    allow_private : bool, default=False
        Also download from private and loopback addresses.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    jobs : int, default=8
        The number of concurrent downloads.
    progress : callable, optional
        Called with the completed count and the total count.

    Returns
    -------
    Rows
        A row for each photo, and for each post without one. A failed download has the status "error" and a reason.

    Raises
    ------
    OptionError
        If an option is invalid, or ``posts.csv`` may not be replaced.
    ValueError, OSError
        If ``posts`` cannot be read, or ``only_matching`` excludes every post.
    """
    table = read_posts(posts)
    output_directory = Path(output)
    manifest_path = validate_output_path(output_directory / "posts.csv", COLLECTED_POSTS_OUTPUT, overwrite, [posts])
    matcher = FloodTermMatcher(to_list(term))
    has_term = [matcher.has_match(text) for text in get_post_texts(table)]
    if only_matching:
        table = _select_matching_posts(table, has_term)
        has_term = [True] * len(table)
    rows = list(_iter_rows(table, has_term))

    prioritised_rows = sorted(rows, key=lambda row: -row["flood_term"])
    urls = list(dict.fromkeys(row["url"] for row in prioritised_rows if row["url"]))
    file_names_by_stem = {path.stem: path.name for path in output_directory.iterdir()}
    limits = DownloadLimits(max_megabytes, timeout, allow_private)
    download = partial(_download_photo, output_directory, file_names_by_stem, limits)
    results = iter_results(download, urls, ExecutionConfig(jobs=jobs, progress=progress))
    results_by_url = dict(zip(urls, results, strict=True))
    rows = [row | results_by_url.get(row["url"], {"status": "no photo"}) for row in rows]

    manifest_rows = rows
    if manifest_path and manifest_path.exists() and is_output_of_type(manifest_path, COLLECTED_POSTS_OUTPUT):
        manifest_rows = _merge_with_manifest(manifest_path, rows)
    Rows(manifest_rows, _list_columns(manifest_rows)).write(manifest_path)
    return Rows(rows, _list_columns(rows))


def _select_matching_posts(table: Table, has_term: list[bool]) -> Table:
    if not any(has_term):
        raise ValueError(f"none of the {len(table):,} posts contains a flood term")
    _logger.warning(
        f"Excluded {has_term.count(False):,} of {len(table):,} posts, which contain no flood term. "
        "Calls for help often contain none."
    )
    return table.select_rows(has_term)


def _iter_rows(table: Table, has_term: list[bool]) -> Iterator[Row]:
    """Yield a row per URL: the standard columns, then the input columns that are not copied into one of those."""
    source_columns = {name: table.find_column(aliases) for name, aliases in _INPUT_ALIASES.items()}
    empty_cells = [""] * len(table)
    standard_cells = {
        name: table.get_strings(source) if source else empty_cells for name, source in source_columns.items()
    }
    url_cells = standard_cells.pop("url")
    body_columns = [name for name in TEXT_COLUMNS if name in table and name != "title"]
    body_cells = [table.get_strings(name) for name in body_columns]

    input_rows = table.to_dicts()
    copied_columns = {*source_columns.values(), *body_columns}
    extra_headings = [
        heading for heading, column in zip(input_rows[0], table.columns, strict=True) if column not in copied_columns
    ]
    extra_names = make_unique_names(extra_headings, _OUTPUT_COLUMNS, "source_")

    for index, input_row in enumerate(input_rows):
        paragraphs = [truncate_text(cells[index], MAX_TEXT_LENGTH) for cells in body_cells if cells[index]]
        row: Row = {name: cells[index] for name, cells in standard_cells.items()}
        row["title"] = strip_html(row["title"]).strip()
        row["text"] = strip_html("\n".join(paragraphs)).strip()
        row["flood_term"] = int(has_term[index])
        row |= {extra_names[heading]: input_row[heading] for heading in extra_headings}
        for url in url_cells[index].split() or [""]:
            yield row | {"url": url}


def _merge_with_manifest(manifest_path: Path, rows: list[Row]) -> list[Row]:
    """Return the manifest's rows, each updated by the row of the same post, followed by the remaining ``rows``."""
    manifest = read_table(manifest_path, "file")
    merged_rows = manifest.to_dicts()
    if "long" in manifest:  # A stored manifest may have it as an input column, with an empty "longitude".
        for stored_row, longitude in zip(merged_rows, manifest.get_strings("long"), strict=True):
            stored_row["longitude"] = stored_row["longitude"] or longitude
    unmatched_rows = defaultdict(list)
    for stored_row in reversed(merged_rows):
        unmatched_rows[_get_post_identity(stored_row)].append(stored_row)
    for row in rows:
        candidates = unmatched_rows[_get_post_identity(row)]
        if candidates:
            candidates.pop().update({"file": None, "error": None} | row)
        else:
            merged_rows.append(row)
    return merged_rows


def _get_post_identity(row: Row) -> tuple[str, ...]:
    """Return a key that is the same before and after the row is written to CSV."""
    return tuple(to_plain_text(escape_unprintable(row[name], keep="\t\r\n")) for name in _IDENTITY_COLUMNS)


def _list_columns(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(chain(_OUTPUT_COLUMNS, *rows)))


def _download_photo(directory: Path, file_names_by_stem: dict[str, str], limits: DownloadLimits, url: str) -> Row:
    stem = hashlib.sha256(ascii(url).encode()).hexdigest()[:20]  # No part of an untrusted URL enters a file name.
    if stem not in file_names_by_stem:
        try:
            content = fetch_url(url, limits)
        except DownloadError as error:
            return {"status": ERROR, "error": str(error)}
        image_format = detect_image_format(content[:HEADER_BYTES])
        if not image_format:
            return {"status": ERROR, "error": "not an image"}
        file_name = file_names_by_stem.setdefault(stem, f"{stem}.{image_format.lower()}")
        with open_atomic(directory / file_name) as stream:
            stream.write(content)
    return {"file": file_names_by_stem[stem], "status": OK}
