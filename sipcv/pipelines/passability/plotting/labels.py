"""Placement of map labels, so that none overprints another, a marker or the map's furniture."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import NDArray

from sipcv.io.files.text import escape_unprintable

# A box is used because a stroke effect would convert the text to paths.
LABEL_BOX = {"facecolor": "white", "alpha": 0.8, "pad": 1, "linewidth": 0}

_MAX_LABELS = 60
_MAX_ATTEMPTED_LABELS = 300
_MAX_LABEL_LENGTH = 30
# In points. The padding covers the box, and the different font metrics of SVG and PDF.
_PADDING = 2.0
_MARKER_RADIUS = 3.5
_GAPS = (7, 18, 34)  # From the anchor.
_LEADER_FRACTIONS = np.linspace(0.3, 1, 5)  # The points of a leader line that are tested for overlap.
_DIRECTIONS = ((1, 1), (-1, 1), (1, -1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1))


class Label(NamedTuple):
    text: str
    lon_lat: NDArray[np.float64]
    colour: str


def shorten_text(text: str, max_length: int) -> str:
    """Return ``text`` on one line, with an ellipsis if it is truncated."""
    text = escape_unprintable(" ".join(text.split()))
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def draw_labels(
    axes: Axes, labels: Sequence[Label], markers: NDArray[np.float64], obstacles: Sequence[Artist]
) -> list[Label]:
    """Draw the labels in order of priority, each at its first free position, and return those that are omitted.

    The layout of the figure must be final. ``markers`` are the longitudes and latitudes of the points to keep visible.
    """
    pixels_per_point = axes.figure.dpi / 72
    padding = _PADDING * pixels_per_point
    to_lon_lat = axes.transData.inverted().transform
    frame = axes.get_window_extent()
    graphic_boxes = _surround_points(axes.transData.transform(markers), _MARKER_RADIUS * pixels_per_point)
    text_boxes = np.array([artist.get_window_extent().padded(padding).extents for artist in obstacles]).reshape(-1, 4)
    visible = [label for label in labels if frame.contains(*axes.transData.transform(label.lon_lat))]
    drawn_ids: set[int] = set()

    for label in visible[:_MAX_ATTEMPTED_LABELS]:
        if len(drawn_ids) >= _MAX_LABELS:
            break
        text = axes.text(0, 0, shorten_text(label.text, _MAX_LABEL_LENGTH), ha="center", va="center", fontsize=8)
        anchor = axes.transData.transform(label.lon_lat)
        size = np.array(text.get_window_extent().padded(padding).size)
        boxes = _list_candidate_boxes(anchor, size, pixels_per_point)
        # A leader line tells which of several adjacent markers is meant, so it must not pass behind another label.
        leader_ends = anchor.clip(boxes[:, :2] + padding, boxes[:, 2:] - padding)
        leader_boxes = _surround_points(anchor + (leader_ends - anchor)[:, None] * _LEADER_FRACTIONS[:, None], 0.5)
        is_free = (boxes[:, :2] >= frame.min).all(axis=1) & (boxes[:, 2:] <= frame.max).all(axis=1)
        is_free &= ~_find_overlaps(boxes, np.vstack([text_boxes, graphic_boxes]))
        is_free &= ~_find_overlaps(leader_boxes.reshape(-1, 4), text_boxes).reshape(len(boxes), -1).any(axis=1)
        if not is_free.any():
            text.remove()
            continue
        drawn_ids.add(id(label))
        index = is_free.argmax()
        text_boxes = np.vstack([text_boxes, boxes[index]])
        graphic_boxes = np.vstack([graphic_boxes, leader_boxes[index]])
        text.set(position=to_lon_lat(boxes[index, :2] + size / 2), color=label.colour, bbox=LABEL_BOX, zorder=6)
        x, y = to_lon_lat([anchor, leader_ends[index]]).T
        axes.plot(x, y, color=label.colour, linewidth=0.7, zorder=3.5, scalex=False, scaley=False)
    return [label for label in labels if id(label) not in drawn_ids]


def _surround_points(points: NDArray[np.float64], radius: float) -> NDArray[np.float64]:
    """Return a box of (left, bottom, right, top) for each point, along the last axis."""
    return np.concatenate([points - radius, points + radius], axis=-1)


def _list_candidate_boxes(
    anchor: NDArray[np.float64], size: NDArray[np.float64], pixels_per_point: float
) -> NDArray[np.float64]:
    """Return a box in pixels for each position around ``anchor``, the nearest first."""
    directions = np.array(_DIRECTIONS)
    unit_offsets = directions / np.hypot(*directions.T)[:, None] * pixels_per_point
    centres = np.vstack([anchor + gap * unit_offsets + directions * size / 2 for gap in _GAPS])
    return np.hstack([centres - size / 2, centres + size / 2])


def _find_overlaps(boxes: NDArray[np.float64], others: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return whether each of ``boxes`` overlaps any of ``others``."""
    is_overlapping = (boxes[:, None, :2] < others[:, 2:]) & (others[:, :2] < boxes[:, None, 2:])
    return np.asarray(np.any(is_overlapping[..., 0] & is_overlapping[..., 1], axis=1))
