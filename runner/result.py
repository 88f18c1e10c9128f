"""What a run produces, as typed records. They are stored as JSON, so their keys must stay."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NotRequired, TypedDict

from runner.space import Point

# What a trial's objective is: a pinball loss of returns or of an own target, dollars lost, the
# negative of a Sharpe ratio, or whatever a program reports.
ScoreKind = Literal["returns", "target", "dollars", "sharpe", "program"]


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


class Equity(TypedDict):
    """Each strategy's running profit, at few enough points to draw."""

    stamps: list[str]
    usd: dict[str, list[float]]


class Judgement(TypedDict):
    """The part of a result that more folds, seeds or looks can revise."""

    verdict: Literal["edge", "no_edge"] | None  # None for a program that writes no positions
    verdict_text: str
    forecast_text: str | None
    looks: int
    clear_loss: NotRequired[bool]  # these two are absent from the first release's results
    too_good: NotRequired[bool]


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
    seed: int
    search: str
    searched: list[str]
    score: NotRequired[ScoreKind]  # these two are absent from the first release's results
    features: NotRequired[list[str]]  # the user's own
    trials: list[dict[str, Any]]  # the fields of the journal's `Trial`
    asked: int  # search.trials
    last_trained_bar: str
    stays_flat: NotRequired[bool]  # absent from the first release's results
    int8: dict[str, float] | None
    best_trial: int
    exhausted: bool
    resumed: bool
    device: str
    engine: NotRequired[str]  # these five are absent from the first release's results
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


class Delivered(Result):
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
    target: NotRequired[dict[str, Any]]  # the fields of a `Target`
    answers: NotRequired[list[float]]  # see predict/probe.py; absent from the first release


def fields_of(result: Mapping[str, object], keys: Iterable[str]) -> dict[str, object]:
    """Those of `keys` that a result has, for writing as JSON."""
    return {key: result[key] for key in keys if key in result}
