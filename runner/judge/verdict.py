"""The verdict, as `edge` or `no_edge` and in one plain sentence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from runner.judge.evidence import FEWEST_BLOCKS, LEVEL, is_significant, t_test
from runner.result import Scores

_BASELINES = {
    "unconditional": "unconditional quantiles",
    "ewma": "EWMA volatility",
    "linear": "a linear model",
}


@dataclass(frozen=True)
class Verdict:
    verdict: Literal["edge", "no_edge"]
    sentence: str


def dollars(amount: float) -> str:
    return f"{'-' if round(amount) < 0 else ''}${abs(amount):,.0f}"


def decide(profits: Sequence[float], days: int, looks: int) -> Verdict:
    """The verdict, from each test block's net profit and the number of looks at its period."""
    evidence, total = t_test(profits), sum(profits)
    span = f"{days} test day{'s' * (days != 1)}"
    made = f"it made {dollars(total)} after costs in {span}"
    tries = f", with {looks} runs judged on this period, on any instrument" if looks > 1 else ""
    if is_significant(evidence, looks):
        return Verdict("edge", f"Evidence of an edge: {made}, more than luck explains{tries}.")
    if not any(profits):
        reason = f"it made no trade in {span}"
    elif total <= 0:
        reason = f"it lost {dollars(-total)} after costs in {span}"
    elif evidence.blocks < FEWEST_BLOCKS:
        reason = f"{made}, which is too short a test to tell"
    else:
        reason = f"{made}, which luck could explain{tries}"
    return Verdict("no_edge", f"No evidence of an edge: {reason}.")


def on_forecasts(test: Scores, looks: int) -> str:
    """A sentence on a forecaster's quantiles, which can be good where its trading is not."""
    groups: dict[str, list[str]] = {"better than": [], "not clearly different from": []}
    groups["worse than"] = []
    for key, name in _BASELINES.items():
        p_value = test["p_values"][key]
        better, worse = p_value * looks < LEVEL, p_value > 1 - LEVEL
        groups[list(groups)[0 if better else 2 if worse else 1]].append(name)
    parts = [f"{how} {' and '.join(names)}" for how, names in groups.items() if names]
    return f"Its forecasts of the range of moves are {'; '.join(parts)}."
