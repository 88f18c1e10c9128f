"""Rents one machine for an order, with its watchdog, and checks it before SkyPilot gets it.

SkyPilot's jobs controller also comes here while nobody watches, so the order's limits hold here.
"""

import ast
import base64
import gzip
import json
import re
import shlex
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.cloud.agent import card, watchdog
from runner.cloud.agent.guard import WATCHDOG
from runner.cloud.backends.skypilot.login import SSH_FAILED, Login
from runner.cloud.backends.skypilot.order import Order
from runner.cloud.pricing.billing import most_starts
from runner.cloud.providers.market import (
    DOUBTFUL_DAYS,
    KEPT_STORE,
    MOST_BAD_HOSTS,
    AccountError,
    BadHostError,
    Machine,
    MarketApi,
    Request,
    UnconfirmedError,
    least_vram_gb,
)
from runner.cloud.receipts import Receipt, bad_hosts, read_receipts, write_receipt
from runner.errors import OutageError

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
# The two parts of the script that a container runs each time it starts.
# The loop outlives a watchdog that is killed. An image without Python gets one.
_WATCH = """mkdir -p ~/.spotswarm; echo {code} | base64 -d | gzip -d > ~/.spotswarm/{file}
(while :; do command -v python3 || {{ apt-get update; apt-get install -y python3; }}
python3 -I ~/.spotswarm/{file} {terms}; sleep 5
done) >> ~/.spotswarm/watchdog.log 2>&1 < /dev/null &
"""
# Some hosts write authorized_keys under another owner, also later on, and sshd then ignores it.
LET_IN = """mkdir -p ~/.ssh; (cd ~/.ssh; k={key}; f=authorized_keys
while :; do [ -O $f ] && grep -qF "$k" $f || {{ {{ cat $f; echo; echo "$k"; }} > new; mv -f new $f
chown "$(id -u)" ~ .; chmod go-w ~; chmod 700 .; chmod 600 $f; }}; sleep 3
done) > /dev/null 2>&1 < /dev/null &
"""


class _DearerError(OutageError):
    """The machine costs more than its offer. Another host's would probably do so too."""


