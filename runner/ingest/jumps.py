"""Finds price jumps: spikes, which revert at once, and contract rolls, which last."""

from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from runner.ingest.findings import Findings
from runner.ingest.rows import Rows
from runner.market.bars import PRICES, Floats, Mask, iso
from runner.market.clock import DAY, HOUR, MINUTE, Stamps, nanoseconds
from runner.market.spec import DatasetSpec
from runner.wording import counted, listed

# A leap must be both a share of the price and a multiple of the usual bar's range around it.
MIXED = "The rows may be of two products or two scales."
_SPIKE = (0.01, 40)
_ROLL = (0.001, 8)
_BREAK = 0.25  # of the price: more than any roll
_AROUND = 256  # bars
_BEFORE = 128  # bars that a roll is measured against: fewer than any prediction's warm-up
_NIGHT = (21 * HOUR, 3 * HOUR)  # the start in UTC, and the length: when exchanges change their day
_SAME_ROLL = 20 * DAY


def check_spikes(rows: Rows, spec: DatasetSpec, findings: Findings) -> Rows:
    """Report or drop bars that reach far beyond both the previous close and the next open."""
    if len(rows) < 3:
        return rows
    opened, high, low, close = (rows.values[name] for name in PRICES)
    # The last bar may be a new contract's first, so its own open stands in for the next one.
    before, after = np.append(opened[1], close[:-1]), np.append(opened[1:], opened[-1])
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
    for text in spec.roll_times:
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
    """Whether a moment in ISO 8601 lacks a time of day."""
    return len(text) <= len("2024-01-31")


def with_likely_rolls(
    rows: Rows, step: int, known: list[int], spec: DatasetSpec, clean: bool, findings: Findings
) -> list[int]:
    """Add the likely rolls to the `known` ones.

    They get only a warning if dataset.rolls lacks `auto`, or if the bars were saved as `clean`
    ones, with their rolls.
    """
    if "none" in spec.rolls:
        return known
    stamps, prices = rows.stamps, [rows.values[name] for name in PRICES]
    found = likely_rolls(stamps, prices, step)
    apart = 0 if spec.roll_times and not clean else _SAME_ROLL  # a typed date may be a day off
    if not (found := [at for at in found if all(abs(at - roll) > apart for roll in known)]):
        return known
    rolls, taken = sorted(known + found), "auto" in spec.rolls and not clean
    places = np.searchsorted(stamps, found)
    leaps = rows.values["open"][places] - rows.values["close"][places - 1]
    sizes = [f"{leap:+.6g} at {iso(at)}" for leap, at in zip(leaps, found, strict=True)]
    setting = f"dataset.rolls=[{','.join(iso(at).replace(':00Z', 'Z') for at in rolls)}]"
    text = (
        f"Found {counted(len(found), 'likely unmarked roll')}, where the price jumps between "
        f"bars: {listed(sizes, 4)}."
    )
    if taken:
        findings.assumed(
            f"{text} No return or profit spans a roll. If that is wrong, correct {setting}, or "
            "set dataset.rolls=none."
        )
        return rolls
    findings.noticed(
        f"{text} That counts as profit or loss here. If the contract changes there, set {setting}"
        + " or dataset.rolls=auto" * (not clean)
    )
    return known


def likely_rolls(stamps: Stamps, prices: Sequence[Floats], step: int) -> list[int]:
    """The stamps of the bars that seem to begin a contract. `prices` are in the order of `PRICES`.

    Each jump is judged alone, against the `_BEFORE` bars before it, so that a live frame has the
    same rolls as the whole file.
    """
    opened, high, low, close = prices
    leap = _lasting_leaps(opened, close)
    rows = np.flatnonzero((leap > _ROLL[0] * close) & ~_is_break(leap, close))
    unbroken = (np.diff(stamps, prepend=stamps[0]) <= step) & (step < DAY)
    # Across a night or a weekend prices leap anyway, so there only the calendar makes it a roll.
    rows = rows[unbroken[rows] | _may_roll(stamps[rows - 1], stamps[rows], close[rows])]

    def stands_out(row: int) -> bool:
        first = max(row - _BEFORE, 0)
        now, before = slice(first + 1, first + _BEFORE), close[:-1][first : first + _BEFORE - 1]
        usual = _usual_move(high[now] - low[now], close[now] - before)
        # A thin market leaps between bid and ask all the time. A spike makes only two such leaps.
        bounces = np.sort(np.abs(opened[now] - before) * unbroken[now])[-3:]
        # News makes a leap too, but then the bars beside it are wide.
        beside = max(high[row - 1] - low[row - 1], high[row] - low[row]) * unbroken[row]
        noise = max(bounces[0] * (len(bounces) == 3), beside)
        return bool(leap[row] > max(_ROLL[1] * usual, 2 * noise))

    return [int(stamps[row]) for row in rows.tolist() if stands_out(row)]


