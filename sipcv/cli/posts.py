"""The `sipcv posts` commands."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sipcv import pipelines
from sipcv.cli.metrics import print_ranking_metrics
from sipcv.cli.options import (
    Device,
    Epochs,
    Folds,
    Jobs,
    MetricsOutput,
    ModelOutput,
    Overwrite,
    Plot,
    RowsOutput,
    Seed,
    Split,
)
from sipcv.cli.tables import print_rows
from sipcv.cli.terminal import (
    create_command_group,
    format_count,
    format_option_names,
    print_message,
    print_resumed_count,
    run_pipeline,
)
from sipcv.pipelines.options import PostInputs, PostMethod

_MAX_LISTED_REASONS = 5

app = create_command_group("Collect social-media posts, and train and apply classifiers of their text and photos.")

Posts = Annotated[
    Path, Argument(metavar="POSTS", help="A table with text and/or file columns, or JSON lines, or DIRSM's JSON.")
]
Method = Annotated[PostMethod | None, Option(help="The method to train.  [default: fusion with Torch, else tfidf]")]
Inputs = Annotated[PostInputs | None, Option(help="The modalities to use.  [default: both]")]
Target = Annotated[str, Option(metavar="NAME", help="The label column.")]
LabelsFile = Annotated[Path | None, Option(metavar="FILE", help="Labels by post id, in DIRSM's ground-truth format.")]
PhotoDirectory = Annotated[
    Path | None, Option(metavar="DIRECTORY", help="A directory of photos that are named by post id.")
]
Vectors = Annotated[Path | None, Option(metavar="FILE", help="inception-bilstm: word vectors in GloVe's text format.")]
CentreCrop = Annotated[bool, Option("--centre-crop", help="resnet50: crop photos to a square instead of resizing.")]


@app.command("collect")
def collect_posts(
    posts: Posts,
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIRECTORY", help="The directory for the photos and posts.csv.")
    ],
    term: Annotated[
        list[str] | None, Option(metavar="WORDS", help="Additional flood terms; * matches any suffix.")
    ] = None,
    only_matching: Annotated[bool, Option("--only-matching", help="Exclude posts that contain no flood term.")] = False,
    max_megabytes: Annotated[float, Option(metavar="MB", help="Maximum size of a download.")] = 50,
    timeout: Annotated[float, Option(metavar="SECONDS", help="Timeout for each download attempt.")] = 60,
    allow_private: Annotated[
        bool, Option("--allow-private", help="Also fetch from private and loopback addresses.")
    ] = False,
    jobs: Annotated[int, Option("--jobs", "-j", min=1, max=64, metavar="N", help="Concurrent downloads.")] = 8,
    overwrite: Overwrite = False,
) -> None:
    """Download the photos in the posts' url column, starting with posts that contain a flood term."""
    rows = run_pipeline(pipelines.posts.collect, locals(), "Downloading")
    error_counts = Counter(row["error"] for row in rows if row["error"])
    photo_count = len({row["file"] for row in rows if row["file"]})
    print_message(
        f"Wrote {format_count(len(rows), 'row')} to {output / 'posts.csv'}, "
        f"with {format_count(photo_count, 'photo')}; {error_counts.total():,} failed."
    )
    print_message(f"{sum(row['flood_term'] for row in rows):,} of the rows have a flood term.")
    for reason, count in error_counts.most_common(_MAX_LISTED_REASONS):
        print_message(f"  {count:,}: {format_option_names(reason)}")


@app.command("train")
def train_model(
    posts: Posts,
    output: ModelOutput,
    target: Target = "flood",
    method: Method = None,
    inputs: Inputs = None,
    labels: LabelsFile = None,
    photos: PhotoDirectory = None,
    split: Split = None,
    epochs: Epochs = None,
    vectors: Vectors = None,
    centre_crop: CentreCrop = False,
    device: Device = "cpu",
    seed: Seed = 0,
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a model on labelled posts. A network's training resumes if the command is run again."""
    run_pipeline(pipelines.posts.train, locals(), "Reading")
    print_message(f"Wrote {output}.")


@app.command("score")
def score_posts(
    posts: Posts,
    model: Annotated[
        str | None, Option(metavar="FILE", help="A model from sipcv posts train.  [default: the bundled flood model]")
    ] = None,
    output: RowsOutput = None,
    photos: PhotoDirectory = None,
    device: Device = "cpu",
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Rank posts by whether their text reports a flood or their photo shows one, or with your own model."""
    rows = run_pipeline(pipelines.posts.score, locals(), "Scoring")
    if not output:
        print_rows(rows)
    failure_count = sum(row["status"] != "ok" for row in rows)
    print_message(f"Scored {format_count(len(rows) - failure_count, 'post')}; {failure_count:,} failed.")
    print_resumed_count(rows.resumed, "post")


@app.command("evaluate")
def evaluate_model(
    posts: Posts,
    model: Annotated[
        str | None,
        Option(
            metavar="FILE", help="A model file, or posts for the bundled one. If omitted, --method is cross-validated."
        ),
    ] = None,
    target: Annotated[
        str | None, Option(metavar="NAME", help="The label column.  [default: the model's, or flood]")
    ] = None,
    method: Method = None,
    inputs: Inputs = None,
    folds: Folds = None,
    labels: LabelsFile = None,
    photos: PhotoDirectory = None,
    split: Split = None,
    epochs: Epochs = None,
    vectors: Vectors = None,
    centre_crop: CentreCrop = False,
    plot: Plot = None,
    output: MetricsOutput = None,
    device: Device = "cpu",
    seed: Seed = 0,
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Evaluate a model, or a method by five-fold cross-validation, with AP@480 and mean AP."""
    print_ranking_metrics(run_pipeline(pipelines.posts.evaluate, locals(), "Reading"))
