"""The table names the fastest tool that performs the whole task without sipcv."""

from sipcv.bench import Measure
from sipcv.bench.comparison import compare_times
from sipcv.cli.bench import print_measures

MEASURES = [
    Measure("win", "sipcv", 2),
    Measure("win", "slow baseline", 30),
    Measure("win", "fast baseline", 8),
    Measure("win", "sipcv, two threads", 1),
    Measure("win", "our BFMatcher", 3),
    Measure("win", "decoding alone", 0.5),
    Measure("win", "slow baseline", 0.1, "inertia"),
    Measure("loss", "sipcv", 4),
    Measure("loss", "fast baseline", 1),
    Measure("no baseline", "sipcv", 5),
    Measure("accuracy", "sipcv", 99, "%"),
]


def test_compare_times_ignores_variants_lower_bounds_and_other_units():
    speedups = {comparison.measure.task: comparison.speedup for comparison in compare_times(MEASURES)}
    assert speedups == {"win": 4, "loss": 0.25, "no baseline": None}


def test_named_suite_prints_comparisons_and_then_other_measures(capsys):
    print_measures("match", MEASURES)
    comparisons, other_measures = capsys.readouterr().out.split("\n\n")
    assert [" ".join(line.split()) for line in comparisons.splitlines()[3:]] == [
        "win 2 ms fast baseline 8 ms 4.00×",
        "loss 4 ms fast baseline 1 ms 0.25×",
        "no baseline 5 ms - - -",
    ]
    assert len(other_measures.splitlines()) == 1 + 6
