"""What passes between a search and the workers that train its trials. Imports nothing heavy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from runner.search.algorithms.pruning import Rival
from runner.search.journal import Journal, Trial

Setback = Literal["interrupted", "out_of_memory", "crashed"]


@dataclass(frozen=True)
class Assignment:
    """A trial that the schedule hands to a worker."""

    trial: Trial
    journal: Journal
    prune: bool  # whether it may be stopped early
    slots: int  # how many ordinary trials' room it takes
    threads: int


@dataclass(frozen=True)
class Report:
    """The progress of a running trial."""

    curve: tuple[float, ...] = ()
    steps: int = 0  # by the end of the curve
    fallback: str | None = None  # why it trains eagerly although graphs were wanted
    log: tuple[str, ...] = ()  # the lines that its program has printed since the last report


@dataclass(frozen=True)
class Unfinished:
    """What a worker returns for a trial that has to run again."""

    setback: Setback
    error: str = ""


@dataclass(frozen=True)
class Link:
    """One trial's connection to its search."""

    report: Callable[[Report], None]  # called when the trial begins, and after each epoch
    rivals: Callable[[], Mapping[int, Rival]]  # called at a rung, until enough have got there
    should_stop: Callable[[], bool]  # called before each step, so it must be quick
    log: Callable[[Sequence[str]], None] = lambda lines: None  # never waits for the search
