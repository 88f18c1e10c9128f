"""The `judge` config keys. Imports nothing heavy."""

from dataclasses import dataclass

from runner.errors import require


@dataclass(frozen=True)
class JudgeSpec:
    folds: int = 1  # walk-forward: whole runs whose test parts follow one another
    seeds: int = 1  # whole runs on each fold
    looks: int | None = None  # runs judged on this test period; None counts those in the store

    def __post_init__(self) -> None:
        for key in ("folds", "seeds"):
            value = getattr(self, key)
            require(1 <= value <= 20, f"judge.{key}", value, "1 to 20")
        require(self.looks is None or self.looks >= 1, "judge.looks", self.looks, "1 or more")
