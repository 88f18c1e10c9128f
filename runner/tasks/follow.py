"""Supervises a launch from this process, and tells the user what happens."""

import shutil
import signal
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from runner.cloud.sight import Heartbeat, OutageError
from runner.cloud.supervisor import Intent, State, Supervisor
from runner.errors import InputError
from runner.job import Job
from runner.ledger.errors import LedgerError
from runner.ledger.home import home
from runner.ledger.ledger import Ledger
from runner.ledger.records import Event, Launch
from runner.tasks.announce import announce_fallback
from runner.tasks.output import Output

POLL_SECONDS = 8
AT_REST: tuple[State, ...] = ("kept", "held", "closed")
_CANCEL_SECONDS = 60
_OUTAGE_SECONDS = 900  # after which we leave the launch to its own deadline


def follow(
    ledger: Ledger, name: str, intent: Intent, out: Output, until: Collection[State] = AT_REST
) -> tuple[Launch, State]:
    """One process at a time supervises a launch. A second one waits, so nothing is rented twice."""
    if not ledger.is_ours(name):
        raise InputError(
            f"Another computer launched {name}, and only its SkyPilot can see the machines. "
            "Use that one. The launch keeps its deadline regardless."
        )
    lock = lock_of(name)
    with telling_what_is_left(name, out):
        try:
            lock.acquire(timeout=0)
        except Timeout:
            out.note(f"Another process is supervising {name}. Waiting for it.")
            # It obeys a wish to cancel, unless it is suspended. Then we go ahead beside it.
            patience = _CANCEL_SECONDS if intent in ("cancel", "discard") else -1
            with suppress(Timeout):
                lock.acquire(timeout=patience, poll_interval=1)
        try:
            return _supervise(ledger, name, intent, out, until)
        finally:
            lock.release(force=True)


def settle(ledger: Ledger, name: str, out: Output) -> None:
    """Bring a launch up to date, and end what it no longer needs. It rents nothing."""
    if not ledger.is_ours(name):
        return
    try:
        with lock_of(name).acquire(timeout=0):
            _supervise(ledger, name, "watch", out, (*AT_REST, "starting", "working"), brief=True)
    except Timeout:
        pass  # its own supervisor keeps it up to date
    except OutageError as error:
        out.warn(f"{name} may be out of date. {error}")


def is_supervised(name: str) -> bool:
    try:
        with lock_of(name).acquire(timeout=0):
            return False
    except Timeout:
        return True


def lock_of(name: str) -> FileLock:
    """The same object for the same launch, so that a process can hold it more than once."""
    return _lock_at(home() / "locks" / name)


def launch_named(ledger: Ledger, job: Job, candidates: Sequence[Launch]) -> Launch:
    """The launch that `run` names, by its name or by a run's id; else the only candidate."""
    if job.run is not None:
        found = ledger.launch(job.run) or next(reversed(ledger.of_runs([job.run])), None)
        if found is None:
            raise InputError(f"The ledger has no run or launch {job.run}. See task=status.")
        return found
    if len(candidates) != 1:
        names = ", ".join(launch.name for launch in candidates)
        raise InputError(
            f"Say which, with run= one of: {names}." if names else "There is no such launch."
        )
    return candidates[0]


def latest_launch(ledger: Ledger, job: Job) -> Launch:
    """The one that `run` names; else the one that is open, or the month's last."""
    ours = [launch for launch in ledger.current(time.time()) if launch.runs]
    return launch_named(ledger, job, ledger.open_launches() or ours[-1:])


class LogPrinter:
    """Passes on each whole line that the machines have logged, once."""

    def __init__(self) -> None:
        self._shown: dict[float, int] = {}

    def news(self, heartbeats: Sequence[Heartbeat]) -> Iterator[str]:
        for heartbeat in heartbeats:
            unseen = heartbeat.log_length - self._shown.get(heartbeat.began, 0)
            whole, _, rest = heartbeat.log[-unseen:].rpartition("\n") if unseen > 0 else ("",) * 3
            if whole:
                self._shown[heartbeat.began] = heartbeat.log_length - len(rest)
                yield from whole.splitlines()


@contextmanager
def telling_what_is_left(name: str, out: Output) -> Iterator[None]:
    ours = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, signal.default_int_handler) if ours else None
    try:
        yield
    except (KeyboardInterrupt, LedgerError, OutageError):
        out.note(
            f"{name} may still be running. It stays within its limit, and ends by itself.\n"
            f"To stop it now: spotswarm task=cancel run={name}",
            "yellow",
        )
        raise
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)


def _supervise(
    ledger: Ledger,
    name: str,
    intent: Intent,
    out: Output,
    until: Collection[State],
    brief: bool = False,
) -> tuple[Launch, State]:
    launch = ledger.launch(name)
    assert launch is not None
    if launch.outcome:
        return launch, "closed"
    from runner.cloud.site import SkySite, workspace_of  # SkyPilot takes seconds to import
    from runner.cloud.stage import require_keys

    if intent == "finish" and (workdir := workspace_of(name) / "workdir").is_dir():
        require_keys(workdir)
    saved, site = deepcopy(launch), SkySite()

    def save(launch: Launch, happened: Sequence[Event]) -> None:
        nonlocal saved
        ledger.save(launch, happened)
        saved = deepcopy(launch)
        for event in happened:
            out.note(event.text)
            announce_fallback(launch, event)

    supervisor, log = Supervisor(launch, site, save, time.time, intent), LogPrinter()
    failures, told = 0, False
    while True:
        with suppress(LedgerError):  # the step still brings the machine's files home
            if intent != "discard" and ledger.is_cancelled(name):
                fetching = intent == "fetch" and _is_ending(launch)
                supervisor.intent = "fetch" if fetching else "cancel"
        try:
            state = supervisor.step()
        except (LedgerError, OutageError) as error:
            failures += 1
            give_up = failures * POLL_SECONDS > _OUTAGE_SECONDS
            if isinstance(error, LedgerError):
                # A supervisor saves before it acts, so what it could not save has not happened.
                give_up = _is_over(launch) or (give_up and not _needs_us(launch))
                launch = deepcopy(saved)
                supervisor = Supervisor(launch, site, save, time.time, supervisor.intent)
            if brief or give_up:
                raise
            if failures == 1:
                out.warn(f"{error} Trying again.")
            time.sleep(POLL_SECONDS)
            continue
        failures = 0
        if intent in ("finish", "fetch"):
            if state == "working" and not told:
                told = True
                out.note("The machine is up, and keeps its own deadline.")
            for line in log.news(supervisor.sight.heartbeats or ()):
                out.note(f"  | {line}", "dim")
        if state == "closed":
            shutil.rmtree(workspace_of(name), ignore_errors=True)
        if state in until:
            return launch, state
        time.sleep(POLL_SECONDS / 2 if state == "ending" else POLL_SECONDS)


@cache
def _lock_at(file: Path) -> FileLock:
    return FileLock(file)


def _is_over(launch: Launch) -> bool:
    """Whether its results are in the store, so that nobody need wait for the ledger."""
    return any(rental.outcome in ("done", "failed") for rental in launch.rentals)


def _needs_us(launch: Launch) -> bool:
    """Whether a machine is at work whose files reach the store only through us."""
    leg = launch.leg
    return bool(leg and launch.offer_of(leg).keeping != "bucket" and time.time() < leg.deadline)


def _is_ending(launch: Launch) -> bool:
    """What a cancelled launch left on its volume may still be fetched."""
    return launch.leg is None or launch.leg.fetching
