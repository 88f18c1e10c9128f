"""Rents one machine for an order, with its watchdog, and checks it before SkyPilot gets it.

SkyPilot's jobs controller also comes here while nobody watches, so the order's limits hold here.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.cloud.agent.start import ssh_key_script, watchdog_script
from runner.cloud.backends.skypilot.login import Login
from runner.cloud.backends.skypilot.order import Order
from runner.cloud.pricing.billing import most_starts
from runner.cloud.providers.market import (
    DOUBTFUL_DAYS,
    MOST_BAD_HOSTS,
    AccountError,
    BadHostError,
    Machine,
    MarketApi,
    Request,
    UnconfirmedError,
    has_offered_card,
)
from runner.cloud.receipts import Receipt, bad_hosts, read_receipts, write_receipt
from runner.errors import OutageError
from runner.ledger.records import Offer

POLL_SECONDS = 4
_START_SECONDS = 900  # to pull the image
_SET_UP_BY_SECONDS = _START_SECONDS + 900  # and then for SkyPilot's runtime and our files
# These three count from the container's start.
_ADDRESS_SECONDS = 120  # some Community hosts never give a public address
_DENIED_SECONDS = 90  # for the start command to let our key in
_SSHD_SECONDS = 300  # for it to install sshd, where the image has none
_LISTED_SECONDS = 60  # for a new machine to appear in the provider's list
_GUARD_SECONDS = 45  # for a guard's last words, after which the watchdog acts regardless
_NEVER = 2**40


class _DearerError(OutageError):
    """The machine costs more than its offer. Another host's would probably do so too."""


def rent(api: MarketApi, order: Order, request: Request, key_file: str) -> str:
    """Create a machine, and wait until we can log in and use its card. Any other is ended."""
    file = Path(order.receipts) if order.receipts else None
    earlier = read_receipts(file) if file else []
    receipt = Receipt(order.submission, time.time())

    def note(**news: Any) -> None:
        nonlocal receipt
        receipt = replace(receipt, **news)
        if file:
            write_receipt(file, receipt)

    _require_allowed(order, earlier, receipt.at)
    script = _watchdog(api, order, receipt.at) + ssh_key_script(request.public_key)
    avoid = {each.host for each in earlier if each.error and each.host}
    avoid |= bad_hosts(file.parent) if file else set()
    try:
        machine = _create(api, replace(request, script=script, avoid=sorted(avoid)), note)
        note(machine=machine)
        _await(api, machine, order.offer, avoid, key_file, note)
        note(key_file=key_file)
    except Exception as error:
        is_bad = isinstance(error, BadHostError)
        note(
            error=str(error),
            bad_host=is_bad,
            avoid_days=error.days if isinstance(error, BadHostError) else 0,
            rejected=is_bad or isinstance(error, _DearerError),
            no_credit=isinstance(error, AccountError),
        )
        if receipt.machine:
            api.remove(receipt.machine)
        raise
    return machine


def _watchdog(api: MarketApi, order: Order, now: float) -> str:
    if not order.watchdog:
        return ""
    deadline = order.deadline or _NEVER
    start_by = min(now + _SET_UP_BY_SECONDS, deadline)
    end_by = deadline + order.linger + _GUARD_SECONDS
    return watchdog_script(api.self_service(), start_by, end_by, order.offer.keeping == "disk")


def _create(api: MarketApi, request: Request, note: Callable[..., None]) -> str:
    """Ask for the machine. An unconfirmed request may have rented it, so look for its name."""
    try:
        return api.create(request)
    except UnconfirmedError as error:
        began = time.monotonic()
        while time.monotonic() < began + _LISTED_SECONDS:
            with suppress(OutageError):
                for machine in api.machines():
                    if machine.name == request.name:
                        return machine.id
            time.sleep(POLL_SECONDS)
        if error.host is None:
            raise
        note(host=error.host)
        raise BadHostError(str(error), DOUBTFUL_DAYS) from None


