"""The `sipcv clips` commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sipcv import pipelines
from sipcv.cli.metrics import print_class_metrics
from sipcv.cli.options import Device, Epochs, Jobs, MetricsOutput, ModelOutput, Overwrite, Plot, RowsOutput, Seed, Split
from sipcv.cli.tables import print_rows
from sipcv.cli.terminal import (
    create_command_group,
    exit_with_error,
    format_count,
    print_message,
    print_resumed_count,
    run_pipeline,
)
from sipcv.pipelines.options import ClipInputs, ClipMethod

app = create_command_group("Classify disaster video and audio at a coarse and a fine level.")

Labels = Annotated[
    Path, Argument(metavar="LABELS", help="A table with file, coarse and fine columns, or a VGGSound list.")
]
MediaDirectory = Annotated[
    Path | None, Option("--folder", metavar="DIRECTORY", help="The directory of the files.  [default: the table's]")
]
Model = Annotated[Path, Option(metavar="FILE", help="A model from sipcv clips train.")]


@app.command("train")
def train_model(
    labels: Labels,
    output: ModelOutput,
    method: Annotated[
        ClipMethod, Option(help="mhgsa is the published network, and mhsa omits its graph.")
    ] = "pretrained",
    inputs: Annotated[ClipInputs, Option(help="The modalities to use.")] = "both",
    folder: MediaDirectory = None,
    hierarchy: Annotated[Path | None, Option(metavar="FILE", help="A table of coarse and fine classes.")] = None,
    split: Split = None,
    epochs: Epochs = None,
    weights: Annotated[
        str | None, Option(metavar="NAME", help="mhgsa and mhsa: initialise with these EfficientNet-b1 weights.")
    ] = None,
    device: Device = "cpu",
    seed: Seed = 0,
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Train on labelled clips. Training resumes if the command is run again."""
    model = run_pipeline(pipelines.clips.train, locals(), "Reading")
    modalities = " and ".join(model.modalities)
    print_message(f"Wrote {output}: {len(model.fine)} classes in {len(model.coarse)} coarse ones, from {modalities}.")


@app.command("classify")
def classify_clips(
    paths: Annotated[
        list[Path],
        Argument(metavar="PATH", readable=False, help="Video files, audio files, and directories to search."),
    ],
    model: Model,
    output: RowsOutput = None,
    device: Device = "cpu",
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Assign a coarse and a fine class to each ten-second segment of each file."""
    rows = run_pipeline(pipelines.clips.classify, locals(), "Classifying")
    if rows and not output:
        print_rows(rows)
    classified_files = {row["file"] for row in rows if row["status"] == "ok"}
    failed_files = {row["file"] for row in rows} - classified_files
    print_message(f"Classified {format_count(len(classified_files), 'file')}; {len(failed_files):,} failed.")
    print_resumed_count(rows.resumed, "file")
    if not classified_files:
        exit_with_error("no file could be classified." if rows else "found no video or sound files.")


@app.command("evaluate")
def evaluate_model(
    labels: Labels,
    model: Model,
    folder: MediaDirectory = None,
    split: Split = None,
    plot: Plot = None,
    output: MetricsOutput = None,
    device: Device = "cpu",
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Evaluate a model: accuracy and precision at both levels, parameter count and run time."""
    print_class_metrics(run_pipeline(pipelines.clips.evaluate, locals(), "Classifying"))
