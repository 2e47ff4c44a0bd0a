"""Assembly of the data of the page that shows each matched pair side by side."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from sipcv._compute.image_conversion import ImageLike
from sipcv.errors import Unreadable
from sipcv.io.files.archives import is_file
from sipcv.io.files.discovery import FileEntry, compute_content_digest
from sipcv.io.files.text import escape_unprintable
from sipcv.io.storage.index_file import IndexedPhoto
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines._shared.execution.runner import iter_results
from sipcv.pipelines._shared.execution.tasks import OK, OTHER
from sipcv.pipelines._shared.preprocessing import load_usable_pixels
from sipcv.pipelines.photos.review.rendering import PageAssets, encode_thumbnail, render_page
from sipcv.pipelines.photos.search.results import Query, format_match_name
from sipcv.pipelines.retrieval.search import FileMatch, PhotoSearcher

MAX_PHOTOS = 5000
MAX_PAIRS = 20_000
_MAX_LISTED_FILES = 1000
_MAX_THUMBNAIL_AREA = 640 * 430
_TOTAL_THUMBNAIL_AREA = MAX_PHOTOS * 240 * 160  # It limits the page to about 50 MB.
_ASSETS = PageAssets("matches", styles=("review", "matches"), scripts=("utilities", "matches"))


class _PhotoKey(NamedTuple):
    """One version of one file. An in-memory image has its name as ``path``, and an empty ``content_digest``."""

    path: str
    content_digest: str


class _Photo(NamedTuple):
    name: str
    capture_time: str | None
    source: str | ImageLike | IndexedPhoto


class _Pair(NamedTuple):
    query: Query
    match: FileMatch
    rank: int
    query_key: _PhotoKey
    match_key: _PhotoKey


def write_page(output: Path, queries: Sequence[Query], searcher: PhotoSearcher, config: ExecutionConfig) -> None:
    pairs = _list_distinct_pairs(queries)
    shown_pairs, photos = _select_pairs(pairs)
    photo_indices = {key: index for index, key in enumerate(photos)}
    area = min(_MAX_THUMBNAIL_AREA, _TOTAL_THUMBNAIL_AREA // max(len(photos), 1))
    searched = [query for query in queries if query.status == OK]
    page_data = {
        "title": escape_unprintable(searcher.index_path.name),
        "searchedCount": len(searched),
        "pairCount": len(pairs),
        "top": searcher.top,
        "atLimitCount": sum(len(query.matches) == searcher.top for query in searched),
        "failed": _list_files((query.name, query.error or "") for query in queries if query.status not in (OK, OTHER)),
        "unmatched": _list_files((query.name, "") for query in searched if not query.matches),
        "skipped": _list_files((query.name, "") for query in queries if query.status == OTHER),
        "pairs": [_build_pair_data(pair, photo_indices) for pair in shown_pairs],
        "photos": list(iter_results(partial(_build_photo_data, area=area), photos.values(), config)),
    }
    render_page(output, page_data, _ASSETS)


def _list_distinct_pairs(queries: Sequence[Query]) -> list[_Pair]:
    """Return every photo's best match before any second best. Of two mutual matches, keep the stronger one."""
    pairs = []
    for query in queries:
        query_key = _PhotoKey(query.name, "")
        if query.matches and isinstance(query.source, FileEntry):
            query_key = _PhotoKey(os.path.realpath(query.name), compute_content_digest(query.name))
        for rank, match in enumerate(query.matches):
            pairs.append(_Pair(query, match, rank, query_key, _PhotoKey(match.photo.path, match.photo.content_digest)))
    pairs.sort(key=lambda pair: (pair.rank, -pair.match.inlier_count))
    distinct_pairs: dict[frozenset[_PhotoKey], _Pair] = {}
    for pair in pairs:
        key = frozenset((pair.query_key, pair.match_key))
        if key not in distinct_pairs or pair.match.inlier_count > distinct_pairs[key].match.inlier_count:
            distinct_pairs[key] = pair
    return list(distinct_pairs.values())


def _select_pairs(pairs: Sequence[_Pair]) -> tuple[list[_Pair], dict[_PhotoKey, _Photo]]:
    """Return the first pairs that fit within `MAX_PAIRS` and `MAX_PHOTOS`, and their photos."""
    selected_pairs = []
    photos: dict[_PhotoKey, _Photo] = {}
    for pair in pairs[:MAX_PAIRS]:
        if len(photos) + sum(key not in photos for key in (pair.query_key, pair.match_key)) > MAX_PHOTOS:
            break
        query = pair.query
        source = query.name if isinstance(query.source, FileEntry) else query.source
        photos[pair.query_key] = _Photo(query.name, query.capture_time, source)
        indexed_photo = pair.match.photo
        match_name = format_match_name(query, pair.match)
        photos.setdefault(pair.match_key, _Photo(match_name, indexed_photo.capture_time, indexed_photo))
        selected_pairs.append(pair)
    return selected_pairs, photos


def _build_pair_data(pair: _Pair, photo_indices: dict[_PhotoKey, int]) -> dict[str, Any]:
    match = pair.match
    return {
        "inlierCount": match.inlier_count,
        "isMirrored": match.is_mirrored,
        "query": {
            "photoIndex": photo_indices[pair.query_key],
            "fraction": match.file_fraction,
            "outline": match.file_outline,
        },
        "match": {
            "photoIndex": photo_indices[pair.match_key],
            "fraction": match.match_fraction,
            "outline": match.match_outline,
        },
    }


def _build_photo_data(photo: _Photo, area: int) -> dict[str, Any]:
    """Return a photo's caption with its thumbnail, or with the reason why it has none."""
    caption = {"name": escape_unprintable(photo.name), "time": photo.capture_time}
    source = photo.source
    try:
        pixels = load_usable_pixels(_verify_indexed_path(source) if isinstance(source, IndexedPhoto) else source, area)
    except Unreadable as error:
        return caption | {"error": escape_unprintable(str(error))}
    height, width = pixels.shape[:2]
    return caption | {"image": encode_thumbnail(pixels, area), "width": width, "height": height}


def _verify_indexed_path(photo: IndexedPhoto) -> str:
    """Return the path of ``photo``, or raise `Unreadable` unless it still has the content that was indexed."""
    if not photo.signature:
        raise Unreadable("the image was indexed from memory, and has no file")
    if not is_file(photo.path):
        raise Unreadable("the file is no longer at the indexed path")
    if compute_content_digest(photo.path) != photo.content_digest:
        raise Unreadable("the file has changed since it was indexed")
    return photo.path


def _list_files(files: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Return the number of ``(name, reason)`` pairs, and the first of them."""
    all_files = list(files)
    rows = [list(map(escape_unprintable, file)) for file in all_files[:_MAX_LISTED_FILES]]
    return {"count": len(all_files), "rows": rows}
