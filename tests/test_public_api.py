"""Documented names, signatures, commands and options match public_api.json. A release may only add to that file."""

import inspect
import json
import pkgutil
import re
from pathlib import Path

import pytest
import typer.main

from sipcv.cli import app

PINNED = json.loads(Path(__file__).with_name("public_api.json").read_text(encoding="utf-8"))
TORCH_MODULES = ("sipcv.deep", "sipcv.pipelines.clips")


def parametrize_names(names):
    marks = {name: [pytest.mark.extras] if name.startswith(TORCH_MODULES) else [] for name in names}
    return pytest.mark.parametrize("name", [pytest.param(name, marks=marks[name]) for name in names])


def resolve_name(name):
    if name.startswith(TORCH_MODULES):
        pytest.importorskip("torch")
    return pkgutil.resolve_name(name)


def format_signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def has_attribute(cls, name):
    """Whether instances have the attribute: from the class, as an annotated field, or assigned by a method."""
    if hasattr(cls, name) or name in inspect.get_annotations(cls):
        return True
    sources = [inspect.getsource(base) for base in cls.__mro__ if base.__module__.startswith("sipcv.")]
    return any(re.search(rf"self\.{name}\b.* = ", source) for source in sources)


def collect_commands(command, name="sipcv"):
    commands = {name: [" ".join(option.opts + option.secondary_opts) for option in command.params]}
    for child_name, child in getattr(command, "commands", {}).items():
        commands |= collect_commands(child, f"{name} {child_name}")
    return commands


@parametrize_names(PINNED["exports"])
def test_package_exports_pinned_names(name):
    assert sorted(resolve_name(name).__all__) == PINNED["exports"][name]


@parametrize_names(PINNED["signatures"])
def test_callable_has_pinned_signature(name):
    assert format_signature(resolve_name(name)) == PINNED["signatures"][name]


@parametrize_names(PINNED["attributes"])
def test_class_has_pinned_attributes(name):
    cls = resolve_name(name)
    assert [attribute for attribute in PINNED["attributes"][name] if not has_attribute(cls, attribute)] == []


def test_commands_have_pinned_options():
    assert collect_commands(typer.main.get_command(app)) == PINNED["commands"]
