"""Searching an index file for a batch of photos: the function that the runner dispatches."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv import __version__
from sipcv._types import FilePath
from sipcv.io.files.discovery import FileEntry
from sipcv.io.storage.index_file import IndexedPhoto, StoredIndex, open_index
from sipcv.io.storage.run_record import TaskResult
from sipcv.pipelines._shared.execution.resume import compute_digest
from sipcv.pipelines._shared.execution.tasks import OK, make_failure
from sipcv.pipelines._shared.sources import Source
from sipcv.pipelines.retrieval.extraction import FEATURELESS, load_source
from sipcv.retrieval import ImageIndex, Match

_MIN_SUFFICIENT_FEATURES = 100
_FRACTION_DECIMALS = 3


class FileMatch(NamedTuple):
    """An indexed photo that shares a region with a query.

    The ``file_`` fields describe that region in the query, and the ``match_`` fields in the indexed photo: its fraction
    of the area, and its outline as ``[x, y]`` fractions of the width and height.
    """

    photo: IndexedPhoto
    inlier_count: int
    is_mirrored: bool
    file_fraction: float
    match_fraction: float
    file_outline: list[list[float]]
    match_outline: list[list[float]]


class PhotoSearcher:
    """A picklable callable that returns one result per source, from the index as it was at construction.

    A result refers to photos by their number in the index, so that the run record stores no capture time.
    """

    batch_size = 4

    def __init__(self, index_path: FilePath, top: int = 5) -> None:
        self.index_path = Path(index_path).resolve()
        self.top = top
        self._base_directory = os.getcwd()  # A Dask worker has a different working directory.
        self._stored: StoredIndex | None = open_index(self.index_path)
        self._index_identity = self._stored.identity
        if not len(self._stored.index):
            raise ValueError(f"{index_path} contains no photos")

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_stored": None}  # Each process maps the file itself.

    def __call__(self, sources: Sequence[Source]) -> list[TaskResult]:
        return list(map(self._search_source, sources))

    @property
    def identity(self) -> str:
        """A digest of all that a stored result depends on. The index's location determines each file's own entry."""
        return compute_digest(__version__, self._index_identity, str(self.index_path), self.top)

    def get_matches(self, result: TaskResult) -> list[FileMatch]:
        """Return the matches in ``result``, best first. A failed result has none."""
        stored = self._get_stored_index()
        return [FileMatch(stored.get_photo(index), *fields) for index, *fields in result.values.get("matches", ())]

    def _get_stored_index(self) -> StoredIndex:
        if self._stored is None:
            stored = open_index(self.index_path)
            if stored.identity != self._index_identity:
                raise ValueError(f"{self.index_path} changed during the search, or differs on a worker; run it again")
            self._stored = stored
        return self._stored

    def _search_source(self, source: Source) -> TaskResult:
        stored = self._get_stored_index()
        pixels = load_source(source, self._base_directory)
        if isinstance(pixels, TaskResult):
            return pixels
        query = stored.index.extract_query(pixels)
        matches = stored.index.search(query, self.top + 1)  # One may be the file's own entry.
        if not (matches or query.keypoint_count >= _MIN_SUFFICIENT_FEATURES or _is_searchable(pixels, stored.index)):
            return make_failure("too few features to search for: it is smooth, blurred or small", FEATURELESS)
        if isinstance(source, FileEntry):
            real_path = os.path.realpath(os.path.join(self._base_directory, source.path))
            matches = [match for match in matches if not _is_same_file(stored.get_photo(match.index), real_path)]
        return TaskResult(OK, {"matches": list(map(_encode_match, matches[: self.top]))})


def _is_searchable(pixels: NDArray[np.uint8], index: ImageIndex) -> bool:
    """Return False if an image has so few features that it would not match even an exact copy."""
    features = index.extract(pixels)
    if len(features.words) >= _MIN_SUFFICIENT_FEATURES:
        return True
    own_index = ImageIndex(index.vocabulary)
    own_index.add_features([features])
    return bool(own_index.search(pixels, top=1))


def _is_same_file(photo: IndexedPhoto, real_path: str) -> bool:
    return bool(photo.signature) and os.path.realpath(photo.path) == real_path


def _encode_match(match: Match) -> list[Any]:
    """Return the fields of `FileMatch` as JSON values, with the photo's number in place of the photo."""
    regions = (match.query_fraction, match.indexed_fraction, match.query_outline, match.indexed_outline)
    rounded_regions = [np.asarray(region, np.float64).round(_FRACTION_DECIMALS).tolist() for region in regions]
    return [int(match.index), int(match.inlier_count), bool(match.is_mirrored), *rounded_regions]
