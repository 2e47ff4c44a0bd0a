"""The `sipcv water` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sipcv import pipelines
from sipcv.cli.options import Before, FullScale, Jobs, Overwrite, parse_bands
from sipcv.cli.terminal import print_message, run_pipeline


def map_water(
    image: Annotated[
        list[Path],
        Argument(metavar="IMAGE", help="A file, a product's directory or archive, band files, or adjacent tiles."),
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The GeoTIFF to write.")],
    before: Before = None,
    bands: Annotated[
        object, Option(parser=parse_bands, metavar="A,B,…", help="The band names in order, as blue,green,red,nir.")
    ] = None,
    full_scale: FullScale = None,
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Map water in a satellite image: 1 is water, 0 is dry and 255 is unobserved or uncertain."""
    water_map = run_pipeline(pipelines.passability.water, locals(), "Reading")
    summary = ", ".join(f"{fraction:.1%} {name}" for name, fraction in water_map.compute_fractions().items())
    print_message(f"Wrote {output}: {summary}.")
