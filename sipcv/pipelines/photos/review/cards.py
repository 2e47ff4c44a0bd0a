"""The images of one card on the review page: its thumbnail, heat maps and the peak frames of a video."""

from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from sipcv._compute.image_conversion import MAX_PIXELS
from sipcv.errors import MissingExtra, Unreadable
from sipcv.io.media.image import read_image
from sipcv.io.media.video import read_frame
from sipcv.pipelines.photos.model.attribution import compute_heat_maps
from sipcv.pipelines.photos.model.photo_model import PhotoModel, preprocess_photo
from sipcv.pipelines.photos.review.rendering import Thumbnail, encode_base64, encode_thumbnail
from sipcv.pipelines.photos.review.video_views import VideoView

# Thumbnail areas, in pixels.
SMALL_AREA = 240 * 160
MEDIUM_AREA = 420 * 280
LARGE_AREA = 1100 * 740

_HEAT_MAP_AREA = 36 * 24
_HEAT_MAP_SIGMA = 4
_HEAT_MAP_FULL_SCALE = 30  # In log-odds.
_MAX_INTERVAL_THUMBNAILS = 8


class CardSpec(NamedTuple):
    """The inputs of `render_card`, and the key of its cache. ``video_views`` is empty for a photo."""

    path: str
    photo_id: str
    area: int
    video_views: tuple[VideoView, ...] = ()
    has_heat_maps: bool = True


def render_card(spec: CardSpec, model: PhotoModel | None) -> dict[str, Any]:
    """Return the page data of a card's images, or an empty dict if the file is unreadable.

    A card of `SMALL_AREA`, which shows a duplicate, has only a thumbnail.
    """
    card: dict[str, Any] = {}
    with suppress(Unreadable, MissingExtra):
        if not spec.video_views:
            card["image"] = encode_thumbnail(read_image(spec.path, spec.area), spec.area)
            if model and spec.has_heat_maps and spec.area > SMALL_AREA:
                card |= _render_heat_maps(spec.path, model)
        else:
            card = _render_video(spec, model)
    return card


def _render_video(spec: CardSpec, model: PhotoModel | None) -> dict[str, Any]:
    """Return the view of each concept and their distinct stills. The page's script selects one concept's."""

    @cache
    def render_thumbnail(seconds: float) -> Thumbnail:
        return encode_thumbnail(read_frame(spec.path, seconds, SMALL_AREA), SMALL_AREA)

    still_times = sorted({view.seconds for view in spec.video_views})
    thumbnail_count = _MAX_INTERVAL_THUMBNAILS if spec.area > SMALL_AREA else 0
    views = {}
    for view in spec.video_views:
        intervals: list[dict[str, Any]] = [{"start": start, "end": end} for start, end, _ in view.intervals]
        for interval_data, interval in zip(intervals, view.intervals[:thumbnail_count], strict=False):
            interval_data["image"] = render_thumbnail(interval.peak)
        views[view.concept] = {
            "seconds": view.seconds,
            "stillIndex": still_times.index(view.seconds),
            "intervals": intervals,
            "sourceConcept": view.source_concept,
        }
    return {"videoViews": views, "stills": [_render_still(spec, seconds, model) for seconds in still_times]}


def _render_still(spec: CardSpec, seconds: float, model: PhotoModel | None) -> dict[str, Any]:
    still: dict[str, Any] = {"image": encode_thumbnail(read_frame(spec.path, seconds, spec.area), spec.area)}
    if model and spec.area > SMALL_AREA:
        with suppress(Unreadable):  # The model rejects a blank frame.
            still |= _render_heat_maps(read_frame(spec.path, seconds, model.encoder.area or MAX_PIXELS), model)
    return still


def _render_heat_maps(source: str | NDArray[np.uint8], model: PhotoModel) -> dict[str, Any]:
    image = preprocess_photo(source, model)
    heat_maps = {name: heat_map for name, (heat_map, _) in compute_heat_maps(image, model).items()}
    height, width = next(iter(heat_maps.values())).shape
    scale = (_HEAT_MAP_AREA / (height * width)) ** 0.5
    size = (max(round(width * scale), 1), max(round(height * scale), 1))
    return {"heatSize": size, "heat": {name: _encode_heat_map(heat_map, size) for name, heat_map in heat_maps.items()}}


def _encode_heat_map(heat_map: NDArray[np.float32], size: tuple[int, int]) -> str:
    """Quantise to int8, on one scale for all photos: a uniform map of 127 sums to `_HEAT_MAP_FULL_SCALE`."""
    blurred = cv2.GaussianBlur(heat_map * heat_map.size, (0, 0), _HEAT_MAP_SIGMA)
    density = cv2.resize(blurred, size, interpolation=cv2.INTER_AREA)
    quantised = np.rint(density * (127 / _HEAT_MAP_FULL_SCALE)).clip(-127, 127).astype(np.int8)
    return encode_base64(quantised.tobytes())
