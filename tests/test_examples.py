import runpy
import sys

import pytest
from helpers import ROOT
from PIL import Image


@pytest.mark.parametrize(
    ("name", "expected_output"),
    [
        ("same_place", "the same place"),
        ("why_this_score", "flood: 0.2"),
        ("spiral_edges", ""),
        ("cut_off_places", "Cut off: Eastbank, Low Farm, Old Ferry\n"),
    ],
)
def test_example_prints_result_and_writes_figure(name, expected_output, tmp_path, monkeypatch, capsys):
    if name == "cut_off_places":
        pytest.importorskip("rasterio")
    figure_path = tmp_path / "figure.png"
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", [name, str(figure_path)])
    runpy.run_path(ROOT / "examples" / f"{name}.py")
    assert expected_output in capsys.readouterr().out
    assert Image.open(figure_path).convert("L").entropy() > 3