class Renting:
    """One request for a machine. Each step is noted in its receipt."""

    def __init__(self, api: MarketApi, order: Order, key_file: str) -> None:
        self._api, self._order, self._key_file = api, order, key_file
        self._file = file = Path(order.receipts) if order.receipts else None
        self._earlier = read_receipts(file) if file else []
        self._avoid = {each.host for each in self._earlier if each.error and each.host}
        self._avoid |= bad_hosts(file.parent) if file else set()
        self._receipt = Receipt(order.submission, time.time())

    def rent(self, request: Request) -> str:
        """Create a machine, and wait until we can log in and use its card. Any other is ended."""
        _require_allowed(self._order, self._earlier, self._receipt.at)
        script = self._watchdog() if self._order.watchdog else ""
        script += LET_IN.format(key=shlex.quote(request.public_key.strip()))
        try:
            machine = self._create(replace(request, script=script, avoid=sorted(self._avoid)))
            self._note(machine=machine)
            self._await(machine)
            self._note(key_file=self._key_file)
        except Exception as error:
            self._note(
                error=str(error),
                bad_host=isinstance(error, BadHostError),
                avoid_days=error.days if isinstance(error, BadHostError) else 0,
                rejected=isinstance(error, BadHostError | _DearerError),
                no_credit=isinstance(error, AccountError),
            )
            if self._receipt.machine:
                self._api.remove(self._receipt.machine)
            raise
        return machine

    def _note(self, **news: Any) -> None:
        self._receipt = replace(self._receipt, **news)
        if self._file:
            write_receipt(self._file, self._receipt)

    def _watchdog(self) -> str:
        """A script that ends the machine at `end_by`, or at `start_by` if no guard runs then."""
        order, service = self._order, self._api.self_service()
        deadline = order.deadline or _NEVER
        start_by = int(min(self._receipt.at + _SET_UP_BY_SECONDS, deadline))
        end_by = int(deadline + order.linger + _GUARD_SECONDS)
        kept = KEPT_STORE if order.offer.keeping == "disk" else None  # work there only stops it
        variables = service.id_variable, service.key_variable
        terms = json.dumps([start_by, end_by, *variables, service.end, [service.stop], kept])
        # Vast's start command has room for 4,048 characters, so comments and docstrings stay here.
        source = re.sub(r'(?s)""".*?"""', "", Path(watchdog.__file__).read_text())
        code = base64.b64encode(gzip.compress(ast.unparse(ast.parse(source)).encode())).decode()
        return _WATCH.format(code=code, file=WATCHDOG, terms=shlex.quote(terms))

    def _create(self, request: Request) -> str:
        """Ask for the machine. An unconfirmed request may have rented it, so look for its name."""
        try:
            return self._api.create(request)
        except UnconfirmedError as error:
            began = time.monotonic()
            while time.monotonic() < began + _LISTED_SECONDS:
                with suppress(OutageError):
                    for machine in self._api.machines():
                        if machine.name == request.name:
                            return machine.id
                time.sleep(POLL_SECONDS)
            if error.host is None:
                raise
            self._note(host=error.host)
            raise BadHostError(str(error), DOUBTFUL_DAYS) from None

    def _await(self, key: str) -> None:
        """Wait until the machine lets us in, and raise if it is not as offered."""
        # The clock is monotonic, so that a host is not blamed for the time this computer slept.
        began, started, was_listed = time.monotonic(), None, False
        while True:
            waited = time.monotonic() - began
            try:
                machine = next((each for each in self._api.machines() if each.id == key), None)
            except OutageError:  # one lost request is no reason to give up the machine
                if waited > _START_SECONDS:
                    raise
                started = None  # if our own network is down, ssh has failed for that reason
                time.sleep(POLL_SECONDS)
                continue
            if machine is None and (was_listed or waited > _LISTED_SECONDS):
                raise OutageError("The machine vanished as it started.")
            if machine is not None:
                was_listed = True
                self._require_as_offered(machine)
                if machine.state == "running":
                    started = started or time.monotonic()
                    if self._lets_us_in(machine, time.monotonic() - started):
                        return
                elif machine.state == "stopped" or waited > _START_SECONDS:
                    raise BadHostError("The machine did not start.", DOUBTFUL_DAYS)
            time.sleep(POLL_SECONDS)

    def _require_as_offered(self, machine: Machine) -> None:
        offer = self._order.offer
        # A bid is never billed above itself, whichever price is listed with it.
        price = min(machine.usd_per_hour, offer.usd_per_hour if machine.bid else _NEVER)
        if (price or None, machine.host) != (self._receipt.usd_per_hour, self._receipt.host):
            self._note(usd_per_hour=price or None, host=machine.host)
        got = (
            f"We got {machine.count} × {machine.card} at ${price:.3f} an hour, in place of "
            f"{offer.count} × {offer.accelerator} at ${offer.usd_per_hour:.3f}, and ended it "
            "unused."
        )
        is_same = self._api.is_card(offer.accelerator, machine.card)
        fits = machine.vram_gb is None or machine.vram_gb >= least_vram_gb(offer.host.vram_gb)
        if not (is_same and fits and machine.count >= offer.count):
            raise BadHostError(got)
        if price > offer.usd_per_hour + 1e-3:  # some round to a tenth of a cent
            raise _DearerError(got)
        if machine.host in self._avoid:  # RunPod chooses the host, so we learn of it only now
            text = "The machine is on a host that has failed before, so we ended it unused."
            raise BadHostError(text, days=0)

    def _lets_us_in(self, machine: Machine, running_seconds: float) -> bool:
        """Whether ssh and the card work. Raises BadHostError if they have failed for too long."""
        fault, patience = "has no public address for ssh", _ADDRESS_SECONDS
        if machine.address:
            script = Path(card.__file__).read_text()
            tried = Login(machine.address, self._key_file).run("python3 -", script)
            if tried.returncode == SSH_FAILED:
                fault = f"does not let us log in ({_last_line(tried.stderr)})"
                patience = _DENIED_SECONDS if "Permission denied" in fault else _SSHD_SECONDS
            elif tried.returncode == card.BAD_CARD_EXIT_CODE:
                fault, patience = f"has a GPU that does not work ({_last_line(tried.stdout)})", 0
            else:
                return True  # an image without Python leaves the card to the job's set-up
        if running_seconds >= patience:
            raise BadHostError(f"The machine {fault}, so we ended it unused.")
        return False


def _last_line(output: str) -> str:
    """The last line of a host's output, shortened and without control characters."""
    line = output.strip().rpartition("\n")[2][:200]
    return "".join(filter(str.isprintable, line)).rstrip(".")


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
