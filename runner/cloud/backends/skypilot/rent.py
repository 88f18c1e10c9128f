"""Rents one machine for an order, with its watchdog, and checks it against the offer.

SkyPilot's jobs controller also comes here while nobody watches, so the order's limits hold here.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.cloud.agent.start import ssh_key_script, watchdog_script
from runner.cloud.backends.skypilot.order import Order
from runner.cloud.pricing.billing import most_starts
from runner.cloud.providers.market import MarketApi, NoCreditError, Request, shortfall
from runner.cloud.receipts import Receipt, read_receipts, write_receipt
from runner.errors import OutageError

POLL_SECONDS = 4
_START_SECONDS = 900  # to pull the image
_SET_UP_BY_SECONDS = _START_SECONDS + 900  # and then for SkyPilot's runtime and our files
_ADDRESS_SECONDS = 120  # after its start. Some Community hosts never give a public address
_LISTED_SECONDS = 60  # for a new machine to appear in the provider's list
_GUARD_SECONDS = 45  # for a guard's last words, after which the watchdog acts regardless
_NEVER = 2**40


def rent(api: MarketApi, order: Order, request: Request) -> str:
    """Create a machine, and wait until it can be reached. A worse one is ended at once."""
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
    avoid = [each.host for each in earlier if each.error and each.host]
    try:
        machine = api.create(replace(request, script=script, avoid=avoid))
        note(machine=machine)
        _await(api, machine, order, note)
    except Exception as error:
        note(error=str(error), no_credit=isinstance(error, NoCreditError))
        if receipt.machine:
            api.remove(receipt.machine)
        raise
    return machine


def _watchdog(api: MarketApi, order: Order, now: float) -> str:
    if not order.watchdog:
        return ""
    deadline = order.deadline or _NEVER
    start_by, end_by = (
        min(now + _SET_UP_BY_SECONDS, deadline),
        deadline + order.linger + _GUARD_SECONDS,
    )
    return watchdog_script(api.self_service(), start_by, end_by)


def _await(api: MarketApi, key: str, order: Order, note: Callable[..., None]) -> None:
    began, started, price = time.time(), None, None
    while True:
        waited = time.time() - began
        try:
            machine = next((each for each in api.machines() if each.id == key), None)
        except OutageError:  # one lost request is no reason to give up the machine
            if waited > _START_SECONDS:
                raise
            time.sleep(POLL_SECONDS)
            continue
        if machine is None and (price is not None or waited > _LISTED_SECONDS):
            raise OutageError("The machine vanished as it started.")
        if machine is not None:
            if machine.usd_per_hour != price:
                price = machine.usd_per_hour
                note(usd_per_hour=price or None, host=machine.host)
            if worse := shortfall(api, machine, order.offer):
                note(rejected=True)
                raise OutageError(worse)
            if machine.state == "running" and machine.address:
                return
            started = started or (time.time() if machine.state == "running" else None)
            if started and time.time() > started + _ADDRESS_SECONDS:
                note(rejected=True)
                raise OutageError("The machine has no address for ssh, so we ended it unused.")
            if machine.state == "stopped" or waited > _START_SECONDS:
                raise OutageError("The machine did not start.")
        time.sleep(POLL_SECONDS)


def _require_allowed(order: Order, earlier: list[Receipt], now: float) -> None:
    """SkyPilot's controller tries again without limit, and each machine costs something."""
    own = [each for each in earlier if each.submission == order.submission]
    if order.deadline and now > order.deadline:
        raise OutageError("The deadline has passed.")
    if final := next((each for each in own if each.rejected or each.no_credit), None):
        raise OutageError(final.error)
    limit = most_starts(order.offer) if order.receipts else None
    if limit and sum(each.machine is not None for each in own) >= limit:
        raise OutageError(f"The reservation covers the traffic of {limit} machines.")
