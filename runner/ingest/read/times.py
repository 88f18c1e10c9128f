"""Parses a column of stamps, or of dates and of times of day, without converting zones."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from runner.errors import InputError
from runner.ingest.findings import Findings
from runner.ingest.read.numbers import cast, is_text, matches, read_numbers
from runner.ingest.read.spelling import GROUPED, REORDER, SPLIT, days_by_order, time_of_day
from runner.market.bars import Floats
from runner.market.clock import DAY, MINUTE, NO_TIME, SECOND, Stamps
from runner.market.spec import DatasetSpec
from runner.wording import quoted

_NUMBER = r"^-?\d+([.,]\d+)?([eE]\+?\d+)?$"
_UNITS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
_EARLIEST, _LATEST = -25_202 * DAY, 84_006 * DAY  # 1901 and 2200
_SPREADSHEET_1970 = 25_569
_DOTNET_1970 = 621_355_968 * 10**9
_MOST_SPELLINGS = 200_000  # more than the days of three centuries, or the seconds of two days
_JITTER = {MINUTE: 5 * SECOND, SECOND: SECOND // 10}  # how far a stamp may be off each unit
_MEANING = {"dmy": "day", "mdy": "month", "ymd": "year"}


@dataclass(frozen=True)
class Times:
    wall: Stamps  # NO_TIME where a cell is no time
    zones: list[str]  # as written after the stamps; "" for none
    zone: NDArray[np.int32] | None = None  # each row's place in `zones`, if there are several


@dataclass(frozen=True)
class TimeReader:
    spec: DatasetSpec
    where: Callable[[int], str]  # a row's file and line
    findings: Findings

    def read(self, stamps: pa.ChunkedArray, clocks: pa.ChunkedArray | None = None) -> Times:
        times = self._stamps(stamps, as_written=clocks is not None)
        if clocks is not None:
            days = np.where(times.wall == NO_TIME, NO_TIME, times.wall // DAY * DAY)
            times = self._with_clocks(days, _as_clock_text(clocks))
        return replace(times, wall=self._rounded(_scaled(times.wall, 1)))

    def _rounded(self, wall: Stamps) -> Stamps:
        """Round stamps that nearly all lie close to a whole minute, or else to a whole second.

        A spreadsheet's sums of fractions drift, and a feed's clock jitters. A stamp that is a
        millisecond early would put its bar into the wrong resampled bar.
        """
        known = wall != NO_TIME
        for unit, most in _JITTER.items():
            if not (wall % unit)[known].any():
                break
            off = (wall[known] + unit // 2) % unit - unit // 2
            # 09:30:59 and 09:30:59.999 are ways to write the close of a bar.
            if np.all(off == -SECOND) or np.all((off < 0) & (off >= -(10**6))):
                break
            near = np.abs(off) <= most
            if near.mean() >= 0.99 and np.ptp(wall[known]) > 2 * most:
                rows = np.flatnonzero(known)[near & (off != 0)]
                wall = wall.copy()
                wall[rows] -= off[near & (off != 0)]
                if len(rows):
                    what = f"with a stamp just off the {'minute' if unit == MINUTE else 'second'}"
                    first = self.where(rows[0])
                    self.findings.mended(len(rows), f"{what}, by rounding; the first is {first}")
                break
        return wall

    def _stamps(self, column: pa.ChunkedArray, as_written: bool = False) -> Times:
        """`as_written` keeps the local date: midnight in Berlin is the day before in UTC."""
        if pa.types.is_date(column.type):
            column = column.cast(pa.timestamp("ms"))
        if pa.types.is_timestamp(column.type):
            wall = _scaled(_integers(column), _UNITS[column.type.unit])
            return Times(wall, ["Z" if column.type.tz else ""])
        if is_text(column) and matches(column[:200], GROUPED).mean() > 0.5:
            column = pc.replace_substring_regex(column, r"\D", "")
        if not is_text(column) or matches(column[:200], _NUMBER).mean() > 0.5:
            return self._numbers(column)
        for zone in (None,) if as_written else (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                return self._stamps(cast(column, pa.timestamp("ns", zone)))
        return self._text(column)

    def _numbers(self, column: pa.ChunkedArray) -> Times:
        whole, fraction = _whole_and_fraction(column)
        known = whole != NO_TIME
        usual = int(np.quantile(whole[known], 0.5, method="lower")) if known.any() else 0
        digits = str(usual)
        if 10_000 <= usual < 80_000 and not _is_yymmdd(whole[known], fraction):
            days = _scaled(np.where(known, whole - _SPREADSHEET_1970, NO_TIME), DAY)
            return Times(_plus(days, _from_day_fraction(fraction)), [""])
        dated = len(digits) in (10, 12, 14, 17) and "" in days_by_order(digits[:8])
        if dated or 0 <= usual < 10**8:
            text = pa.chunked_array([pa.array(whole, mask=~known).cast(pa.string())])
            times = self._text(pc.utf8_lpad(text, 6 if len(digits) <= 6 else 8, "0"))
            # Seconds since 1970 will look like 2024010209 in the 2030s, but not all of them.
            if not dated or (times.wall[known] != NO_TIME).mean() > 0.9:
                return times
        if 62 * 10**16 < usual < 66 * 10**16 and np.mean(whole[known] % SECOND != 0) > 0.5:
            # Tenths of a microsecond since the year 1, from .NET; not nanoseconds in 1990.
            return Times(_scaled(np.where(known, whole - _DOTNET_1970, NO_TIME), 100), [""])
        # The unit goes by each value, since vendors have changed it in mid-history.
        unit = np.full(len(whole), SECOND // 1000 ** min(3, max(0, (len(digits) - 9) // 3)))
        for size in _UNITS.values():
            unit[(whole >= 10**18 // size) & (whole < 4 * 10**18 // size)] = size
        part = np.rint(fraction * unit / 1000).astype(np.int64) * 1000
        wall = _scaled(whole, unit)
        if usual > 10**9:  # a small number among these is a fault, not a day in 1970
            wall = np.where(wall < 365 * DAY, NO_TIME, wall)
        return Times(_plus(wall, part), ["Z"])

    def _text(self, column: pa.ChunkedArray) -> Times:
        for pattern, order in REORDER:
            if matches(column[:200], pattern).any():
                column = pc.replace_substring_regex(column, pattern, order)
        parts = pc.extract_regex(column, SPLIT)
        days = _scaled(self._days(pc.struct_field(parts, "date")), DAY)
        return self._with_clocks(days, pc.struct_field(parts, "clock"))

    def _spellings(self, column: pa.ChunkedArray) -> tuple[list[str | None], NDArray[np.int32]]:
        distinct = pc.unique(column)
        if len(distinct) > _MOST_SPELLINGS:
            raise InputError(
                f"The times from {self.where(0)} on are too irregular to be those of bars.\n"
                "Export bars of one length, such as one minute."
            )
        return distinct.to_pylist(), np.asarray(pc.index_in(column, distinct))

    def _with_clocks(self, days: Stamps, clocks: pa.ChunkedArray) -> Times:
        spellings, place = self._spellings(clocks)
        read = [(None if s is None else time_of_day(s)) or (NO_TIME, "") for s in spellings]
        zones = sorted({zone for after, zone in read if after != NO_TIME}) or [""]
        number = {zone: n for n, zone in enumerate(zones)}
        zone = np.array([number.get(zone, 0) for _, zone in read], np.int32)
        wall = _plus(days, np.array([after for after, _ in read], np.int64)[place])
        return Times(wall, zones, zone[place] if len(zones) > 1 else None)

    def _days(self, column: pa.ChunkedArray) -> Stamps:
        spellings, place = self._spellings(column)
        readings = [days_by_order(text or "") for text in spellings]
        doubtful = {n: days for n, days in enumerate(readings) if days and "" not in days}

        def show(n: int) -> str:
            return f"{quoted(spellings[n])} ({self.where(int(np.argmax(place == n)))})"

        dotted = all(re.fullmatch(r"\d+\. ?\d+\. ?\d{4}", spellings[n] or "") for n in doubtful)
        order = self._settle(doubtful, dotted, show) if doubtful else self.spec.date_order or ""
        found = [days.get(order, days.get("", NO_TIME)) for days in readings]
        return np.array(found, np.int64)[place]

    def _settle(
        self, readings: dict[int, dict[str, int]], dotted: bool, show: Callable[[int], str]
    ) -> str:
        """The one order of day, month and year that fits every date."""
        misfits = {o: [n for n, days in readings.items() if o not in days] for o in _MEANING}
        best = self.spec.date_order or min(misfits, key=lambda order: len(misfits[order]))
        if misfits[best]:
            cause = f"dataset.date_order={best}" if self.spec.date_order else "the other dates"
            raise InputError(
                f"The date {show(misfits[best][0])} does not have the {_MEANING[best]} first, "
                f"which goes against {cause}.\nWrite all dates one way, best as 2024-01-31, or "
                "correct dataset.date_order."
            )
        if self.spec.date_order:
            return self.spec.date_order
        fits = {o: [days[o] for days in readings.values()] for o in _MEANING if not misfits[o]}
        if len(readings) > 1:
            # Rule out orders that swap day and year: they put consecutive days a year apart.
            near = {o: d for o, d in fits.items() if np.median(np.diff(sorted(d))) < 360}
            fits = near or fits
        if len({tuple(days) for days in fits.values()}) == 1:
            return next(iter(fits))
        example = show(next(n for n, days in readings.items() if len(set(days.values())) > 1))
        if dotted:
            self.findings.assumed(
                f"Read dates with dots, such as {example}, day first. If the month is first, set "
                "dataset.date_order=mdy."
            )
            return "dmy"
        firsts = " or the ".join(_MEANING[order] for order in fits)
        settings = " or ".join(f"dataset.date_order={order}" for order in fits)
        raise InputError(
            f"Dates such as {example} are ambiguous: the {firsts} could be first, and no other "
            f"date settles it.\nSet {settings}."
        )


def _integers(column: pa.ChunkedArray) -> Stamps:
    column = column.cast(pa.int64())
    return np.asarray(column.fill_null(NO_TIME) if column.null_count else column)


def _scaled(counts: Stamps, unit: int | Stamps) -> Stamps:
    """Multiply by the unit. A time before 1901 or after 2200 becomes NO_TIME."""
    fits = (counts >= _EARLIEST // unit) & (counts <= _LATEST // unit)
    if np.all(unit == 1) and fits.all():
        return counts  # which saves a copy
    return np.where(fits, counts * unit, NO_TIME)


def _plus(stamps: Stamps, spans: Stamps) -> Stamps:
    return np.where((stamps == NO_TIME) | (spans == NO_TIME), NO_TIME, stamps + spans)


def _whole_and_fraction(column: pa.ChunkedArray) -> tuple[Stamps, Floats]:
    """Split numbers into whole part and fraction, since a float cannot hold epoch nanoseconds."""
    if is_text(column):
        column = pc.if_else(pc.match_substring_regex(column, _NUMBER), column, None)
        column = pc.replace_substring(column, ",", ".")
    try:
        return _integers(column), np.zeros(len(column))
    except pa.ArrowInvalid:
        values = read_numbers(column, "point")
    known = np.abs(values) < 9e18
    values = np.where(known, values, 0)
    whole = np.floor(values).astype(np.int64)
    whole = np.where(whole > 10**17, (whole + 500) // 1000 * 1000, whole)
    return np.where(known, whole, NO_TIME), values % 1


def _is_yymmdd(whole: Stamps, fraction: Floats) -> bool:
    """Whether five digits are dates of the 2000s that lost their zero, and not a count of days."""
    days = np.unique(whole)
    dates = len(days) > 40 and all("ymd" in days_by_order(f"{day:06}") for day in days[:400])
    return dates and not fraction.any()


def _from_day_fraction(fraction: Floats) -> Stamps:
    # Four decimals of a day miss a whole minute by up to 4.3 seconds.
    minutes = fraction * 1440
    unit = MINUTE if np.all(np.abs(minutes - np.rint(minutes)) < 4.5 / 60) else SECOND
    return np.rint(fraction * (DAY // unit)).astype(np.int64) * unit


def _as_clock_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Turn times of day into text. The whole column decides if 100 is 01:00 or 00:01:00."""
    if pa.types.is_duration(column.type):
        column = column.cast(pa.int64()).cast(pa.timestamp(column.type.unit))
    column = column.cast(pa.string())
    column = pc.if_else(pc.equal(column, ""), None, column)
    numeric = matches(column, r"^\d+$|^0[.,]\d+$|^\d+\.0$")
    if numeric.mean() < 0.5:
        return column
    values = read_numbers(
        pc.replace_substring(pc.if_else(numeric, column, None), ",", "."), "point"
    )
    largest = np.quantile(values[numeric], 0.99, method="lower")
    if largest < 1:
        after = _from_day_fraction(np.where(values < 1, values, 0)) // SECOND
        clocks = pa.array(after, pa.timestamp("s"), mask=~(values < 1))
        return pa.chunked_array([clocks.cast(pa.string())])
    written = pc.min(pc.utf8_length(column.filter(numeric))).as_py()
    needed = 2 if largest <= 24 else 4 if largest <= 2400 else 6 if largest <= 240_000 else 9
    if largest <= 59 and len(np.unique(values[numeric])) > 25:
        needed = 4
    width = max(needed, written if written in (4, 6, 9) else 0)
    return pc.utf8_lpad(pc.replace_substring_regex(column, r"\.0$", ""), width, "0")
