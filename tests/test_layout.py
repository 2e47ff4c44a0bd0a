"""Imports follow the layer order without cycles, commands use only public names, and start-up imports stay small."""

import ast
import re
import sys
from graphlib import TopologicalSorter
from typing import get_args

import pytest
from helpers import ROOT, run_python

import sipcv
from sipcv.pipelines.options import PresetName
from sipcv.pipelines.photos.encoders.presets import PRESETS

# Each package's entries from the top layer down. Entries of one layer do not import each other.
LAYERS = {
    "sipcv": [
        "__main__",
        "cli",
        "bench",
        "pipelines",
        "deep io opencv",
        "networks retrieval water",
        "bow",
        "features",
        "sip",
        "_compute",
        "_schema _types errors",
    ],
    "sipcv.io": ["storage", "raster", "vector", "media", "tables", "crs plots provenance", "files"],
    "sipcv.pipelines": ["model_io", "clips posts", "photos", "retrieval", "passability", "water", "_shared", "options"],
    "sipcv.pipelines.photos": [
        "indexing search training",
        "scoring",
        "review",
        "capture_times results",
        "video_peaks",
        "model",
        "encoders",
    ],
    "sipcv.pipelines.passability": [
        "prediction reachability training water_mapping",
        "model_prediction",
        "plotting",
        "classifier",
        "roads",
        "dataset",
    ],
}
MODULE_PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "sipcv").rglob("*.py")
}


def iter_imports(path):
    """Yield the module and the imported name (None for a module) of every import, also inside functions."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                qualified_name = f"{node.module}.{alias.name}"
                yield (qualified_name, None) if qualified_name in MODULE_PATHS else (node.module, alias.name)


IMPORTS = {name: list(iter_imports(path)) for name, path in MODULE_PATHS.items()}
IMPORT_GRAPH = {name: {module for module, _ in pairs if module in MODULE_PATHS} for name, pairs in IMPORTS.items()}


def get_entry(module, package):
    """Return the direct child of `package` that contains `module`, or None."""
    if not module.startswith(f"{package}."):
        return None
    return module.removeprefix(f"{package}.").split(".")[0]


def test_import_graph_has_no_cycle():
    assert "sipcv.bow.cuda" in IMPORT_GRAPH["sipcv.bow.kmeans"]  # This import is inside a function.
    TopologicalSorter(IMPORT_GRAPH).prepare()


@pytest.mark.parametrize("package", LAYERS)
def test_entries_import_only_from_lower_layers(package):
    depths = {entry: depth for depth, layer in enumerate(LAYERS[package]) for entry in layer.split()}
    assert {get_entry(module, package) for module in MODULE_PATHS} - {None} == set(depths)
    violations = []
    for importer, modules in IMPORT_GRAPH.items():
        source = get_entry(importer, package)
        for module in modules:
            target = get_entry(module, package)
            if source and target and source != target and depths[source] >= depths[target]:
                violations.append((importer, module))
    assert violations == []


def test_test_directories_mirror_packages():
    cross_cutting = {"fuzz", "gpu", "stored"}
    directories = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    unmatched = [path for path in directories if not (ROOT / "sipcv" / path).is_dir()]
    assert {path.as_posix() for path in unmatched} == cross_cutting


def test_commands_import_only_public_names():
    public = ["sipcv", "sipcv.bench", "sipcv.pipelines", "sipcv.pipelines.options", "sipcv.errors"]
    public += [f"sipcv.pipelines.{name}" for name in sipcv.pipelines.__all__]
    imports = {pair for name, pairs in IMPORTS.items() if name.startswith("sipcv.cli") for pair in pairs}
    imports = {(module, name) for module, name in imports if module in MODULE_PATHS}
    assert ("sipcv.pipelines.photos", None) in imports
    assert [module for module, _ in imports if module not in public and not module.startswith("sipcv.cli")] == []
    assert [name for _, name in imports if name and name.startswith("_") and name != "__version__"] == []


@pytest.mark.parametrize(
    ("code", "slow_modules"),
    [
        ("import sipcv.cli", ["numpy", "numba", "rich"]),
        (
            "import sipcv, numpy; sipcv.score(numpy.eye(99))",
            ["sklearn", "matplotlib", "torch", "cupy", "numba_cuda_mlir"],
        ),
    ],
)
def test_start_up_imports_no_slow_library(code, slow_modules):
    run_python(code)  # Fills the kernel cache, since compiling imports more.
    loaded_modules = run_python(f"{code}; import sys; print(*sys.modules)").split()
    assert set(loaded_modules).isdisjoint(slow_modules)


def test_preset_option_lists_every_preset():
    assert list(get_args(PresetName)) == [*PRESETS, "deep"]


def test_third_party_imports_are_declared():
    declared = (ROOT / "pyproject.toml").read_text() + "".join(path.read_text() for path in ROOT.glob("requirements*"))
    packages = {"PIL": "pillow", "cv2": "opencv", "sklearn": "scikit-learn", "numba_cuda_mlir": "numba-cuda-mlir"}
    packages["dateutil"] = "python-dateutil"
    imported = {module.split(".")[0] for pairs in IMPORTS.values() for module, _ in pairs}
    third_party = imported - sys.stdlib_module_names
    assert "llvmlite" in third_party
    assert [name for name in third_party if not re.search(f'["\n]{packages.get(name, name)}\\b', declared)] == []
