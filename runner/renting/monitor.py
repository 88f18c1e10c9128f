"""Supervises a launch from this process, and reports what happens."""

import logging
import shutil
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cache

from filelock import FileLock, Timeout
from wakepy import keep

from runner.cloud.agent.heartbeat import heartbeats_of
from runner.cloud.backend import Heartbeat
from runner.cloud.backends import backend_for
from runner.cloud.bills import settle
from runner.cloud.policy import is_over
from runner.cloud.providers import PROVIDERS
from runner.cloud.supervisor import Intent, State, Supervisor
from runner.cloud.workdir import require_keys, workspace_of
from runner.errors import InputError, LedgerError, OutageError, RejectedError
from runner.events import Caller, LaunchSeen, MachineEvent, Relayed
from runner.ledger.home import home
from runner.ledger.ledger import Ledger
from runner.ledger.records import Event, Launch
from runner.renting.relay import Relay

AT_REST: tuple[State, ...] = ("kept", "held", "closed")
_POLL_SECONDS = 8
_OUTAGE_SECONDS = 900  # after which we leave the launch to its own deadline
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

    steps, relay, told = _steps(ledger, launch, intent, caller), Relay(launch), False
    while True:
        supervisor, state = next(steps)
        if state == "closed":
            shutil.rmtree(workspace_of(name), ignore_errors=True)
        if following:
            if state == "working" and not told:
                told = True
                log.info("The machine is up, and keeps its own deadline.")
            _pass_on(relay, supervisor.launch, supervisor.snapshot.heartbeats, caller)
        if state in until:
            return supervisor.launch, state
        time.sleep(_POLL_SECONDS / 2 if state == "ending" else _POLL_SECONDS)


def _steps(
    ledger: Ledger, launch: Launch, intent: Intent, caller: Caller
) -> Iterator[tuple[Supervisor, State]]:
    """Step a supervisor through outages of the backend and the ledger, and yield each success."""
    saved, backend = deepcopy(launch), backend_for(launch.offers)

    def save(launch: Launch, happened: Sequence[Event]) -> None:
        nonlocal saved
        ledger.save(launch, happened)
        saved = deepcopy(launch)
        for event in happened:
            caller.on_event(MachineEvent(launch, event))

    supervisor, failures = Supervisor(launch, backend, save, time.time, intent), 0
    while True:
        with suppress(LedgerError):  # the step still brings the machine's files home
            if intent != "discard" and ledger.is_cancelled(launch.name):
                # What a cancelled launch left on its volume may still be fetched.
                fetching = intent == "fetch" and (launch.active is None or launch.active.fetching)
                supervisor.intent = "fetch" if fetching else "cancel"
        try:
            state = supervisor.step()
        except (LedgerError, OutageError, RejectedError) as error:
            is_owned = PROVIDERS[launch.offers[0].provider].owned
            if is_owned and intent == "discard" and isinstance(error, OutageError):
                supervisor.abandon()
                continue
            failures += 1
            give_up = failures * _POLL_SECONDS > _OUTAGE_SECONDS
            if isinstance(error, LedgerError):
                # Nobody need wait for the ledger once the results are in the store.
                give_up = is_over(launch) or (give_up and not _needs_us(launch))
                # A supervisor saves before it acts, so what it could not save has not happened.
                launch = deepcopy(saved)
                supervisor = Supervisor(launch, backend, save, time.time, supervisor.intent)
            if give_up or intent == "watch":  # an onlooker does not wait for an outage to pass
                raise
            if failures == 1:
                log.warning("%s Trying again.", error)
            time.sleep(_POLL_SECONDS)
        else:
            failures = 0
            yield supervisor, state


def _needs_us(launch: Launch) -> bool:
    """Whether a machine is at work whose files reach the store only through us."""
    if (submission := launch.active) is None:
        return False
    return launch.offer_of(submission).keeping != "bucket" and time.time() < submission.deadline