def warn_of_breaks(rows: Rows, rolls: list[int], findings: Findings) -> None:
    """Warn of a lasting jump that is too large for a roll."""
    opened, close = rows.values["open"], rows.values["close"]
    leap = _lasting_leaps(opened, close)
    leap[np.searchsorted(rows.stamps, rolls)] = 0
    for row in _leaps(rows, leap * _is_break(leap, close), close, _ROLL)[:1]:
        findings.noticed(
            f"The price jumps from {close[row - 1]:.8g} to {opened[row]:.8g} at "
            f"{iso(rows.stamps[row])} ({rows.where(row)}), and stays there. {MIXED}"
        )


def _lasting_leaps(opened: Floats, close: Floats) -> Floats:
    """Each open's distance from the close before it, or 0 where that is into or out of a spike."""
    leap = np.append(0, np.abs(opened[1:] - close[:-1]))
    rows = np.flatnonzero(leap > _ROLL[0] * close)
    before, after = close[rows - 1], np.append(opened[1:], close[-1])[rows]
    kept = np.abs([close[rows] - before, after - before, close[rows] - close[(rows - 2).clip(0)]])
    leap[rows[kept.min(axis=0) <= leap[rows] / 2]] = 0
    return leap


def _is_break(leap: Floats, close: Floats) -> Mask:
    return leap > _BREAK * np.minimum(close, np.roll(close, 1))


def _leaps(rows: Rows, size: Floats, price: Floats, least: tuple[float, int]) -> NDArray[np.int64]:
    found = np.flatnonzero(size > least[0] * price)
    blocks, block = np.unique(found // _AROUND, return_inverse=True)
    usual = np.empty(len(blocks))
    for n, start in enumerate(blocks * _AROUND):
        near = slice(max(0, start - _AROUND // 2), start + _AROUND * 3 // 2)
        close = rows.values["close"][near]
        spans = rows.values["high"][near] - rows.values["low"][near]
        usual[n] = _usual_move(spans[1:], np.diff(close))
    return found[size[found] > least[1] * usual[block]]


def _usual_move(spans: Floats, changes: Floats) -> float:
    """The median range of the bars that moved."""
    moves = np.maximum(spans, np.abs(changes))
    moves = np.sort(moves[moves > 0])
    return float(moves[(len(moves) - 1) // 2]) if len(moves) > 2 else 0.0


def _may_roll(last: Stamps, first: Stamps, price: Floats) -> Mask:
    """Mark the pauses, from a `last` bar to a `first`, that span a night of a quarter's roll week.

    A live frame names no product, so the price tells Treasuries and currencies from stock indices.
    """
    month = last.astype("datetime64[ns]").astype("datetime64[M]").astype(np.int64)
    begins = (month // 3 * 3 + 2).astype("datetime64[M]").astype("datetime64[D]")  # the last month
    friday, wednesday = (np.busday_offset(begins, 2, "forward", day) for day in ("Fri", "Wed"))
    first_notice, treasury = np.busday_offset(begins, -1, "forward"), (price > 90) & (price < 250)
    days = np.where(treasury, first_notice, np.where(price < 5, wednesday - 2, friday))
    due = days.astype("datetime64[ns]").astype(np.int64)
    # Nobody follows the old contract beyond the morning of that day.
    in_season = (first >= due - 9 * DAY) & (last < due + 14 * HOUR + 30 * MINUTE)
    return np.asarray(in_season & ((first - _NIGHT[0]) % DAY - (first - last) <= _NIGHT[1]))
