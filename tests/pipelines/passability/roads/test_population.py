"""Populations as people type them."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sipcv.io.vector.layer import Layer
from sipcv.pipelines.passability.roads.population import add_packed_population, parse_populations, read_populations


def make_places(**columns):
    place_count = len(next(iter(columns.values())))
    return Layer(np.empty(place_count, object), "EPSG:4326", columns)


@given(st.integers(0, 999_999_999), st.sampled_from(["", ",", ".", " ", "'", "\u2019", "\xa0", "\u202f"]))
def test_parse_populations_accepts_any_thousands_separator(population, separator):
    assert parse_populations([f"{population:,}".replace(",", separator)]) == [population]


@pytest.mark.parametrize(
    "cell",
    [
        *(1200, 1200.0, 1199.6, "1200.0", "1200,00", "1,200.00", "1.200,00", "1.20E+03", "1.2k", " 1200 "),
        *("~1200", "ca. 1.200", "approx 1,200", "1200 (2011)", "1200+", "1200 people", "١٢٠٠"),
    ],
)
def test_parse_populations_reads_typed_forms(cell):
    assert parse_populations([cell]) == [1200]


@pytest.mark.parametrize("cell", [None, "", "n/a", "unknown", "many", "-99", -99, "100-200", "1,2,3", math.inf, True])
def test_parse_populations_returns_nan_without_a_count(cell):
    assert np.isnan(parse_populations([cell])).all()


def test_parse_populations_resolves_three_decimals_by_the_other_cells():
    assert parse_populations(["123.456", "1234.567"]).tolist() == [123, 1235]
    assert parse_populations(["123.456", "1,23,456", "1.250 million"]).tolist() == [123_456, 123_456, 1_250_000]


@pytest.mark.parametrize("name", ["Population", "POP", "Total population", "pop2020", "Population (2011)", "Einwohner"])
def test_read_populations_finds_column_by_alias(name):
    assert read_populations(make_places(pop_density=[7], pop_1990=[5], **{name: ["300"]})) == [300]


def test_read_populations_logs_unreadable_cells(caplog):
    read_populations(make_places(population=["many", "", "40"]))
    assert "for 1 of the places" in caplog.text
    assert "'many'" in caplog.text


def test_read_populations_treats_zero_as_missing_only_for_geofabrik():
    assert read_populations(make_places(population=[0])) == [0]
    assert np.isnan(read_populations(make_places(population=[0], fclass=["village"]))).all()


def test_add_packed_population_reads_other_tags():
    places = make_places(other_tags=['"population:date"=>"2011","population"=>"5.400"', None])
    np.testing.assert_array_equal(read_populations(add_packed_population(places)), [5400, np.nan])
