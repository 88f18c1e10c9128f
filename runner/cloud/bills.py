"""Puts the providers' own bills in place of the ledger's estimates, where we can read them."""

from collections.abc import Callable, Mapping
from functools import cache

from runner.cloud.providers import PROVIDERS
from runner.cloud.receipts import read_receipts, receipts_file
from runner.ledger.ledger import Ledger
from runner.ledger.records import Launch

SETTLED_SECONDS = 3 * 3600  # after a machine has gone, by which its bill is taken to be complete
_OLDEST_SECONDS = 35 * 86400


def settle(ledger: Ledger, now: float) -> None:
    """Book the bill of each launch that ended a while ago. It may raise a provider's error."""
    since = now - _OLDEST_SECONDS

    @cache
    def bills_of(provider: str) -> Mapping[str, float]:
        api = PROVIDERS[provider].api
        return api.bills(since) if api else {}

    for launch in ledger.all_launches(since):
        is_due = all((each.ended or now) < now - SETTLED_SECONDS for each in launch.submissions)
        is_open = launch.outcome and launch.billed_usd is None and is_due
        if is_open and (usd := _billed_usd(launch, bills_of)) is not None:
            ledger.correct(launch.name, usd)


def _billed_usd(launch: Launch, bills_of: Callable[[str], Mapping[str, float]]) -> float | None:
    """A launch's cost by its bills, with estimates for the rest. None while a bill is missing."""
    receipts = [each for each in read_receipts(receipts_file(launch.name)) if each.machine]
    usd = 0.0
    for receipt in receipts:
        bills = bills_of(launch.offer_of(launch.submissions[receipt.submission - 1]).provider)
        if receipt.machine not in bills and not receipt.error:
            return None
        usd += bills.get(str(receipt.machine), 0.0)
    billed = {receipt.submission for receipt in receipts}
    billed |= {each.number for each in launch.submissions if launch.restarts(each)}
    usd += sum(rental.cost_usd for rental in launch.rentals if rental.submission not in billed)
    # A stopped machine's rent is on that machine's bill, and a network volume's is not.
    usd += sum(volume.cost_usd for volume in launch.volumes if volume.zone)
    return usd if receipts else None
