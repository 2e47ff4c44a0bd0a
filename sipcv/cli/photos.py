"""The photo commands: `sipcv score`, `report`, `train`, `teach` and `evaluate`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sipcv.cli.metrics import print_ranking_metrics
from sipcv.cli.options import (
    Concepts,
    Crops,
    Device,
    Folds,
    Jobs,
    Labels,
    MetricsOutput,
    ModelOutput,
    Overwrite,
    Paths,
    PhotoModel,
    Plot,
    Prompts,
    Seed,
    Split,
    Targets,
)
from sipcv.cli.tables import format_table, print_rows
from sipcv.cli.terminal import exit_with_error, format_count, print_message, print_run_summary, run_pipeline
from sipcv.errors import format_install_hint
from sipcv.pipelines import photos
from sipcv.pipelines.options import PresetName

ScoresOutput = Annotated[
    Path | None,
    Option(
        "--output", "-o", metavar="FILE", help="Write .csv, .jsonl, .geojson or .xmi, and a run record for resuming."
    ),
]
Since = Annotated[
    str | None,
    Option(metavar="DATE", help="Mark photos taken before this as old.  [default: 30 days before the newest photos]"),
]


def score_photos(
    paths: Paths,
    model: PhotoModel = None,
    prompt: Prompts = None,
    rerank: Annotated[int | None, Option(metavar="N", help="Rescore the top N photos with the deep model.")] = None,
    output: ScoresOutput = None,
    concepts: Concepts = None,
    sort: Annotated[
        str | None, Option(metavar="CONCEPT", help="Rank by this concept.  [default: the model's first]")
    ] = None,
    top: Annotated[int | None, Option(metavar="N", help="Select the top N photos.")] = None,
    min_score: Annotated[float | None, Option(metavar="P", help="Select photos with a score of at least P.")] = None,
    distinct: Annotated[bool, Option("--distinct", help="Select one photo per group of near-duplicates.")] = False,
    gps: Annotated[bool, Option("--gps", help="Add each photo's position and time.")] = False,
    copy_to: Annotated[
        Path | None, Option(metavar="DIRECTORY", help="Copy the selected photos to this directory.")
    ] = None,
    metadata: Annotated[Path | None, Option(metavar="TABLE", help="Join place, time and text by file name.")] = None,
    metadata_column: Annotated[
        list[str] | None, Option(metavar="KEY=HEADING", help="Name a --metadata column, as position=site. Repeatable.")
    ] = None,
    index: Annotated[
        Path | None, Option(metavar="FILE", help="Find each photo's earlier copy in this index from sipcv index.")
    ] = None,
    since: Since = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Also write the review page (.html).")] = None,
    watch: Annotated[bool, Option("--watch", help="Update the outputs as files arrive, until Ctrl-C.")] = False,
    jobs: Jobs = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster at this address.")] = None,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Rank photos by flood water, people and other concepts."""
    options = dict(locals())
    start_time = time.monotonic()
    scores = run_pipeline(photos.score, options, "Scoring")
    if not output and scores.columns:
        print_rows(scores)
    _print_score_summary(scores, time.monotonic() - start_time)
    _print_provenance_summary(scores)
    if output and scores and not watch:  # A watch logs its own outputs, which may have numbered names.
        print_message(f"Wrote {format_count(len(scores), 'row')} to {output}.")
    if copy_to:
        print_message(f"Copied {format_count(scores.copied, 'new photo')} to {copy_to}.")
    if report and scores and not watch:
        print_message(f"Wrote {report}. Open it in a browser.")
    if not (scores.statuses["ok"] or watch):
        exit_with_error("no photo could be scored." if scores.failed else "found no images.")


def _print_score_summary(scores: "photos.Scores", elapsed_seconds: float) -> None:
    statuses = scores.statuses
    parts = [
        f"Scored {format_count(statuses['ok'], 'photo')} in {elapsed_seconds:.1f} s",
        f"{len(scores.failed):,} failed",
    ]
    if statuses["skipped"]:
        parts.append(f"skipped {format_count(statuses['skipped'], 'video')}, as video {format_install_hint('clips')}")
    print_run_summary(parts, non_image_count=statuses["other"], resumed_count=scores.resumed, failed_rows=scores.failed)
    if scores.failed and scores.run_metadata.excluded_counts:
        print_message(
            "Failed files are excluded from the rows. To include them, omit --top, --min-score and --distinct."
        )


