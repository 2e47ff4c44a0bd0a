import pytest

from sipcv.bench.timing import time_tools


@pytest.mark.parametrize(("round_count", "has_quartiles"), [(1, False), (3, False), (4, True)])
def test_quartiles_require_four_rounds(round_count, has_quartiles):
    (measure,) = time_tools("task", {"sipcv": lambda: sum(range(100))}, min_rounds=round_count, min_seconds=0)
    assert (measure.low is not None, measure.high is not None) == (has_quartiles, has_quartiles)
