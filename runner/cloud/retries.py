"""Keeps a supervisor stepping through outages of the backend and of the ledger."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy

from runner.cloud.backends import backend_for
from runner.cloud.providers import PROVIDERS
from runner.cloud.supervisor import Intent, State, Supervisor
from runner.cloud.workdir import workspace_of
from runner.errors import LedgerError, OutageError, RejectedError
from runner.ledger.ledger import Ledger
from runner.ledger.records import Event, Launch

POLL_SECONDS = 8
_OUTAGE_SECONDS = 900  # after which we leave the launch to its own deadline
log = logging.getLogger(__name__)


def supervise(
    ledger: Ledger,
    launch: Launch,
    intent: Intent,
    on_event: Callable[[Launch, Event], None],
) -> Iterator[tuple[Supervisor, State]]:
    """Yields after each step, for as long as the caller asks. It needs the launch's lock."""
    saved, backend = deepcopy(launch), backend_for(launch.offers)

    def save(launch: Launch, happened: Sequence[Event]) -> None:
        nonlocal saved
        ledger.save(launch, happened)
        saved = deepcopy(launch)
        for event in happened:
            on_event(launch, event)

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
            give_up = failures * POLL_SECONDS > _OUTAGE_SECONDS
            if isinstance(error, LedgerError):
                # A supervisor saves before it acts, so what it could not save has not happened.
                give_up = _is_over(launch) or (give_up and not _needs_us(launch))
                launch = deepcopy(saved)
                supervisor = Supervisor(launch, backend, save, time.time, supervisor.intent)
            if give_up or intent == "watch":  # an onlooker does not wait for an outage to pass
                raise
            if failures == 1:
                log.warning("%s Trying again.", error)
            time.sleep(POLL_SECONDS)
            continue
        failures = 0
        if state == "closed":
            shutil.rmtree(workspace_of(launch.name), ignore_errors=True)
        yield supervisor, state
        time.sleep(POLL_SECONDS / 2 if state == "ending" else POLL_SECONDS)


def _is_over(launch: Launch) -> bool:
    """Whether its results are in the store, so that nobody need wait for the ledger."""
    return any(rental.outcome in ("done", "failed") for rental in launch.rentals)


def _needs_us(launch: Launch) -> bool:
    """Whether a machine is at work whose files reach the store only through us."""
    if (submission := launch.active) is None:
        return False
    return launch.offer_of(submission).keeping != "bucket" and time.time() < submission.deadline
