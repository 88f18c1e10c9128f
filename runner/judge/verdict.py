"""The verdict, as `edge` or `no_edge` and in one plain sentence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from runner.judge.evidence import FEWEST_BLOCKS, LEVEL, is_significant, t_test
from runner.result import Judgement, Scores
from runner.wording import listed, quoted

_BASELINES = {
    "unconditional": "unconditional quantiles",
    "ewma": "EWMA volatility",
    "linear": "a linear model",
    "trees": "boosted trees",
}
# The best funds keep up a Sharpe ratio of 2 to 4. On real bars, no forecast of ours or of a
# baseline has come 5% below the loss of EWMA volatility.
_BELIEVABLE_SHARPE, _BELIEVABLE_PINBALL = 5.0, 0.8
TOO_GOOD = (
    "This is too good for any real market, so suspect a leak before you trade it. Run "
    "task=inspect, and check the stamps and their order, unmarked rolls, stale or smoothed "
    "prices, your own columns, and the costs."
)
UNJUDGED: Judgement = {
    "verdict": None,
    "verdict_text": "No verdict: the program writes no positions for us to judge. "
    "For a verdict, give its YAML a predict command.",
    "forecast_text": None,
    "looks": 0,
}
IN_SAMPLE: Judgement = UNJUDGED | {
    "verdict_text": "No verdict: the model has learnt from all of these bars, so the figures "
    "flatter it."
}


@dataclass(frozen=True)
class Verdict:
    verdict: Literal["edge", "no_edge"]
    sentence: str
    clear_loss: bool = False


def dollars(amount: float) -> str:
    return f"{'-' if round(amount) < 0 else ''}${abs(amount):,.0f}"


def decide(
    profits: Sequence[float],
    days: int,
    looks: int,
    columns: Sequence[str] = (),
    suspects: Sequence[str] = (),
) -> Verdict:
    """The verdict, from each test block's net profit and the number of looks at its period.

    `columns` are the user's own features, and `suspects` the warnings that name any of them.
    """
    evidence, total = t_test(profits), sum(profits)
    span = f"{days} test day{'s' * (days != 1)}"
    made = f"it made {dollars(total)} after costs in {span}"
    tries = f", with {looks} runs judged on this period, on any instrument" if looks > 1 else ""
    if (significant := is_significant(evidence, looks)) and not suspects:
        text = f"Evidence of an edge: {made}, more than luck explains{tries}."
        if columns:
            text += (
                f" It rests on your own {listed([*map(quoted, columns)], 5)}, and holds only if "
                "each value was known at its bar's close."
            )
        return Verdict("edge", text)
    if is_significant(t_test([-profit for profit in profits]), looks=1):
        lost = f"it lost {dollars(-total)} after costs in {span}, more than bad luck explains"
        text = f"No evidence of an edge, and a clear loss: {lost}. Do not trade it."
        return Verdict("no_edge", " ".join([text, *suspects]), clear_loss=True)
    if significant:
        reason = f"{made}, which a leak could explain"
    elif not any(profits):
        reason = f"it made no trade in {span}"
    elif total <= 0:
        reason = f"it lost {dollars(-total)} after costs in {span}"
    elif evidence.blocks < FEWEST_BLOCKS:
        reason = f"{made}, which is too short a test to tell"
    else:
        reason = f"{made}, which luck could explain{tries}"
    return Verdict("no_edge", " ".join([f"No evidence of an edge: {reason}.", *suspects]))


def in_brief(result: Judgement) -> str:
    """The verdict for a table, where a ruinous model must not look like a harmless one."""
    if result.get("too_good"):
        return "too good"
    return "loses" if result.get("clear_loss") else result["verdict"] or "unjudged"


def is_too_good(test: Scores) -> bool:
    """Whether scores are beyond what real bars allow, even with luck."""
    sure_sharpe = test["sharpe_interval"][0]
    of_returns = "pinball" in test and "target" not in test  # an own target may be easy
    if of_returns and test["pinball"] < _BELIEVABLE_PINBALL * test["baselines"]["ewma"]:
        return True
    return sure_sharpe > _BELIEVABLE_SHARPE


def on_forecasts(test: Scores, looks: int) -> str:
    """A sentence on a forecaster's quantiles, which can be good where its trading is not."""
    better, same, worse = "better than", "not clearly different from", "worse than"
    groups: dict[str, list[str]] = {better: [], same: [], worse: []}
    for key, name in _BASELINES.items():
        if (p_value := test["p_values"].get(key)) is None:
            continue  # an older result lacks this baseline
        how = better if p_value * looks < LEVEL else worse if p_value > 1 - LEVEL else same
        groups[how].append(name)
    parts = [f"{how} {listed(names)}" for how, names in groups.items() if names]
    return f"Its forecasts of {test.get('target', 'the range of moves')} are {'; '.join(parts)}."
