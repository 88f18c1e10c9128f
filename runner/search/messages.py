"""What passes between a search and the workers that train its trials. Imports nothing heavy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from runner.search.algorithms.pruning import Rival
from runner.search.journal import Journal, Trial

Setback = Literal["interrupted", "out_of_memory", "crashed"]


@dataclass(frozen=True)
class TrialContext:
    """What all trials of one attempt at a run have in common."""

    journal: Journal
    threads: int
    curves: bool = True  # whether to write them for TensorBoard


@dataclass(frozen=True)
class Assignment:
    """A trial that the schedule hands to a worker."""

    trial: Trial
    slots: int  # how many ordinary trials' room it takes
    prune: bool  # whether it may be stopped early


@dataclass(frozen=True)
class Report:
    """How a trial under way stands."""

    curve: tuple[float, ...] = ()
    steps: int = 0  # by the end of the curve
    fallback: str | None = None  # why it trains eagerly although graphs were wanted


@dataclass(frozen=True)
class Unfinished:
    """What a worker returns for a trial that has to run again."""

    setback: Setback
    error: str = ""


class Link(Protocol):
    """One trial's connection to its search."""

    def report(self, report: Report) -> None:
        """Called when the trial begins, and after each epoch."""

    def rivals(self) -> Mapping[int, Rival]:
        """Every trial of the search. Called at a rung, until enough of them have got there."""

    def should_stop(self) -> bool:
        """Whether to checkpoint and return. Called before each step, so it must be quick."""
