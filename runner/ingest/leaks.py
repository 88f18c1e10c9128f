"""Finds own columns that hold the future, by what they foretell of later bars.

No real signal knows the direction of a move nearly for sure. So a column is a suspect if small
trees that split on it do, on bars that they have not seen. The trees need many days, and look
neither far ahead nor at the size of bars. So a column is also correlated with each later bar, and
with the rest of its day.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.errors import InputError
from runner.ingest.findings import Findings
from runner.ingest.rows import Rows
from runner.market.bars import SUSPECT, Floats
from runner.market.clock import DAY, MINUTE, Stamps, to_wall
from runner.market.spec import DatasetSpec
from runner.wording import counted, quoted

Bins = NDArray[np.int64]
_SPANS = (1, 4, 16, 64, 256)  # bars ahead and behind
_FEWEST_SPANS = 30  # that must fit into the bars, since overlapping moves are not independent
_MOST_ROWS, _FEWEST_LONGER_BARS = 100_000, 8
_COLUMN_SPLITS = (0.005, 0.025, 0.1, 0.3, 0.5, 0.7, 0.9, 0.975, 0.995)  # quantiles
_CONTEXT_SPLITS = (0.15, 0.5, 0.85)
# Right calls less wrong ones, as a share of all: on earlier bars to make a call, on unseen bars to
# name a column, and what the latter must exceed by three standard errors.
_CALL, _SURE, _MODEST = 0.45, 0.55, 0.33
_SUSPECT, _SUSPECT_OF_SIZE, _PLAIN, _SAME = 0.3, 0.45, 0.6, 0.98  # correlations
_STANDARD_ERRORS, _CHANCE = 10, 1e-6


@dataclass(frozen=True, order=True)
class Clue:
    plain: bool  # no honest column could show this
    strength: float
    text: str


def check_for_leaks(rows: Rows, rolls: list[int], spec: DatasetSpec, findings: Findings) -> None:
    """Refuse a feature that plainly holds the future, and name one that foretells it too well."""
    for name, worst in find_leaks(rows, rolls, spec) if spec.features else ():
        if worst.plain:
            raise InputError(
                f"The column {quoted(name)} holds the future: {worst.text}. A model would read its "
                "answers there.\nLeave it out of dataset.features, or make each value from its "
                "own bar and earlier ones. To forecast a label, name it in dataset.target."
            )
        findings.noticed(
            f"The column {quoted(name)} {SUSPECT}: {worst.text}, which is more than real "
            "markets allow. Make each value from its own bar and earlier ones."
        )


def find_leaks(rows: Rows, rolls: list[int], spec: DatasetSpec) -> Iterator[tuple[str, Clue]]:
    """Yield each feature that foretells too well, with the strongest clue to it."""
    wall, moves = to_wall(rows.stamps, spec.zone), _change(rows.values["close"])
    level = np.where(np.isin(rows.stamps, rolls), 0, moves).cumsum()
    markets = [
        (part, Market(wall[part], level[part], {k: v[part] for k, v in rows.values.items()}))
        for part in _parts(len(rows))
        if len(wall[part]) >= _FEWEST_SPANS
    ]
    for name in spec.features:
        if clues := [c for part, market in markets for c in market.clues(rows.values[name][part])]:
            yield name, max(clues)


def _parts(count: int) -> list[slice]:
    """The last bars are tried alone too, since a leak there decides the verdict.

    Of many bars, the first are tried, and all at wider steps, which bounds the work.
    """
    last = slice(-min(count // 6 + 1, _MOST_ROWS), None)
    first, thinned = slice(_MOST_ROWS), slice(None, None, -(-count // _MOST_ROWS))
    return [last, first, thinned] if count > _MOST_ROWS else [last, first]


class Market:
    """What comes after each bar, less what the bars up to it foretell without any own column."""

    def __init__(self, wall: Stamps, level: Floats, bars: dict[str, Floats]) -> None:
        self._wall, self._level, self._bars = wall, level, bars  # `level` has no jumps at rolls
        moves, spread = _change(level), bars["high"] - bars["low"]
        self._noise = noise = _trailing(np.abs(moves), 60) + (0.1 * np.abs(moves).mean() or 1)
        spans = [span for span in _SPANS if len(level) >= span * _FEWEST_SPANS]
        behind = [(level - _shifted(level, span)) / noise / span**0.5 for span in spans]
        self._contexts = [_bins(each, _CONTEXT_SPLITS) for each in (0 * level, wall % DAY, *behind)]

        after_pause = np.diff(wall) > np.median(np.diff(wall)) + 30 * MINUTE
        self._days = [np.flatnonzero(begins) + 1 for begins in (after_pause, np.diff(wall // DAY))]

        bounce = np.sign(2 * bars["close"] - bars["high"] - bars["low"])
        signed = [bounce, *np.tanh(np.array(behind) / 2)]
        ahead = [np.sign(_shifted(level, -span) - level) for span in spans]
        *sides, self._next = _residuals([*ahead, (_shifted(moves, -1) / noise).clip(-4, 4)], signed)
        self._sides = dict(zip(spans, sides, strict=True))

        sizes = {"size of the move": np.abs(moves), "range": spread, "volume": bars["volume"]}
        logs = [_unseasonal(np.log1p(x / (x.mean() or 1)), wall) for x in sizes.values()]
        recent = [_trailing(each, span) for each in logs for span in spans]
        surprises = _residuals([_shifted(each, -1) for each in logs], recent)
        self._spectra = {
            what: np.fft.rfft(_standard(values), 2 ** len(level).bit_length() * 2)
            for what, values in zip(("move", *sizes), (self._next, *surprises), strict=True)
        }

    def clues(self, column: Floats) -> Iterator[Clue]:
        if not (known := np.isfinite(column)).any():
            return
        column = column[np.maximum(_latest(known), known.argmax())]
        change, close = _change(column), self._bars["close"]
        # A later price shows only in a column's changes, or in its distance from the close.
        is_price = abs(np.median(column / close) - 1) < 0.1
        level = column - close if is_price else column
        yield from self._by_trees(column, level / self._noise if is_price else level)
        for form in (level, change, _change(change)):
            yield from self._by_later_bar(form)
        for starts in (*self._days, _clock_changes(change, self._wall)):
            if _FEWEST_LONGER_BARS <= len(starts) < 0.4 * len(column):
                yield from self._by_longer_bar(starts, level[starts], column[starts])

    def _by_trees(self, column: Floats, level: Floats) -> Iterator[Clue]:
        """Try each tree that splits once on a form of the column, and once on a context."""
        change, rows = _change(column), np.arange(len(column))
        changed = _latest(change != 0)
        # A figure that is centred within its day gives away the rest of the day by its sum so far.
        total = np.cumsum(level - level.mean())
        forms = (level, change[changed], column - _trailing(column, 64), total)
        since = (rows - changed, (self._level - self._level[changed - 1]) / self._noise)
        contexts = self._contexts + [_bins(each, _CONTEXT_SPLITS) for each in (*since, total)]
        for form, context in product([_bins(each, _COLUMN_SPLITS) for each in forms], contexts):
            yield from self._walk_forward(form * (context.max() + 1) + context)

    def _walk_forward(self, leaf: Bins) -> Iterator[Clue]:
        """Call the moves of each block of bars by those in the same leaf on earlier blocks."""
        block, leaves = np.arange(len(leaf)) // max(self._sides), int(leaf.max()) + 1
        cell = block * leaves + leaf

        def summed(values: Floats | None) -> Floats:  # (blocks, leaves)
            sums = np.bincount(cell, values, (block[-1] + 1) * leaves)
            return sums.reshape(-1, leaves).astype(float)

        def earlier(sums: Floats) -> Floats:  # the moves of the block before reach into this one
            return _shifted(sums.cumsum(axis=0) - sums, 1)

        counts = summed(None)
        seen = earlier(np.sign(counts))
        weight = seen / (seen + 3) / earlier(counts).clip(1)  # a rare leaf's mean shrinks to 0
        for span, side in self._sides.items():
            forecast = weight * earlier(sums := summed(side))
            calls = np.sign(forecast) * (np.abs(forecast) > _CALL)
            lead = float((calls * sums).sum() / ((np.abs(calls) * counts).sum() or 1))
            if lead < _SURE:
                continue
            # With each call held for `span` bars, the gains of single bars are uncorrelated.
            gains = _trailing(calls.ravel()[cell], span) * self._next
            if gains.sum() * (1 - _MODEST / lead) > 3 * np.linalg.norm(gains):
                what = f"the move over the next {counted(span, 'bar')}"
                right = f"{min(1 + lead, 2) / 2:.0%} of the unseen bars where they are surest"
                yield Clue(False, lead, f"with it, trees call {what} rightly on {right}")

    def _by_later_bar(self, form: Floats) -> Iterator[Clue]:
        """Cross-correlate with single later bars, which finds a label of any horizon."""
        count = len(form)
        own = np.fft.rfft(_standard(form), 2 ** count.bit_length() * 2).conj()
        for what, spectrum in self._spectra.items():
            by_lead = np.abs(np.fft.irfft(own * spectrum)[: count // 4]) / count
            found, chance = float(by_lead.max()), _STANDARD_ERRORS / count**0.5
            if found > max(_SUSPECT if what == "move" else _SUSPECT_OF_SIZE, chance):
                like = f"the {what} {counted(int(by_lead.argmax()) + 1, 'bar')} later"
                yield _correlated(found, like, what == "move" and found > _PLAIN)

    def _by_longer_bar(self, starts: Bins, level: Floats, column: Floats) -> Iterator[Clue]:
        """Correlate the value on a longer bar's first row with the rest of that bar.

        This finds a figure of the whole day in fewer days than trees need.
        """
        from scipy.stats import pearsonr, spearmanr  # they are slow to import

        prices, bars, ends = self._level, self._bars, np.append(starts[1:], len(self._level))
        high = np.maximum.reduceat(bars["high"], starts) - bars["close"][starts]
        low = np.minimum.reduceat(bars["low"], starts) - bars["close"][starts]
        moves = {
            "move": prices[ends - 1] - prices[starts],
            "mean price": np.add.reduceat(prices, starts) / (ends - starts) - prices[starts],
        }
        sizes = {"high": high, "low": low, "range": high - low}
        sizes["variance"] = np.add.reduceat(_change(prices) ** 2, starts)
        sizes["volume"] = np.add.reduceat(bars["volume"], starts)
        before = [_shifted(each, lag) for each in (column, moves["move"]) for lag in (1, 2)]
        forms = (level, *_residuals([column], before))
        for form, (what, outcome) in product(forms, (moves | sizes).items()):
            if not (np.ptp(column) and np.ptp(form) and np.ptp(outcome[:-1])):
                continue
            found, chance = np.abs(spearmanr(form, outcome)).tolist()
            if (
                found > (_PLAIN if what in moves else _SAME)
                and max(chance, pearsonr(form, outcome).pvalue) < _CHANCE
                and spearmanr(_shifted(outcome, 1), outcome).statistic < 0.95  # no mere trend
            ):
                like = f"the {what} of the day or longer bar that has only begun"
                yield _correlated(found, like, what in moves and found > _SAME)


def _correlated(correlation: float, like: str, plain: bool) -> Clue:
    return Clue(plain, correlation, f"it has a correlation of {correlation:.2f} with {like}")


def _clock_changes(change: Floats, wall: Stamps) -> Bins:
    """The rows at which a column takes a new value, if the clock decides that.

    Where prices decide it, as with a running high, they explain the move until then by design.
    """
    rows = np.flatnonzero(change)
    for minutes in (1440, 60, 15, 5, 3, 1) if len(rows) else ():
        begins = np.diff(wall // (minutes * MINUTE), prepend=0) != 0
        if begins.mean() < 0.4 and begins[rows].mean() > 0.95:
            return rows
    return rows[:0]


def _bins(values: NDArray[Any], quantiles: tuple[float, ...]) -> Bins:
    """Split at quantiles. A value that is common, as those of a flag are, gets a bin of its own."""
    edges = np.unique(np.quantile(values, quantiles, method="lower"))
    bins = np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
    kept = np.bincount(bins) > len(values) / 1000
    return np.asarray(np.cumsum(kept | (np.arange(len(kept)) % 2 == 0))[bins] - 1)


def _residuals(targets: list[Floats], inputs: list[Floats]) -> list[Floats]:
    design, wanted = np.column_stack([np.ones(len(inputs[0])), *inputs]), np.array(targets)
    return list(wanted - (design @ np.linalg.lstsq(design, wanted.T)[0]).T)


def _unseasonal(values: Floats, wall: Stamps) -> Floats:
    """Subtract the mean at each time of the day and of the week, which any calendar foretells."""
    for period in (DAY, 7 * DAY):
        if wall[-1] - wall[0] > 8 * period:
            slot = np.unique(wall % period, return_inverse=True)[1]
            values = values - (np.bincount(slot, values) / np.bincount(slot))[slot]
    return values


def _standard(values: Floats) -> Floats:
    """Clip outliers, and standardise to mean 0 and variance 1."""
    low, high = np.quantile(values, [0.01, 0.99])
    values = values.clip(low, high) if low < high else values
    return np.asarray((values - values.mean()) / (values.std() or 1))


def _latest(mask: NDArray[np.bool_]) -> Bins:
    """For each row, the last one up to it that is True, or else 0."""
    return np.maximum.accumulate(np.arange(len(mask)) * mask)


def _change(values: Floats) -> Floats:
    return np.diff(values, prepend=values[0])


def _shifted(values: Floats, by: int) -> Floats:
    return values.take(np.arange(len(values)) - by, axis=0, mode="clip")


def _trailing(values: Floats, span: int) -> Floats:
    """The mean of the last `span` values, or of all so far."""
    sums = np.cumsum(values)
    sums[span:] -= sums[:-span].copy()
    return np.asarray(sums / np.arange(1, len(values) + 1).clip(max=span))
