"""What a trial's score means, and how it is written."""

from collections.abc import Callable
from dataclasses import dataclass

from runner.judge.verdict import dollars
from runner.result import Result, ScoreKind


@dataclass(frozen=True)
class ScoreUnit:
    meaning: str
    factor: float  # from the stored objective to the number that is shown
    text: Callable[[float], str]  # of that number

    def of(self, objective: float) -> str:
        return self.text(self.shown(objective))

    def shown(self, objective: float) -> float:
        return self.factor * objective + 0.0  # adding 0.0 turns -0.0 into 0.0

    @property
    def better(self) -> str:
        return "higher" if self.factor < 0 else "lower"


UNITS: dict[ScoreKind, ScoreUnit] = {
    "returns": ScoreUnit("pinball loss, in basis points", 1e4, "{:.5g} bp".format),
    "target": ScoreUnit("pinball loss, in the target's units", 1, "{:.5g}".format),
    "dollars": ScoreUnit("profit after costs", -1, dollars),
    "sharpe": ScoreUnit("Sharpe ratio", -1, "{:.3g}".format),
    "program": ScoreUnit("program's own objective", 1, "{:.5g}".format),
    "program_gain": ScoreUnit("program's own objective", -1, "{:.5g}".format),
}


def unit_of(result: Result) -> ScoreUnit:
    inferred: ScoreKind = "returns" if "pinball" in (result["test"] or ()) else "dollars"
    return UNITS[result.get("score", inferred)]  # older results have no "score"
