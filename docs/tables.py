"""Generate the tables of the README, the model cards and the docs from the files in benchmarks/results.

A table goes between `<!-- generated: NAME -->` and `<!-- end -->`, where NAME is a key of `TABLES`. It omits the
suites that are not recorded.
"""

import json
import re
from functools import partial
from pathlib import Path

from sipcv.bench.baselines.mobilenet import MOBILENET
from sipcv.bench.comparison import compare_times, format_number, format_speedup
from sipcv.bench.recording import read_results

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for pattern in ("README.md", "sipcv/models/*.md", "docs/*.md")
    for page in sorted(ROOT.glob(pattern))
    if "<!-- generated:" in page.read_text(encoding="utf-8")
]
RESULT_PATHS = sorted((ROOT / "benchmarks" / "results").glob("*.json"))
BLOCK_PATTERN = re.compile(r"<!-- generated: (.*?) -->\n.*?<!-- end -->", re.DOTALL)
MODELS = "default", "classical", "sift", "deep"
# The headings name these units.
IMPLIED_UNITS = "", "inertia", "matches", "pairs", "photos", "queries"


def format_markdown(header, rows):
    if not rows:
        return "No results are recorded."
    header_line, *lines = ("| " + " | ".join(cells) + " |" for cells in [header, *rows])
    return "\n".join([header_line, "|---" * len(header) + "|", *lines])


def format_measure(measure):
    if measure.unit == "%":
        return f"{measure.value:.1f}%" if measure.value >= 10 else f"{measure.value:.2g}%"
    if measure.unit in ("AP", "IoU", "score"):
        interval = "" if measure.low is None else f" ({measure.low:.3f}–{measure.high:.3f})"
        return f"{measure.value:.3f}{interval}"
    if measure.unit == "ms" and measure.value >= 1000:
        return f"{format_number(measure.value / 1000)} s"
    number = format_number(measure.value)
    return number if measure.unit in IMPLIED_UNITS else f"{number} {measure.unit}"


def format_tool(tool):
    return re.sub(f"^({'|'.join(MODELS)})\\b", r"`\1`", tool)


def format_task(measure):
    return measure.task if measure.setting is None else f"{measure.task}: {measure.setting}"


def format_comparison_speedup(comparison):
    text = format_speedup(comparison.speedup)
    return f"**{text}**" if comparison.speedup < 1 else text


def render_times(results, task_patterns):
    """Compare sipcv with the fastest baseline, on each suite's recorded tasks that match its pattern."""
    rows = []
    for suite, pattern in task_patterns.items():
        for comparison in compare_times(results.get(suite, [])):
            measure, baseline = comparison
            if baseline and re.match(pattern, measure.task):
                speedup = format_comparison_speedup(comparison)
                rows.append([measure.task, format_measure(measure), baseline.tool, format_measure(baseline), speedup])
    return format_markdown(["task", "sipcv", "fastest baseline", "its time", "speed-up"], rows)


def render_filters(results):
    """Show the speed-ups with a row for each filter and a column for each image."""
    speedups = {}
    for comparison in compare_times(results.get("filters", [])):
        filter_name, image = comparison.measure.task.rsplit(", ", 1)
        speedups.setdefault(filter_name, {})[image] = format_comparison_speedup(comparison)
    images = list(next(iter(speedups.values()), []))
    rows = [[filter_name, *(cells[image] for image in images)] for filter_name, cells in speedups.items()]
    return format_markdown(["speed-up", *images], rows)


def select_measures(results, suites, task_pattern):
    """Return the measures of the space-separated ``suites`` whose whole task matches ``task_pattern``."""
    recorded = [measure for suite in suites.split() for measure in results.get(suite, [])]
    # Wall time is recorded beside CPU time, and is the one that the tables show.
    measures = [
        measure for measure in recorded if re.fullmatch(task_pattern, measure.task) and measure.unit != "CPU ms"
    ]
    if recorded and not measures:
        raise ValueError(f"no recorded task of {suites!r} matches {task_pattern!r}")
    return measures


