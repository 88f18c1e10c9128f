"""task=serve: run the jobs on a schedule, and supervise launches that nobody is watching."""

import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

from filelock import FileLock, Timeout

from runner.errors import InputError, SpotswarmError, require
from runner.job import Job, TaskSpec
from runner.ledger.home import has_ledger, ledger_file, ledger_url
from runner.ledger.ledger import Ledger
from runner.serve.metrics import serving
from runner.serve.notify import notify
from runner.serve.slots import next_due
from runner.serve.timetable import Timetable
from runner.tasks import errand
from runner.tasks.announce import announce_budget
from runner.tasks.follow import is_supervised
from runner.tasks.output import Output
from runner.tasks.rent import would_rent
from runner.tasks.run import checked

_TICK_SECONDS = 1
_LEDGER_SECONDS = 30  # between two looks at it
_PAUSE_SECONDS = 900  # before another try
_MOST_TRIES = 8


def execute(jobs: Sequence[Job], out: Output) -> None:
    jobs = [replace(job, task=TaskSpec(), detach=False, keep_alive=False) for job in jobs]
    _check(jobs)
    spec, timetable = jobs[0].serve, Timetable(jobs)
    with ExitStack() as stack:
        stack.enter_context(_alone(timetable))
        if spec.port is not None:
            month_usd = jobs[0].budget.month_usd
            stack.enter_context(serving(spec.host, spec.port, month_usd, timetable.last))
            out.note(f"Metrics are at http://{spec.host}:{spec.port}/metrics")
        out.note(f"The ledger is {ledger_url() or ledger_file()}")
        server = Server(jobs, timetable, out)
        stack.callback(server.stop)
        stack.enter_context(suppress(KeyboardInterrupt))  # the way that it is meant to end
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        server.tick(time.time())
        server.tell_next(time.time())
        while True:
            time.sleep(_TICK_SECONDS)
            server.tick(time.time())


class Server:
    def __init__(self, jobs: Sequence[Job], timetable: Timetable, out: Output) -> None:
        self._jobs, self._timetable, self._out = jobs, timetable, out
        self._errands: dict[str, subprocess.Popen[bytes]] = {}  # the slot's, and each launch's
        self._paused: dict[str, float] = {}  # since when
        self._tries = 0
        self._looked = 0.0
        self._owed: set[str] = set()  # launches whose results could not be brought home
        self._troubles: set[str] = set()

    def tick(self, now: float) -> None:
        with self._carrying_on("the schedule", urgent=True):
            self._collect(now)
            self._keep_schedule(now)
        if abs(now - self._looked) >= _LEDGER_SECONDS:
            self._looked = now
            with self._carrying_on("the ledger", urgent=False):
                self._adopt_launches(now)
                announce_budget(self._jobs[0].budget.month_usd)

    def tell_next(self, now: float) -> None:
        spec = self._timetable.spec
        if spec.cron is None:
            self._out.note("There is no schedule, so this only watches over launches.")
            return
        names = ", ".join(job.label for job in self._jobs)
        self._out.note(f"Next: {self._when(next_due(spec, now))}, for {names}.")

    def stop(self) -> None:
        """Training here checkpoints. A rented machine works on, to its own deadline."""
        for process in self._errands.values():
            process.terminate()
        for process in self._errands.values():
            process.wait()
        self._out.note("Stopped. The next task=serve carries on from here.")

    @contextmanager
    def _carrying_on(self, part: str, urgent: bool) -> Iterator[None]:
        """Trouble in one part stops neither the server nor the other part, and is told once."""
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
        for name, process in list(self._errands.items()):
            if (code := process.poll()) is not None:
                del self._errands[name]
                self._paused[name] = now
                if name == errand.SLOT:
                    self._slot_ended(code, now)
                elif code == errand.TRY_AGAIN:
                    self._owed.add(name)

    def _slot_ended(self, code: int, now: float) -> None:
        slot = self._timetable.unfinished()
        if slot and code == errand.TRY_AGAIN and self._tries < _MOST_TRIES:
            self._out.note(f"Trying again in {_PAUSE_SECONDS // 60} minutes.")
            return
        if slot:
            self._timetable.end(slot, "failed", now)
            text = f"The run of {self._when(slot.due)} ended early, with exit code {code}."
            self._out.warn(text)
            notify("failed", f"{text} The log of task=serve has the cause.")
        self.tell_next(now)

    def _keep_schedule(self, now: float) -> None:
        if errand.SLOT in self._errands or self._timetable.spec.cron is None:
            return
        if self._timetable.begin_due(now):
            self._tries = 0
            self._paused.pop(errand.SLOT, None)
        if (slot := self._timetable.unfinished()) and not self._is_paused(errand.SLOT, now):
            self._tries += 1
            self._out.note(f"Starting the run of {self._when(slot.due)}.", "bold")
            kind = errand.LAST_TRY if self._tries == _MOST_TRIES else errand.SLOT
            self._errands[errand.SLOT] = errand.start(kind, self._jobs)

    def _adopt_launches(self, now: float) -> None:
        scheduled = {*self._timetable.runs_under_way()} if errand.SLOT in self._errands else set()
        names = set(self._owed)
        for launch in Ledger().open_launches() if has_ledger() else ():
            if launch.runs and scheduled.isdisjoint(share.run_id for share in launch.runs):
                names.add(launch.name)
        for name in sorted(names - self._errands.keys()):
            if not self._is_paused(name, now) and not is_supervised(name):
                self._owed.discard(name)
                self._out.note(f"Nobody is watching {name}, so this does.")
                self._errands[name] = errand.start(name, self._jobs)

    def _is_paused(self, name: str, now: float) -> bool:
        return name in self._paused and abs(now - self._paused[name]) < _PAUSE_SECONDS

    def _when(self, moment: float) -> str:
        zone = self._timetable.spec.zone
        return f"{datetime.fromtimestamp(moment, ZoneInfo(zone)):%a %Y-%m-%d %H:%M} {zone}"


def _check(jobs: Sequence[Job]) -> None:
    """Say now what would otherwise go wrong on Sunday night."""
    first = jobs[0]
    if any(job.serve != first.serve for job in jobs):
        raise InputError("One server has one schedule. Give all its jobs the same serve keys.")
    if first.serve.cron is None:
        return
    if any(would_rent(job) and not job.approve for job in jobs):
        raise InputError(
            "Nobody is there to approve a scheduled rental. See its cost with task=plan, then add "
            f"approve=true: each run may spend up to ${first.budget.run_usd:.2f} (budget.run_usd)."
        )
    shared = first.name is not None and len(jobs) > 1
    require(not shared, "name", first.name, "left out for several jobs, each of which has its own")
    checked(jobs, Output())  # it only tells: the bars may yet arrive


@contextmanager
def _alone(timetable: Timetable) -> Iterator[None]:
    lock = FileLock(timetable.folder / "server.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError("Another task=serve already runs these jobs. Stop that first.") from None
    try:
        yield
    finally:
        lock.release()
