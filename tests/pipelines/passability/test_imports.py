"""Imports dominate the time of a small job, so each function loads only the modules that it needs."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("function_name", ["water", "predict"])
def test_function_loads_no_classifier_or_spatial_index(function_name):
    code = f"import sys; from sipcv.pipelines.passability import {function_name}; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "sipcv.io.raster.water_map" in modules
    assert not modules & {"scipy.spatial", "sipcv.pipelines.passability.classifier.model"}
