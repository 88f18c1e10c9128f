"""Which column holds the contracts traded in each bar."""

import re
from itertools import product

import numpy as np

from runner.ingest.findings import Findings
from runner.ingest.read.columns import Places, Sample
from runner.market.bars import PRICES, Floats
from runner.wording import quoted

_FEWEST_ROWS = 5
_DERIVED = {"ma", "sma", "ema", "avg", "average", "weighted", "delta", "change", "%", "cum"}
_DERIVED |= {"cumulative", "taker", "buy", "sell", "bid", "ask", "up", "down", "ratio", "implied"}
_HALVES = [("up", "down"), ("upvolume", "downvolume"), ("upvol", "downvol")]
_HALVES += [("bidvolume", "askvolume"), ("buyvolume", "sellvolume")]


def choose_volume(sample: Sample, places: Places, guessed: bool, findings: Findings) -> Places:
    """Find `volume`, and `more_volume` if two columns add up to it.

    `guessed` says that no header named the prices. If the likeliest column is the turnover or the
    running total of another, that other one is taken.
    """
    found = _likeliest(sample, places, guessed)
    if len(found) != 1:
        return found
    taken, close = sample.readings(found["volume"]), sample.numbers(places["close"])
    for n in sample.others(places | found):
        pairs = list(product(taken, sample.readings(n)))
        total = any(_is_total_of(*pair) for pair in pairs)
        if total or any(_is_turnover(*pair, close) for pair in pairs):
            findings.assumed(
                f"Took the volume from {quoted(sample.title(n))}, because "
                f"{quoted(sample.title(found['volume']))} is its "
                f"{'running total' if total else 'worth in money'}."
            )
            return {"volume": n}
    return found


def _likeliest(sample: Sample, places: Places, guessed: bool) -> Places:
    own = sample.headings[places["close"]].rest

    def rank(n: int) -> tuple[bool, ...]:
        rest, name = sample.headings[n].rest, sample.names[n].lower()
        return (rest != own, "tick" in name, "quote" in rest, "total" in rest)

    named = [n for n in sample.named("volume") if n not in places.values()]
    named = [n for n in named if not _DERIVED & set(sample.headings[n].rest) - set(own)]
    named.sort(key=rank)
    if own and named and rank(named[0])[0] is False:
        return {"volume": named[0]}  # the others are another product's
    if len(named) > 1:
        values = {n: sample.numbers(n) for n in named}
        named = [n for n in named if (values[n] > 0).any()] or named
        close = sample.numbers(places["close"])
        for other in named[1:]:  # a few rows are enough where both names say volume
            worth = np.isclose(values[named[0]], values[other] * close, rtol=0.05, atol=0)
            if worth.mean() > 0.8:
                return {"volume": other}
    if named:
        return {"volume": named[0]}
    plain = [re.sub(r"[\W_]", "", name.lower()) for name in sample.names]
    for up, down in _HALVES:
        if up in plain and down in plain:
            return {"volume": plain.index(up), "more_volume": plain.index(down)}
    if not guessed:
        return {}
    return _by_values([sample.numbers(n) for n in range(len(plain))], places)


def _by_values(columns: list[Floats], places: Places) -> Places:
    """Take the first column after the prices that is no price, or else the one before them."""
    start, end = (pick(places[p] for p in PRICES) for pick in (min, max))
    for n in (*range(end + 1, len(columns)), start - 1):
        if n < 0 or n in places.values():
            continue
        known = np.isfinite(columns[n]) & (columns[places["close"]] > 0)
        if not known.any():
            continue
        ratio = columns[n][known] / columns[places["close"]][known]
        usual = np.median(ratio)
        is_price = 0.5 < usual < 1.1 and np.ptp(np.quantile(ratio, [0.1, 0.9])) < 0.01 * usual
        is_counter = n < start and len(set(np.diff(columns[n][:10]))) <= 1
        if not is_price and not is_counter:
            return {"volume": n}
    return {}


def _is_turnover(column: Floats, units: Floats, close: Floats) -> bool:
    """Whether a column is the turnover of `units`: their number times the price and a constant."""
    known = (column > 0) & (units > 0) & (close > 0)
    if known.sum() < _FEWEST_ROWS:
        return False
    each = np.log(column[known] / units[known])
    multiplier = each - np.log(close[known])
    return bool(multiplier.std() < min(0.05, each.std() / 2))


def _is_total_of(column: Floats, parts: Floats) -> bool:
    """Whether a column adds up `parts` row by row, with the oldest row first or last."""
    steps = np.diff(column)
    fits = (((steps == parts[1:]) & (steps > 0)), ((steps == -parts[:-1]) & (steps < 0)))
    moved = np.count_nonzero(steps)
    return bool(moved >= _FEWEST_ROWS) and any(fit.sum() > 0.7 * moved for fit in fits)
