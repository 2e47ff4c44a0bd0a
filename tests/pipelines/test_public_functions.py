"""Each command corresponds to one public function, which accepts paths or objects and prints nothing."""

import ast
import inspect
import re

import pytest
from helpers import CHINA, FLOWER, ROOT, invoke_cli, make_scene, read_csv_rows, run_python, save_image
from typer.main import get_command

import sipcv
from sipcv import OptionError, bench
from sipcv.cli import app
from sipcv.pipelines import passability, photos, posts

STORED_DIRECTORY = ROOT / "tests" / "stored" / "format1"
CASES_PATH = STORED_DIRECTORY / "cases.csv"
ROAD_MODEL_PATH = STORED_DIRECTORY / "route.npz"
FUNCTION_NAMES = {"index": "build_index", "search": "search_index"}  # Other commands have their function's name.
POSTS = [{"text": f"{'river flooded' if k % 2 else 'sunny cake'} {k}", "flood": k % 2} for k in range(20)]


def collect_pipeline_commands():
    """Yield the pipeline, the name and the Click command of every command except `bench`."""
    for name, command in get_command(app).commands.items():
        if hasattr(command, "commands"):
            marks = [pytest.mark.extras] if name == "clips" else []
            for subcommand_name, subcommand in command.commands.items():
                yield pytest.param(name, subcommand_name, subcommand, id=f"{name} {subcommand_name}", marks=marks)
        elif name != "bench":
            yield pytest.param("passability" if name == "water" else "photos", name, command, id=name)


def format_flag(parameter_name):
    return f"--{parameter_name.replace('_', '-')}"


def build_cli_arguments(function, arguments, options):
    """Return the command line that is equivalent to `function(*arguments, **options)`."""
    pipeline = function.__module__.split(".")[2]
    command_group = [] if pipeline == "photos" else [pipeline]
    cli_arguments = [*command_group, function.__name__, *arguments]
    for name, value in options.items():
        cli_arguments.append(format_flag(name))
        if isinstance(value, tuple):
            cli_arguments.append(",".join(map(str, value)))
        elif value is not True:
            cli_arguments.append(value)
    return cli_arguments


@pytest.mark.parametrize(("pipeline", "name", "command"), list(collect_pipeline_commands()))
def test_function_parameters_and_defaults_match_command_options(pipeline, name, command):
    if pipeline == "clips":
        pytest.importorskip("torch")
    function = getattr(getattr(sipcv.pipelines, pipeline), FUNCTION_NAMES.get(name, name))
    parameters = dict(inspect.signature(function).parameters)
    assert function.__doc__
    assert parameters.pop("progress")
    assert {option.name for option in command.params} == set(parameters)
    for option in command.params:
        if option.param_type_name == "option":
            assert format_flag(option.name) in option.opts
            assert option.required or option.default == parameters[option.name].default, option.name


def test_bench_run_parameters_match_command_options():
    option_names = {option.name for option in get_command(app).commands["bench"].params}
    assert option_names | {"progress"} == set(inspect.signature(bench.run).parameters)


def test_in_memory_photo_model_is_equivalent_to_saved_model(labels_csv, tmp_path):
    progress_calls = []
    model = photos.train(labels_csv, target="wet", progress=lambda *counts: progress_calls.append(counts))
    assert progress_calls[-1] == (40, 40)
    model_path = tmp_path / "model.npz"
    sipcv.save_model(model, model_path)
    images = [make_scene(98), make_scene(99, flooded=True)]
    scores = photos.score(images, model)
    assert scores == photos.score([image.copy() for image in images], sipcv.load_model(model_path))
    assert scores[0]["wet"] > 0.5 > scores[1]["wet"]
    assert photos.evaluate(labels_csv, model)[0]["overall"]["f1"] > 0.9
    output = tmp_path / "out.csv"
    assert photos.score(labels_csv.parent / "wet", model, output=output).resumed == 0
    assert photos.score(labels_csv.parent / "wet", model_path, output=output).resumed == 30


