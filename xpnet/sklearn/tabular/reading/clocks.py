"""Times of day and durations, as seconds."""

import datetime
import re
from typing import Any

import numpy as np

from .values import seconds

DAY = 86_400

CLOCK = (
    r"(?P<hour>\d{1,3})(?=:\d\d|\s?[ap]\.?m\b)"
    r"(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?)?"
    r"(?:\s*(?P<half>[ap])\.?m\b\.?)?"
)
"""A pattern for 14:30, 2:30:15.5 pm and 2 p.m."""
_DURATION = re.compile(rf"(?:(?P<days>-?\d+) days?,? \+?|(?P<minus>-))?{CLOCK}", re.IGNORECASE)
"""A clock, or a duration as pandas and Python print it: -1 days +23:00:00."""
_ISO_DURATION = re.compile(r"P(?:(\d+)D)?T(?=\d)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?")


def clock_seconds(clock: re.Match[str]) -> float:
    """The time since midnight, given a match of `CLOCK`."""
    hour, half = int(clock["hour"]), (clock["half"] or "").lower()
    if half:
        hour = hour % 12 + (12 if half == "p" else 0)
    second = float((clock["second"] or "0").replace(",", "."))
    return 3600 * hour + 60 * int(clock["minute"] or 0) + second


def duration(value: Any) -> float | None:
    """None if the value is neither a duration nor a time of day."""
    match value:
        case str() if found := _DURATION.fullmatch(value):
            total = DAY * int(found["days"] or 0) + clock_seconds(found)
            return -total if found["minus"] else total
        case str() if found := _ISO_DURATION.fullmatch(value):
            return float(np.dot(list(map(float, found.groups("0"))), [DAY, 3600, 60, 1]))
        case np.timedelta64():
            return float(seconds(value))
        case datetime.timedelta():
            return value.total_seconds()
        case datetime.time():
            return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    return None
