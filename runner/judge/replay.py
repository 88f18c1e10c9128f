"""Backtests a stored model on any bars, and separates those that it was trained on."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from runner.errors import InputError
from runner.judge.trades import fill_times, trades_of
from runner.market.bars import SCHEMA, Bars, iso
from runner.market.clock import DAY, SECOND
from runner.market.dataset import Dataset, make_dataset
from runner.market.formulas import WINDOW
from runner.market.profit import gross_profit, sides_traded
from runner.market.splits import WARM_UP, Splits, purge
from runner.predict.predictor import Predictor, predict_rows
from runner.wording import counted

_FEWEST_FITTED = 1000  # rows, for the forecasts' baselines
HINDSIGHT = "The forecasts' baselines are fitted on these same bars, for lack of earlier ones."
BACKWARDS = "The model has learnt from later bars, so nobody could have traded it in this period."


@dataclass(frozen=True)
class Part:
    """Rows that are traded from flat to flat."""

    rows: range
    learnt: bool
    predictions: pa.Table


@dataclass(frozen=True)
class Replay:
    bars: Bars
    dataset: Dataset
    parts: list[Part]
    backwards: bool  # the judged part is earlier than what the model has learnt from

    @classmethod
    def of(cls, model: Predictor, bars: Bars, first: int) -> "Replay":
        """Run the model from the row `first` on. Earlier bars only feed the features."""
        horizon, learnt = model.facts["horizon"], model.learnt_rows(bars)
        start, stop = max(first, model.bars_needed - 1), len(bars) - purge(horizon)
        if start >= stop:
            raise InputError(
                f"The period is too short for a backtest. A position needs the last "
                f"{model.bars_needed:,} bars, and the last {purge(horizon)} only give outcomes. "
                "Give more bars, or an earlier dataset.start."
            )
        inner = (row for row in (learnt.start, learnt.stop) if learnt and start < row < stop)
        spans = [range(*ends) for ends in pairwise((start, *inner, stop))]
        parts = [Part(s, s.start in learnt, predict_rows(model, bars, s)) for s in spans]
        judged = _judged(parts)
        splits = _for_baselines(model, bars, learnt, judged.rows)
        target = model.target.name if model.target else None
        dataset = make_dataset(bars, horizon, model.feature_set, target, splits)
        earlier = iso(bars.stamps()[judged.rows[-1]]) < model.facts.get("first_trained_bar", "")
        backwards = earlier and bars.synthetic == model.facts["synthetic"]
        # The model keeps its hours on its own clock, whichever zone these bars were read with.
        zone = model.facts["terms"]["exchange_zone"]
        return cls(bars, dataset.under(model.hours, zone), parts, backwards)

    @property
    def judged(self) -> Part:
        return _judged(self.parts)

    @property
    def warnings(self) -> list[str]:
        splits, judged = self.dataset.splits, self.judged
        overlap = splits.train.start < judged.rows.stop and judged.rows.start < splits.train.stop
        unfair = overlap and not judged.learnt and "q50" in judged.predictions.column_names
        return [HINDSIGHT] * unfair + self._held_over_breaks()

    def trades(self) -> pa.Table:
        """One row for each round trip."""
        return pa.concat_tables(map(self._trades, self.parts))

    def daily(self, opens_s: int) -> pa.Table:
        """One row for each trading day of each part. A day begins `opens_s` after its midnight."""
        return pa.concat_tables(self._daily(part, opens_s) for part in self.parts)

    def period(self, part: Part) -> dict[str, object]:
        start, end = (iso(self.bars.stamps()[row]) for row in (part.rows[0], part.rows[-1]))
        return {"start": start, "end": end, "bars": len(part.rows), "learnt": part.learnt}

    def _held_over_breaks(self) -> list[str]:
        """A warning if a model that is flat over breaks was caught by one that it could not see."""
        positions = np.concatenate([part.predictions["position"] for part in self.parts])
        held = self.parts[0].rows.start + 1 + np.flatnonzero(positions)
        if not len(caught := held[self.dataset.hours.follows_break(self.bars)[held + 1]]):
            return []
        return [
            f"A position was held over {counted(len(caught), 'halt')} that the clock could not "
            f"foresee, first after {iso(self.bars.stamps()[caught[0]])}. The profit includes this."
        ]

    def _trades(self, part: Part) -> pa.Table:
        trades = trades_of(self.dataset, part.rows, part.predictions["position"])
        stamps, opens, closes = self.bars.stamps(), *map(self.bars.column, ("open", "close"))
        entry, held = trades.first + 1, trades.last + 1  # the first and the last bar of each
        early = self.dataset.reopens[held]  # closed at its last bar's close
        ends = stamps[held] + round(self.bars.interval_s * SECOND)
        return pa.table(
            {
                "entry_time": pa.array(stamps[entry], SCHEMA[0].type),
                "exit_time": pa.array(np.where(early, ends, stamps[held + 1]), SCHEMA[0].type),
                "position": trades.side,
                "entry_price": opens[entry],
                "exit_price": np.where(early, closes[held], opens[held + 1]),
                **_profit(trades.gross_usd, trades.gross_usd - trades.net_usd),
                "learnt": np.full(len(entry), part.learnt),
            }
        )

    def _daily(self, part: Part, opens_s: int) -> pa.Table:
        traded = (self.dataset, part.rows, part.predictions["position"])
        days = (fill_times(self.dataset, part.rows) - opens_s * SECOND) // DAY
        dates, day = np.unique(days, return_inverse=True)
        gross, sides = (np.bincount(day, f(*traded)) for f in (gross_profit, sides_traded))
        columns = {"date": dates.astype("datetime64[D]"), "sides": sides.astype(np.int64)}
        columns |= _profit(gross, sides * self.dataset.terms.side_usd)
        return pa.table(columns | {"learnt": np.full(len(dates), part.learnt)})


def _profit(gross: np.ndarray, costs: np.ndarray) -> dict[str, np.ndarray]:
    amounts = {"gross_usd": gross, "costs_usd": costs, "net_usd": gross - costs}
    return {name: usd.round(4) + 0.0 for name, usd in amounts.items()}  # some ticks are $15.625


def _judged(parts: list[Part]) -> Part:
    """The last part that the model had not learnt from, if there is one."""
    return next((part for part in reversed(parts) if not part.learnt), parts[-1])


def _for_baselines(model: Predictor, bars: Bars, learnt: range, judged: range) -> Splits:
    """Choose the rows to fit baselines on: the model's own splits, if the bars include them."""
    gap = purge(model.facts["horizon"])
    choices = (
        range(learnt.start + WARM_UP, learnt.stop - gap),
        range(WINDOW, judged.start - gap),
    )
    everything = range(WINDOW, len(bars) - gap)
    rows = next((each for each in choices if len(each) >= _FEWEST_FITTED), everything)
    middle = bars.row_after(model.facts["last_trained_bar"])
    if not rows.start + len(rows) // 4 < middle < rows.stop - len(rows) // 20:
        middle = rows.start + len(rows) * 70 // 85
    splits = Splits(range(rows.start, middle - gap), range(middle, rows.stop), judged)
    return splits if splits.train else replace(splits, train=rows)