def test_train_and_report_accept_in_memory_rows(tmp_path):
    files = [save_image(tmp_path / "a.jpg", CHINA), save_image(tmp_path / "b.jpg", FLOWER)]
    model = photos.train([{"File": files[1], "Flood": True}], start_from="classical")
    assert photos.score(files[1], model)[0]["flood"] > model.thresholds["flood"]
    assert photos.report(photos.score(files), tmp_path / "page.html") == 2
    assert '"heat"' in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_passability_predict_matches_estimator_and_resumes_per_image(tmp_path):
    model = sipcv.load_model(ROAD_MODEL_PATH)
    sipcv.save_model(model, tmp_path / "copy.npz")
    pixels = sipcv.read_image(STORED_DIRECTORY / "scene.png")
    output = tmp_path / "out.csv"
    cases = [
        {"file": save_image(tmp_path / f"{k}.png", pixels), "x1": 20, "y1": 30 * k, "x2": 140, "y2": 90} for k in (1, 2)
    ]
    initial_rows = passability.predict(cases, model, output=output)
    expected_probability = model.judge([(pixels, [(20, 30), (140, 90)])]).probability[0]
    assert initial_rows[0]["blocked_probability"] == pytest.approx(expected_probability, abs=1e-6)

    resumed_rows = passability.predict(cases, tmp_path / "copy.npz", output=output)
    assert resumed_rows == initial_rows
    assert resumed_rows.resumed == 2

    cases[1]["y2"] = 10
    updated_rows = passability.predict(cases, model, output=output)
    assert updated_rows == passability.predict(cases, model)
    assert updated_rows.resumed == 1
    assert passability.predict(cases, model, output=output, full_scale=200).resumed == 0


def test_posts_score_accepts_in_memory_rows_and_resumes_after_reordering(tmp_path):
    model = posts.train(POSTS, method="tfidf")
    output = tmp_path / "out.csv"
    assert posts.evaluate(POSTS, model)[0]["overall"]["ap"] == 1
    posts.score(POSTS[:5], model, output=output)
    rows = posts.score(POSTS[::-1], model, output=output)
    assert rows == posts.score(POSTS[::-1], model)
    assert rows.resumed == 5
    assert [float(row["flood"]) for row in read_csv_rows(output)] == [row["flood"] for row in rows]
    with pytest.raises(OptionError, match="expected a trained PhotoModel"):
        photos.score(CHINA, model)


def test_public_functions_print_nothing(labels_csv, tmp_path):
    code = f"""
import sys
from sipcv.pipelines import photos, passability
sys.stderr = sys.stdout
model = photos.train({str(labels_csv)!r}, target="wet", split="test")
photos.report(photos.score({str(labels_csv.parent)!r}, model, top=2), "page.html")
passability.predict({str(CASES_PATH)!r}, {str(ROAD_MODEL_PATH)!r})
"""
    assert run_python(code, cwd=tmp_path) == ""


@pytest.mark.parametrize(
    ("function", "arguments", "options"),
    [
        (photos.score, ["."], {"top": 0}),
        (photos.score, ["."], {"copy_to": "."}),
        (photos.score, ["."], {"device": "gpu"}),
        (photos.evaluate, ["labels.csv"], {"preset": "dense"}),
        (photos.evaluate, ["labels.csv"], {"split": "dev"}),
        (passability.predict, [CASES_PATH], {"model": ROAD_MODEL_PATH, "bands": (1, 2, 9)}),
        (passability.evaluate, [CASES_PATH], {"window": (0, 0, 9, 9)}),
        (posts.evaluate, ["labels.csv"], {"centre_crop": True, "method": "tfidf"}),
        (posts.evaluate, ["labels.csv"], {"target": "fire", "method": "tfidf"}),
    ],
)
def test_invalid_value_names_parameter_in_python_and_option_in_cli(tmp_path, monkeypatch, function, arguments, options):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels.csv").write_text("file,flood\na.jpg,1")
    with pytest.raises(OptionError) as exc_info:
        function(*arguments, **options)
    assert "--" not in str(exc_info.value)
    stderr = invoke_cli(*build_cli_arguments(function, arguments, options), exit_code=2).stderr
    assert any(format_flag(name) in stderr for name in options)
    assert "`" not in stderr


def test_library_error_messages_contain_no_cli_flags():
    for path in (ROOT / "sipcv").rglob("*.py"):
        if path.parent.name == "cli" or path.name == "weights.py":  # weights.py quotes another program's command.
            continue
        tree = ast.parse(path.read_text(encoding="utf-8"))
        raise_statements = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Raise)]
        assert [statement for statement in raise_statements if re.search(r"--[a-z]", statement)] == [], path
