"""Puts rows in time order, unless their prices show that the stamps are wrong.

A bar opens near the close before it. Where an order of the rows breaks that, and another order
keeps it, a model could read later prices from the jumps.
"""

import numpy as np
from numpy.typing import NDArray

from runner.errors import InputError
from runner.ingest.findings import Findings
from runner.ingest.rows import Rows
from runner.market.bars import iso
from runner.market.clock import DAY, MINUTE, to_wall
from runner.market.spec import DatasetSpec
from runner.wording import counted

_CLEARLY = 1.5  # times as large a jump
_STANDARD_ERRORS = 4
_FIX = (
    "Some exchanges and vendors date a night session with the next trading day. With such "
    "trading-day dates, a model would see the future.\nExport the bars with calendar dates, or "
    "correct the stamps."
)


def in_time_order(rows: Rows, findings: Findings) -> Rows:
    """Sort the rows by their stamps."""
    if not (np.diff(rows.stamps) < 0).any():
        return rows
    # Newest first, or one file or contract after another, is an order and no fault.
    series = rows.origins.file_of(rows.origin)
    if rows.contract is not None:
        series = series * (int(rows.contract.max()) + 1) + rows.contract
    written = np.argsort(series, kind="stable")
    steps = np.diff(rows.stamps[written]) * (np.diff(series[written]) == 0)
    if (steps < 0).sum() > (steps > 0).sum():
        written, steps = written[::-1], -steps[::-1]
    if len(back := np.flatnonzero(steps < 0)):
        _require_prices_to_agree(rows, written, series[written], back)
        first = rows.where(np.maximum(written[back], written[back + 1]).min())
        findings.mended(len(back), f"out of time order, by sorting; the first is {first}")
    return rows.take(np.argsort(rows.stamps, kind="stable"))


def _require_prices_to_agree(
    rows: Rows, written: NDArray[np.int64], series: NDArray[np.int64], back: NDArray[np.int64]
) -> None:
    """Refuse rows whose prices join up only in the files' own order, which is `written`.

    In that order, the stamps go back after each index in `back`.
    """
    opened, close = rows.values["open"][written], rows.values["close"][written]
    order = np.lexsort((rows.stamps[written], series))
    seams = np.flatnonzero((np.diff(order) != 1) & (np.diff(series[order]) == 0))
    as_written = np.median(np.abs(opened[back + 1] - close[back]))
    as_sorted = np.median(np.abs(opened[order[seams + 1]] - close[order[seams]]))
    usual = np.mean(rows.values["high"] - rows.values["low"]) or np.mean(np.abs(np.diff(close)))
    margin = _CLEARLY + 3 / len(back)  # a few steps could join up by chance
    if as_sorted > max(margin * as_written, (margin - 1) * usual):
        before, after = written[back[0]], written[back[0] + 1]
        raise InputError(
            f"The stamps go back {counted(len(back), 'time')}, first from "
            f"{iso(rows.stamps[before])} to {iso(rows.stamps[after])} ({rows.where(after)}). The "
            "prices join up in the file's own order and would jump if it were sorted, so the "
            f"stamps are wrong. {_FIX}"
        )


def refuse_misdated_nights(rows: Rows, spec: DatasetSpec) -> None:
    """Refuse rows that were already sorted by trading-day dates when they were exported.

    Their prices jump at two times of each day, and the session after the second jump ends where
    the session before it began.
    """
    opened, close = rows.values["open"], rows.values["close"]
    wall = to_wall(rows.stamps, spec.zone)
    minute = wall // MINUTE % (DAY // MINUTE)
    cuts = np.argsort(np.bincount(minute[1:], np.abs(opened[1:] - close[:-1]), 2))[-2:]
    session = sum((wall - cut * MINUTE) // DAY for cut in cuts)
    first = np.flatnonzero(np.diff(session, prepend=0))
    last = np.append(first[1:], len(rows)) - 1
    for cut in cuts:
        night = np.flatnonzero(minute[first[1:]] == cut) + 1
        onward = np.abs(opened[first[night]] - close[last[night - 1]])
        backward = np.abs(close[last[night]] - opened[first[night - 1]])
        votes = np.sign(onward - backward).sum()
        if votes > _STANDARD_ERRORS * np.sqrt(len(night)) and (
            np.median(onward) > _CLEARLY * np.median(backward)
        ):
            row = first[night[0]]
            raise InputError(
                f"Each day's session from {cut // 60:02}:{cut % 60:02} ends at the price where the "
                f"session before it began, as from {iso(rows.stamps[row])} ({rows.where(row)}). "
                f"So it really came first, and its stamps are wrong. {_FIX}"
            )
