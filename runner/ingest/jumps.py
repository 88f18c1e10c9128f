"""Finds price jumps: spikes, which revert at once, and contract rolls, which last."""

from datetime import UTC, date, datetime

import numpy as np
from numpy.typing import NDArray

from runner.ingest.findings import Findings
from runner.ingest.rows import Rows
from runner.market.bars import PRICES, Floats, Mask, iso
from runner.market.clock import DAY, HOUR, Stamps, nanoseconds
from runner.market.spec import DatasetSpec
from runner.wording import counted, listed

# A leap must be both a share of the price and a multiple of the usual bar's range around it.
_SPIKE = (0.01, 40)
_ROLL = (0.001, 8)
_BREAK = 0.25  # of the price: more than any roll
_AROUND = 256  # bars
_TREASURIES = ("ZN", "ZB", "ZF", "ZT", "TN", "UB")


def check_spikes(rows: Rows, spec: DatasetSpec, findings: Findings) -> Rows:
    """Report or drop bars that reach far beyond both the previous close and the next open."""
    if len(rows) < 3:
        return rows
    opened, high, low, close = (rows.values[name] for name in PRICES)
    before, after = np.append(opened[1], close[:-1]), np.append(opened[1:], close[-2])
    top, bottom = np.maximum(before, after), np.minimum(before, after)
    reach = np.maximum(high - top, bottom - low)
    spikes = _leaps(rows, reach, bottom, _SPIKE)
    # Where each bar opens at the last close, a wrong close spoils the next bar too.
    back = np.zeros(len(rows))
    above, below = np.maximum(close[:-2], close[2:]), np.minimum(close[:-2], close[2:])
    np.maximum(close[1:-1] - above, below - close[1:-1], out=back[1:-1])
    spikes = np.union1d(spikes, _leaps(rows, back, bottom, _SPIKE))
    if len(spikes) == 0:
        return rows
    first = f"the first is at {iso(rows.stamps[spikes[0]])} ({rows.where(spikes[0])})"
    if spec.spikes == "drop":
        findings.dropped(len(spikes), f"with a price spike; {first}")
        return rows.take(np.delete(np.arange(len(rows)), spikes))
    findings.noticed(
        f"Kept {counted(len(spikes), 'bar')} with a price spike that is gone by the next bar; "
        f"{first}. dataset.spikes=drop drops them."
    )
    return rows


def configured_rolls(rows: Rows, step: int, spec: DatasetSpec, findings: Findings) -> list[int]:
    """Place dataset.rolls: a time at the bar from then on, a date at that day's largest jump."""
    stamps, rolls, unused = rows.stamps, [], []
    for text in spec.rolls:
        if is_date(text):
            midnight = nanoseconds(datetime.fromisoformat(text), UTC)
            # The day as UTC counts it, and as a session or a calendar in the Americas does.
            early, late = (3 * HOUR, 6 * HOUR) if step < DAY else (0, 0)
            start, end = np.searchsorted(stamps, [midnight - early, midnight + DAY + late])
            start = max(start, 1)
            if start < end:
                leaps = rows.values["open"][start:end] - rows.values["close"][start - 1 : end - 1]
                start += np.abs(leaps).argmax()
            row = start if stamps[0] < midnight + DAY else 0
        else:
            row = np.searchsorted(stamps, nanoseconds(datetime.fromisoformat(text), spec.zone))
        if 0 < row < len(stamps):
            rolls.append(int(stamps[row]))
        else:
            unused.append(text)
    if rolls:
        placed = listed([iso(roll) for roll in rolls])
        findings.add("chosen", f"Placed dataset.rolls before the bars of {placed}.")
    if unused:
        findings.noticed(f"In dataset.rolls, the bars do not reach across {listed(unused)}.")
    return rolls


def is_date(text: str) -> bool:
    try:
        date.fromisoformat(text)
    except ValueError:
        return False
    return True


