"""What a run produces, as typed records. They are stored as JSON, so their keys must stay.

A key that is `NotRequired` may be missing from a stored record.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

from runner.space import Point

# What a trial's objective is: a pinball loss of returns or of an own target, dollars lost, the
# negative of a Sharpe ratio, or whatever a program reports, which is negated if it is a gain.
ScoreKind = Literal["returns", "target", "dollars", "sharpe", "program", "program_gain"]
_QUANTILE_TOLERANCE = 1e-3
_SAME_POSITIONS = 0.999  # Rounding can tip a decision that is very close.


class TradingScores(TypedDict):
    """What some positions earned after costs."""

    net_pnl_usd: float
    sharpe: float  # by the year
    sharpe_interval: list[float]
    p_value: float
    max_drawdown_usd: float
    sides: int  # contracts bought or sold
    sides_per_day: float
    break_even_usd: float | None  # the cost per side that would take all of the profit


class ForecastScores(TypedDict, total=False):
    """Only a forecaster has these. Each dict is by baseline."""

    pinball: float
    baselines: dict[str, float]
    p_values: dict[str, float]
    coverage: dict[str, list[float]]  # the share of outcomes below each quantile
    target: str  # only if it is a column of the user's


class Scores(TradingScores, ForecastScores):
    """A model's scores on some bars, beside those of the simple strategies."""

    start: str
    end: str
    bars: int
    days: int
    strategies: dict[str, TradingScores]


class SideScores(TypedDict):
    """Some round trips."""

    trades: int
    hit_rate: float | None  # the share that gained after costs; None without a trade
    net_usd: float


class TradeScores(SideScores):
    """All round trips, and where their profit came from."""

    gross_usd: float
    costs_usd: float
    long: SideScores
    short: SideScores
    zone: str  # the exchange's
    by_hour: list[float]  # net profit in each of the 24 hours of that zone's day


class Equity(TypedDict):
    """Each strategy's running profit, at few enough points to draw."""

    stamps: list[str]
    usd: dict[str, list[float]]


class ForecastDay(TypedDict):
    """The forecast range on the test's last day, at few enough bars to draw."""

    stamps: list[str]
    q10: list[float]
    q90: list[float]
    outcomes: list[float]


class Pooled(TypedDict):
    """One market of a pool."""

    name: str
    bars: int  # that a search trains on
    text: str  # both in words, with their period
    warnings: list[str]  # from reading it, which only the JSON shows


class Showing(TypedDict):
    """How one model traded over some bars."""

    run_id: str
    start: str
    end: str
    bars: int
    days: int
    scores: TradingScores
    trades: TradeScores
    equity: Equity  # with the curves of a result's


class Significance(TypedDict):
    """A model's best way of trading on validation, against what luck explains."""

    rule: dict[str, Any] | None  # the fields of a `Rule`; None for an agent's own policy
    tries: int  # rules times epochs, over all trials
    net_usd: float
    luck_usd: float  # the best of so many tries makes more than this in 2.5% of cases at most


class Live(TypedDict):
    """How the promoted model has done since its promotion."""

    name: str
    run_id: str
    text: str
    showing: Showing | None  # None if there are no bars since then


class Rivals(TypedDict):
    """A new model beside the promoted one, on bars that neither has learnt from."""

    name: str
    by_parent: bool  # a refit is stood in for by the judged model that it came from
    new: Showing
    promoted: Showing


class FollowUp(TypedDict, total=False):
    """What became of a finished run: `refit` and `promote` ask for most of it."""

    live: Live
    rivals: Rivals
    refit: dict[str, Any]  # see `describe_refit`
    name: str
    promoted: bool
    promotion_text: str
    onnx: str | None  # the path of the name's `current/model.onnx`


class Judgement(TypedDict):
    """The part of a result that more folds, seeds or looks can revise."""

    verdict: Literal["edge", "no_edge"] | None  # None for a program that writes no positions
    verdict_text: str
    forecast_text: str | None
    looks: int
    clear_loss: NotRequired[bool]
    too_good: NotRequired[bool]


class Backtest(Judgement):
    """A stored model on some bars."""

    run_id: str
    is_refit: bool
    model: str
    instrument: str | None
    synthetic: bool
    side_usd: float
    trading: dict[str, str | None]
    test: Scores  # on the bars that it had not learnt from; on all, if there are no such bars
    trades: TradeScores  # these two on the same bars as `test`
    equity: Equity
    in_sample: bool  # whether those are bars that it had learnt from, which get no verdict
    parts: list[dict[str, Any]]  # `start`, `end`, `bars`, `learnt` and `net_pnl_usd` of each
    warnings: list[str]


