from functools import partial

import pytest

from sipcv.bench import runner
from sipcv.bench.context import SuiteContext


@pytest.fixture
def small_inputs(monkeypatch):
    """Run every suite on small inputs, in one round and without a warm-up."""
    monkeypatch.setattr(runner, "SuiteContext", partial(SuiteContext, smoke_test=True))
