"""The `search` config group. Imports nothing heavy."""

import re
from dataclasses import dataclass
from typing import Literal

from runner.errors import require
from runner.space import Metric, Point

RUN_ID = re.compile(r"r[0-9a-f]{11}")  # a letter first, or Hydra would read 12345e67 as a number
MOST_TRIALS = 10_000
MOST_MEMBERS = 32
OPENING = 8  # trials that spread over the space before any is guided


@dataclass(frozen=True)
class SearchSpec:
    name: Literal["pso", "none", "random", "tpe"] = "pso"
    trials: int = 30
    parallel: int | None = None  # None: as many as fit
    threads: int | None = None  # per trial; None: the cores, shared out
    metric: Metric = "loss"  # what trials and epochs are compared by, on validation
    prune: bool = True  # stop hopeless trials early
    ensemble: int = 1  # how many seeds of the winning settings the bundle averages
    warm_start: str | None = None  # an earlier run, whose best points become `points`
    points: tuple[Point, ...] = ()  # tried first
    address: str | None = None  # of a Ray cluster to join

    def __post_init__(self) -> None:
        for key in ("trials", "parallel", "threads"):
            value = getattr(self, key)
            require(value is None or value >= 1, f"search.{key}", value, "1 or more")
        require(self.trials <= MOST_TRIALS, "search.trials", self.trials, f"1 to {MOST_TRIALS:,}")
        rule = f"1 to {MOST_MEMBERS}"
        require(1 <= self.ensemble <= MOST_MEMBERS, "search.ensemble", self.ensemble, rule)
        named = self.warm_start is None or RUN_ID.fullmatch(self.warm_start) is not None
        require(named, "search.warm_start", self.warm_start, "a run's id, such as r0123456789a")

    @property
    def count(self) -> int:
        """How many trials the search has when it is finished."""
        return 1 if self.name == "none" else self.trials

    @property
    def guided(self) -> bool:
        """Whether trials are chosen by the results of earlier ones."""
        return self.name in ("pso", "tpe")

    @property
    def most_in_flight(self) -> int:
        """The most trials at a time. A guided search that started all at once would be random."""
        unasked = max(OPENING, -(-self.count // 2)) if self.guided else self.count
        return min(self.parallel or unasked, self.count)
