"""The `sipcv passability` commands."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from sipcv import pipelines
from sipcv.cli.metrics import print_ranking_metrics
from sipcv.cli.options import (
    Before,
    Folds,
    FullScale,
    Jobs,
    MetricsOutput,
    ModelOutput,
    Overwrite,
    Plot,
    Seed,
    Split,
    parse_bands,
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
from sipcv.pipelines.options import RoadMethod

_MAX_LISTED_REASONS = 5
_MAX_LISTED_CONFLICTS = 10
_MAX_LISTED_PLACES = 15

app = create_command_group("Predict from satellite or aerial images whether roads are passable.")


def _parse_integers(text: str) -> tuple[int, ...]:
    parts = text.replace(",", " ").split()
    if not all(part.isdecimal() for part in parts):
        raise BadParameter(f"expected comma-separated integers, got {text!r}")
    return tuple(map(int, parts))


def _parse_point_or_name(text: str) -> tuple[float, ...] | str:
    try:
        return tuple(map(float, text.replace(",", " ").split()))
    except ValueError:
        return text


Images = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="The image: a file, a product's directory, zip or tar, or one file per band."),
]
Water = Annotated[
    list[Path] | None,
    Option(metavar="EXTENT", help="A water map, polygons, or a Copernicus EMS, GFM or DSWx product. Repeatable."),
]
MapOutput = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="Write .gpkg, .geojson, .csv or .jsonl.")
]
Cases = Annotated[
    Path, Argument(metavar="CASES", help="A table of point pairs, or a vector file of lines. With --mask, the image.")
]
Image = Annotated[Path | None, Option(metavar="FILE", help="The image, if the cases have no file column.")]
Mask = Annotated[Path | None, Option(metavar="FILE", help="A water mask, from which labelled routes are sampled.")]
Window = Annotated[
    object, Option(parser=_parse_integers, metavar="L,T,R,B", help="With --mask: use only this pixel window.")
]
Bands = Annotated[
    object,
    Option(
        parser=parse_bands,
        metavar="A,B,C",
        help="For a model, three bands by name or number. Otherwise, the band names in order.",
    ),
]
Resolution = Annotated[float | None, Option(metavar="METRES", help="The images' ground resolution.")]
Patch = Annotated[int | None, Option(metavar="PIXELS", help="The patch size of the route method.")]


@app.command("train")
def train_model(
    cases: Cases,
    output: ModelOutput,
    method: Annotated[RoadMethod, Option(help="route samples the entire route; the others are the paper's.")] = "route",
    validation: Annotated[Path | None, Option(metavar="CASES", help="Calibrate on these cases.")] = None,
    split: Split = None,
    image: Image = None,
    mask: Mask = None,
    window: Window = None,
    patch: Patch = None,
    bands: Bands = None,
    full_scale: FullScale = None,
    resolution: Resolution = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Train on routes labelled in a passable column, or on a water mask."""
    run_pipeline(pipelines.passability.train, locals(), "Extracting features")
    print_message(f"Wrote {output}.")


