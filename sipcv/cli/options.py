"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sipcv.pipelines import options


def parse_bands(text: str) -> tuple[int | str, ...]:
    """Parse band numbers or names that are separated by commas or spaces."""
    return tuple(int(part) if part.isdecimal() else part for part in text.replace(",", " ").split())


Labels = Annotated[
    list[Path],
    Argument(metavar="LABELS", help="Tables with a file column, or directories with one subdirectory per class."),
]
Jobs = Annotated[
    int | None, Option("--jobs", "-j", min=1, max=256, metavar="N", help="Number of threads.  [default: all cores]")
]
Seed = Annotated[int, Option(metavar="N", help="Random seed. Equal seeds produce equal results.")]
Split = Annotated[
    str | None,
    Option(metavar="NAME", help="Use the rows of this split, or all.  [default: train for training, else test]"),
]
Targets = Annotated[list[str] | None, Option(metavar="NAME", help="A label column or class. Repeatable.")]
PhotoModel = Annotated[str | None, Option(metavar="MODEL", help="default, classical, sift, deep, or a model file.")]
Concepts = Annotated[Path | None, Option(metavar="FILE", help="A TOML file that defines derived concepts.")]
Folds = Annotated[int | None, Option(metavar="N", help="Cross-validate with N folds.")]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Plot the result as .png, .svg or .pdf.")]
ModelOutput = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The model file to write (.npz).")]
MetricsOutput = Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Also write the metrics (.json).")]
Paths = Annotated[list[Path], Argument(metavar="PATH", readable=False, help="Photos, and directories to search.")]
Device = Annotated[
    options.Device, Option(help="The device for networks and scoring. Without a usable GPU, cuda is an error.")
]
Prompts = Annotated[
    list[str] | None,
    Option(metavar="NAME=TEXT", help="Score a concept from its description with the deep model. Repeatable."),
]
Crops = Annotated[int, Option(metavar="N", help="Number of crops per photo that the teacher labels.")]
Epochs = Annotated[int | None, Option(metavar="N", help="Maximum number of epochs in a network's main stage.")]
RowsOutput = Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write .csv or .jsonl.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a file that was edited or is not such an output.")]
Before = Annotated[
    list[Path] | None,
    Option(metavar="IMAGE", help="An image from before the flood, whose water is not counted as flood."),
]
FullScale = Annotated[float | None, Option(metavar="VALUE", help="The pixel value of white.")]