class Result(Judgement):
    """A finished run, as its `result.json` has it."""

    run_id: str
    model: str
    dataset: str
    instrument: str | None
    synthetic: bool
    bars: int
    bars_sha256: str
    side_usd: float
    warnings: list[str]
    remarks: NotRequired[list[str]]  # warnings about the search and the model, and not the bars
    seed: int
    search: str
    searched: list[str]
    score: NotRequired[ScoreKind]
    features: NotRequired[list[str]]  # the user's own
    trials: list[dict[str, Any]]  # the fields of the journal's `Trial`
    asked: int  # search.trials
    last_trained_bar: str
    stays_flat: NotRequired[bool]
    int8: dict[str, float] | None
    best_trial: int
    exhausted: bool
    resumed: bool
    device: str
    engine: NotRequired[str]
    gpu_utilisation: NotRequired[float | None]
    cards: NotRequired[int]
    vram_gb: NotRequired[float | None]
    steps_per_second: NotRequired[float | None]
    parallel: int
    parallel_limit: str
    attempts: list[dict[str, Any]]
    finished_at: float
    weights_sha256: str
    test: Scores | None  # None if it has no verdict
    variable_weights: dict[str, float] | None
    block_profits: list[float]
    equity: Equity | None
    trades: NotRequired[TradeScores | None]
    rule: NotRequired[dict[str, Any] | None]  # the fields of a `Rule`; None if it has none
    significance: NotRequired[Significance | None]
    withheld: NotRequired[Showing | None]  # the test of a profitable rule that lacked evidence
    trading: NotRequired[dict[str, str | None]]  # the fields of `TradingHours`
    ensemble: NotRequired[list[float]]  # each member's objective, the best trial's first
    pool: NotRequired[list[Pooled]]
    # Each input's rise in validation loss when it is shuffled, as a share of that loss.
    input_effects: NotRequired[dict[str, float] | None]
    forecast_day: NotRequired[ForecastDay | None]


class Delivered(Result, FollowUp):
    """A result that has come home, with what only this computer knows of it."""

    bundle: str
    report: str
    cost_usd: float | None
    evidence: list[dict[str, object]]  # the run of each fold and seed, if there are several


class ModelFacts(TypedDict):
    """All that predicting needs besides the weights: a bundle's `model.json`."""

    format: int
    model: str
    params: Point
    features: dict[str, Any]
    scaler: dict[str, Any]
    horizon: int
    multiples: tuple[float, ...]  # of the volatility, that give the usual quantiles
    rule: dict[str, Any] | None  # None for an agent that follows its policy
    int8: dict[str, float] | None  # None unless the weights are quantised
    terms: dict[str, Any]
    interval_s: float
    instrument: str | None
    synthetic: bool
    last_trained_bar: str
    last_tuned_bar: str
    first_trained_bar: NotRequired[str]
    target: NotRequired[dict[str, Any]]  # the fields of a `Target`
    trading: NotRequired[dict[str, str | None]]  # the fields of `TradingHours`, if it has any
    significance: NotRequired[Significance]
    members: NotRequired[int]  # only for an ensemble
    trees: NotRequired[int]  # only for trees: how many it has
    answers: NotRequired[list[float]]  # see kinds/network/probe.py
    program: NotRequired[dict[str, Any]]  # see kinds/program/predictor.py


@dataclass(frozen=True)
class ExportCheck:
    """How an exported model compared with its predictor."""

    bars: int
    same_positions: int
    quantile_error: float | None  # the largest, as a share of the distance from q10 to q90
    seconds: float  # the median time for one bar

    @property
    def passed(self) -> bool:
        close = self.quantile_error is None or self.quantile_error <= _QUANTILE_TOLERANCE
        return close and self.same_positions >= _SAME_POSITIONS * self.bars


@dataclass(frozen=True)
class Exported:
    files: dict[str, bytes]
    check: ExportCheck


def fields_of(result: Mapping[str, object], keys: Iterable[str]) -> dict[str, object]:
    """Those of `keys` that a result has, for writing as JSON."""
    return {key: result[key] for key in keys if key in result}


def total_cost(runs: Sequence[Delivered]) -> float | None:
    """None if any of the costs is unknown."""
    costs = [run["cost_usd"] for run in runs]
    return None if None in costs else sum(filter(None, costs), 0.0)
