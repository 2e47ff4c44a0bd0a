"""The registry names its suites' functions in strings, which neither mypy nor the CPU-only tests fully check."""

import importlib

import pytest
from helpers import invoke_cli

from sipcv.bench import SUITES


@pytest.mark.parametrize("name", SUITES)
def test_registered_suite_resolves_to_function(name):
    suite = SUITES[name]
    module = importlib.import_module(f"sipcv.bench.suites.{suite.module_name}")
    assert callable(getattr(module, suite.function_name))


def test_help_describes_every_suite():
    text = " ".join(invoke_cli("bench", "--help").stdout.split())
    for name, suite in SUITES.items():
        assert f"{name} {suite.description}." in text
        assert suite.description
        assert suite.baselines in text
        assert suite.requirements in text