def render_by_tool(results, title, columns, tools=None):
    """Show a row for each of ``tools``, by default all. ``columns`` maps a heading to (suites, task pattern)."""
    cells_by_tool = {}
    for heading, (suites, task_pattern) in columns.items():
        for measure in select_measures(results, suites, task_pattern):
            cells_by_tool.setdefault(measure.tool, {})[heading] = format_measure(measure)
    rows = [
        [format_tool(tool), *(cells_by_tool[tool].get(heading, "") for heading in columns)]
        for tool in tools or cells_by_tool
        if tool in cells_by_tool
    ]
    return format_markdown([title, *columns], rows)


def render_by_task(results, title, suites, task_pattern=".*", unit=None):
    """Show a row for each task and a column for each tool. A group in ``task_pattern`` selects the row's label."""
    measures = [measure for measure in select_measures(results, suites, task_pattern) if unit in (None, measure.unit)]
    tools = list(dict.fromkeys(measure.tool for measure in measures))
    cells_by_label = {}
    for measure in measures:
        match = re.fullmatch(task_pattern, measure.task)
        label = match[1] if match.groups() else format_task(measure)
        cells_by_label.setdefault(label, {})[measure.tool] = format_measure(measure)
    rows = [[label, *(cells.get(tool, "") for tool in tools)] for label, cells in cells_by_label.items()]
    return format_markdown([title, *map(format_tool, tools)], rows)


def render_calibration(results):
    bins = [measure for measure in results["ranking"] if measure.tool == "default" and measure.setting is not None]
    header = ["mean `default` score in a bin", *(f"{measure.setting:.3f}" for measure in bins)]
    return format_markdown(header, [["floods in the bin, on the feed", *map(format_measure, bins)]])


def render_sources(_results):
    rows = []
    for path in RESULT_PATHS:
        record = json.loads(path.read_text(encoding="utf-8"))
        link = f"[{path.name}](../benchmarks/results/{path.name})"
        command = f"`{record['command']}`" if "command" in record else "not recorded"
        machine = [str(record["machine"][key]) for key in ("processor", "cores", "opencv")]
        rows.append([link, command, record.get("version", ""), *machine])
    return format_markdown(["file", "command", "sipcv", "processor", "cores", "OpenCV"], rows)


def define_times(**task_patterns):
    return partial(render_times, task_patterns=task_patterns)


def define_by_tool(title, columns, tools=None):
    return partial(render_by_tool, title=title, columns=columns, tools=tools)


def define_by_task(title, suites, task_pattern=".*", unit=None):
    return partial(render_by_task, title=title, suites=suites, task_pattern=task_pattern, unit=unit)


def make_columns(suites, *tasks):
    """Return columns that have their tasks as headings."""
    return {task: (suites, re.escape(task)) for task in tasks}


HEADLINE_COLUMNS = {
    "flood AP (95% interval)": ("ranking feed", "flood|ranking at 3%"),
    **make_columns("ranking feed", "false alarms at 80% recall"),
    "recall at the default threshold": ("ranking", "threshold recall"),
}
RANKING_COLUMNS = {
    "flood AP (95% interval)": ("ranking", "flood"),
    **make_columns("ranking", "false alarms at 80% recall", "threshold recall", "threshold false alarms"),
}
SPLIT_COLUMNS = {
    "test split: flood": ("ranking", "test split, flood"),
    "person": ("ranking", "test split, person"),
    "people in flood": ("ranking", "test split, people_in_flood"),
    "waterscapes: flood": ("waterscapes", "flood"),
    "waterscapes: threshold false alarms": ("waterscapes", "threshold false alarms"),
}
GATE_COLUMNS = {
    "flood AP (95% interval)": ("cascade", "flood"),
    "`person` AP on non-floods": ("cascade", "person, on non-floods"),
    "floods that pass": ("cascade", "floods that pass the gate"),
    "other photos that pass": ("cascade", "other photos that pass the gate"),
}
SCREENSHOT_COLUMNS = make_columns("screenshots", "recall relative to originals", "distinct photos grouped")
ROBUSTNESS_COLUMNS = {
    "flood AP": ("robustness", "flood"),
    **make_columns("robustness", "flood change, 95th percentile", "person change, 95th percentile", "grouped"),
    "photos wrongly grouped": ("robustness", "distinct photos grouped.*"),
}
ROUTE_TASKS = "flooded routes passable", "dry routes passable", "IoU"
HELD_OUT_SUITES = "optical_routes radar_routes"