@app.command("predict")
def predict_passability(
    cases: Annotated[
        Path, Argument(metavar="ROADS", help="GeoJSON, GeoPackage, Shapefile, .osm.pbf, or a table of point pairs.")
    ],
    image: Images = None,
    before: Before = None,
    water: Water = None,
    area: Annotated[Path | None, Option(metavar="FILE", help="With water polygons: the area that was mapped.")] = None,
    reports: Annotated[
        list[Path] | None, Option(metavar="TABLE", help="Closures and openings, or scored photos. Repeatable.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="MODEL", help="Classify the image with drone, or a model from passability train.")
    ] = None,
    output: MapOutput = None,
    plot: Plot = None,
    bands: Bands = None,
    full_scale: FullScale = None,
    resolution: Resolution = None,
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Classify each road as passable, blocked or unknown."""
    rows = run_pipeline(pipelines.passability.predict, locals(), "Classifying")
    if not output:
        print_rows(rows)
    verdict_counts = Counter(rows.verdicts)
    summary = ", ".join(f"{verdict_counts[verdict]:,} {verdict}" for verdict in ("passable", "blocked", "unknown"))
    print_message(f"{summary}.")
    if rows.threshold is not None:
        print_message(f"A route is blocked from a probability of {rows.threshold:.2f}.")
    print_resumed_count(rows.resumed, "image")
    reasons = (reason for verdict, reason in zip(rows.verdicts, rows.reasons, strict=True) if verdict == "unknown")
    for reason, count in Counter(reasons).most_common(_MAX_LISTED_REASONS):
        print_message(f"  {count:,} unknown: {format_option_names(str(reason))}")
    _print_conflicts(rows.conflicts)
    _print_output_paths(output, plot)


def _print_output_paths(*paths: Path | None) -> None:
    if any(paths):
        print_message(f"Wrote {' and '.join(str(path) for path in paths if path)}.")


def _print_conflicts(conflicts: list[dict[str, Any]]) -> None:
    if not conflicts:
        return
    print_message(f"{format_count(len(conflicts), 'conflict')} in the field reports:")
    for row in conflicts[:_MAX_LISTED_CONFLICTS]:
        print_message(f"  {row['source']} ({row['status']}, {row['outcome']}): {row['conflict']}")
    if len(conflicts) > _MAX_LISTED_CONFLICTS:
        print_message("  With --output, the layer or sibling file named conflicts lists them all.")


@app.command("access")
def compute_access(
    verdicts: Annotated[Path, Argument(metavar="VERDICTS", help="The .gpkg or .geojson from passability predict.")],
    base: Annotated[
        object,
        Option("--from", "--base", parser=_parse_point_or_name, metavar="LON,LAT", help="A point or a named place."),
    ],
    places: Annotated[
        Path | None, Option(metavar="FILE", help="A vector file, .osm.pbf, or a table with lon, lat and population.")
    ] = None,
    to: Annotated[
        object,
        Option(parser=_parse_point_or_name, metavar="LON,LAT", help="Compute the route to this point or named place."),
    ] = None,
    on_foot: Annotated[bool, Option("--on-foot", help="Also use paths, steps and cycleways.")] = False,
    output: MapOutput = None,
    plot: Plot = None,
    image: Annotated[list[Path] | None, Option(metavar="FILE", help="The plot's background image.")] = None,
    water: Water = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the places that are reachable from a base, and the flooded interval to reopen first."""
    rows = run_pipeline(pipelines.passability.access, locals(), "Searching")
    if not output:
        print_rows(rows)
    summary = ", ".join(f"{count:,} {status}" for status, count in rows.counts.most_common())
    print_message(f"Places: {summary}.")
    for status in ("cut off", "uncertain"):
        _print_place_names(status, rows.names.get(status, []))
        if rows.population and (status in rows.population or status in rows.missing_population):
            missing_count = rows.missing_population[status]
            caveat = f", not counting {format_count(missing_count, 'place')} without a figure" if missing_count else ""
            print_message(f"Population {status}: {rows.population[status]:,}{caveat}.")
    if rows.target:
        metres_now = rows.target["metres_now"]
        distances = "" if metres_now is None else f", in {metres_now:,} m; it was {rows.target['metres_before']:,} m"
        reason = f" ({rows.target['reason']})" if rows.target["reason"] else ""
        print_message(f"The destination: {rows.target['access']}{distances}{reason}.")
    if rows.reopen:
        best_interval = rows.reopen[0]
        road_name = best_interval["name"] or f"road {best_interval['road']}"
        population = best_interval.get("population_reconnected")
        population_text = f", with a population of {population:,}" if population else ""
        print_message(
            f"Reopening {best_interval['flooded_metres']:,.0f} m of {road_name} "
            f"would reconnect {format_count(best_interval['places_reconnected'], 'place')}{population_text}."
        )
    if rows.counts["cut off"] and not rows.reopen:
        print_message("Reopening a single flooded interval would reconnect none of them.")
    _print_output_paths(output, plot)


def _print_place_names(status: str, names: list[str]) -> None:
    if not names:
        return
    omitted_count = len(names) - _MAX_LISTED_PLACES
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    print_message(f"{status.capitalize()}: {', '.join(names[:_MAX_LISTED_PLACES])}{suffix}.")


@app.command("evaluate")
def evaluate_model(
    cases: Cases,
    model: Annotated[
        str | None, Option(metavar="MODEL", help="drone, or a model file. If omitted, --method is cross-validated.")
    ] = None,
    method: Annotated[RoadMethod | None, Option(help="The method to cross-validate.  [default: route]")] = None,
    folds: Folds = None,
    by: Annotated[str, Option(metavar="COLUMN", help="With --model: also group the metrics by this column.")] = "event",
    split: Split = None,
    image: Image = None,
    mask: Mask = None,
    window: Window = None,
    patch: Patch = None,
    bands: Bands = None,
    full_scale: FullScale = None,
    resolution: Resolution = None,
    plot: Plot = None,
    output: MetricsOutput = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Evaluate a model, or a method by ten-fold cross-validation, on labelled routes or a water mask."""
    print_ranking_metrics(run_pipeline(pipelines.passability.evaluate, locals(), "Classifying"))
