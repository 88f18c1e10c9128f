"""Which column holds the contracts traded in each bar."""

import re
from itertools import product

import numpy as np

from runner.ingest.agreement import is_total_of, is_turnover
from runner.ingest.findings import Findings
from runner.ingest.read.columns import Sample
from runner.ingest.read.unnamed import find_volume
from runner.wording import quoted

_DERIVED = {"ma", "sma", "ema", "avg", "average", "weighted", "delta", "change", "%", "cum"}
_DERIVED |= {"cumulative", "taker", "buy", "sell", "bid", "ask", "up", "down", "ratio", "implied"}
_HALVES = [("up", "down"), ("upvolume", "downvolume"), ("upvol", "downvol")]
_HALVES += [("bidvolume", "askvolume"), ("buyvolume", "sellvolume")]


def choose_volume(
    sample: Sample, places: dict[str, int], guessed: bool, findings: Findings
) -> dict[str, int]:
    """The place of `volume`, and of `more_volume` if two add up to it. `guessed`: no header."""
    return _units_traded(sample, places, _likeliest(sample, places, guessed), findings)


def _likeliest(sample: Sample, places: dict[str, int], guessed: bool) -> dict[str, int]:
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
    return find_volume([sample.numbers(n) for n in range(len(plain))], places)


def _units_traded(
    sample: Sample, places: dict[str, int], found: dict[str, int], findings: Findings
) -> dict[str, int]:
    """Another column, if what passed for volume is that one's worth in money or running total."""
    if len(found) != 1:
        return found
    taken, close = sample.readings(found["volume"]), sample.numbers(places["close"])
    for n in sample.others(places | found):
        pairs = list(product(taken, sample.readings(n)))
        total = any(is_total_of(*pair) for pair in pairs)
        if total or any(is_turnover(*pair, close) for pair in pairs):
            findings.assumed(
                f"Took the volume from {quoted(sample.title(n))}, because "
                f"{quoted(sample.title(found['volume']))} is its "
                f"{'running total' if total else 'worth in money'}."
            )
            return {"volume": n}
    return found
