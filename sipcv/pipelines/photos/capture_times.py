"""The capture times of photos, and their comparison with the ``since`` option or with the times of other photos."""

import logging
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from sipcv.errors import OptionError
from sipcv.io.media.geotags import read_geotag
from sipcv.io.tables.times import ReportTime, parse_time_readings

MAX_AGE_DAYS = 30
"""Without ``since``, a photo is old if it precedes the reference date by more than this."""

_REFERENCE_QUANTILE = 0.9  # Below 1, so that a few cameras with a wrong clock do not make all other photos old.
_UNKNOWN_LONGITUDE = -180  # `ReportTime` allows the widest range of UTC offsets at this longitude.
_UNSET_CLOCK_DATES = (date(1904, 1, 1), date(1970, 1, 1))  # The epochs of QuickTime and POSIX.
_MAX_CACHED_FILES = 50_000
_CLOCK_PATTERN = re.compile(r"(?<![\d:])\d\d?:\d\d")  # It does not match an EXIF date, such as 2024:10:30.


class CaptureTime(NamedTuple):
    """A time as written, and its possible values: two if the order of day and month is undetermined, otherwise one."""

    text: str
    readings: tuple[datetime, ...]

    @property
    def iso_text(self) -> str:
        """The readings in ISO 8601 format, joined by "or". Without readings, it is the text as written."""
        implied_clock = "" if _CLOCK_PATTERN.search(self.text) else "T00:00:00"
        texts = [reading.isoformat(timespec="seconds").removesuffix(implied_clock) for reading in self.readings]
        return " or ".join(texts) or self.text

    @property
    def latest_date(self) -> date:
        return max(reading.date() for reading in self.readings)


def parse_since(since: str | date) -> str:
    """Return the ``since`` option in ISO format. Raise `OptionError` if it is incomplete, ambiguous or a future day."""
    text = str(since).strip()
    [readings] = parse_time_readings([text])
    if not readings:
        raise OptionError(f"`since` must be a date such as 2024-10-30 or 2024-10-30 14:05+01:00, got {text!r:.80}")
    if len(readings) > 1:
        raise OptionError(f"the day and the month of `since` can be read either way (write 2024-10-30), got {text!r}")
    if readings[0].date() > _get_latest_current_date():
        raise OptionError(f"`since` must not be in the future, got {text!r}")
    return readings[0].isoformat(" ").removesuffix(" 00:00:00")


def parse_capture_times(cells: Sequence[str | None]) -> list[CaptureTime | None]:
    """Parse one column of times. An empty or invalid cell, or the epoch of an unset clock, gives None."""
    texts = [cell or "" for cell in cells]
    times: list[CaptureTime | None] = []
    for text, readings in zip(texts, parse_time_readings(texts), strict=True):
        is_valid = bool(readings) and readings[0].date() not in _UNSET_CLOCK_DATES
        times.append(CaptureTime(text, readings) if is_valid else None)
    return times


@lru_cache(maxsize=_MAX_CACHED_FILES)
def read_capture_time(path: str, photo_id: str) -> CaptureTime | None:
    """Return the time in a file's own tags. ``photo_id``, its content digest, is only part of the cache key."""
    return parse_capture_times([read_geotag(path).time])[0]


def select_earliest(times: Iterable[CaptureTime | None]) -> CaptureTime | None:
    """Return the time whose latest reading is the earliest on its own clock, or None if all are None."""

    def get_sort_key(time: CaptureTime) -> datetime:
        return max(reading.replace(tzinfo=None) for reading in time.readings)

    return min(filter(None, times), key=get_sort_key, default=None)


def is_before(time: CaptureTime | None, limit: datetime) -> bool | None:
    """Return whether ``time`` certainly precedes ``limit``, or None if it is unknown or its readings disagree."""
    if time is None:
        return None
    outcomes = {_is_reading_before(reading, limit) for reading in time.readings}
    if len(outcomes) == 1:
        return outcomes.pop()
    logging.getLogger("sipcv").warning(
        f"The day and the month of the time {time.text!r} can be read either way (write 2024-10-30), "
        "so its photo counts as undated."
    )
    return None


def infer_since(times: Iterable[CaptureTime]) -> str:
    """Return the default of ``since``, from one time per distinct photo.

    It is `MAX_AGE_DAYS` before the newest photos, or before today if there are no two photos to compare.
    """
    latest_date = _get_latest_current_date()
    dates = sorted(time.latest_date for time in times if time.latest_date <= latest_date)
    reference_date = date.today()
    if len(dates) > 1:
        reference_date = dates[math.ceil(_REFERENCE_QUANTILE * (len(dates) - 1))]
    with suppress(OverflowError):
        reference_date -= timedelta(days=MAX_AGE_DAYS)
    return reference_date.isoformat()


def _is_reading_before(reading: datetime, limit: datetime) -> bool:
    if limit.tzinfo is None and reading.utcoffset():
        # A non-zero offset is the camera's local time, as ``limit`` is. Videos store UTC wherever they were taken.
        reading = reading.replace(tzinfo=None)
    return ReportTime(limit, _UNKNOWN_LONGITUDE).is_after(ReportTime(reading, _UNKNOWN_LONGITUDE))


def _get_latest_current_date() -> date:
    """Return tomorrow's date in UTC, which may already be the date in an eastern time zone."""
    return datetime.now(UTC).date() + timedelta(days=1)
