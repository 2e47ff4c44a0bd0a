"""Loading and saving of an `ImageIndex`."""

from collections.abc import Iterator
from pathlib import Path

from sipcv._types import FilePath
from sipcv.errors import OptionError
from sipcv.io.storage.index_file import SegmentBlock, StoredIndex
from sipcv.io.storage.index_photos import IndexedPhoto
from sipcv.io.storage.index_writer import IndexWriter, check_photo_count, lock_index, merge_blocks, open_writer
from sipcv.retrieval import ImageIndex


def load_index(path: FilePath) -> ImageIndex:
    """Open an index file as a memory-mapped `retrieval.ImageIndex`.

    Parameters
    ----------
    path : str or path-like
        A file from `save_index` or `photos.build_index`.

    Returns
    -------
    index : ImageIndex
        The last commit. The name of an indexed file is its absolute path. Adding images does not change the file.

    Raises
    ------
    ValueError
        If the file is corrupt, is not an index, or requires a newer version of sipcv.
    """
    return StoredIndex(Path(path).resolve()).index


def save_index(index: ImageIndex, path: FilePath, *, overwrite: bool = False) -> None:
    """Write a `retrieval.ImageIndex` to a file atomically.

    Parameters
    ----------
    index : ImageIndex
        The index. Its features, names and vocabulary are stored. Removed images are omitted, which renumbers the rest.
    path : str or path-like
        The output file, with the suffix ``.sipcv-index``.
    overwrite : bool, default=False
        Whether to replace a file that `save_index` did not write. Replacing one from `photos.build_index` discards its
        file signatures and capture times.

    Raises
    ------
    OptionError
        If ``index`` is not an `ImageIndex`, if ``path`` has another suffix, or if it has photos from
        `photos.build_index` and ``overwrite`` is False.
    ValueError
        If ``path`` is not writable, is being written, or is not a valid index and ``overwrite`` is False.
    """
    if not isinstance(index, ImageIndex):
        raise OptionError(f"save_index takes an ImageIndex and then a path, got {type(index).__name__}")
    check_photo_count(len(index))
    path = Path(path)
    with lock_index(path):
        if not overwrite and open_writer(path, overwrite).has_file_photos:
            raise OptionError(f"{path} is an index of photo files; choose another name, or pass `overwrite`")
        writer = IndexWriter(path, index.vocabulary)
        writer.replace_file(_iter_blocks(index, writer))


def _iter_blocks(index: ImageIndex, writer: IndexWriter) -> Iterator[SegmentBlock]:
    is_retained = ~index.is_removed
    start = 0
    for segment in index.segments:
        images = slice(start, start + len(segment))
        block = writer.create_block(segment, map(IndexedPhoto, index.names[images]))
        if is_retained[images].any():
            yield merge_blocks([block], is_retained[images])
        start = images.stop
