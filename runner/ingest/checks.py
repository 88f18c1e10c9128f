"""Checks the rows' prices, volumes and order, and removes duplicates."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from runner.errors import InputError
from runner.ingest.findings import Findings
from runner.ingest.rows import Rows, usual_step
from runner.market.bars import NO_VALUE, PRICES, Floats, Mask, iso
from runner.market.clock import DAY, HOUR, MINUTE, SECOND, to_wall
from runner.market.features import require_filled
from runner.market.spec import DatasetSpec
from runner.wording import counted, duration, quoted

# More bad rows than this suggest a misreading, and then the other rows cannot be trusted either.
_MOST_BAD = 0.05
_MOST_MENDED = 0.3
_FEW = 3
_FAR_OUTSIDE = 0.1  # of the price: no late settlement explains a close so far from the range
_ZERO = 1e-15
_FEWEST_RISES = 20
_FEWEST_TICKS, _TICKS_TRIED = 20, 10_000
TICKS = "holds ticks, that is single trades or quotes, not bars"
EXPORT_BARS = "Export OHLCV bars, such as one-minute ones."
_COLUMNS = "If the columns were mistaken, name them with dataset.columns"
_CLEARLY = 1.5  # times as large a jump
_STANDARD_ERRORS = 4
_MISDATED = (
    "Some exchanges and vendors date a night session with the next trading day. With such "
    "trading-day dates, a model would see the future.\nExport the bars with calendar dates, or "
    "correct the stamps."
)


def check_rows(rows: Rows, spec: DatasetSpec, findings: Findings) -> Rows:
    """Return the sound rows in time order, with one for each stamp of each contract."""
    _refuse_ticks(rows)
    rows = _check_volume(_check_prices(rows, spec, findings), findings)
    _refuse_mixed_lengths(rows)
    return _without_duplicates(_in_time_order(rows, findings), spec, findings)


def drop_bad(
    count: int, among: int, what: str, first: str, fix: str, spec: DatasetSpec, findings: Findings
) -> None:
    """Count rows as dropped, unless there are too many of them to go on."""
    if count == among or _too_many(count, _MOST_BAD * among, spec):
        drop = "" if count == among else ", or set dataset.bad_rows=drop to do without them"
        raise _damaged(count, among, what, first, fix + drop)
    findings.dropped(count, f"{what}; the first is {first}")


def _too_many(count: int, most: float, spec: DatasetSpec) -> bool:
    return spec.bad_rows == "refuse" or (spec.bad_rows is None and count > max(_FEW, most))


def _damaged(count: int, among: int, what: str, first: str, fix: str) -> InputError:
    fault = f"{counted(count, 'row')} of {among:,} {what}, the first being {first}"
    return InputError(f"The bars are damaged: {fault}.\n{fix}.")


def _check_prices(rows: Rows, spec: DatasetSpec, findings: Findings) -> Rows:
    """Drop, mend or refuse the rows whose prices cannot be those of a bar."""
    opened, high, low, close = (rows.values[price] for price in PRICES)
    top, bottom = np.maximum(opened, close), np.minimum(opened, close)
    sound = (low > _ZERO) & (low <= bottom) & (top <= high) & (high < NO_VALUE)
    if sound.all():
        return rows
    prices = np.array([opened, high, low, close])
    absent = ~(np.abs(prices) < NO_VALUE)
    bad = (absent | (prices == 0)).all(axis=0) & ~rows.unreadable
    if bad.all():
        raise InputError(f"No row has prices, from {rows.where(0)} on.\n{_COLUMNS}.")
    # Tools that fill every minute leave such rows where nothing traded, so many are no fault.
    findings.dropped(int(bad.sum()), f"with no prices; the first is {rows.where(bad.argmax())}")
    among = len(rows) - int(bad.sum())
    with np.errstate(invalid="ignore", over="ignore"):
        far = (top > high * (1 + _FAR_OUTSIDE)) | (bottom < low * (1 - _FAR_OUTSIDE))
    faults = (
        (rows.unreadable, "with a price that is no number", "Check dataset.decimal"),
        (absent.any(axis=0), "with a missing or infinite price", "Export the bars again"),
        (
            (prices <= _ZERO).any(axis=0),
            "with a price of zero or less",
            "Export prices as traded, since spreads and back-adjusted series have no returns",
        ),
        (high < low, "with the high below the low", _COLUMNS),
        (far, "with the open or close far outside the high and low", _COLUMNS),
    )
    for found, what, fix in faults:
        if (new := found & ~bad).any():
            row = int(new.argmax())
            cell = rows.origins.unreadable.get(int(rows.origin[row]))
            first = f"{quoted(cell)} at {rows.where(row)}" if cell else rows.where(row)
            drop_bad(int(new.sum()), among, what, first, fix, spec, findings)
            bad |= new
    if bad.all():
        raise InputError(f"No row has sound prices, from {rows.where(0)} on.\n{_COLUMNS}.")
    if (outside := ~sound & ~bad).any():
        count, first = int(outside.sum()), rows.where(outside.argmax())
        what = "with the open or close outside the high and low"
        if _too_many(count, _MOST_MENDED * among, spec):
            fix = f"{_COLUMNS}, or set dataset.bad_rows=drop to widen those bars"
            raise _damaged(count, among, what, first, fix)
        findings.mended(count, f"{what}, by widening these; the first is {first}")
        wider = {"high": np.maximum(high, top), "low": np.minimum(low, bottom)}
        rows = replace(rows, values=rows.values | wider)
    return rows.take(~bad)


def _check_volume(rows: Rows, findings: Findings) -> Rows:
    """Take a missing or negative volume as 0."""
    volume = rows.values["volume"]
    bad = ~((volume >= 0) & (volume < NO_VALUE))
    if not bad.any():
        return rows
    what = "with a missing, unreadable or negative volume, by taking 0"
    findings.mended(int(bad.sum()), f"{what}; the first is {rows.where(bad.argmax())}")
    return replace(rows, values=rows.values | {"volume": np.where(bad, 0.0, volume)})


def check_filled(rows: Rows, spec: DatasetSpec, findings: Findings) -> None:
    """Count the empty cells of the own columns, and refuse a column that is mostly empty."""
    for name in spec.own_columns:
        require_filled(name, rows.values[name], "bars")
        if (empty := np.isnan(rows.values[name])).any():
            rule = "are not scored" if name == spec.target else "get its mean in training"
            findings.noticed(
                f"The column {quoted(name)} has no value in {counted(int(empty.sum()), 'bar')}, "
                f"which {rule}; the first is {rows.where(empty.argmax())}."
            )


def check_series(rows: Rows, clean: bool, spec: DatasetSpec, findings: Findings) -> Rows:
    """Check one series in time order, and replace a volume that is a running total by its steps."""
    _refuse_misdated_nights(rows, spec)
    volume = rows.values["volume"]
    if clean or "volume" in spec.column_choices() or not _is_running_total(volume):
        return rows
    steps = np.diff(volume, prepend=0)
    findings.mended(
        len(rows),
        "whose volume is a running total, by taking each one's rise. "
        "dataset.columns=volume=NAME takes a column as it is",
    )
    return replace(rows, values=rows.values | {"volume": np.where(steps < 0, volume, steps)})


def _refuse_ticks(rows: Rows) -> None:
    """Refuse ticks saved as bars: rows of one price, with shared or sub-second stamps."""
    opened, high, low = (rows.values[price][:_TICKS_TRIED] for price in PRICES[:3])
    if len(opened) < _FEWEST_TICKS or np.mean((high == low) | (opened == 0)) < 0.95:
        return
    stamps = rows.stamps[:_TICKS_TRIED]
    shared = np.diff(stamps) == 0
    if rows.contract is not None:
        shared &= np.diff(rows.contract[:_TICKS_TRIED]) == 0
    if shared.mean() > 0.1 or len(np.unique(np.diff(stamps) % SECOND // (SECOND // 10))) > 5:
        raise InputError(f"{rows.origins.files[0]} {TICKS}.\n{EXPORT_BARS}")


def _without_duplicates(rows: Rows, spec: DatasetSpec, findings: Findings) -> Rows:
    """Keep one row for each stamp of each contract. The rows are in time order."""
    contract = np.zeros(len(rows), bool) if rows.contract is None else rows.contract
    order = np.argsort(contract, kind="stable")
    same = (np.diff(rows.stamps[order]) == 0) & (np.diff(contract[order]) == 0)
    one, other = order[:-1][same], order[1:][same]
    agree: Mask = np.ones(len(one), bool)
    for column in rows.values.values():
        agree &= np.isclose(column[one], column[other], rtol=1e-7, atol=0, equal_nan=True)
    if not agree.all() and spec.conflicts == "refuse":
        raise _conflict(rows, one[~agree], other[~agree], spec)
    findings.dropped(int(agree.sum()), "as exact duplicates")
    why = f"in conflict with a duplicate, keeping the {spec.conflicts}"
    findings.dropped(int((~agree).sum()), why)
    keep = np.ones(len(rows), bool)
    keep[one if spec.conflicts == "last" else other] = False
    return rows.take(keep)


def _conflict(rows: Rows, ones: np.ndarray, others: np.ndarray, spec: DatasetSpec) -> InputError:
    one, other = int(ones[0]), int(others[0])
    differs = {n: not np.array_equal(c[one], c[other], True) for n, c in rows.values.items()}
    name = next(name for name in ("close", *differs) if differs[name])
    values = [f"{rows.values[name][row]:.10g} ({rows.where(row)})" for row in (one, other)]
    stamps = rows.stamps[ones]
    months = stamps.astype("datetime64[ns]").astype("datetime64[M]").astype(np.int64) % 12 + 1
    fix = "Remove the wrong rows or file, or set dataset.conflicts to first or last."
    if len(set(rows.origins.file_of(rows.origin[[one, other]]))) == 1:
        if np.isin(months, (4, 10, 11)).all() and np.ptp(stamps % DAY) < HOUR and stamps[0] % DAY:
            key = "timezone to the stamps' zone" if spec.timezone is None else "clock_change=drop"
            fix = f"If the clocks went back that night, set dataset.{key}.\n{fix}"
        elif len(ones) > len(rows) / 10:
            fix = (
                "The rows may be of several symbols, or lack their time of day: name those "
                "columns, as in dataset.columns=symbol=Ticker,date=Day,time=Clock."
            )
    return InputError(
        f"Found {counted(len(ones), 'conflicting duplicate')}. The bar of "
        f"{iso(rows.stamps[one])} has the {name} {values[0]} and {values[1]}.\n{fix}"
    )


def _refuse_mixed_lengths(rows: Rows) -> None:
    """Refuse files whose bars have different lengths, such as one minute and five."""
    if len(rows.origins.files) < 2:
        return
    found = []  # the rows still stand file after file
    each = np.split(rows.stamps, np.searchsorted(rows.origin, rows.origins.starts[1:-1]))
    for name, stamps in zip(rows.origins.files, each, strict=True):
        steps = np.diff(stamps := np.sort(stamps))
        if np.count_nonzero(steps) >= 20:
            # A thin contract skips many bars, so a file's bars are no longer than this.
            found.append((int(np.gcd.reduce(steps)), usual_step(stamps) or 0, name))
    if found:
        (_, short, fine), (long, _, coarse) = min(found, key=lambda f: f[1]), max(found)
        if long >= 2 * short:
            raise InputError(
                f"{fine} has bars of {duration(short / SECOND)}, and {coarse} has bars of "
                f"{duration(long / SECOND)}.\nChoose files of one length with dataset.path, which "
                "may be a glob."
            )


def _is_running_total(volume: Floats) -> bool:
    """Whether volumes in time order rise by uneven steps, and fall only to begin again."""
    steps = np.diff(volume)
    rises, falls = steps[steps > 0], steps < 0
    if len(rises) < max(_FEWEST_RISES, 4 * falls.sum()) or len(np.unique(rises)) < 10:
        return False
    return bool((volume[1:][falls] > volume[:-1][falls] / 2).sum() <= falls.sum() / 10)


def _in_time_order(rows: Rows, findings: Findings) -> Rows:
    """Sort the rows by their stamps, unless their prices show that the stamps are wrong.

    A bar opens near the close before it. Where the stamps' order breaks that, and another order
    keeps it, a model could read later prices from the jumps.
    """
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
            f"stamps are wrong. {_MISDATED}"
        )


def _refuse_misdated_nights(rows: Rows, spec: DatasetSpec) -> None:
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
                f"So it really came first, and its stamps are wrong. {_MISDATED}"
            )
