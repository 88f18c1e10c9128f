"""How the workflow talks to a front end: typed events, and a question before money is spent.

Remarks and warnings that are only text go to the logger `runner`, as INFO and WARNING.
Any text may hold a secret. `console/reporter.py` makes the JSON events of all these, without one.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:  # commands such as task=status need none of these, which are slow to import
    from runner.cloud.pricing.plan import Plan, Proposal, Quote
    from runner.errors import SpotswarmError
    from runner.job import Job
    from runner.ledger import records
    from runner.result import Delivered
    from runner.runs import Run
    from runner.search.monitor import Progress

Json: TypeAlias = dict[str, Any]  # an event as output=events prints it, or some of its fields
Listener: TypeAlias = Callable[[Json], object]
TRIAL_EVENTS = ("trial_started", "epoch", "trial_ended")


@dataclass(frozen=True)
class Planned:
    proposal: Proposal
    shown: Quote  # the offer that would be rented, or else the nearest one


def question_of(plan: Plan) -> str | None:
    """What is asked before a plan is carried out. None if it rents nothing, or costs nothing."""
    from runner.cloud.providers import PROVIDERS

    costs = plan.pick and (plan.worst_case_usd or not PROVIDERS[plan.pick.offer.provider].owned)
    return f"Rent, for at most ${plan.worst_case_usd:.2f}?" if costs else None


@dataclass(frozen=True)
class MachineEvent:
    launch: records.Launch
    entry: records.Event  # as the audit trail has it
    earlier: bool = False  # it happened before this process took the launch over


@dataclass(frozen=True)
class Reserving:
    """Comes before the ledger has the launch, and the budget may yet refuse it."""

    launch: records.Launch


@dataclass(frozen=True)
class LaunchSeen:
    """Comes before one of the command's own launches rents, and after each look at it."""

    launch: records.Launch


@dataclass(frozen=True)
class Relayed:
    """A JSON event that a rented machine has sent, or a line of its log."""

    launch: records.Launch
    fields: Json


@dataclass(frozen=True)
class Detached:
    launch: records.Launch | None  # None if the front end is to carry on here, in the background
    run_ids: Sequence[str]  # the command's runs that are part of it


@dataclass(frozen=True)
class RunStarted:
    run: Run
    number: int  # from 1
    count: int


@dataclass(frozen=True)
class Searching:
    """Comes often between `RunStarted` and `RunEnded`."""

    progress: Progress


@dataclass(frozen=True)
class RunEnded:
    run: Run


@dataclass(frozen=True)
class Failed:
    error: SpotswarmError
    label: str | None  # of the job or run, where the command has several


@dataclass(frozen=True)
class JobEnded:
    """Comes at most once for each job, with either a result or an error."""

    job: Job
    number: int  # from 0, among the `count` jobs of the command
    count: int
    run_id: str | None = None  # of the run that gives its bundle; None if its bars were refused
    result: Delivered | None = None
    error: SpotswarmError | None = None


@dataclass(frozen=True)
class Fetched:
    """A run has been verified and delivered alone, with no job of a command to conclude."""

    result: Delivered


@dataclass
class Outcome:
    """What `run` and `fetch` return. It is also their last event."""

    jobs: list[JobEnded] = field(default_factory=list)  # in the command's order
    results: list[Delivered] = field(default_factory=list)  # of those, and all that was `Fetched`
    errors: list[SpotswarmError] = field(default_factory=list)
    report: Path | None = None  # the page that compares several jobs
    is_news: bool = False  # False if the command only showed what had been finished before


Event: TypeAlias = (
    (Planned | MachineEvent | Reserving | LaunchSeen | Relayed | Detached)
    | (RunStarted | Searching | RunEnded)
    | (Failed | JobEnded | Fetched | Outcome)
)


@dataclass(frozen=True)
class Caller:
    """A front end, as the workflow sees it. By default it listens to nothing and cannot answer."""

    on_event: Callable[[Event], None] = lambda event: None
    approve: Callable[[str], bool | None] = lambda question: None  # None if nobody can be asked
    stop: threading.Event = field(default_factory=threading.Event)  # ends training, as Ctrl-C does
    launch: str | None = None  # the one that this job had open when its last process ended
