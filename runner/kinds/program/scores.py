"""Finds the scores among the lines that a program prints."""

import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from runner.train.outcome import Epoch

EXAMPLE = '{"epoch": 1, "objective": 0.12}'
# C prints nan and inf, and Rust's serde prints null.
_NOT_FINITE = re.compile(r'"objective"\s*:\s*"?[+-]?(nan|inf|null)', re.IGNORECASE)
_NUMBER = re.compile(r'"objective"\s*:\s*"?[-+.\d]')


@dataclass
class Curve:
    """One trial's scores. If a resumed program repeats an epoch, the later score wins."""

    epochs: list[Epoch] = field(default_factory=list)
    diverged: bool = False
    unreadable: str | None = None  # a line that was meant as a score

    def read(self, lines: Iterable[str]) -> bool:
        """Take in the scores, and return whether there was one."""
        scored = False
        for line in (line.strip() for line in lines if '"objective"' in line):
            if self.diverged or not line.startswith("{"):
                continue
            figures = _figures(line)
            if _NOT_FINITE.search(line) or not math.isfinite(figures.get("objective", 0)):
                self.diverged = True
            elif "objective" in figures:
                self._add(figures)
                scored = True
            elif _NUMBER.search(line):  # and not a setting of that name, as XGBoost has
                self.unreadable = line
        return scored

    def _add(self, figures: dict[str, float]) -> None:
        figures = {name: value for name, value in figures.items() if math.isfinite(value)}
        if (own := figures.get("epoch")) is not None:
            earlier = (e for e in self.epochs if e.diagnostics.get("epoch", -math.inf) < own)
            self.epochs = list(earlier)
        objective, number = figures.pop("objective"), len(self.epochs) + 1
        self.epochs.append(
            Epoch(number, number, figures.pop("loss", objective), objective, figures)
        )


def _figures(line: str) -> dict[str, float]:
    with suppress(ValueError, OverflowError, RecursionError):
        fields = json.loads(re.sub(r":\s*-?(nan|inf)\b", ": null", line))
        return {name: float(v) for name, v in fields.items() if type(v) in (int, float)}
    return {}
