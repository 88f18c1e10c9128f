"""A challenger against the current model, on bars that neither was trained or tuned on."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from runner.errors import InputError
from runner.judge.evidence import block_bars, in_blocks, is_significant, t_test
from runner.judge.scores import block_profits, showing
from runner.judge.verdict import dollars
from runner.market.bars import Bars
from runner.market.dataset import make_dataset
from runner.market.profit import pinball
from runner.market.splits import bars_needed, purge
from runner.predict.predictor import Predictor, predict_rows, quantiles_of
from runner.result import Scores, Showing

_FEWEST_BARS = 200
_LUCK = 0.1  # a shortfall that chance gives more often than this is put down to chance


@dataclass(frozen=True)
class Performance:
    net_pnl_usd: float
    pinball: float | None  # None unless both forecast the same thing


@dataclass(frozen=True)
class Contest:
    start: str
    end: str
    bars: int
    challenger: Performance
    current: Performance
    worse: str | None  # why the challenger is; None if it is not
    by_parent: bool = False  # a refit was stood in for by the judged model that it came from
    showings: tuple[Showing, Showing] | None = None  # None if the rival is staying flat

    def fields(self) -> dict[str, Any]:
        """For JSON and the history, which need no curves."""
        fields = asdict(replace(self, showings=None))
        del fields["showings"]
        return fields


def compare(challenger: Predictor, current: Predictor, bars: Bars, by_parent: bool) -> Contest:
    """The challenger is worse if it earns less or its forecasts are clearly worse.

    Between equal earners, such as two that stay flat, any higher pinball loss is worse. Both keep
    the challenger's trading hours, or a new limit would count against it.

    In the weekly contest of parents, the current one was chosen for its luck on many of these very
    bars. So there a later model that makes a profit may fall short, as far as luck explains.
    """
    candidates = (challenger, current.under(challenger.hours))
    horizon = challenger.facts["horizon"]
    rows = _unseen_rows(candidates, bars)
    if not can_compare(candidates, bars):
        raise InputError(
            "The two models cannot be compared: they were trained or tuned on bars up to "
            f"{_last_seen(candidates)}. That takes {bars_needed(horizon):,} bars, of which "
            f"{_FEWEST_BARS} are later, and these are {len(bars):,} with {len(rows):,} later. "
            "Give newer bars with dataset.path, or force=true."
        )
    targets = {each.target.name if each.target else None for each in candidates}
    alike = len(targets) == 1 and current.facts["horizon"] == horizon
    dataset = make_dataset(bars, horizon, target_name=targets.pop() if alike else None)
    dataset = dataset.under(challenger.hours)
    tables = [predict_rows(predictor, bars, rows) for predictor in candidates]
    one, other = (
        showing(predictor.run_id or "", table, dataset, rows)
        for predictor, table in zip(candidates, tables, strict=True)
    )
    new, old = (each["scores"]["net_pnl_usd"] for each in (one, other))
    worse = f"it made {dollars(new)} against {dollars(old)}" if new < old else None
    fresher = challenger.facts["last_tuned_bar"] > current.facts["last_tuned_bar"]
    if worse and by_parent and fresher and new > 0:
        own, rival = (block_profits(dataset, rows, table["position"]) for table in tables)
        worse = worse if t_test(rival - own).p_value < _LUCK or len(own) < 2 else None
    means: list[float | None] = [None, None]
    if alike and all("q50" in t.column_names for t in tables):
        losses = [pinball(quantiles_of(table), dataset.outcomes(rows)) for table in tables]
        means = [float(loss.mean()) for loss in losses]
        behind = t_test(in_blocks(losses[0] - losses[1], block_bars(bars.interval_s, horizon)))
        ratio = float(losses[0].sum() / losses[1].sum())
        if is_significant(behind, looks=1) or (new == old and ratio > 1):
            worse = (
                worse or f"its pinball loss is {100 * (ratio - 1):.2g}% above the current model's"
            )
    performances = Performance(new, means[0]), Performance(old, means[1])
    period = (one["start"], one["end"], len(rows))
    return Contest(*period, *performances, worse, by_parent, (one, other))


def against_flat(test: Scores) -> Contest:
    """With no current model, the challenger must not have lost money in its own test."""
    net = test["net_pnl_usd"]
    worse = f"it made {dollars(net)} in its test, against $0 for staying flat" if net < 0 else None
    performances = Performance(net, None), Performance(0.0, None)
    return Contest(test["start"], test["end"], test["bars"], *performances, worse)


def can_compare(candidates: Sequence[Predictor], bars: Bars) -> bool:
    """Whether there are enough bars that none of them has learnt from. The challenger is first."""
    enough = len(bars) >= bars_needed(candidates[0].facts["horizon"])
    return enough and len(_unseen_rows(candidates, bars)) >= _FEWEST_BARS


def _unseen_rows(candidates: Sequence[Predictor], bars: Bars) -> range:
    history = max(predictor.bars_needed for predictor in candidates)
    first = max(bars.row_after(_last_seen(candidates)), history)
    return range(first, len(bars) - purge(candidates[0].facts["horizon"]))


def _last_seen(candidates: Sequence[Predictor]) -> str:
    return max(predictor.facts["last_tuned_bar"] for predictor in candidates)
