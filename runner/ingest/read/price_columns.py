"""Which columns hold the four prices: by their names, or else by their values."""

import re
from itertools import pairwise, product

import numpy as np

from runner.errors import InputError
from runner.ingest.checks import EXPORT_BARS, TICKS
from runner.ingest.findings import Findings
from runner.ingest.read.columns import PLACE_THEM, Places, Sample
from runner.ingest.read.numbers import rough_number
from runner.ingest.read.spelling import days_by_order, split_stamp, time_of_day
from runner.ingest.read.time_columns import find_times
from runner.ingest.symbols import parse_symbol, wanted_root
from runner.market.bars import PRICES, Floats
from runner.market.spec import DatasetSpec
from runner.wording import listed

_SIDES = ("", "trade", "last", "raw", "mid", "bid", "b", "ask", "a", "adj", "adjusted")
_MOST_CANDIDATES = 4  # for one price
_MOST_OUTSIDE = 0.3  # a settlement price may lie outside the day's range


def named_prices(
    sample: Sample, chosen: Places, spec: DatasetSpec, findings: Findings
) -> tuple[Places, str | None]:
    """Choose one set of named prices (plain, bid, ES=F), and return it with its symbol if any."""
    candidates: dict[str, dict[str, list[int]]] = {}
    for role in PRICES:
        for n in sample.named(role):
            if n == 0 and sample.shape(n) and np.isnan(sample.numbers(n)).all():
                continue  # a table with two header rows can have "Price" above its dates
            words = " ".join(sample.headings[n].rest)
            candidates.setdefault(words, {}).setdefault(role, []).append(n)
    sets = {words: _agreeing(sample, columns) for words, columns in candidates.items()}
    whole = {key: s for key, s in sets.items() if all(p in s or p in chosen for p in PRICES)}
    if not whole:
        return sets.get("", {}), None
    if not chosen and len({sample.names[n] for n in whole.get("", {}).values()}) == 4:
        twins = [
            next((m for m in sample.others(whole[""]) if sample.names[m] == sample.names[n]), None)
            for n in whole[""].values()
        ]
        if None not in twins and _are_prices(*(sample.numbers(n or 0) for n in twins)):
            raise InputError(f"{sample.file} has two sets of prices of one name.\n{PLACE_THEM}")
    if side := next((key for key in _SIDES[1:] if key in whole and "" not in whole), None):
        if len(whole) > 1:
            findings.assumed(f"Took the {side} prices. dataset.columns chooses others.")
        return whole[side], None
    if "" in whole:
        return whole[""], None
    labels = {key: _label(sample.names[next(iter(s.values()))], key) for key, s in whole.items()}
    root = wanted_root(spec)
    fitting = [key for key in whole if len(whole) == 1 or parse_symbol(labels[key]).root == root]
    if len(fitting) != 1:
        raise InputError(
            f"{sample.file} holds {len(whole)} products side by side: "
            f"{listed(list(labels.values()))}.\nChoose one, as in "
            f"dataset.symbol={next(iter(labels.values()))}."
        )
    label = labels[fitting[0]]
    return whole[fitting[0]], label if len(whole) > 1 or parse_symbol(label).future else None


def _agreeing(sample: Sample, columns: dict[str, list[int]]) -> Places:
    """If several columns name one price, prefer those that form valid bars and are adjacent.

    A chart's studies add columns such as a second Close. Otherwise the best name wins.
    """
    if len(columns) < len(PRICES) or all(len(places) == 1 for places in columns.values()):
        return {role: places[0] for role, places in columns.items()}
    columns = {role: places[:_MOST_CANDIDATES] for role, places in columns.items()}
    values = {n: sample.numbers(n) for places in columns.values() for n in places}

    def rank(places: tuple[int, ...]) -> tuple[bool, bool, int]:
        between = set(range(min(places), max(places))) - {*places, *columns["close"]}
        return not _are_prices(*(values[n] for n in places)), bool(between), places[0]

    return dict(zip(PRICES, min(product(*columns.values()), key=rank), strict=True))


def _label(name: str, words: str) -> str:
    match = re.search(r"[\W_]*".join(map(re.escape, words.split())) + "!?", name, re.IGNORECASE)
    return (match[0] if match else words).upper()


