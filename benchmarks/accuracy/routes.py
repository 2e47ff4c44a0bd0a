"""Accuracy of a water map, on pixels and on random straight routes.

A route is flooded if at least a tenth of its pixels are labelled water, and dry if all are labelled dry. It is passable
if the map has code 0 on all of them. Labels are 1 for water, 0 for dry and negative for unlabelled pixels.
"""

from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import NDArray

from sipcv.bench.timing import Measure

ROUTE_LENGTH = 30  # Pixels, or 300 m at a resolution of 10 m.
ROUTE_COUNT = 2000  # For each chip.
MIN_FLOODED_FRACTION = 0.1


@dataclass(frozen=True)
class MapCounts:
    """Counts of routes and labelled pixels. ``sum(counts, MapCounts())`` pools several chips."""

    flooded_routes: int = 0
    flooded_passable_routes: int = 0
    dry_routes: int = 0
    dry_passable_routes: int = 0
    dry_blocked_routes: int = 0
    intersection_pixels: int = 0
    union_pixels: int = 0

    def __add__(self, other: "MapCounts") -> "MapCounts":
        return MapCounts(*(left + right for left, right in zip(astuple(self), astuple(other), strict=True)))

    @property
    def flooded_passable_rate(self) -> float:
        return _divide_counts(self.flooded_passable_routes, self.flooded_routes)

    @property
    def dry_passable_rate(self) -> float:
        return _divide_counts(self.dry_passable_routes, self.dry_routes)

    @property
    def dry_blocked_rate(self) -> float:
        return _divide_counts(self.dry_blocked_routes, self.dry_routes)

    @property
    def iou(self) -> float:
        """The intersection over union of water. Code 255 counts as not water."""
        return _divide_counts(self.intersection_pixels, self.union_pixels)

    def to_measures(self, label: str) -> list[Measure]:
        """Return the rates to record, with ``label`` as their tool."""
        return [
            Measure("flooded routes passable", label, 100 * self.flooded_passable_rate, "%"),
            Measure("dry routes passable", label, 100 * self.dry_passable_rate, "%"),
            Measure("IoU", label, self.iou, "IoU"),
        ]

    def __str__(self) -> str:
        return (
            f"IoU {self.iou:.3f}; {self.flooded_passable_rate:.1%} of {self.flooded_routes:,} flooded routes passable; "
            f"{self.dry_passable_rate:.1%} of {self.dry_routes:,} dry routes passable, "
            f"{self.dry_blocked_rate:.1%} with water"
        )


def sample_routes(
    shape: tuple[int, ...], *, length: int = ROUTE_LENGTH, count: int = ROUTE_COUNT, seed: int = 0
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the row and column indices, each of shape (count, length), of random lines within an image."""
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, 2 * np.pi, (count, 1))
    indices = []
    for size, direction in zip(shape, (np.sin(angles), np.cos(angles)), strict=True):
        half_extent = np.abs(direction) * (length - 1) / 2
        centres = rng.uniform(half_extent, size - 1 - half_extent)
        indices.append(np.rint(centres + direction * (np.arange(length) - (length - 1) / 2)).astype(np.intp))
    return indices[0], indices[1]


def classify_routes(route_labels: NDArray[np.integer]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return whether each route is flooded and whether it is dry, from labels of shape (count, length)."""
    return (route_labels == 1).mean(axis=1) >= MIN_FLOODED_FRACTION, (route_labels == 0).all(axis=1)


def evaluate_map(
    codes: NDArray[np.uint8], labels: NDArray[np.integer], *, length: int = ROUTE_LENGTH, seed: int = 0
) -> MapCounts:
    """Compare the ``codes`` of one chip with its ``labels``, on routes of ``length`` pixels."""
    routes = sample_routes(labels.shape, length=length, seed=seed)
    is_flooded, is_dry = classify_routes(labels[routes])
    is_passable = (codes[routes] == 0).all(axis=1)
    is_blocked = (codes[routes] == 1).any(axis=1)
    is_mapped_water = (codes == 1) & (labels >= 0)
    return MapCounts(
        flooded_routes=int(is_flooded.sum()),
        flooded_passable_routes=int((is_flooded & is_passable).sum()),
        dry_routes=int(is_dry.sum()),
        dry_passable_routes=int((is_dry & is_passable).sum()),
        dry_blocked_routes=int((is_dry & is_blocked).sum()),
        intersection_pixels=int((is_mapped_water & (labels == 1)).sum()),
        union_pixels=int((is_mapped_water | (labels == 1)).sum()),
    )


def _divide_counts(numerator: int, denominator: int) -> float:
    return numerator / denominator if denominator else float("nan")
