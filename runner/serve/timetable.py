"""What a schedule has run, kept on disk so that no restart or change of the clock repeats it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

from filelock import FileLock

from runner.cron import latest_due
from runner.errors import DamagedError, InputError
from runner.job import Job
from runner.ledger.home import home
from runner.store.files import Store, sha256, to_json

FORMAT = 1
_FILE = "timetable.json"
_SLOTS_KEPT = 60
# "unchanged": no job had new bars, so nothing ran.
SlotOutcome = Literal["done", "unchanged", "failed"]


@dataclass(frozen=True)
class Slot:
    """One scheduled time, and the outcome of its run."""

    due: float
    began: float
    ended: float | None = None
    outcome: SlotOutcome | None = None  # None while it runs


@dataclass
class _State:
    times: list[str | None] = field(default_factory=list)  # the cron line and the zone
    since: float = 0.0  # only slots that are due after this are run
    slots: list[Slot] = field(default_factory=list)  # oldest first
    run_ids: list[str] = field(default_factory=list)  # of the last slot


class Timetable:
    """A schedule's state, keyed by its jobs' stores and names so that other settings may change."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.spec = jobs[0].serve
        names = sorted({(Store.at(job.store).root, job.subject) for job in jobs})
        self.folder = home() / "schedules" / sha256(to_json(names))[:12]

    def begin_due(self, now: float) -> Slot | None:
        """Begin the slot that is due, if there is one. An unfinished slot then counts as failed."""
        with self._changing(now) as state:
            state.since = min(state.since, now)  # the clock was set back
            due = latest_due(self.spec, state.since, now) if self.spec.cron else None
            if due is None or any(slot.due == due for slot in state.slots):
                return None
            ended = [
                s if s.outcome else replace(s, ended=now, outcome="failed") for s in state.slots
            ]
            state.since, state.run_ids = now, []
            state.slots = [*ended[-_SLOTS_KEPT:], Slot(due, now)]
            return state.slots[-1]

    def last(self) -> Slot | None:
        return slots[-1] if (slots := self._read().slots) else None

    def unfinished(self) -> Slot | None:
        slot = self.last()
        return slot if slot and slot.outcome is None else None

    def runs_under_way(self) -> list[str]:
        return self._read().run_ids

    def note_runs(self, run_ids: Sequence[str], now: float) -> None:
        with self._changing(now) as state:
            state.run_ids = list(run_ids)

    def end(self, slot: Slot, outcome: SlotOutcome, now: float) -> None:
        with self._changing(now) as state:
            if state.slots and state.slots[-1] == slot:
                state.slots[-1], state.run_ids = replace(slot, ended=now, outcome=outcome), []

    def _read(self) -> _State:
        try:
            body = Store.at(self.folder).read_record(_FILE, FORMAT) or {}
        except DamagedError as error:
            raise InputError(f"{error} Delete it; the schedule then begins anew.") from None
        return _State(**body | {"slots": [Slot(**slot) for slot in body.get("slots", ())]})

    @contextmanager
    def _changing(self, now: float) -> Iterator[_State]:
        times = [self.spec.cron, self.spec.zone]
        with FileLock(self.folder / "timetable.lock"):
            state = self._read()
            before = asdict(state)
            if state.times != times:  # a new or changed schedule has missed no slot yet
                state.times, state.since = times, now
            yield state
            if asdict(state) != before:
                Store.at(self.folder).write_record(_FILE, FORMAT, asdict(state))
