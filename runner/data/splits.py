"""Chronological parts for training, validation and the test."""

from dataclasses import dataclass
from itertools import pairwise

from runner.errors import InputError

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
    return -(-(_SMALLEST_PART + _purge(horizon)) * 100 // 15) + WARM_UP


def split(count: int, horizon: int) -> Splits:
    """70%, 15% and 15% of the rows, each part less the rows whose outcome lies in the next."""
    if count < bars_needed(horizon):
        raise InputError(
            f"The bars are too short to train on: there are {count:,}, and training, validation "
            f"and the test need {bars_needed(horizon):,}. Export a longer period."
        )
    first, second, purge = count * 70 // 100, count * 85 // 100, _purge(horizon)
    return Splits(*(range(a, b - purge) for a, b in pairwise((WARM_UP, first, second, count))))


def _purge(horizon: int) -> int:
    # A position taken at row t is filled at the open of t + 1 and valued at the open of t + 2.
    return max(horizon, 2)
