"""The day's rhythm: how large bars usually are at each time of day, and the jump over a weekend."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from runner.market.bars import Floats
from runner.market.clock import DAY_S, Stamps

_HALF_LIFE_DAYS = 40
_NEIGHBOURS_S = 1800  # on each side
_SHRINK = 12  # bars' worth of weight that a slot gives to its neighbours' mean
_PRIOR = 0.3  # bars' worth of weight for a size of 1 in that mean, and for no jump in a slot
_LARGEST = 4  # times the usual size: one crash must not become a habit
_PAUSE_S = 6 * 3600  # without a bar: a weekend, a holiday, or the night of a day session
_WEEK_S = 7 * DAY_S


@dataclass(frozen=True)
class Rhythm:
    """Sizes as a share of the mean bar's. A slot is a minute, or a bar if that is longer."""

    usual: tuple[float, ...]  # for each slot of the day, of its own bar
    coming: tuple[float, ...]  # the same, of the bars up to the horizon
    jumps: dict[str, float]  # for the week's slots with a pause before the horizon, over √horizon

    def tables(self, interval_s: float) -> list[tuple[Floats, int, int]]:
        """Each table with the seconds of its period and of a slot. A week begins on Thursday."""
        width = _slot_s(interval_s)
        jumps = np.zeros(-(-_WEEK_S // width))
        jumps[[*map(int, self.jumps)]] = [*self.jumps.values()]
        daily = [(np.array(table), DAY_S, width) for table in (self.usual, self.coming)]
        return [*daily, (jumps, _WEEK_S, width)]


def learn(
    moves: Floats, spans: Floats, wall_s: Stamps, interval_s: float, horizon: int
) -> tuple[Floats, Rhythm]:
    """Each bar's three values by the days before its own, (3, bars), and the tables after the last.

    A table fitted on all days would give each bar a little of its own future.
    """
    width, sizes = _slot_s(interval_s), moves + spans
    slots, count = wall_s % DAY_S // width, -(-DAY_S // width)
    in_week = wall_s % _WEEK_S // width
    # The bars after one are counted once they have all ended, and for the slot of that one.
    before = np.maximum(np.arange(len(sizes)) - horizon, 0)
    is_late = np.diff(wall_s, prepend=wall_s[0]) > interval_s + _PAUSE_S
    summed, jumped = np.cumsum(sizes), np.cumsum(moves * is_late)
    seen = ((sizes, slots), ((summed - summed[before]) / horizon, slots[before]))
    jumped = (jumped - jumped[before]) / horizon**0.5
    reach = _NEIGHBOURS_S // width
    kernel, around = np.bartlett(2 * reach + 3)[1:-1], np.arange(-reach, count + reach) % count
    tables, (totals, weights) = np.ones((2, count)), np.zeros((2, 2, count))
    jumps, roots, weeks = np.zeros((3, -(-_WEEK_S // width)))
    learnt, keep = np.empty((3, len(sizes))), 0.5 ** (1 / _HALF_LIFE_DAYS)

    def nearby(values: Floats) -> Floats:
        return np.convolve(values[around], kernel / kernel.sum(), "valid") + _PRIOR

    for start, stop in pairwise([0, *np.flatnonzero(np.diff(wall_s // DAY_S)) + 1, len(sizes)]):
        day = slice(start, stop)
        learnt[:2, day], learnt[2, day] = tables[:, slots[day]], jumps[in_week[day]]
        # Against the rhythm so far, so that a day with only its quiet hours is no quiet day.
        if not (level := sizes[day].sum() / learnt[0, day].sum()):
            continue
        for row, (values, places) in enumerate(seen):
            relative = np.minimum(values[day] / level, _LARGEST * tables[row, places[day]])
            totals[row] = keep * totals[row] + np.bincount(places[day], relative, count)
            weights[row] = keep * weights[row] + np.bincount(places[day], minlength=count)
            local = nearby(totals[row]) / nearby(weights[row])
            tables[row] = (totals[row] + _SHRINK * local) / (weights[row] + _SHRINK)
        tables /= np.average(tables[0], weights=weights[0])
        # A mean of square roots, in which neither one huge jump nor one holiday counts for much.
        where = in_week[before[day]]
        roots = keep * roots + np.bincount(where, np.sqrt(jumped[day] / level), len(roots))
        weeks = keep * weeks + np.bincount(where, minlength=len(roots))
        jumps = (roots / (weeks + _PRIOR)) ** 2
    usual, coming = map(tuple, np.maximum(tables.round(4), 1e-4).tolist())
    kept = {str(slot): round(float(jumps[slot]), 4) for slot in np.flatnonzero(jumps > 0.01)}
    return learnt, Rhythm(usual, coming, kept)


def _slot_s(interval_s: float) -> int:
    return min(max(round(interval_s), 60), DAY_S)
