"""Finds own columns that hold later prices, such as a label that was left among the features.

An honest signal of a drift agrees with the move before a bar about as well as with the move after
it. A label agrees with the move after it alone, or changes in step with one later bar.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from runner.errors import InputError
from runner.ingest.findings import Findings
from runner.ingest.rows import Rows
from runner.market.bars import Floats
from runner.market.clock import MINUTE
from runner.market.spec import DatasetSpec
from runner.wording import counted, quoted

_SPANS = (1, 2, 3, 5, 8, 12, 20, 30, 60, 120, 240, 480, 960)  # bars ahead
_GRIDS = (1440, 240, 60, 30, 15, 10, 5, 3, 2, 1)  # minutes
_MOST_ROWS = 60_000  # at each end of the bars
_LEAK, _LEAK_OF_SIZE = 0.5, 0.9  # correlations. The size of a move can be forecast fairly well.
_SUSPECT = 0.3  # the bounce between bid and ask gives 0.26 on ZN
_STANDARD_ERRORS = 6
_LEAK_BY_STRETCH, _FEWEST_STRETCHES, _CHANCE = 0.75, 4, 1e-6
_MAY_HOLD = "may hold the future"


@dataclass(frozen=True)
class Likeness:
    correlation: float
    to: str
    leaks: bool


def check_for_leaks(rows: Rows, rolls: list[int], spec: DatasetSpec, findings: Findings) -> None:
    """Refuse a feature that holds the future, and warn of one that foretells it too well."""
    if not spec.features:
        return
    close = rows.values["close"]
    returns = np.diff(np.log(close), prepend=np.log(close[0]))
    returns[np.isin(rows.stamps, rolls)] = 0
    # The last bars are tried alone too, since a leak there decides the verdict.
    parts = (slice(_MOST_ROWS), slice(-min(len(rows) // 6 + 1, _MOST_ROWS), None))
    markets = [(part, Moves(returns[part], rows.stamps[part])) for part in parts]
    for name in spec.features:
        found = [
            likeness
            for part, moves in markets
            for likeness in moves.likenesses(rows.values[name][part], close[part])
        ]
        worst = max(found, key=lambda each: (each.leaks, each.correlation), default=None)
        if worst is None:
            continue
        like = f"it has a correlation of {worst.correlation:.2f} with {worst.to}"
        if worst.leaks:
            raise InputError(
                f"The column {quoted(name)} holds the future: {like}. A model would read its "
                "answers there.\nLeave it out of dataset.features, or make each value from its "
                "own bar and earlier ones. To forecast a label, name it in dataset.target."
            )
        findings.noticed(
            f"The column {quoted(name)} {_MAY_HOLD}: {like}, which is more than real "
            "markets allow. Check that each value is known at its bar's close."
        )


def suspicions(warnings: Iterable[str]) -> list[str]:
    """Those of a dataset's warnings that are about a column which foretells too well."""
    return [warning for warning in warnings if _MAY_HOLD in warning]