TABLES = {
    # README.md
    "headline accuracy": define_by_tool("model", HEADLINE_COLUMNS, [*MODELS[:2], MOBILENET]),
    "headline scoring": define_times(posted="", feed=".*all floods"),
    "headline times": define_times(
        features="SURF, (upright|oriented)",
        sift="SIFT, a photo",
        overview="SURF, 2,000|match SIFT, 10,000|Gaussian.* grey 1024",
    ),
    "headline routes": define_by_tool(
        "each flood left out", make_columns(HELD_OUT_SUITES, *ROUTE_TASKS[:2]), ["Sentinel-2", "Sentinel-1"]
    ),
    # sipcv/models/README.md
    "feed": define_by_tool("feed", RANKING_COLUMNS),
    "splits": define_by_tool("AP", SPLIT_COLUMNS),
    "calibration": render_calibration,
    "gate": define_by_tool("`default` on the feed", GATE_COLUMNS),
    "hard negatives": define_by_task("non-floods flagged (photos)", "hard_negatives"),
    "file properties": define_by_tool("feed", {"flood AP (95% interval)": ("file_properties", "flood")}),
    "screenshots": define_by_tool("layout", SCREENSHOT_COLUMNS),
    "robustness": define_by_tool("copy", ROBUSTNESS_COLUMNS),
    # docs/benchmarks.md
    "sources": render_sources,
    "overview": define_times(overview=""),
    "scoring": define_times(posted="", feed=""),
    "scoring models": define_by_task("", "feed score", ".*3% floods|score .*"),
    "scoring overheads": define_by_task("", "score gil", "one photo.*|--help|time that holds.*"),
    "features": define_times(features=""),
    "SURF variants": define_by_task("", "features", "SURF, [uo].*"),
    "SURF matches": define_by_task("correct matches", "matching"),
    "SIFT": define_times(sift=""),
    "SIFT agreement": define_by_task("", "sift", "(?!SIFT).*"),
    "matchers": define_by_task("", "match", "match, .*"),
    "matching": define_times(match="match S|two photos"),
    "filters": render_filters,
    "spiral vectors": define_times(sip=""),
    "dense SIPF": define_by_task("", "sip", "dense.*"),
    "words": define_by_task("time", "words", unit="ms"),
    "words inertia": define_by_task("summed squared error", "words", unit="inertia"),
    "others": define_times(others=""),
    "own code": define_times(own_code=""),
    "roads": define_times(roads="", passability=""),
    "roads without a baseline": define_by_task("", "roads passability water", "the same.*|route.*|water.*"),
    "paper": define_by_task("", "paper", unit="AP"),
    # Other pages of docs/
    "first run": define_by_task("", "cold_start"),
    "homographies": define_by_task("pairs", "homographies"),
    "copies found": define_by_task("recall", "copies", "recall: (.*)"),
    "false matches": define_by_task("absent queries with a match", "copies", "absent with a match: (.*)"),
    "index speed": define_times(index_speed=""),
    "index scale": define_by_task("", "index_scale"),
    "held-out routes": define_by_tool("each event left out (chips)", make_columns(HELD_OUT_SUITES, *ROUTE_TASKS)),
    "optical routes": define_by_tool("default settings", make_columns("optical_defaults", *ROUTE_TASKS)),
    "land cover": define_by_tool(
        "without a flood (tiles)", make_columns("land_cover", "water", "unknown", "routes passable")
    ),
}


def update_tables(text, results):
    """Return ``text`` with the contents of each generated block replaced."""

    def render_block(match):
        return f"<!-- generated: {match[1]} -->\n\n{TABLES[match[1]](results)}\n\n<!-- end -->"

    return BLOCK_PATTERN.sub(render_block, text)


def render_pages():
    """Return the up-to-date text of each page that has generated tables."""
    results = read_results(RESULT_PATHS)
    return {page: update_tables(page.read_text(encoding="utf-8"), results) for page in PAGES}


def write_pages():
    for page, text in render_pages().items():
        page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write_pages()
