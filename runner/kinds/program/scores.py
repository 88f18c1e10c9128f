"""Finds the scores among the lines that a program prints."""

import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from runner.kinds.program.arguments import SCORE
from runner.kinds.program.process import REDRAWN
from runner.train.outcome import Epoch
from runner.train.spec import ModelSpec
from runner.wording import quoted

_EXAMPLE = '{"epoch": 1, "objective": 0.12}'
# C prints nan and inf, and Rust's serde prints null.
_NOT_FINITE = re.compile(
    r'"objective"\s*:\s*"?[+-]?(nan|inf(inity)?)\b|^{.*"objective"\s*:\s*null', re.I
)
_MEANT = re.compile(r'^{.*"objective"\s*:\s*"?[-+.\d]')  # XGBoost has a setting of that name
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan\b|inf(inity)?\b)", re.I)
# What shows that a match is only a part of a number, as in 1.2e-3 and =-0.5.
_GOES_ON = re.compile(r"\.?\d|e[-+]?\d", re.I)
_BEGAN = re.compile(r"([=:\s]-|\d|\d\.)$")
_BEFORE = re.compile(r"""(\w+\()?[\s"'(\[=:$]*""")  # such as Some( and tensor([
_IN_A_WORD = re.compile(r"(?<=\w)\w")
_FIRST_EPOCH_BEGINS = re.compile(r"Epoch 0\b.* (\d+)/(?!\1\b)\d+ ")  # as in 3/107
_EPOCH = re.compile(r"\bepoch\W{0,3}(\d{1,9})", re.I)


@dataclass
class Curve:
    """One trial's scores. A maximised one is negated, so that lower is always better."""

    model: ModelSpec
    epochs: list[Epoch] = field(default_factory=list)
    diverged: bool = False
    unreadable: str | None = None  # what is wrong with a line that was meant as a score

    def __post_init__(self) -> None:
        self._is_resuming = bool(self.epochs)
        self._untrained: float | None = None

    def read(self, lines: Iterable[str]) -> bool:
        """Take in the scores, and return whether there was one."""
        scored, pattern = False, self.model.score and re.compile(self.model.score)
        for marked in lines:
            line = marked.removeprefix(REDRAWN)
            figures = self._matched(pattern, line) if pattern else self._in_json(line.strip())
            if self.diverged or "objective" not in figures:
                continue
            figures["objective"] *= -1 if self.model.maximize else 1
            if not math.isfinite(figures["objective"]):
                self.diverged = True
                continue
            if line != marked and not self.epochs and self._is_untrained(line, figures):
                continue
            last, scored = self.epochs[-1] if self.epochs else None, True
            if pattern and line != marked and last and figures["objective"] == last.objective:
                # A bar shows an epoch's score again and again, until the next epoch has ended.
                figures["epoch"] = figures.get("epoch", 0) - 1
                if figures["epoch"] <= last.diagnostics.get("epoch", 0):
                    continue
            self._add({name: value for name, value in figures.items() if math.isfinite(value)})
        return scored

    def _is_untrained(self, line: str, figures: dict[str, float]) -> bool:
        """Lightning's bar shows the score of a sanity check until the first epoch has ended."""
        if self._untrained is None and _FIRST_EPOCH_BEGINS.match(line):
            self._untrained = figures["objective"]
        return figures["objective"] == self._untrained

    def _matched(self, pattern: re.Pattern[str], line: str) -> dict[str, float]:
        matches = list(pattern.finditer(line))
        whole = [each for each in matches if not _IN_A_WORD.match(line, each.start())]
        if len(matches) > 1 and not whole:  # as `loss=` does in train_loss= and val_loss=
            self.unreadable = f"score matches several numbers in {quoted(line)}. Make it exact."
        found = next(iter(whole or matches), None)
        if not (found and found[1] and (number := _NUMBER.search(found[1]))):
            return {}
        if not _BEFORE.fullmatch(found[1], 0, number.start()):  # as in None,step=0
            return {}
        begins, ends = (found.start(1) + at for at in number.span())
        has_comma = number[0].lstrip("+-").isdigit() and re.match(r",\d", line[ends:])
        if has_comma or _GOES_ON.match(line, ends) or _BEGAN.search(line[:begins][-2:]):
            self.unreadable = (
                f"score takes only {number[0]} of a number in {quoted(line[found.start() :])}. It "
                "must match all of it, and the number can have no comma."
            )
        if math.isinf(value := float(number[0])) and not self.epochs:  # the best so far of none
            return {}
        epoch = _EPOCH.search(line)
        return {"objective": value} | ({"epoch": float(epoch[1])} if epoch else {})

    def _in_json(self, line: str) -> dict[str, float]:
        """A progress bar or a logger's prefix may come before the JSON, and a bar after it."""
        if (at := line.find('"objective"')) < 0:
            return {}
        if _NOT_FINITE.search(line):
            return {"objective": math.nan}
        plain = re.sub(r":\s*-?(nan|inf)\b", ": null", line)
        for start in list(re.finditer(r'{\s*"', plain[: at + len(plain) - len(line) + 1]))[:8]:
            with suppress(ValueError, OverflowError, RecursionError):
                fields = json.JSONDecoder().raw_decode(plain, start.start())[0]
                if type(fields.get("objective")) in (int, float):
                    return {name: float(v) for name, v in fields.items() if type(v) in (int, float)}
                if "objective" not in fields:
                    return {}
        if _MEANT.search(line):
            self.unreadable = f"The score {quoted(line)} is not JSON such as {_EXAMPLE}."
        return {}

    def _add(self, figures: dict[str, float]) -> None:
        objective = figures.pop("objective")
        if self._is_resuming:
            del self.epochs[self._repeated(objective, figures) :]
            self._is_resuming = False
        number = len(self.epochs) + 1
        loss = figures.pop("loss", -objective if self.model.maximize else objective)
        self.epochs.append(Epoch(number, number, loss, objective, figures))

    def _repeated(self, objective: float, figures: dict[str, float]) -> int:
        """Where a resumed program has gone back to. Within one process, no epoch is a repeat."""
        counters = {name: figures[name] for name in ("fold", "epoch") if name in figures}
        places = list(enumerate(self.epochs))[::-1]
        alike = [(n, e) for n, e in places if counters.items() <= e.diagnostics.items()]
        same = [n for n, epoch in alike if epoch.objective == objective]
        if "epoch" not in counters:
            # It has begun again, unless this score is more like the last than like the first.
            first, last = (abs(self.epochs[at].objective - objective) for at in (0, -1))
            return 0 if first <= last else len(self.epochs)
        return next(iter([*same, *(n for n, _ in alike)]), len(self.epochs))


def no_score(model: ModelSpec) -> str:
    """Why there may have been no score, and the fix."""
    if model.score:
        return f"None of its lines had a number that score matches: {model.score}"
    return (
        f"Tell us how to read its lines, with a line in {model.name}.yaml such as {SCORE}, or have "
        f"it print lines such as {_EXAMPLE}."
    )
