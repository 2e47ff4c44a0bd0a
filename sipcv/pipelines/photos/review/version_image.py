"""The version image: a hidden sibling of a review page, through which an open page detects a newer one.

A page with a file URL can read no other file, except for the dimensions of an image. They encode the version, which is
the time of writing in seconds, modulo `_SIDE` squared. ``updates.js`` decodes it.
"""

import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from sipcv.io.files.atomic import ReplaceError, open_atomic
from sipcv.io.files.system_files import VERSION_IMAGE_SUFFIX
from sipcv.pipelines.photos.review.rendering import render_page

_SIDE = 2048
_MAX_LEAD_SECONDS = 24 * 3600  # By which a version may be ahead of the clock, after several writes per second.


def render_versioned_page(path: Path, page_data: dict[str, Any]) -> None:
    """Write the review page and then its version image, so that no version is announced before it can be loaded."""
    version = _compute_next_version(path)
    version_data = {"number": version, "side": _SIDE, "maxLead": _MAX_LEAD_SECONDS, "suffix": VERSION_IMAGE_SUFFIX}
    try:
        render_page(path, page_data | {"version": version_data})
    except ReplaceError as error:
        _write_version_image(error.fallback_path, version)
        raise
    _write_version_image(path, version)


def _get_image_path(page_path: Path) -> Path:
    return page_path.with_name(f".{page_path.name}{VERSION_IMAGE_SUFFIX}")


def _compute_next_version(page_path: Path) -> int:
    """Return the current time, or the successor of the previous version if that is later."""
    now = int(time.time())
    with suppress(OSError, Image.DecompressionBombError), Image.open(_get_image_path(page_path)) as image:
        previous_version = (image.height - 1) * _SIDE + image.width - 1
        lead = (previous_version + 1 - now) % _SIDE**2
        if lead <= _MAX_LEAD_SECONDS:
            return now + lead
    return now


def _write_version_image(page_path: Path, version: int) -> None:
    row, column = divmod(version % _SIDE**2, _SIDE)
    try:
        with open_atomic(_get_image_path(page_path)) as stream:
            Image.new("1", (column + 1, row + 1)).save(stream, "PNG")
    except OSError as error:
        logging.getLogger("sipcv").warning(f"An open {page_path.name} cannot announce this update: {error}")
