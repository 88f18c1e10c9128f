"""Chronological parts for training, validation and the test."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from runner.errors import InputError
from runner.market.bars import Bars
from runner.market.clock import DAY
from runner.market.spec import DatasetSpec

# Bars at the start that only feed features and look-backs. It bounds every model's look-back,
# so that all trials learn from, and are scored on, the same rows.
WARM_UP = 512
_SMALLEST_PART = 200


@dataclass(frozen=True)
class Splits:
    """The rows at whose close each part decides. No row's outcome lies in a later part."""

    train: range
    validation: range
    test: range


def bars_needed(horizon: int) -> int:
    """The fewest bars that give each part enough rows."""
    return -(-(_SMALLEST_PART + purge(horizon)) * 100 // 15) + WARM_UP


def split(count: int, horizon: int) -> Splits:
    """70%, 15% and 15% of the rows, each part less the rows whose outcome lies in the next."""
    if count < bars_needed(horizon):
        raise InputError(
            f"The bars are too short to train on: there are {count:,}, and training, validation "
            f"and the test need {bars_needed(horizon):,}. Export a longer period."
        )
    return _parts(count * 70 // 100, count * 85 // 100, count, horizon)


def split_bars(bars: Bars, spec: DatasetSpec) -> Splits:
    """`split`, but with the lengths in days that the config gives, counted back from the end."""
    usual, stamps = split(len(bars), spec.horizon), bars.stamps()

    def start(stop: int, days: int | None, usual_rows: int) -> int:
        if days is None or stop <= 0:
            return stop - usual_rows
        return int(np.searchsorted(stamps, int(stamps[stop - 1]) - days * DAY, side="right"))

    second = start(len(bars), spec.test_days, len(bars) - usual.test.start)
    first = start(second, spec.validation_days, usual.test.start - usual.validation.start)
    splits = _parts(first, second, len(bars), spec.horizon)
    if splits != usual and min(map(len, vars(splits).values())) < _SMALLEST_PART:
        sizes = ", ".join(f"{name} {len(rows):,}" for name, rows in vars(splits).items())
        raise InputError(
            f"Each part needs {_SMALLEST_PART} bars, and these would have: {sizes}. The bars span "
            f"{(stamps[-1] - stamps[0]) / DAY:.0f} days. Change dataset.validation_days or "
            "dataset.test_days."
        )
    return splits


def _parts(first: int, second: int, count: int, horizon: int) -> Splits:
    ends = pairwise((WARM_UP, first, second, count))
    return Splits(*(range(start, stop - purge(horizon)) for start, stop in ends))


def purge(horizon: int) -> int:
    """How many rows at the end of a part have their outcome beyond it."""
    # A position taken at row t is filled at the open of t + 1 and valued at the open of t + 2.
    return max(horizon, 2)
