"""Diagram of the addressing scheme."""

from typing import TYPE_CHECKING

import numpy as np

from sipcv.sip.addressing import get_layer_addresses, offset
from sipcv.sip.base9 import to_base9
from sipcv.sip.layout import check_layer

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LAYER = 3  # The labels of larger layers are illegible.


def plot_addresses(layer: int = 2, ax: "Axes | None" = None) -> "Axes":
    """Plot the base-9 labels of a layer and the spiral path through its blocks.

    Parameters
    ----------
    layer : int, default=2
        The layer to plot, from 0 to 3.
    ax : matplotlib Axes, optional
        The axes to plot on. By default, a new pyplot figure is created.

    Returns
    -------
    matplotlib Axes
        The axes that contain the plot.

    Raises
    ------
    OptionError
        If ``layer`` is not an integer from 0 to 3.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> len(plot_addresses(2, Figure().subplots()).texts)
    81
    """
    check_layer(layer, _MAX_LAYER)
    if ax is None:
        from matplotlib import pyplot

        size_inches = 2 + 3**layer / 2.5
        _, ax = pyplot.subplots(figsize=(size_inches, size_inches))
    radius = 3**layer / 2
    block_length = 9 ** max(layer - 1, 0)
    block_digits = get_layer_addresses(layer) // block_length
    ax.imshow(block_digits, cmap="Pastel1", vmin=0, vmax=8, extent=(-radius, radius, radius, -radius))
    addresses = np.arange(9**layer)
    rows, cols = offset(addresses)
    ax.plot(cols[::block_length], rows[::block_length], color="white", linewidth=8)
    ax.plot(cols[:9], rows[:9], color="white", linewidth=3)
    for label, row, col in zip(to_base9(addresses), rows, cols, strict=True):
        ax.text(col, row, label, ha="center", va="center", fontsize=14 - 2 * layer)
    ax.set_axis_off()
    return ax
