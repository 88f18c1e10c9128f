"""Supervises a launch from this process, and reports what happens."""

import logging
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache

from filelock import FileLock, Timeout
from wakepy import keep

from runner.cloud.agent.heartbeat import heartbeats_of
from runner.cloud.backend import Heartbeat
from runner.cloud.bills import settle
from runner.cloud.retries import supervise
from runner.cloud.supervisor import Intent, State
from runner.cloud.workdir import require_keys, workspace_of
from runner.errors import InputError, LedgerError, OutageError, RejectedError
from runner.events import Caller, LaunchSeen, MachineEvent, Relayed
from runner.ledger.home import home
from runner.ledger.ledger import Ledger
from runner.ledger.records import Event, Launch
from runner.renting.relay import Relay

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


def retell(ledger: Ledger, launch: Launch, caller: Caller) -> None:
    """Tell all that has happened to a launch so far, without asking its provider."""
    for entry in ledger.events(launch.name):
        caller.on_event(MachineEvent(launch, entry, earlier=True))
    _pass_on(Relay(launch), launch, heartbeats_of(launch.store, launch.name), caller)


def _pass_on(
    relay: Relay, launch: Launch, heartbeats: Sequence[Heartbeat] | None, caller: Caller
) -> None:
    # Without heartbeats the store is away, and one more question would only delay the supervisor.
    for fields in relay.news(heartbeats) if heartbeats else ():
        caller.on_event(Relayed(launch, fields))
    caller.on_event(LaunchSeen(launch))


def _supervise(
    ledger: Ledger, name: str, intent: Intent, caller: Caller, until: Collection[State]
) -> tuple[Launch, State]:
    launch = ledger.launch(name)
    assert launch is not None
    if following := intent in ("finish", "fetch"):
        retell(ledger, launch, caller)  # a process before this one may have died untold
    if launch.outcome:
        return launch, "closed"
    if intent == "finish" and (workdir := workspace_of(name) / "workdir").is_dir():
        require_keys(workdir)

    def tell(launch: Launch, event: Event) -> None:
        caller.on_event(MachineEvent(launch, event))

    steps, relay, told = supervise(ledger, launch, intent, tell), Relay(launch), False
    while True:
        supervisor, state = next(steps)
        if following:
            if state == "working" and not told:
                told = True
                log.info("The machine is up, and keeps its own deadline.")
            _pass_on(relay, supervisor.launch, supervisor.snapshot.heartbeats, caller)
        if state in until:
            return supervisor.launch, state
