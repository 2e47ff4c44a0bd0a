"""Saving of matplotlib figures, without a window or global state."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from sipcv.io.files.outputs import open_output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def format_plot_marker(subject: str) -> str:
    """Return the metadata text by which a later run identifies a plot of ``subject``."""
    return f"sipcv plot of {subject}"


@contextmanager
def open_figure(path: Path, subject: str, inches: tuple[float, float]) -> Iterator["Figure"]:
    """Yield a new figure, and save it to ``path`` when the block exits without an exception."""
    import matplotlib
    from matplotlib.figure import Figure

    # Labels come from input data, so a "$" must not start mathtext.
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        figure = Figure(inches, dpi=130, layout="constrained")
        yield figure
        with open_output(path) as stream:
            figure.savefig(stream, format=path.suffix[1:].lower(), metadata={"Creator": format_plot_marker(subject)})