class Moves:
    """The price moves around each bar, to compare columns with."""

    def __init__(self, returns: Floats, stamps: NDArray[np.int64]) -> None:
        self._returns, self._level, self._stamps = returns, np.cumsum(returns), stamps
        count = len(returns)
        # Overlapping moves are not independent, so a long span needs many bars to show anything.
        self._spans = [span for span in _SPANS if count >= span * _STANDARD_ERRORS**2]

    def likenesses(self, column: Floats, close: Floats) -> Iterator[Likeness]:
        """Yield the column's correlations with later moves that are strong and beyond chance."""
        known = ~np.isnan(column)
        if not known.any() or not self._spans:
            return
        # A later price shows only in a column's changes, or in its distance from the close.
        change = np.diff(column, prepend=np.nan)
        forms = [column, change]
        if abs(np.median(column[known] / close[known]) - 1) < 0.1:
            forms.append(column - close)
        for form in map(_standard, forms):
            for span, (ahead, behind, size) in self._around.items():
                bars = f"the next {counted(span, 'bar')}" if span > 1 else "the next bar"
                later, earlier, sized = (float(np.mean(form * m)) for m in (ahead, behind, size))
                chance = _STANDARD_ERRORS * (span / len(form)) ** 0.5
                if abs(later) > max(_SUSPECT, chance):
                    lead = abs(later) - max(earlier * np.sign(later), 0)
                    yield Likeness(abs(later), f"the move over {bars}", lead > _LEAK)
                if abs(sized) > max(_LEAK_OF_SIZE, chance):
                    yield Likeness(abs(sized), f"the size of the move over {bars}", True)
        for form in (change, np.diff(change, prepend=np.nan)):
            yield from self._in_step(_standard(form))
        for starts in _stretches(np.flatnonzero(np.nan_to_num(change)), self._stamps):
            yield from (each for form in forms for each in self._by_stretch(form, starts))

    def _by_stretch(self, form: Floats, starts: NDArray[np.int64]) -> Iterator[Likeness]:
        """Test a column that holds each value for a while, such as a day's return on all its bars.

        An honest signal may know a stretch's drift, but leaves its noise unexplained.
        """
        from scipy.stats import chi2  # it is slow to import

        moves = np.add.reduceat(self._returns, starts)[:-1]
        squares = np.add.reduceat(np.diff(self._returns, prepend=0) ** 2 / 2, starts)[:-1]
        correlation = abs(float(np.mean(_standard(form[starts[:-1]]) * _standard(moves))))
        left, freedom = moves.var() * (1 - correlation**2) / (squares.mean() or 1), len(moves) - 2
        beyond_chance = chi2.cdf(max(left, 0) * len(moves), freedom) < _CHANCE
        if correlation > _LEAK_BY_STRETCH and left < _LEAK and beyond_chance:
            yield Likeness(correlation, "the move while it holds its value", True)

    @cached_property
    def _around(self) -> dict[int, tuple[Floats, Floats, Floats]]:
        """For each span: the move after each bar, the move before it, and the former's size."""
        found = {}
        for span in self._spans:
            move, none = self._level[span:] - self._level[:-span], np.full(span, np.nan)
            ahead, behind = np.append(move, none), np.append(none, move)
            found[span] = (_standard(ahead), _standard(behind), _standard(np.abs(ahead)))
        return found

    def _in_step(self, form: Floats) -> Iterator[Likeness]:
        """Cross-correlate a column with single later returns, to find a label of any horizon."""
        count = len(form)
        size = 2 ** (2 * count).bit_length()
        spectrum = np.fft.rfft(form, size).conj() * np.fft.rfft(_standard(self._returns), size)
        by_lead = np.abs(np.fft.irfft(spectrum, size)[1 : count // 4]) / count
        lead = int(by_lead.argmax())
        if by_lead[lead] > max(_LEAK, _STANDARD_ERRORS / count**0.5):
            yield Likeness(by_lead[lead], f"the move {counted(lead + 1, 'bar')} later", True)


def _stretches(changes: NDArray[np.int64], stamps: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """The rows that begin a column's stretches, if it changes by the clock.

    Where prices decide when it changes, as with a running high, they explain the move by design.
    """
    for minutes in _GRIDS if len(changes) > _FEWEST_STRETCHES else ():
        begins = np.diff(stamps // (minutes * MINUTE), prepend=0) != 0
        if begins.mean() < 0.6 and begins[changes].mean() > 0.95:
            return [changes, np.flatnonzero(begins)]  # two stretches may have had one value
    return []


def _standard(values: Floats) -> Floats:
    """Clip outliers, standardise to mean 0 and variance 1, and fill missing values with 0."""
    known = values[~np.isnan(values)]
    if not len(known):
        return np.zeros(len(values))
    low, high = np.quantile(known, [0.005, 0.995])
    values = np.clip(values, low, high) if low < high else values
    values = np.nan_to_num(values - np.nanmean(values))
    return np.asarray(values / (values.std() or 1.0))
