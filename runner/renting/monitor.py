"""Supervises a launch from this process, and reports what happens."""

import logging
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache

from filelock import FileLock, Timeout
from wakepy import keep

from runner.cloud.backend import Heartbeat
from runner.cloud.bills import settle
from runner.cloud.retries import supervise
from runner.cloud.supervisor import Intent, State
from runner.cloud.workdir import require_keys, workspace_of
from runner.errors import InputError, LedgerError, OutageError, RejectedError
from runner.events import Caller, MachineEvent, MachineLog
from runner.ledger.home import home
from runner.ledger.ledger import Ledger
from runner.ledger.records import Event, Launch

AT_REST: tuple[State, ...] = ("kept", "held", "closed")
_CANCEL_SECONDS = 60
_lock_at = cache(FileLock)
logging.getLogger("wakepy").setLevel(logging.WARNING)  # SkyPilot has the root logger print INFO
log = logging.getLogger(__name__)


def monitor(
    ledger: Ledger, name: str, intent: Intent, caller: Caller, until: Collection[State] = AT_REST
) -> tuple[Launch, State]:
    """Supervise a launch, keeping this computer awake, until it reaches a state in `until`.

    One process at a time supervises a launch. A second one waits, so nothing is rented twice.
    """
    if not ledger.is_ours(name):
        raise InputError(
            f"Another computer launched {name}, and only that one can see the machines. "
            "Use it. The launch keeps its deadline regardless."
        )
    lock = lock_of(name)
    try:
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.info(f"Another process is supervising {name}. Waiting for it.")
            # That process cancels when asked, unless it is suspended. Then we go on unlocked.
            patience = _CANCEL_SECONDS if intent in ("cancel", "discard") else -1
            with suppress(Timeout):
                lock.acquire(timeout=patience, poll_interval=1)
        with keep.running(on_fail="pass"):  # a server has no desktop to ask, and stays awake
            reached = _supervise(ledger, name, intent, caller, until)
    except (KeyboardInterrupt, LedgerError, OutageError, RejectedError):
        log.warning(
            f"{name} may still be running. It stays within its limit, and ends by itself.\n"
            f"To stop it now: spotswarm task=cancel run={name}"
        )
        raise
    finally:
        lock.release(force=True)
    return reached


def reconcile(ledger: Ledger, name: str, caller: Caller) -> None:
    """Bring a launch up to date, and end what it no longer needs. It rents nothing."""
    if not ledger.is_ours(name):
        return
    try:
        with lock_of(name).acquire(timeout=0):
            _supervise(ledger, name, "watch", caller, (*AT_REST, "starting", "working"))
    except Timeout:
        pass  # its own supervisor keeps it up to date
    except (OutageError, RejectedError) as error:
        log.warning(f"{name} may be out of date. {error}")


def settle_bills(ledger: Ledger) -> None:
    """Replace estimates with the providers' bills, where those have come."""
    try:
        settle(ledger, time.time())
    except (OutageError, RejectedError) as error:
        log.warning(f"Some costs are still estimates, because a bill could not be read. {error}")


def is_supervised(name: str) -> bool:
    """Whether a process on this computer is supervising the launch."""
    try:
        with lock_of(name).acquire(timeout=0):
            return False
    except Timeout:
        return True


def lock_of(name: str) -> FileLock:
    """A launch's lock. It is always the same object, so that one process can take it twice."""
    return _lock_at(home() / "locks" / name)


class LogTail:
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


def _supervise(
    ledger: Ledger, name: str, intent: Intent, caller: Caller, until: Collection[State]
) -> tuple[Launch, State]:
    launch = ledger.launch(name)
    assert launch is not None
    if launch.outcome:
        return launch, "closed"
    if intent == "finish" and (workdir := workspace_of(name) / "workdir").is_dir():
        require_keys(workdir)

    def tell(launch: Launch, event: Event) -> None:
        caller.on_event(MachineEvent(launch, event))

    steps, lines, told = supervise(ledger, launch, intent, tell), LogTail(), False
    while True:
        supervisor, state = next(steps)
        if intent in ("finish", "fetch"):
            if state == "working" and not told:
                told = True
                log.info("The machine is up, and keeps its own deadline.")
            for line in lines.news(supervisor.snapshot.heartbeats or ()):
                caller.on_event(MachineLog(line))
        if state in until:
            return supervisor.launch, state