def _print_provenance_summary(scores: "photos.Scores") -> None:
    rows = [row for row in scores if row["status"] == "ok"]
    if "before_since" in scores.columns:
        cells = [row["before_since"] for row in rows]
        print_message(f"Taken before --since: {cells.count('yes'):,}; no capture time: {cells.count(None):,}.")
    if "index_search" in scores.columns:
        copy_count = sum(bool(row["earlier_copy"]) for row in rows)
        unsearched_count = sum(row["index_search"].startswith("not searched") for row in rows)
        print_message(f"With an earlier copy: {copy_count:,}; not searched: {unsearched_count:,}.")


def write_report(
    scores: Annotated[Path, Argument(metavar="SCORES", help="A .csv from sipcv score or posts score.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The page to write (.html).")],
    top: Annotated[int, Option(metavar="N", help="Show the top N photos of each concept.")] = 400,
    gps: Annotated[bool, Option("--gps", help="Show the photos' GPS positions on a map.")] = False,
    since: Since = None,
    water: Annotated[
        Path | None, Option(metavar="EXTENT", help="Draw this water map instead of the one stored in --roads.")
    ] = None,
    roads: Annotated[Path | None, Option(metavar="VERDICTS", help="Draw the roads from passability predict.")] = None,
    access: Annotated[
        Path | None, Option(metavar="FILE", help="List the cut-off places from passability access.")
    ] = None,
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Write an offline page for reviewing and correcting scores."""
    card_count = run_pipeline(photos.report, locals(), "Thumbnails")
    print_message(f"Wrote {output} with {format_count(card_count, 'photo')}. Open it in a browser.")


def train_model(
    labels: Labels,
    output: ModelOutput,
    target: Targets = None,
    split: Split = None,
    preset: Annotated[PresetName | None, Option(help="The features and SVM.  [default: dense]")] = None,
    start_from: Annotated[str | None, Option(metavar="MODEL", help="Correct this model and keep its features.")] = None,
    backbone: Annotated[
        str | None, Option(metavar="NAME", help="With --preset deep: a hub name or a directory.")
    ] = None,
    teacher: Annotated[
        str | None, Option(metavar="MODEL", help="Also distil this model, on crops and unlabelled rows.")
    ] = None,
    crops: Crops = 2,
    device: Device = "cpu",
    seed: Seed = 0,
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a photo model on labelled photos, or correct one."""
    run_pipeline(photos.train, locals(), "Extracting features")
    print_message(f"Wrote {output}.")


def distil_concepts(
    paths: Paths,
    prompt: Annotated[list[str], Option(metavar="NAME=TEXT", help="A concept and its description. Repeatable.")],
    output: ModelOutput,
    sample: Annotated[int, Option(metavar="N", help="Number of photos that the deep model labels.")] = 1000,
    crops: Crops = 1,
    start_from: Annotated[str, Option(metavar="MODEL", help="The fast model to extend.")] = "default",
    marks: Annotated[
        Path | None, Option(metavar="FILE", help="Correct the teacher with annotations from its review page.")
    ] = None,
    device: Device = "cpu",
    seed: Seed = 0,
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Distil a new concept into the fast model from a description and unlabelled photos."""
    result = run_pipeline(photos.teach, locals(), "Labelling")
    print(f"Agreement with the teacher on {result.photos:,} photos. The teacher's own errors are not measured:")
    print(format_table(["concept", "teacher's yes", "flagged", "AP", "same in best 24"], result.agreement))
    page_path = output.with_suffix(".teacher.html")
    print_message(
        f"Wrote {output}. Review the teacher's top photos in {page_path}, and pass any annotations with --marks."
    )


def evaluate_model(
    labels: Labels,
    model: PhotoModel = None,
    target: Targets = None,
    split: Split = None,
    prompt: Prompts = None,
    concepts: Concepts = None,
    prevalence: Annotated[
        float | None, Option(metavar="FRACTION", help="Weight the rows to this positive fraction, such as 0.03.")
    ] = None,
    folds: Folds = None,
    preset: Annotated[
        PresetName | None, Option(help="With --folds: the preset to train.  [default: the model's]")
    ] = None,
    plot: Plot = None,
    output: MetricsOutput = None,
    device: Device = "cpu",
    seed: Seed = 0,
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Evaluate a photo model, or a preset by cross-validation, on labelled photos."""
    print_ranking_metrics(run_pipeline(photos.evaluate, locals(), "Scoring"))