def _await(
    api: MarketApi,
    key: str,
    offer: Offer,
    avoid: set[str],
    key_file: str,
    note: Callable[..., None],
) -> None:
    """Wait until the machine lets us in, and raise if it is not as offered."""
    # The clock is monotonic, so that a host is not blamed for the time that this computer slept.
    began, started, known = time.monotonic(), None, None
    while True:
        waited = time.monotonic() - began
        try:
            machine = next((each for each in api.machines() if each.id == key), None)
        except OutageError:  # one lost request is no reason to give up the machine
            if waited > _START_SECONDS:
                raise
            started = None  # if our own network is down, ssh has failed for that reason
            time.sleep(POLL_SECONDS)
            continue
        if machine is None and (known is not None or waited > _LISTED_SECONDS):
            raise OutageError("The machine vanished as it started.")
        if machine is not None:
            # A bid is never billed above itself, whichever price is listed with it.
            price = min(machine.usd_per_hour, offer.usd_per_hour if machine.bid else _NEVER)
            if (price, machine.host) != known:
                known = price, machine.host
                note(usd_per_hour=price or None, host=machine.host)
            _require_as_offered(api, replace(machine, usd_per_hour=price), offer, avoid)
            if machine.state == "running":
                started = started or time.monotonic()
                if _lets_us_in(machine, key_file, time.monotonic() - started):
                    return
            elif machine.state == "stopped" or waited > _START_SECONDS:
                raise BadHostError("The machine did not start.", DOUBTFUL_DAYS)
        time.sleep(POLL_SECONDS)


def _require_as_offered(api: MarketApi, machine: Machine, offer: Offer, avoid: set[str]) -> None:
    got = (
        f"We got {machine.count} × {machine.card} at ${machine.usd_per_hour:.3f} an hour, in place "
        f"of {offer.count} × {offer.accelerator} at ${offer.usd_per_hour:.3f}, and ended it unused."
    )
    if not has_offered_card(api, machine, offer):
        raise BadHostError(got)
    if machine.usd_per_hour > offer.usd_per_hour + 1e-3:  # some round to a tenth of a cent
        raise _DearerError(got)
    if machine.host in avoid:  # RunPod chooses the host, so we learn of it only now
        raise BadHostError(
            "The machine is on a host that has failed before, so we ended it unused.", days=0
        )


def _lets_us_in(machine: Machine, key_file: str, running_seconds: float) -> bool:
    """Whether ssh and the card work. Raises BadHostError if they have failed for too long."""
    if machine.address is None:
        fault, patience = "has no public address for ssh", _ADDRESS_SECONDS
    elif (probe := Login(machine.address, key_file).probe()).reached:
        if probe.fault is None:
            return True
        fault, patience = f"has a GPU that does not work ({probe.fault})", 0
    else:
        fault = f"does not let us log in ({probe.fault})"
        patience = _DENIED_SECONDS if probe.denied else _SSHD_SECONDS
    if running_seconds >= patience:
        raise BadHostError(f"The machine {fault}, so we ended it unused.")
    return False


def _require_allowed(order: Order, earlier: list[Receipt], now: float) -> None:
    """Refuse to rent beyond the order's limits. SkyPilot's controller would retry for ever."""
    own = [each for each in earlier if each.submission == order.submission]
    if order.deadline and now > order.deadline:
        raise OutageError("The deadline has passed.")
    if final := next((e for e in own if e.no_credit or (e.rejected and not e.bad_host)), None):
        raise OutageError(final.error)
    if sum(each.bad_host for each in own) >= MOST_BAD_HOSTS:
        raise OutageError(f"{MOST_BAD_HOSTS} hosts have failed.")
    limit = most_starts(order.offer) if order.receipts else None
    if limit and sum(each.machine is not None for each in own) >= limit:
        raise OutageError(f"The reservation covers the traffic of {limit} machines.")
