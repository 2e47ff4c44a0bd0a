"""Every public function, class and method has numpydoc sections that agree with its signature."""

import importlib
import inspect
import re

import pytest
from sklearn.base import BaseEstimator

PACKAGES = ["sipcv", *(f"sipcv.{name}" for name in ("bench", "bow", "features", "opencv", "retrieval", "sip"))]
PACKAGES += [f"sipcv.pipelines.{name}" for name in ("passability", "photos", "posts")]
PACKAGES += [pytest.param(name, marks=pytest.mark.extras) for name in ("sipcv.deep", "sipcv.pipelines.clips")]


def parse_sections(docstring):
    _, *parts = re.split(r"^([A-Z][\w ]+)\n-{3,}\n", docstring, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def parse_parameter_names(section):
    """Return the names of the entries that have a type and a description."""
    headings = re.findall(r"^(\S.*?) : \S.*\n    \S", section, flags=re.MULTILINE)
    return [name.lstrip("*") for heading in headings for name in heading.split(", ")]


def find_errors(member, required_sections):
    docstring = inspect.getdoc(member) or ""
    sections = parse_sections(docstring)
    expected = [name for name in inspect.signature(member).parameters if name not in ("self", "cls")]
    actual = parse_parameter_names(sections.get("Parameters", ""))
    errors = [f"no {name} section" for name in required_sections if name not in sections]
    if not docstring:
        errors.append("no docstring")
    if actual != expected:
        errors.append(f"Parameters lists {actual}, expected {expected}")
    return errors


def get_return_section(function):
    if inspect.signature(function).return_annotation is None:
        return []
    return ["Yields" if inspect.isgeneratorfunction(function) else "Returns"]


def find_class_errors(cls, package):
    """Users construct estimators and the classes of `deep` and `opencv`. Other classes are results or exceptions."""
    if issubclass(cls, BaseEstimator) or package in ("sipcv.deep", "sipcv.opencv"):
        errors = {cls.__name__: find_errors(cls, [])}
    else:
        is_documented = issubclass(cls, Exception) or "Attributes" in parse_sections(inspect.getdoc(cls))
        errors = {cls.__name__: [] if is_documented else ["no Attributes section"]}
    for name, method in vars(cls).items():
        if inspect.isfunction(method) and not name.startswith("_") and (method.__doc__ or package != "sipcv.opencv"):
            errors[f"{cls.__name__}.{name}"] = find_errors(method, get_return_section(method))
    return errors


@pytest.mark.parametrize("package", PACKAGES)
def test_public_docstrings_match_signatures(package):
    if package in ("sipcv.deep", "sipcv.pipelines.clips"):
        pytest.importorskip("torch")
    module = importlib.import_module(package)
    errors = {}
    for name in module.__all__:
        member = getattr(module, name)
        if inspect.isclass(member):
            errors |= find_class_errors(member, package)
        elif inspect.isfunction(member):
            # A function without parameters has no argument to reject.
            raises_section = ["Raises"] if inspect.signature(member).parameters else []
            errors[name] = find_errors(member, get_return_section(member) + raises_section)
    assert errors
    assert {name: messages for name, messages in errors.items() if messages} == {}
