"""Prices and volume told by their values, where no header names them."""

import re
from itertools import pairwise

import numpy as np

from runner.ingest.read.numbers import Floats, rough_number
from runner.ingest.read.spelling import REORDER, SPLIT, days_by_order, time_of_day


def find_prices(columns: list[Floats], newest_first: bool) -> dict[str, int] | None:
    """The first four columns in a row of which one is always the highest and one the lowest."""
    for first in range(len(columns) - 3):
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
        if _second_opens(block[opened], block[closed], newest_first):
            opened, closed = closed, opened
        found = {"open": opened, "high": high, "low": low, "close": closed}
        return {role: first + n for role, n in found.items()}
    return None


def find_volume(columns: list[Floats], places: dict[str, int]) -> dict[str, int]:
    """The first column after the prices that is not a price too, or else the one before them."""
    start, end = (pick(places[p] for p in ("open", "high", "low", "close")) for pick in (min, max))
    for n in (*range(end + 1, len(columns)), start - 1):
        if n < 0 or n in places.values():
            continue
        known = np.isfinite(columns[n]) & (columns[places["close"]] > 0)
        if not known.any():
            continue
        ratio = columns[n][known] / columns[places["close"]][known]
        is_price = np.median(ratio) > 0 and np.ptp(
            np.quantile(ratio, [0.1, 0.9])
        ) < 0.01 * np.median(ratio)
        is_price = is_price and (0.5 < np.median(ratio) < 1.1)
        is_counter = n < start and len(set(np.diff(columns[n][:10]))) <= 1
        if not is_price and not is_counter:
            return {"volume": n}
    return {}


def _second_opens(first: Floats, second: Floats, newest_first: bool) -> bool:
    """A bar opens near where the one before it closed."""
    if newest_first:
        first, second = first[::-1], second[::-1]
    usual, swapped = np.abs(first[1:] - second[:-1]), np.abs(second[1:] - first[:-1])
    votes, against = int((swapped < usual).sum()), int((usual < swapped).sum())
    return bool(votes - against > 3 * np.sqrt(votes + against))


def is_newest_first(stamps: list[str], clocks: list[str]) -> bool:
    """By most steps between neighbours, which a date's order of day and month does not sway."""

    def moment(stamp: str, clock: str) -> tuple[float, int]:
        for pattern, order in REORDER:
            stamp = re.sub(pattern, order, stamp[:100])
        day, match = rough_number(stamp), re.match(SPLIT, stamp)
        if match and len(stamp) > 5 and not day > 10**8 and (days := days_by_order(match["date"])):
            day, clock = next(iter(days.values())), clock or match["clock"]
        if re.fullmatch(r"\d+|0[.,]\d+", clock):
            return day, int(rough_number(clock) * 10**6)
        return day, (time_of_day(clock) or (0, ""))[0]

    moments = [moment(*cells) for cells in zip(stamps, clocks, strict=True)]
    return sum((a > b) - (a < b) for a, b in pairwise(moments)) > 0
