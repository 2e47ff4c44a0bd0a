"""The outcome of searching for each photo, and its conversion to output rows."""

import itertools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sipcv.io.files.discovery import FileEntry
from sipcv.io.files.file_types import get_file_type_by_name
from sipcv.io.files.text import escape_formula
from sipcv.io.media.geotags import read_geotag
from sipcv.io.storage.run_record import TaskResult
from sipcv.io.tables.writers import Row, Rows
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.execution.runner import iter_results
from sipcv.pipelines._shared.execution.tasks import OK, OTHER, SKIPPED, make_failure
from sipcv.pipelines._shared.output_schemas import MATCHES_SCHEMA
from sipcv.pipelines._shared.sources import Source
from sipcv.pipelines.retrieval.search import FileMatch, PhotoSearcher

# Without a row, a video would appear to have no match.
_VIDEO_RESULT = make_failure("videos are not searched; save a frame as an image", SKIPPED)


class Query(NamedTuple):
    """One input and its outcome. ``capture_time`` is read only for a file that has matches."""

    source: Source
    name: str
    status: str
    error: str | None
    matches: list[FileMatch]
    capture_time: str | None


class Matches(Rows):
    """The rows of `search_index`: one for each match, and one for each photo that could not be searched.

    Parameters
    ----------
    queries : sequence of Query
        The outcome of each input.
    resumed : int
        The number of files whose results came from an earlier run.

    Attributes
    ----------
    statuses : Counter of str
        The number of inputs by status. "ok" counts the searched photos, and "other" the files that are not images.
    matched_count : int
        The number of photos that have at least one match.
    failed : list of dict
        The rows of the photos that could not be searched.
    """

    def __init__(self, queries: Sequence[Query], resumed: int) -> None:
        rows = itertools.chain.from_iterable(map(_iter_rows, queries))
        super().__init__(rows, MATCHES_SCHEMA.build_columns(), resumed)
        self.statuses = Counter(query.status for query in queries)
        self.matched_count = sum(bool(query.matches) for query in queries)
        self.failed = [row for row in self if row["status"] != OK]


def build_queries(
    sources: Sequence[Source], results: Sequence[TaskResult], searcher: PhotoSearcher, config: ExecutionConfig
) -> list[Query]:
    """Combine each source with its result. In-memory images are named by their order, from ``<image 0>``."""
    image_names = map("<image {}>".format, itertools.count())
    queries = []
    for source, result in zip(sources, results, strict=True):
        name = source.path if isinstance(source, FileEntry) else next(image_names)
        if result.status == OTHER and get_file_type_by_name(name) == "video":
            result = _VIDEO_RESULT
        matches = searcher.get_matches(result)
        queries.append(Query(source, name, result.status, result.values.get("error"), matches, None))
    indices = [index for index, query in enumerate(queries) if query.matches and isinstance(query.source, FileEntry)]
    geotags = iter_results(read_geotag, [queries[index].name for index in indices], config.disable_progress())
    for index, geotag in zip(indices, geotags, strict=True):
        queries[index] = queries[index]._replace(capture_time=geotag.time)
    return queries


def format_match_name(query: Query, match: FileMatch) -> str:
    """Return the match's path. It is relative if the query's is, and the match is under the working directory."""
    path = Path(match.photo.path)
    if os.path.isabs(query.name) or not path.is_relative_to(Path.cwd()):
        return match.photo.path
    relative_path = str(path.relative_to(Path.cwd()))
    # The CSV writer would escape a name such as "=1.jpg", which would then not be a valid path.
    is_formula = escape_formula(relative_path, is_path=False) != relative_path
    return match.photo.path if is_formula else relative_path


def _iter_rows(query: Query) -> Iterator[Row]:
    empty_row = dict.fromkeys(MATCHES_SCHEMA.build_columns()) | {"file": query.name, "status": query.status}
    if query.status not in (OK, OTHER):
        yield empty_row | {"error": query.error}
    for match in query.matches:
        yield empty_row | {
            "match": format_match_name(query, match),
            "inlier_count": match.inlier_count,
            "is_mirrored": match.is_mirrored,
            "file_fraction": match.file_fraction,
            "match_fraction": match.match_fraction,
            "file_time": query.capture_time,
            "match_time": match.photo.capture_time,
        }
