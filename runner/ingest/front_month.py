"""Builds one continuous series from the rows of all contract months."""

import numpy as np
from numpy.typing import NDArray

from runner.ingest.findings import Findings
from runner.ingest.rows import Rows
from runner.market.bars import Floats
from runner.market.clock import DAY, MINUTE, Stamps
from runner.wording import counted

_OPENING = 15 * MINUTE
_OPENING_ROWS = 15
_THIN = 0.1  # of the busiest contract's volume


def follow_front_month(rows: Rows, by_expiry: bool, findings: Findings) -> Rows:
    """Keep each UTC day's rows of the previous day's busiest contract, never rolling back.

    The rows are in time order. `by_expiry` says that the contracts' numbers rise with expiry.
    """
    if rows.contract is None:
        return rows
    numbers = np.flatnonzero(np.bincount(rows.contract))
    switches = np.count_nonzero(np.diff(rows.contract))
    if switches < 3 * len(numbers) and np.diff(rows.stamps).all():
        return rows  # the vendor has chosen already
    contract = np.searchsorted(numbers, rows.contract)
    volume = rows.values["volume"]
    if not volume.any():
        findings.assumed("Without volume, the contract with the most bars counted as the busiest.")
        volume = np.ones(len(rows))
    starts = [0, *(np.flatnonzero(np.diff(rows.stamps // DAY)) + 1), len(rows)]
    last_day = np.zeros(len(numbers), np.int64)
    for day in range(len(starts) - 1):
        last_day[contract[starts[day] : starts[day + 1]]] = day
    # When a contract expires is known in advance, so its last day may stand in for an id's month.
    expiry = numbers if by_expiry else last_day
    allowed = np.ones(len(numbers), bool)
    keep = np.zeros(len(rows), bool)
    front, thin_days, traded = -1, 0, np.zeros(len(numbers))
    for day in range(len(starts) - 1):
        today = slice(starts[day], starts[day + 1])
        allowed &= last_day >= day
        leader = int(np.where(allowed, traded, -1).argmax())
        if front >= 0 and allowed[front] and traded[leader] <= traded[front]:
            leader = front
        elif not allowed[leader] or traded[leader] == 0:
            later = allowed[contract[today]]
            leader = _opener(
                rows.stamps[today][later], contract[today][later], volume[today][later], by_expiry
            )
        if leader != front and leader >= 0:
            allowed &= expiry >= expiry[leader]
            if front >= 0:
                allowed[front] = False
            front = leader
        keep[today] = contract[today] == front
        traded[:] = np.bincount(contract[today], volume[today], len(numbers))
        thin_days += bool(traded[front] < _THIN * traded.max())
    rows = rows.drop(~keep, "of other months than the front month", findings)
    if thin_days:
        findings.noticed(
            f"On {counted(thin_days, 'day')} the contract followed had under a tenth of the "
            "busiest one's volume. Look for holes in the export, or choose a contract with "
            "dataset.symbol."
        )
    return rows


def _opener(stamps: Stamps, contract: NDArray[np.int64], volume: Floats, by_expiry: bool) -> int:
    """Choose the first contract: the nearest month that is busy in the opening minutes."""
    if len(stamps) == 0:
        return -1
    count = max(int(np.searchsorted(stamps, stamps[0] + _OPENING)), _OPENING_ROWS)
    traded = np.bincount(contract[:count], volume[:count] + 1e-9)
    return int((traded >= _THIN * traded.max()).argmax() if by_expiry else traded.argmax())
