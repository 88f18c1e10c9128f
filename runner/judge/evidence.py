"""How sure we can be that a series has a mean above zero.

Neighbouring bars are not independent: positions last, volatility clusters and horizons overlap.
So the series is summed in blocks of two hours, and Student's t is applied to the blocks. Whole
days would be too few in a test of one week.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from runner.market.bars import Floats

LEVEL = 0.025  # one-sided, so that it matches a 95% interval
FEWEST_BLOCKS = 20
_BLOCK_SECONDS = 2 * 3600
_HORIZONS_PER_BLOCK = 5


@dataclass(frozen=True)
class Evidence:
    blocks: int
    p_value: float  # of a mean this high, were the true one zero
    ratio: float  # mean over standard deviation, per block
    margin: float  # half the width of the ratio's 95% interval


def block_bars(interval_s: float, horizon: int = 0) -> int:
    """How many bars make one block."""
    return max(1, round(_BLOCK_SECONDS / interval_s), _HORIZONS_PER_BLOCK * horizon)


def in_blocks(values: ArrayLike, size: int) -> Floats:
    """Sums of about `size` values each. None is left out, and none is much shorter."""
    series = np.asarray(values, np.float64)
    count = max(1, len(series) // size)
    return np.add.reduceat(series, np.arange(count) * len(series) // count)


def t_test(blocks: ArrayLike) -> Evidence:
    """Student's one-sided test that the blocks have a mean above zero."""
    sums = np.asarray(blocks, np.float64)
    count = len(sums)
    spread = float(sums.std(ddof=1)) if count > 1 else 0.0
    if spread == 0:
        return Evidence(count, 1.0, 0.0, 0.0)
    ratio = float(sums.mean()) / spread
    p_value = float(stdtr(count - 1, -ratio * math.sqrt(count)))
    return Evidence(count, p_value, ratio, float(stdtrit(count - 1, 1 - LEVEL)) / math.sqrt(count))


def is_significant(evidence: Evidence, looks: int) -> bool:
    """Whether the mean is above zero, with a Bonferroni correction for `looks` on one period."""
    return evidence.blocks >= FEWEST_BLOCKS and evidence.p_value * looks < LEVEL
