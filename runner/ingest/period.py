"""Cuts the rows to the configured period, and resamples them to longer bars."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from runner.errors import InputError, require
from runner.ingest.findings import Findings
from runner.ingest.hours import Session
from runner.ingest.jumps import is_date
from runner.ingest.rows import Rows
from runner.market.bars import iso
from runner.market.clock import DAY, HOUR, SECOND, Stamps, nanoseconds
from runner.market.spec import DatasetSpec
from runner.wording import counted, duration


def within_period(rows: Rows, spec: DatasetSpec, findings: Findings) -> Rows:
    """Cut to the period. An end date is included, and `last_days` counts from the last bar."""
    if spec.start is None and spec.end is None and spec.last_days is None:
        return rows
    stamps, stop = rows.stamps, len(rows)
    if spec.end:
        end = datetime.fromisoformat(spec.end) + timedelta(days=is_date(spec.end))
        stop = int(np.searchsorted(stamps, nanoseconds(end, spec.zone)))
    if stop == 0 or (first := first_row(stamps[:stop], spec)) == stop:
        raise InputError(
            f"No bar lies in the chosen period: they run from {iso(stamps[0])} to "
            f"{iso(stamps[-1])}.\nChange dataset.start or dataset.end."
        )
    outside = (stamps < stamps[first]) | (stamps > stamps[stop - 1])
    return rows.drop(outside, "outside the chosen period", findings)


def first_row(stamps: Stamps, spec: DatasetSpec) -> int:
    """Where `dataset.start` or `dataset.last_days` lets the period begin."""
    if spec.start:
        start = nanoseconds(datetime.fromisoformat(spec.start), spec.zone)
        return int(np.searchsorted(stamps, start))
    if spec.last_days:
        before = max(int(stamps[-1]) - spec.last_days * DAY, int(stamps[0]) - 1)
        return int(np.searchsorted(stamps, before, side="right"))
    return 0


def resampled(
    rows: Rows, step: int, rolls: list[int], spec: DatasetSpec, findings: Findings
) -> tuple[Rows, int, list[int]]:
    """Apply dataset.resample, and return the new rows, bar length and rolls."""
    size = (spec.resample_seconds() or 0) * SECOND
    if size in (0, step):
        return rows, step, rolls
    rule = f"a multiple of the bars' length, which is {duration(step / SECOND)}"
    require(size % step == 0, "dataset.resample", spec.resample, rule)
    session = Session.of(spec) if size > HOUR else None
    into = (session.since_open(rows.stamps) if session else rows.stamps) % size
    starts = np.maximum.accumulate(rows.stamps - into)
    # A longer bar must not span a roll, so the old contract's rows in it are dropped.
    keep = np.ones(len(rows), bool)
    rolled = np.searchsorted(rows.stamps, rolls)
    for row in rolled:
        keep[np.searchsorted(starts, starts[row]) : row] = False
    rolls = [int(start) for start in np.unique(starts[rolled]) if start > starts[0]]
    rows = rows.drop(~keep, "that would share a longer bar with the next contract", findings)
    starts = starts[keep]
    first = np.append(0, np.flatnonzero(np.diff(starts)) + 1)
    last = np.append(first[1:], len(rows)) - 1
    # An own column keeps its last value, which is what is known at the longer bar's close.
    values = {name: column[last] for name, column in rows.values.items()} | {
        "open": rows.values["open"][first],
        "high": np.maximum.reduceat(rows.values["high"], first),
        "low": np.minimum.reduceat(rows.values["low"], first),
        "volume": np.add.reduceat(rows.values["volume"], first),
    }
    ends_early = bool(rows.stamps[-1] + step < starts[-1] + size)
    unfinished = " The last one may be unfinished." * ends_early
    joined = f"Joined {counted(len(rows), 'bar')} into {len(first):,} of {duration(size / SECOND)}."
    findings.add("dropped", joined + unfinished, len(rows) - len(first))
    return replace(rows.take(first), stamps=starts[first], values=values), size, rolls
