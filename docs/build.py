"""Writes api.md from the docstrings, and the generated tables from the recorded results: python docs/build.py"""

import importlib
import inspect
import re
from pathlib import Path

from sklearn.base import BaseEstimator
from tables import write_pages

PACKAGES = ["sipcv", *(f"sipcv.pipelines.{name}" for name in ("photos", "passability", "posts", "clips"))]
PACKAGES += [f"sipcv.{name}" for name in ("bench", "sip", "features", "bow", "retrieval", "deep", "opencv")]


def format_signature(member):
    """Return the signature without annotations, or nothing for a class that users do not construct."""
    if inspect.isclass(member) and not issubclass(member, BaseEstimator) and "Parameters\n" not in member.__doc__:
        return ""
    parameters = [parameter for name, parameter in inspect.signature(member).parameters.items() if name != "self"]
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def render_entry(name, member, heading="###"):
    docstring = inspect.getdoc(member).replace("``", "`")
    summary, *sections = re.split(r"\n(?=[A-Z][\w ]+\n-{3,}\n)", docstring)
    parts = [f"{heading} `{name}{format_signature(member)}`\n", f"{summary.strip()}\n"]
    if sections:
        parts.append("```text\n" + "\n".join(sections).strip() + "\n```\n")
    if inspect.isclass(member):
        for method_name, method in vars(member).items():
            if inspect.isfunction(method) and not method_name.startswith("_") and method.__doc__:
                parts.append(render_entry(f"{name}.{method_name}", method, "####"))
    return "\n".join(parts)


def render_reference():
    parts = ["# API reference\n\nGenerated from the docstrings by `python docs/build.py`. The examples run as tests.\n"]
    for package_name in PACKAGES:
        package = importlib.import_module(package_name)
        parts.append(f"## `{package_name}`\n")
        members = {name: getattr(package, name) for name in package.__all__}
        parts += [render_entry(name, member) for name, member in members.items() if callable(member)]
    return "\n".join(parts)


if __name__ == "__main__":
    write_pages()
    Path(__file__).with_name("api.md").write_text(render_reference(), encoding="utf-8")