def unnamed_prices(sample: Sample, places: Places) -> Places:
    """Tell the prices by their values, or say why the file has none."""
    found = _by_values([sample.numbers(n) for n in range(len(sample.names))])
    if found and _are_swapped(sample, find_times(sample, found | places) | places | found):
        found["open"], found["close"] = found["close"], found["open"]
    # A name that we know outranks a guess that goes against it.
    if found and all(found[role] == n for role, n in places.items() if role in PRICES):
        return found | places
    words = {word for name in sample.names for word in re.findall(r"[a-z]+", name.lower())}
    ticks = words & {"size", "qty", "side", "bid", "ask"} or _has_ragged_times(sample)
    if ticks and not {"open", "high", "low"} & set(places):
        raise sample.error(TICKS, EXPORT_BARS)
    missing = listed([price for price in PRICES if price not in places])
    fix = f"Bars need all four prices. Does it have them under other names? {PLACE_THEM}"
    raise sample.error(f"has no column for {missing}", fix)


def _has_ragged_times(sample: Sample) -> bool:
    """Whether a column's times end in many different seconds, as those of ticks do."""
    clock = re.compile(r"(?:\d:\d\d:|[ T]\d{4}|^1\d{7})(\d\d(?:[., ]?\d+)?)")
    return any(
        len({match[1] for cell in cells if (match := clock.search(cell))}) > 5
        for cells in sample.columns
    )


def _are_prices(opened: Floats, high: Floats, low: Floats, close: Floats) -> bool:
    """Whether the open and the close mostly lie between a low above 0 and the high."""
    outside = (np.maximum(opened, close) > high) | (np.minimum(opened, close) < low) | (low < 0)
    return bool(outside.mean() <= _MOST_OUTSIDE)


def _by_values(columns: list[Floats]) -> Places | None:
    """Find the first four adjacent columns of which one is the highest and one the lowest."""
    for first in range(len(columns) - 3) if len(columns) > 4 else ():
        block = np.array(columns[first : first + 4])
        block = block[:, np.isfinite(block).all(axis=0)]
        if block.size == 0:
            continue
        top, bottom = block.max(axis=0), block.min(axis=0)
        if np.median(top - bottom) > 0.3 * np.median(np.abs(top)) or not top.any():
            continue
        highest, lowest = (block == top).mean(axis=1), (block == bottom).mean(axis=1)
        # Where bars are flat and several columns fit, the usual order wins.
        high = max((1, 2, 0, 3), key=lambda n: highest[n])
        low = max((n for n in (2, 1, 3, 0) if n != high), key=lambda n: lowest[n])
        if min(highest[high], lowest[low]) < 0.9:
            continue
        opened, closed = (n for n in range(4) if n not in (high, low))
        found = {"open": opened, "high": high, "low": low, "close": closed}
        return {role: first + n for role, n in found.items()}
    return None


def _are_swapped(sample: Sample, places: Places) -> bool:
    """Whether the open and the close have each other's places. A bar opens near the last close."""
    opened, close = (sample.numbers(places[role]) for role in ("open", "close"))
    usual, swapped = np.abs(opened[1:] - close[:-1]), np.abs(close[1:] - opened[:-1])
    blank = [""] * len(close)
    times = (sample.columns[places[r]] if r in places else blank for r in ("timestamp", "time"))
    if sum((a > b) - (a < b) for a, b in pairwise(map(_moment, *times))) > 0:  # the newest is first
        usual, swapped = swapped, usual
    votes, against = int((swapped < usual).sum()), int((usual < swapped).sum())
    return bool(votes - against > 3 * np.sqrt(votes + against))


def _moment(stamp: str, clock: str) -> tuple[float, int]:
    """A day and a time that order most neighbouring rows, even if day and month are swapped."""
    day, match = rough_number(stamp or "0"), split_stamp(stamp)
    if match and len(stamp) > 5 and not day > 10**8 and (days := days_by_order(match["date"])):
        day, clock = next(iter(days.values())), clock or match["clock"]
    if re.fullmatch(r"\d+|0[.,]\d+", clock):
        return day, int(rough_number(clock) * 10**6)
    return day, (time_of_day(clock) or (0, ""))[0]
