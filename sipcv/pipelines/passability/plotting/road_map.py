"""The map of roads, flooded intervals and places over a basemap, with labels, legend, scale bar and north arrow."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke
from matplotlib.text import Text
from numpy.typing import NDArray

from sipcv.io.crs import LON_LAT, compute_metres_per_degree, reproject_points
from sipcv.io.plots import open_figure
from sipcv.io.provenance import Provenance
from sipcv.io.raster.flood_products import FloodMap
from sipcv.io.raster.gdal import RasterSource
from sipcv.io.tables.road_status import RoadStatus
from sipcv.io.vector.layer import Layer, import_shapely
from sipcv.pipelines.passability.plotting.basemap import (
    NO_DATA_COLOUR,
    WATER_COLOUR,
    Bounds,
    compute_bounds,
    compute_image_size,
    remove_outliers,
    render_image,
    render_water,
)
from sipcv.pipelines.passability.plotting.captions import (
    format_credits,
    format_image_summary,
    format_place_counts,
    format_road_counts,
)
from sipcv.pipelines.passability.plotting.labels import LABEL_BOX, Label, draw_labels
from sipcv.pipelines.passability.roads.destinations import get_place_names
from sipcv.pipelines.passability.roads.field_reports import APPLIED
from sipcv.pipelines.passability.roads.linear_referencing import Roads
from sipcv.pipelines.passability.roads.overlay import build_interval_layer
from sipcv.pipelines.passability.roads.population import argsort_by_population
from sipcv.pipelines.passability.roads.verdicts import RoadConditions

_MAP_SIZE_PIXELS = 1400
_PIXELS_PER_INCH = 140
_MAX_CUT_LABELS = 8
_MAX_REPORT_LABELS = 12
_MARGIN_INCHES = 2.1  # For the title, the legend and the credits.
_LEGEND_COLUMN_INCHES = 2.2
_CHARACTERS_PER_EM = 1.5  # A bound for product names, which are mostly capitals and digits.
_THIN_LINE_THRESHOLD = 300  # Numbers of lines.
_RASTERISATION_THRESHOLD = 20_000
# The marker and colour of each status, in order of priority. Markers differ for colour-blind readers and greyscale.
_PLACE_STYLES = {
    "cut off": ("X", "#c4001a"),
    "uncertain": ("D", "#f0b000"),
    "reachable": ("o", "#00844a"),
    "no road": ("s", "#888888"),
    "place": ("o", "white"),
}
_URGENT_STATUSES = ("cut off", "uncertain")
# The legend entry, marker, colour and statuses of the reports that decide a verdict, in order of priority.
_REPORT_STYLES = (
    ("reported closed", "v", "#c4001a", (RoadStatus.CLOSED, RoadStatus.FLOODED)),
    ("reported open", "^", "#00b060", (RoadStatus.OPEN,)),
    ("unconfirmed report", "p", "#f0b000", (RoadStatus.UNCERTAIN, RoadStatus.SUSPECTED_FLOOD)),
)


class Annotations(NamedTuple):
    """The features and text of a map. ``statuses`` has one entry for each of ``places``.

    ``reports`` is the layer of field reports, and ``summary`` replaces the counts under the title.
    """

    places: Layer | None = None
    statuses: Sequence[Any] | None = None
    base: NDArray[np.float64] | None = None
    route: Layer | None = None
    reopen: Layer | None = None
    provenance: Provenance = Provenance()
    reports: Layer | None = None
    summary: str = ""


def plot_road_map(
    path: Path,
    conditions: RoadConditions,
    image: RasterSource | None,
    flood_maps: Sequence[FloodMap],
    annotations: Annotations,
) -> None:
    """Write a north-up map of the observed roads, in longitude and latitude at the aspect ratio of the ground."""
    roads, flooded, unobserved = conditions
    bounds = _compute_map_bounds(conditions, annotations)
    west, south, east, north = bounds
    size = compute_image_size(bounds, _MAP_SIZE_PIXELS)
    width, height = size
    figure_size = (max(width / _PIXELS_PER_INCH, 7.5), height / _PIXELS_PER_INCH + _MARGIN_INCHES)
    with open_figure(path, "roads", figure_size) as figure:
        figure.set_layout_engine("constrained", w_pad=0.1, h_pad=0.08, hspace=0)
        axes, footer = figure.subplots(2, height_ratios=(1, 1e-3))
        axes.set_facecolor("#f6f3ec")
        if image is not None:
            axes.imshow(render_image(image, bounds, size), extent=(west, east, south, north))
        if flood_maps:
            axes.imshow(render_water(flood_maps, bounds, size), extent=(west, east, south, north))
            for label, colour in (("water", WATER_COLOUR), ("not seen or uncertain", NO_DATA_COLOUR)):
                axes.fill([], [], color=np.divide(colour, 255), label=label)  # A legend entry only.

        cuts = build_interval_layer(roads, flooded)
        _draw_roads(axes, roads)
        _draw_lines(axes, build_interval_layer(roads, unobserved), "road unknown", "#f0b000", line_width=1)
        _draw_lines(axes, annotations.route, "route", "#7a1fd0", line_width=3)
        if annotations.reopen:
            top_cut = annotations.reopen.select_features(np.arange(len(annotations.reopen)) == 0)
            _draw_lines(axes, top_cut, "reopen first", "black", line_width=7)
        _draw_lines(axes, cuts, "closed or flooded stretch", "#ff2a00", line_width=2.2)

        axes.set(xlim=(west, east), ylim=(south, north), aspect=(east - west) / (north - south) * height / width)
        axes.ticklabel_format(useOffset=False)
        axes.locator_params(nbins=5)
        place_labels = _draw_places(axes, annotations.places, annotations.statuses) if annotations.places else {}
        report_labels = _draw_reports(axes, annotations.reports) if annotations.reports else []
        obstacles = [_draw_north_arrow(axes)]
        obstacles += _draw_scale_bar(axes, (east - west) * compute_metres_per_degree((south + north) / 2)[0])
        if annotations.base is not None:
            style = {"markersize": 16, "markerfacecolor": "white", "markeredgecolor": "black", "linestyle": ""}
            obstacles += axes.plot(*annotations.base, marker="*", zorder=7, label="base", **style)
        credits = _draw_captions(axes, footer, conditions, annotations)

        # Labels are placed in pixels, so the layout is fixed first.
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        note = _label_features(axes, place_labels, report_labels, _make_cut_labels(cuts), obstacles)
        credits.set_text(note + credits.get_text())


def _label_features(
    axes: Axes, places: dict[str, list[Label]], reports: list[Label], cuts: list[Label], obstacles: Sequence[Artist]
) -> str:
    """Draw the labels, and return a line that counts those that are omitted. ``places`` is keyed by status."""
    urgent_places = [label for status in _URGENT_STATUSES for label in places.get(status, [])]
    other_places = [label for status, group in places.items() if status not in _URGENT_STATUSES for label in group]
    markers = np.reshape([label.lon_lat for label in urgent_places + reports + other_places], (-1, 2))
    labels = urgent_places + reports[:_MAX_REPORT_LABELS] + cuts[:_MAX_CUT_LABELS] + other_places
    omitted = draw_labels(axes, [label for label in labels if label.text], markers, obstacles)
    omitted_ids = set(map(id, omitted + reports[_MAX_REPORT_LABELS:] + cuts[_MAX_CUT_LABELS:]))
    groups = {
        "cut-off or uncertain places": urgent_places,
        "other places": other_places,
        "roads": cuts,
        "reports": reports,
    }
    counts = {name: sum(id(label) in omitted_ids for label in group) for name, group in groups.items()}
    parts = [f"{name} {count:,}" for name, count in counts.items() if count]
    return f"Labels left out: {', '.join(parts)}." if parts else ""


def _draw_captions(axes: Axes, footer: Axes, conditions: RoadConditions, annotations: Annotations) -> Text:
    """Draw the text around the map, and return the credits, whose first line is reserved for a note.

    The legend hangs from ``footer``, so the layout keeps it off the credits.
    """
    figure = axes.figure

    def wrap_lines(paragraphs: Sequence[str], font_size: float) -> str:
        line_length = int(figure.bbox.width / figure.dpi * 72 / font_size * _CHARACTERS_PER_EM)
        return "\n".join(textwrap.fill(paragraph, line_length) for paragraph in paragraphs)

    title = "Roads cut by the flood" if annotations.base is None else "Access from the base"
    counts = format_place_counts(annotations.statuses) if annotations.statuses else format_road_counts(conditions)
    figure.suptitle(title, fontsize=15, fontweight="bold")
    subtitles = [format_image_summary(annotations.provenance), annotations.summary or counts]
    axes.set_title(wrap_lines(subtitles, 10), fontsize=10)
    footer.set_axis_off()
    handles, names = axes.get_legend_handles_labels()
    column_count = int(figure.bbox.width / figure.dpi / _LEGEND_COLUMN_INCHES)
    footer.legend(handles, names, loc="upper center", ncols=column_count, frameon=False, fontsize=9, borderaxespad=0)
    credits = format_credits(annotations.provenance, annotations.reports)
    return figure.supxlabel("\n" + wrap_lines(credits, 8), fontsize=8, x=0.02, ha="left", color="#333333")


def _compute_map_bounds(conditions: RoadConditions, annotations: Annotations) -> Bounds:
    """Enclose the observed roads, except outliers, and every cut, isolated place and applied report."""
    roads = conditions.roads
    base = annotations.base
    reports = annotations.reports
    observed_points = roads.lon_lat[conditions.unobserved.find_containing(roads.measures) < 0]
    points = remove_outliers(observed_points if len(observed_points) > 1 else roads.lon_lat)
    cuts = build_interval_layer(roads, conditions.flooded).to_crs(LON_LAT)
    points = np.vstack([points, import_shapely().get_coordinates(cuts.geometries)])
    if annotations.places and annotations.statuses:
        is_urgent = [status in _URGENT_STATUSES for status in annotations.statuses]
        points = np.vstack([points, import_shapely().get_coordinates(annotations.places.geometries[is_urgent])])
    if reports:  # They may lie outside the observed region.
        applied = reports.select_features(np.array(reports.columns["outcome"]) == APPLIED).to_crs(LON_LAT)
        points = np.vstack([points, import_shapely().get_coordinates(applied.geometries)])
    return compute_bounds(points if base is None else np.vstack([points, base]))


def _draw_roads(axes: Axes, roads: Roads) -> None:
    lines = np.split(roads.lon_lat, roads.line_starts[1:-1])
    line_width = 1.2 if len(lines) < _THIN_LINE_THRESHOLD else 0.5
    rasterised = len(lines) > _RASTERISATION_THRESHOLD
    axes.add_collection(
        LineCollection(lines, colors="#333333", linewidths=line_width, label="road", rasterized=rasterised)
    )


def _draw_lines(axes: Axes, layer: Layer | None, label: str, colour: str, line_width: float) -> None:
    if not layer:
        return
    shapely = import_shapely()
    parts = shapely.get_parts(layer.to_crs(LON_LAT).geometries)
    points, part_indices = shapely.get_coordinates(parts, return_index=True)
    lines = np.split(points, np.flatnonzero(np.diff(part_indices)) + 1)
    axes.add_collection(LineCollection(lines, colors=colour, linewidths=line_width, label=label, capstyle="round"))


def _draw_markers(axes: Axes, points: NDArray[np.float64], **style: Any) -> None:
    axes.scatter(points[:, 0], points[:, 1], edgecolors="black", linewidths=0.6, **style)


def _draw_places(axes: Axes, places: Layer, statuses: Sequence[Any] | None) -> dict[str, list[Label]]:
    """Draw the markers, and return the labels of each status, in order of priority."""
    points = import_shapely().get_coordinates(places.geometries)
    place_statuses = np.array(statuses or ["place"] * len(points))
    names = get_place_names(places)
    order = argsort_by_population(places)
    labels = {}
    for status, (marker, colour) in _PLACE_STYLES.items():
        indices = order[place_statuses[order] == status]
        if len(indices):
            _draw_markers(axes, points[indices], s=55, color=colour, marker=marker, label=status, zorder=4.5)
            labels[status] = [Label(names[index], points[index], "black") for index in indices]
    return labels


def _draw_reports(axes: Axes, reports: Layer) -> list[Label]:
    """Draw the markers, and return the labels of the applied reports, in order of priority."""
    points = import_shapely().get_coordinates(reports.to_crs(LON_LAT).geometries)
    statuses = reports.columns["status"]
    is_applied = np.array(reports.columns["outcome"]) == APPLIED
    if not is_applied.all():
        _draw_markers(axes, points[~is_applied], s=30, color="#bbbbbb", marker="<", label="report not used", zorder=4)
    labels = []
    for name, marker, colour, style_statuses in _REPORT_STYLES:
        indices = np.flatnonzero(is_applied & np.isin(statuses, style_statuses))
        if len(indices):
            _draw_markers(axes, points[indices], s=110, color=colour, marker=marker, label=name, zorder=4)
        for index in indices:
            date = str(reports.columns["time"][index] or "(undated)")[:10]
            labels.append(Label(f"{statuses[index]} {date}", points[index], "#203080"))
    return labels


def _make_cut_labels(cuts: Layer) -> list[Label]:
    """Label the longest cut of each named road, in descending order of length."""
    names = cuts.columns["name"]
    lengths = cuts.columns["flooded_metres"]
    index_by_name = {str(names[index]): index for index in np.argsort(lengths) if names[index]}
    sorted_names = sorted(index_by_name, key=lambda name: -lengths[index_by_name[name]])
    shapely = import_shapely()
    centroids = shapely.centroid(cuts.geometries[[index_by_name[name] for name in sorted_names]])
    points = reproject_points(shapely.get_coordinates(centroids), cuts.crs, LON_LAT)
    return [Label(name, point, "#b01800") for name, point in zip(sorted_names, points, strict=True)]


def _draw_scale_bar(axes: Axes, map_width_metres: float) -> list[Artist]:
    """Draw a bar of 1, 2 or 5 times a power of ten metres, at most a quarter of the map's width."""
    max_length = map_width_metres / 4
    magnitude = 10 ** math.floor(math.log10(max_length))
    length = max(step * magnitude for step in (1, 2, 5) if step * magnitude <= max_length)
    style: dict[str, Any] = {"transform": axes.transAxes, "color": "black", "zorder": 7}
    outline = withStroke(linewidth=7, foreground="white")
    x = [0.04, 0.04 + length / map_width_metres]
    bar = axes.plot(x, [0.03, 0.03], linewidth=4, solid_capstyle="butt", path_effects=[outline], **style)
    text = f"{length / 1000:g} km" if length >= 1000 else f"{length:g} m"
    return [*bar, axes.text(0.04, 0.045, text, bbox=LABEL_BOX, **style)]


def _draw_north_arrow(axes: Axes) -> Artist:
    style: dict[str, Any] = {"transform": axes.transAxes, "color": "black", "zorder": 7}
    return axes.text(0.95, 0.98, "▲\nN", ha="center", va="top", fontsize=15, bbox=LABEL_BOX, **style)
