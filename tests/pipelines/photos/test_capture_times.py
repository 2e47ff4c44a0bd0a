"""The comparison of capture times with `since`, and its default."""

from datetime import date, datetime, timedelta

import pytest

from sipcv import OptionError
from sipcv.pipelines.photos.capture_times import infer_since, is_before, parse_capture_times, parse_since


@pytest.mark.parametrize(
    ("since", "expected"),
    [
        ("29/10/2024", "2024-10-29"),
        ("29 Oct 2024 14:05 CET", "2024-10-29 14:05:00+01:00"),
        (date(2024, 10, 29), "2024-10-29"),
    ],
)
def test_since_is_normalised(since, expected):
    assert parse_since(since) == expected


@pytest.mark.parametrize(
    ("since", "message"),
    [("03/04/2024", "either way"), ("2024", "must be a date"), ("", "must be a date"), ("2199-01-01", "future")],
)
def test_invalid_since_is_rejected(since, message):
    with pytest.raises(OptionError, match=message):
        parse_since(since)


@pytest.mark.parametrize(
    ("cell", "since", "expected"),
    [
        ("2024-10-28T23:59:59", "2024-10-29", True),
        ("2024-10-29T00:00:01", "2024-10-29", False),
        ("2024-10-28", "2024-10-29", True),
        ("2024-10-29", "2024-10-29 14:00", False),  # A date covers its whole day.
        ("2024-10-28T23:00-05:00", "2024-10-29", True),  # Local times are compared.
        ("2024-10-29T01:00+09:00", "2024-10-29", False),
        ("2024-10-28T20:00+00:00", "2024-10-29", False),  # A video stores UTC, and this is 29 October in Japan.
        ("2024-10-28T09:00+00:00", "2024-10-29", True),
        ("2024-10-28T22:30+00:00", "2024-10-29 00:00+01:00", True),
        ("03/04/2013", "2024-10-29", True),  # Both readings are earlier.
        ("03/11/2024", "2024-10-29", None),
        ("1953-02-01T10:00:00", "2024-10-29", True),
        ("1970-01-01T00:00:00", "2024-10-29", None),
        ("soon", "2024-10-29", None),
    ],
)
def test_time_is_before_since_only_under_every_reading(cell, since, expected):
    [time] = parse_capture_times([cell])
    assert is_before(time, datetime.fromisoformat(since)) is expected


@pytest.mark.parametrize(
    ("cells", "reference_date"),
    [
        (["2013-06-02", "2013-06-03", "2013-06-04", "2024-10-31"], date(2024, 10, 31)),
        (["2012-10-31"] * 20 + ["2020-01-01", "2150-01-01"], date(2012, 10, 31)),
        (["2013-06-02"], date.today()),
    ],
)
def test_default_since_precedes_newest_photos(cells, reference_date):
    assert infer_since(parse_capture_times(cells)) == str(reference_date - timedelta(days=30))
