"""The loop of task=serve: it starts due slots, queued jobs and a watch over unwatched launches."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from zoneinfo import ZoneInfo

from runner.console.announce import announce_budget, notify
from runner.console.output import Output
from runner.cron import next_due
from runner.errors import SpotswarmError
from runner.job import Job
from runner.ledger.home import has_ledger
from runner.ledger.ledger import Ledger
from runner.renting.monitor import is_supervised
from runner.serve import subprocess_job
from runner.serve.rpc.job_queue import JobQueue
from runner.serve.subprocess_job import LAST_TRY, SLOT, TRY_AGAIN
from runner.serve.timetable import Timetable
from runner.workflow.records import JobRecord

_LEDGER_SECONDS = 30  # between two polls of the ledger
_PAUSE_SECONDS = 900  # before another try
_MOST_TRIES = 8


class Server:
    def __init__(
        self, jobs: Sequence[Job], timetable: Timetable, out: Output, queue: JobQueue | None = None
    ) -> None:
        self._jobs, self._timetable, self._out, self._queue = jobs, timetable, out, queue
        self._children: dict[str, subprocess.Popen[bytes]] = {}  # the slot's, and each launch's
        self._paused: dict[str, float] = {}  # when each child last exited
        self._tries = 0
        self._polled = 0.0
        self._owed: set[str] = set()  # launches whose results could not be brought home
        self._troubles: set[str] = set()

    def tick(self, now: float) -> None:
        with self._carrying_on("the schedule", urgent=True):
            self._collect(now)
            self._keep_schedule(now)
        if self._queue:  # before the ledger, so that a job takes up its own launch again
            with self._carrying_on("the queue", urgent=True):
                self._queue.tick()
        if abs(now - self._polled) >= _LEDGER_SECONDS:
            self._polled = now
            with self._carrying_on("the ledger", urgent=False):
                self._adopt_launches(now)
                announce_budget(self._jobs[0].budget.month_usd)

    def tell_next(self, now: float) -> None:
        spec = self._timetable.spec
        if spec.cron is None:
            self._out.note("There is no schedule. This still watches over launches.")
            return
        names = ", ".join(job.label for job in self._jobs)
        self._out.note(f"Next: {self._when(next_due(spec, now))}, for {names}.")

    def stop(self) -> None:
        """End the children. Local training checkpoints, and rented machines keep working."""
        for process in self._children.values():
            process.terminate()
        for process in self._children.values():
            process.wait()
        self._out.note("Stopped. The next task=serve carries on from here.")

    @contextmanager
    def _carrying_on(self, part: str, urgent: bool) -> Iterator[None]:
        """Report an error in one part of the server once, and let the server keep running."""
        try:
            yield
        except (SpotswarmError, OSError) as error:
            if part not in self._troubles:
                self._out.warn(f"{error} Carrying on.")
                if urgent:
                    notify(f"trouble with {part}", str(error))
            self._troubles.add(part)
        else:
            self._troubles.discard(part)

    def _collect(self, now: float) -> None:
        for name, process in list(self._children.items()):
            if (code := process.poll()) is not None:
                del self._children[name]
                self._paused[name] = now
                if name == SLOT:
                    self._slot_ended(code, now)
                elif code == TRY_AGAIN:
                    self._owed.add(name)

    def _slot_ended(self, code: int, now: float) -> None:
        slot = self._timetable.unfinished()
        if slot and code == TRY_AGAIN and self._tries < _MOST_TRIES:
            self._out.note(f"Trying again in {_PAUSE_SECONDS // 60} minutes.")
            return
        if slot:
            self._timetable.end(slot, "failed", now)
            text = f"The run of {self._when(slot.due)} ended early, with exit code {code}."
            self._out.warn(text)
            notify("failed", f"{text} The log of task=serve has the cause.")
        self.tell_next(now)

    def _keep_schedule(self, now: float) -> None:
        if SLOT in self._children or self._timetable.spec.cron is None:
            return
        if self._timetable.begin_due(now):
            self._tries = 0
            self._paused.pop(SLOT, None)
        if (slot := self._timetable.unfinished()) and not self._is_paused(SLOT, now):
            self._tries += 1
            self._out.note(f"Starting the run of {self._when(slot.due)}.", "bold")
            kind = LAST_TRY if self._tries == _MOST_TRIES else SLOT
            self._children[SLOT] = subprocess_job.start(kind, self._jobs)

    def _adopt_launches(self, now: float) -> None:
        scheduled = {*self._timetable.runs_under_way()} if SLOT in self._children else set()
        names = set(self._owed)
        for launch in Ledger().open_launches() if has_ledger() else ():
            if launch.runs and scheduled.isdisjoint(share.run_id for share in launch.runs):
                names.add(launch.name)
        for name in sorted(names - self._children.keys()):
            if not (self._is_paused(name, now) or is_supervised(name) or _has_a_job(name)):
                self._owed.discard(name)
                self._out.note(f"Nobody is watching {name}, so this does.")
                self._children[name] = subprocess_job.start(name, self._jobs)

    def _is_paused(self, name: str, now: float) -> bool:
        return name in self._paused and abs(now - self._paused[name]) < _PAUSE_SECONDS

    def _when(self, moment: float) -> str:
        zone = self._timetable.spec.zone
        return f"{datetime.fromtimestamp(moment, ZoneInfo(zone)):%a %Y-%m-%d %H:%M} {zone}"


def _has_a_job(launch: str) -> bool:
    """Whether a job is about to supervise it, as a restarted one is, or to cancel it."""
    for record in JobRecord.all():
        is_busy = record.is_held() or (record.has("cancel") and record.state() == "interrupted")
        if is_busy and launch in record.facts()["launches"]:
            return True
    return False
