"""The stored schemas match schema.json. A released entry never changes: a new schema needs a new format number."""

import dataclasses
import json
import sqlite3
import typing
from contextlib import closing
from pathlib import Path

import numpy as np
from helpers import make_scene, save_dated_image

from sipcv._schema import get_schema, has_schema
from sipcv.io.storage import model_file, run_record
from sipcv.pipelines import clips, passability, photos, posts

PINNED = json.loads(Path(__file__).with_name("schema.json").read_text(encoding="utf-8"))
PINNED_RUN_RECORD = PINNED[f"run record {run_record.FORMAT_VERSION}"]
FORMAT_1_DIRECTORY = Path(__file__).with_name("format1")
MODEL_CLASSES = [photos.PhotoModel, passability.PassabilityModel, posts.PostModel, clips.ClipModel]


def format_annotation(annotation, stored_classes):
    """Return a type in stored names, and append the stored classes in it to `stored_classes`."""
    if has_schema(annotation):
        if annotation not in stored_classes:
            stored_classes.append(annotation)
        return get_schema(annotation).tag
    origin = typing.get_origin(annotation)
    type_arguments = typing.get_args(annotation)
    if origin is None:
        return annotation.__name__
    if origin is tuple:
        return f"list[{format_annotation(type_arguments[0], stored_classes)}]"
    if origin is np.ndarray:
        return f"array[{typing.get_args(type_arguments[1])[0].__name__}]"
    if origin.__name__ == "NDArray":
        return f"array[{type_arguments[0].__name__}]"
    return " | ".join(format_annotation(member, stored_classes) for member in type_arguments)


def collect_model_schemas():
    schemas = {}
    stored_classes = list(MODEL_CLASSES)
    for cls in stored_classes:  # The list grows as field types are visited.
        schema = get_schema(cls)
        field_types = typing.get_type_hints(cls)
        assert schema.tag not in schemas
        schemas[schema.tag] = []
        for field in dataclasses.fields(cls):
            stored_type = format_annotation(field_types[field.name], stored_classes)
            default = "" if field.default is dataclasses.MISSING else f" = {json.dumps(field.default)}"
            schemas[schema.tag].append(f"{schema.keys[field.name]}: {stored_type}{default}")
    return schemas


def collect_run_record_schema(output, paths, **options):
    photos.score(paths, "classical", output=output, **options)
    with closing(sqlite3.connect(output.with_suffix(".sipcv-run"))) as database:
        tables = dict(database.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'"))
        settings = dict(database.execute("SELECT name, value FROM settings"))
    run_keys = sorted(json.loads(settings[f"output {output.name}"]))
    return {"tables": tables, "settings": sorted(settings), "run keys": run_keys}


def test_model_schema_matches_its_format_number():
    assert collect_model_schemas() == PINNED[f"model file {model_file.FORMAT_VERSION}"]


def test_run_record_schema_matches_its_format_number(tmp_path):
    schema = collect_run_record_schema(tmp_path / "scores.csv", FORMAT_1_DIRECTORY / "scene.png")
    assert schema == {name: entries for name, entries in PINNED_RUN_RECORD.items() if name != "optional"}


def test_optional_parts_of_run_record_match_its_format_number(tmp_path):
    paths = [
        save_dated_image(tmp_path / f"{year}.jpg", make_scene(0), f"{year}:06:02 10:00:00") for year in (2013, 2024)
    ]
    options = {"index": FORMAT_1_DIRECTORY / "archive.sipcv-index", "since": "2020-01-01", "distinct": True}
    schema = collect_run_record_schema(tmp_path / "scores.csv", paths, **options)
    optional = PINNED_RUN_RECORD["optional"]
    assert schema["tables"] == PINNED_RUN_RECORD["tables"] | optional["tables"]
    for name in ("settings", "run keys"):
        assert schema[name] == sorted(PINNED_RUN_RECORD[name] + optional[name])
