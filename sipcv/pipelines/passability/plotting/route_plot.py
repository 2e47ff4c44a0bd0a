"""Plot of classified routes on their images."""

import itertools
import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from sipcv.io.files.text import escape_unprintable
from sipcv.io.plots import open_figure
from sipcv.io.vector.routes import Polylines
from sipcv.pipelines._shared.config import RasterConfig
from sipcv.pipelines.passability.classifier.model import PassabilityModel, Verdicts
from sipcv.pipelines.passability.classifier.preprocessing import Scene, open_scene
from sipcv.pipelines.passability.dataset import RouteDataset
from sipcv.pipelines.passability.roads.verdicts import BLOCKED, PASSABLE, UNKNOWN

MAX_PLOTTED_IMAGES = 12
_THUMBNAIL_SIZE = 1600
# Blue, yellow and vermilion are distinguishable with colour blindness.
_LINE_STYLES = {PASSABLE: ("#2aa9ff", "solid"), UNKNOWN: ("#ffe23d", "dashed"), BLOCKED: ("#ff3d12", "solid")}


def plot_verdicts(
    path: Path, model: PassabilityModel, cases: RouteDataset, verdicts: Verdicts, raster_config: RasterConfig
) -> None:
    """Write a figure with one subplot for each of the first images that have a visible route."""
    image_rows = [rows for rows in cases.group_by_image() if not np.isnan(verdicts.margin[rows]).all()]
    image_rows = image_rows[:MAX_PLOTTED_IMAGES]
    column_count = math.ceil(math.sqrt(len(image_rows))) or 1
    row_count = math.ceil(len(image_rows) / column_count)
    with open_figure(path, "roads", (11, 10)) as figure:
        for subplot_index, rows in enumerate(image_rows, 1):
            axes = figure.add_subplot(row_count, column_count, subplot_index)
            with open_scene(cases.images[rows[0]], model.imagery, model.classifier.patch_size, raster_config) as scene:
                _draw_image(axes, scene)
                routes = cases.to_pixel_routes(rows, scene.raster)
            _draw_routes(axes, routes, verdicts.verdict[rows], verdicts.worst[rows])
            if subplot_index == 1:
                figure.legend(loc="outside lower center", ncols=4)


def _draw_image(axes: Axes, scene: Scene) -> None:
    raster = scene.raster
    values, _ = raster.read_thumbnail(scene.bands, _THUMBNAIL_SIZE)
    extent = (-0.5, raster.width - 0.5, raster.height - 0.5, -0.5)
    axes.imshow(scene.to_uint8(values), extent=extent)
    axes.set(xlim=extent[:2], ylim=extent[2:], title=escape_unprintable(Path(raster.name).name), xticks=[], yticks=[])


def _draw_routes(
    axes: Axes, routes: list[Polylines], route_verdicts: NDArray[np.object_], worst_points: NDArray[np.float64]
) -> None:
    for verdict, (colour, line_style) in _LINE_STYLES.items():
        matching_routes = itertools.compress(routes, route_verdicts == verdict)
        lines = list(itertools.chain.from_iterable(matching_routes))
        collection = LineCollection(lines, colors=colour, linestyles=line_style, linewidths=2, label=verdict)
        collection.set_path_effects([withStroke(linewidth=3.2, foreground="black")])
        axes.add_collection(collection, autolim=False)
    x, y = worst_points[route_verdicts == BLOCKED].T
    axes.scatter(x, y, s=16, color="white", edgecolor="black", zorder=3, label="worst stretch")
