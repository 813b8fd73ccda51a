"""Time zones. A column remembers the one that training had, as a name."""

import datetime
import functools
import zoneinfo
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from babel.core import get_global

from .values import Unreadable

NO_ZONE, SEVERAL_ZONES = "", "several"
"""In place of a zone's name: training's times had none, or no one zone fitted them all."""
EPOCH = datetime.datetime(1970, 1, 1)
QUARTER_HOUR = 900
"""Zones change their offsets only at multiples of so many seconds."""


@functools.cache
def zone_named(name: str) -> datetime.tzinfo:
    """The zone for a name such as "Europe/Berlin", or for an offset such as "+01:00"."""
    if name[0] in "+-":
        return datetime.timezone(datetime.datetime.strptime(name, "%z").utcoffset())  # type: ignore[arg-type]
    return datetime.UTC if name == "UTC" else zoneinfo.ZoneInfo(name)


def common_zone(moments: Sequence[datetime.datetime]) -> str:
    """The name of a zone that gives each of these times the offset that it has."""
    aware = [moment for moment in moments if moment.tzinfo is not None]
    if not aware:
        return NO_ZONE
    names = [str(aware[0].tzinfo), f"{aware[0]:%z}"]
    principal = sorted(get_global("windows_zone_mapping").values())
    for name in (*names, *principal):
        with suppress(zoneinfo.ZoneInfoNotFoundError, ValueError, OverflowError, OSError):
            zone = zone_named(name)
            if all(moment.astimezone(zone).utcoffset() == moment.utcoffset() for moment in aware):
                return name
    return SEVERAL_ZONES


def unix_time(moment: datetime.datetime, zone: str) -> float:
    """Seconds since 1970, for a time in a column whose training times were in `zone`."""
    if moment.tzinfo is None:
        local = (moment - EPOCH).total_seconds()
        return local - _offset(local // QUARTER_HOUR, zone)
    if zone == NO_ZONE and moment.utcoffset():
        raise Unreadable(
            f"had no time zone in training, but now has {moment}. Convert its times to the zone "
            "that training's were in and drop the zone, or train on times with a zone."
        )
    return moment.timestamp()


def unix_times(local: np.ndarray, zone: str) -> np.ndarray:
    """The same for an array of times without a zone, in seconds since 1970 by the local clock."""
    if zone in (NO_ZONE, "UTC"):
        return local
    quarters, places = np.unique(local // QUARTER_HOUR, return_inverse=True)
    offsets = [0 if np.isnan(quarter) else _offset(quarter, zone) for quarter in quarters.tolist()]
    return local - np.array(offsets)[places]


def _offset(quarter_hours: float, zone: str) -> float:
    if zone in (NO_ZONE, "UTC"):
        return 0
    if zone == SEVERAL_ZONES:
        raise Unreadable("has times in several zones, so a time without one is unclear. Add zones.")
    local = EPOCH + datetime.timedelta(seconds=QUARTER_HOUR * quarter_hours)
    return (zone_named(zone).utcoffset(local) or datetime.timedelta()).total_seconds()
