"""Rendering of a page: a self-contained HTML file with inline style, script, data and thumbnails."""

import base64
import hashlib
import io
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sipcv.io.files.outputs import open_output

_ASSET_DIRECTORY = Path(__file__).parent / "assets"
# In dependency order.
_SCRIPT_NAMES = (
    "utilities",
    "common",
    "annotations",
    "legacy",
    "csv",
    "conflicts",
    "marks_import",
    "marks_dialog",
    "provenance",
    "video",
    "cards",
    "updates",
    "map_layout",
    "map_view",
    "map",
    "map_input",
    "brief",
    "brief_roads",
    "messages",
    "grid",
    "detail",
    "labelling",
    "shortcuts",
    "view_state",
    "review",
)
_JPEG_QUALITY = 65


class PageAssets(NamedTuple):
    """The names of a page's files in the asset directory, without their suffixes."""

    template: str
    styles: tuple[str, ...]
    scripts: tuple[str, ...]


@dataclass(frozen=True)
class Thumbnail:
    """An embedded image. In the page data, it becomes the number that ``showThumbnail`` in utilities.js takes."""

    data_url: str
    max_area: int


_REVIEW_ASSETS = PageAssets("review", ("review", "marks", "detail", "brief", "updates", "map"), _SCRIPT_NAMES)


def render_page(path: Path, page_data: dict[str, Any], assets: PageAssets = _REVIEW_ASSETS) -> None:
    """Write the page. The template and the scripts access ``page_data`` as ``report``."""
    page_data = page_data | {"createdAt": datetime.now().astimezone().isoformat(" ", "minutes")}
    style = "\n".join(_read_asset(f"{name}.css") for name in assets.styles)
    script = "\n".join(_read_asset(f"{name}.js") for name in assets.scripts)
    script_hash = encode_base64(hashlib.sha256(script.encode()).digest())  # For the content security policy.
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(_ASSET_DIRECTORY), autoescape=True)
    thumbnail_numbers: dict[Thumbnail, int] = {}

    def register_thumbnail(thumbnail: Thumbnail) -> int:
        return thumbnail_numbers.setdefault(thumbnail, len(thumbnail_numbers) + 1)

    environment.policies["json.dumps_kwargs"] = {"sort_keys": True, "default": register_thumbnail}
    template = environment.get_template(f"{assets.template}.html")
    with open_output(path, text=True) as stream:
        stream.writelines(
            template.generate(
                report=page_data, style=style, script=script, script_hash=script_hash, thumbnails=thumbnail_numbers
            )
        )


def encode_thumbnail(pixels: NDArray[np.uint8], max_area: int) -> Thumbnail:
    """Return a JPEG of at most about ``max_area`` pixels. It has no EXIF data, and so no position."""
    image = Image.fromarray(pixels)
    scale = (max_area / (image.width * image.height)) ** 0.5
    image.thumbnail((image.width * scale + 1, image.height * scale + 1))
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=_JPEG_QUALITY, optimize=True)
    return Thumbnail("data:image/jpeg;base64," + encode_base64(stream.getvalue()), max_area)


def encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _read_asset(name: str) -> str:
    return (_ASSET_DIRECTORY / name).read_text(encoding="utf-8")
