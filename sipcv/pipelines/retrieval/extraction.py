"""Decoding of one photo, which indexing and searching share."""

import os

import numpy as np
from numpy.typing import NDArray

from sipcv.errors import NotAPicture, Unreadable
from sipcv.io.files.discovery import FileEntry
from sipcv.io.files.file_types import get_file_type_by_name
from sipcv.io.storage.run_record import TaskResult
from sipcv.pipelines._shared.execution.tasks import OTHER, make_failure
from sipcv.pipelines._shared.preprocessing import load_usable_pixels
from sipcv.pipelines._shared.sources import Source
from sipcv.retrieval import DECODE_AREA

FEATURELESS = "featureless"
"""The status of a photo that has too few features to match any other."""


def load_source(source: Source, base_directory: str) -> NDArray[np.uint8] | TaskResult:
    """Return the pixels of a file or image, or the final result of a source that is not a usable image.

    A file that is not an image is an error only if it has an image extension or was listed explicitly.
    """
    if isinstance(source, FileEntry) and source.error:
        return make_failure(source.error)
    path_or_image = os.path.join(base_directory, source.path) if isinstance(source, FileEntry) else source
    try:
        return load_usable_pixels(path_or_image, DECODE_AREA)
    except NotAPicture as error:
        is_other = isinstance(source, FileEntry) and not source.is_explicit
        if is_other and get_file_type_by_name(str(path_or_image)) != "image":
            return TaskResult(OTHER, {})
        return make_failure(error)
    except Unreadable as error:
        return make_failure(error)
