"""Converts arrays of nanoseconds between UTC and a zone's wall clock.

The rules come from `zoneinfo`, which unlike Arrow needs no zone files on the system.
"""

from bisect import bisect_left
from datetime import UTC, date, datetime, timedelta, tzinfo

import numpy as np
from numpy.typing import NDArray

Stamps = NDArray[np.int64]
SECOND = 10**9
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
DAY_S = 86_400
NO_TIME = np.iinfo(np.int64).min
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WEEK_S = 7 * 86_400


def to_wall(stamps: Stamps, zone: tzinfo) -> Stamps:
    changes, offsets = _changes(stamps, zone)
    return stamps + offsets[np.searchsorted(changes, stamps, side="right")]


def from_wall(wall: Stamps, zone: tzinfo) -> tuple[Stamps, Stamps]:
    """Convert to UTC twice: with the offset before a clock change, and with the one after it.

    The first is the smaller for a time that came twice, and the larger for one that never came.
    Elsewhere the two are equal.
    """
    changes, offsets = _changes(wall, zone)
    begins = changes + np.minimum(offsets[:-1], offsets[1:])
    ends = changes + np.maximum(offsets[:-1], offsets[1:])
    return (
        wall - offsets[np.searchsorted(ends, wall, side="right")],
        wall - offsets[np.searchsorted(begins, wall, side="right")],
    )


def nanoseconds(moment: datetime, zone: tzinfo) -> int:
    """The stamp of a moment, which is taken to be in `zone` if it names none."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=zone)
    return (aware - _EPOCH) // timedelta(microseconds=1) * 1000


def epoch_day(day: date) -> int:
    return (day - _EPOCH.date()).days


def _changes(stamps: Stamps, zone: tzinfo) -> tuple[Stamps, Stamps]:
    """The n clock changes around the stamps, and the n + 1 offsets between them."""

    def offset(second: int) -> timedelta:
        return (_EPOCH + timedelta(seconds=second)).astimezone(zone).utcoffset() or timedelta()

    first, last = (int(stamps.min()), int(stamps.max())) if len(stamps) else (0, 0)
    weeks = range(first // SECOND - _WEEK_S, last // SECOND + _WEEK_S, _WEEK_S)
    changes, offsets = [], [offset(weeks[0])]
    for start in weeks:
        if (after := offset(start + _WEEK_S)) != offsets[-1]:
            week = range(start, start + _WEEK_S)
            changes.append(start + bisect_left(week, True, key=lambda s: offset(s) != offsets[-1]))
            offsets.append(after)
    seconds = [int(each.total_seconds()) for each in offsets]
    return np.array(changes, np.int64) * SECOND, np.array(seconds, np.int64) * SECOND