def warn_of_leaps(
    rows: Rows, step: int, rolls: list[int], root: str | None, may_roll: bool, findings: Findings
) -> None:
    """Warn of jumps from a close to the next open that no known roll explains."""
    stamps, close = rows.stamps, rows.values["close"]
    leap = np.append(0, rows.values["open"][1:] - close[:-1])
    leap[np.searchsorted(stamps, rolls)] = 0
    found = _leaps(rows, np.abs(leap), close, _ROLL)
    # The leap into a spike is undone by the leap out of it.
    later, earlier = np.minimum(found + 1, len(rows) - 1), np.maximum(found - 2, 0)
    lasting = np.minimum(
        np.abs(close[later] - close[found - 1]), np.abs(close[found] - close[earlier])
    )
    found = found[lasting > np.abs(leap[found]) / 2]
    huge = np.abs(leap[found]) > _BREAK * np.minimum(close[found], close[found - 1])
    if huge.any():
        row = found[huge][0]
        findings.noticed(
            f"The price jumps from {close[row - 1]:.8g} to {rows.values['open'][row]:.8g} at "
            f"{iso(stamps[row])} ({rows.where(row)}), and stays there. The rows may be of two "
            "products or two scales."
        )
    if not may_roll:
        return
    found = found[~huge]
    unbroken = stamps[found] - stamps[found - 1] <= step if step < DAY else found < 0
    # Across a night or a weekend prices leap anyway, so there only the season makes it a roll.
    treasury = root in _TREASURIES if root else 90 < close[0] < 200
    likely = _in_season(stamps[found], treasury) | unbroken
    taken = list(rolls)
    for n in sorted(np.flatnonzero(likely), key=lambda n: (not unbroken[n], -abs(leap[found[n]]))):
        if all(abs(stamps[found[n]] - roll) > 20 * DAY for roll in taken):
            taken.append(int(stamps[found[n]]))
    if suspects := sorted(taken[len(rolls) :]):
        sizes = [f"{leap[np.searchsorted(stamps, at)]:+.6g} at {iso(at)}" for at in suspects]
        setting = ",".join(iso(at).replace(":00Z", "Z") for at in sorted(taken))
        findings.noticed(
            f"Found {counted(len(suspects), 'likely unmarked roll')}, where the price jumps "
            f"between bars: {listed(sizes, 4)}. A roll would count as profit or loss. If the "
            f"contract changes there, set dataset.rolls=[{setting}]"
        )


def _leaps(rows: Rows, size: Floats, price: Floats, least: tuple[float, int]) -> NDArray[np.int64]:
    found = np.flatnonzero(size > least[0] * price)
    blocks, block = np.unique(found // _AROUND, return_inverse=True)
    usual = np.empty(len(blocks))
    for n, start in enumerate(blocks * _AROUND):
        near = slice(max(0, start - _AROUND // 2), start + _AROUND * 3 // 2)
        close = rows.values["close"][near]
        spans = rows.values["high"][near] - rows.values["low"][near]
        moves = np.maximum(spans[1:], np.abs(close[1:] - close[:-1]))
        moves = np.sort(moves[moves > 0])
        usual[n] = moves[(len(moves) - 1) // 2] if len(moves) > 2 else 0
    return found[size[found] > least[1] * usual[block]]


def _in_season(stamps: Stamps, treasury: bool) -> Mask:
    """Mark the roll weeks: before a quarter's third Friday, or in Treasuries its last month."""
    days = stamps.astype("datetime64[ns]").astype("datetime64[D]")
    months = (days + np.timedelta64(10, "D")).astype("datetime64[M]")
    due = months.astype("datetime64[D]")
    if not treasury:
        due = np.busday_offset(due, 2, roll="forward", weekmask="Fri")
    ahead = (due - days).astype(np.int64)
    return np.asarray((months.astype(np.int64) % 3 == 2) & (ahead >= -2) & (ahead <= 9))
