"""The `sipcv` command. Each subcommand lazily imports one public function and passes its options to it."""

import gc
from typing import Annotated

import typer

from sipcv import __version__
from sipcv.cli import bench, clips, indexing, passability, photos, posts, search, water
from sipcv.cli.terminal import create_command_group, handle_errors

app = create_command_group("Detect flood water and people in photos, and predict whether roads are passable.")
app.command("score")(photos.score_photos)
app.command("report")(photos.write_report)
app.command("index")(indexing.build_index)
app.command("search")(search.search_index)
app.command("train")(photos.train_model)
app.command("teach")(photos.distil_concepts)
app.command("evaluate")(photos.evaluate_model)
app.command("water")(water.map_water)
app.command("bench", epilog=bench.format_suite_help())(bench.run_benchmarks)
app.add_typer(passability.app, name="passability")
app.add_typer(posts.app, name="posts")
app.add_typer(clips.app, name="clips")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"sipcv {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(200_000)  # Importing Numba allocates many objects but creates little garbage.
    try:
        with handle_errors():
            app(prog_name="sipcv")
    finally:
        gc.freeze()  # Skip the slow garbage collection at interpreter shutdown.
