"""Typed times and their order."""

from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sipcv.io.tables.table import read_table
from sipcv.io.tables.times import ReportTime, parse_times


def parse_cells(*cells):
    return parse_times(read_table([{"time": cell} for cell in cells]), cells)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024-11-02", "2024-11-02T00:00:00"),
        ("2024/11/02 14:05", "2024-11-02T14:05:00"),
        ("2024-11-02t14:05:00z", "2024-11-02T14:05:00+00:00"),
        ("2024-11-02 14:05 UTC+2", "2024-11-02T14:05:00+02:00"),
        ("2024-11-02 14:05 gmt-3", "2024-11-02T14:05:00-03:00"),
        ("2024-11-02 14:05 cet", "2024-11-02T14:05:00+01:00"),
        ("2024:11:02 14:05:00", "2024-11-02T14:05:00"),
        ("20241102", "2024-11-02T00:00:00"),
        ("02.11.2024", "2024-11-02T00:00:00"),
        ("30/10/24 2:05 pm", "2024-10-30T14:05:00"),
        ("10/30/2024", "2024-10-30T00:00:00"),
        ("11/11/2024", "2024-11-11T00:00:00"),
        ("Saturday, 2 November 2024", "2024-11-02T00:00:00"),
        ("02-Nov-24", "2024-11-02T00:00:00"),
        ("1730556300000", "2024-11-02T14:05:00+00:00"),
    ],
)
def test_parse_times_reads_typed_forms(cell, expected):
    assert parse_cells(cell)[0].isoformat() == expected


@pytest.mark.parametrize(
    "cell", ["14:05", "30 Oct", "Nov 2024", "yesterday", "45594", "2024-11-02 14:05 CST", "9" * 99]
)
def test_parse_times_rejects_incomplete_date_and_unknown_zone(cell):
    with pytest.raises(ValueError, match=r"not a date.*row 2"):
        parse_cells("2024-11-02", cell)


def test_parse_times_takes_day_order_from_other_rows():
    assert parse_cells("02/11/2024", "30/10/2024", "2024-11-03", "") == [
        datetime(2024, 11, 2),
        datetime(2024, 10, 30),
        datetime(2024, 11, 3),
        None,
    ]
    assert parse_cells("02/11/2024", "10/30/2024")[0] == datetime(2024, 2, 11)


@pytest.mark.parametrize("cells", [["02/11/2024"], ["02/11/2024", "30/10/2024", "10/30/2024"]])
def test_parse_times_rejects_ambiguous_day_order(cells):
    with pytest.raises(ValueError, match=r"either way.*row 1 '02/11/2024'"):
        parse_cells(*cells)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("2024-11-02T14:06", "2024-11-02T14:05", True),
        ("2024-11-02T14:05", "2024-11-02T14:05", False),
        ("2024-11-02T23:00", "2024-11-02", False),
        ("2024-11-02", "2024-11-02T01:00", False),
        ("2024-11-03", "2024-11-02", True),
        ("2024-11-02T14:00+05:00", "2024-11-02T10:00Z", False),
        ("2024-11-02T12:00", "2024-11-02T10:30Z", False),  # Summer time in Spain is UTC+2.
        ("2024-11-02T15:00", "2024-11-02T10:30Z", True),
    ],
)
def test_is_after_requires_certain_order(first, second, expected):
    assert ReportTime(datetime.fromisoformat(first)).is_after(ReportTime(datetime.fromisoformat(second))) == expected


# The longitude and UTC offset of Valencia, Kashgar, Dhaka, Houston, Nome, Apia, Kiritimati and Auckland.
CIVIL_OFFSETS = [(-0.4, 2), (76, 8), (90.4, 6), (-95.4, -6), (-165.4, -8), (-171.8, 13), (-157.4, 14), (174.8, 13)]


@settings(derandomize=True, max_examples=60)
@given(st.datetimes(datetime(2000, 1, 1), datetime(2030, 1, 1)), st.sampled_from(CIVIL_OFFSETS))
def test_range_without_zone_contains_local_and_utc_reading(value, location):
    longitude, hours = location
    earliest, latest = ReportTime(value, longitude).compute_range()
    for zone in (UTC, timezone(timedelta(hours=hours))):
        assert earliest <= value.replace(tzinfo=zone).timestamp() <= latest
