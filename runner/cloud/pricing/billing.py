"""Money into time and back: what a machine costs, and how long a sum lets it work."""

import math

from runner.cloud.providers import PROVIDERS
from runner.cloud.providers.market import DISK_GB
from runner.ledger.records import Offer

START_UP_SECONDS = 300  # from renting to training, as expected
# After its deadline a machine saves its work and ends itself. Should that fail, SkyPilot's own
# autodown ends it after ten idle minutes, which it checks once a minute.
TAIL_SECONDS = 780
# One more machine that only starts and ends: to fetch results, or because SkyPilot's controller
# wakes to find its machine gone and rents another.
EXTRA_START_SECONDS = 600
_OTHER_NODES_SECONDS = 300  # for the head to end the other nodes, or for them to notice its end
PRICE_MARGIN = 1.05  # a bill can lie above the catalog
MOST_STARTS = 4  # of one managed submission, where each machine pays for its traffic
_DISK_USD_PER_GB_MONTH = 0.10
_VOLUME_USD_PER_GB_MONTH = 0.07
_MONTH_HOURS = 730
_SHORTEST_RECOVERY_SECONDS = 120  # between two machines that SkyPilot's controller rents


def usual_disk_usd_per_hour(gigabytes: int = DISK_GB) -> float:
    return gigabytes * _DISK_USD_PER_GB_MONTH / _MONTH_HOURS


def disk_usd_per_hour(offer: Offer) -> float:
    each = offer.disk_usd_per_hour
    return offer.nodes * (usual_disk_usd_per_hour() if each is None else each)


def most_starts(offer: Offer) -> int | None:
    """How many machines one submission may have. None if another start costs only its time."""
    return (MOST_STARTS if offer.managed else 1) if offer.traffic_usd else None


def rental_usd(offer: Offer, seconds: float, *, rounded: bool = True) -> float:
    """What a machine and its disk cost for so long, by default in whole billing steps."""
    if rounded:
        seconds = math.ceil(seconds / offer.billing_seconds) * offer.billing_seconds
    return (offer.usd_per_hour + disk_usd_per_hour(offer)) * seconds / 3600


def keeping_usd(offer: Offer, volume_gb: int, seconds: float) -> float:
    """The rent for keeping results so long, on a network volume or on a stopped machine."""
    if offer.keeping == "volume":
        hourly = volume_gb * _VOLUME_USD_PER_GB_MONTH / _MONTH_HOURS
    elif offer.keeping == "disk":
        price = PROVIDERS[offer.provider].kept_usd_per_gb_month
        hourly = offer.kept_gb * price / _MONTH_HOURS if price else disk_usd_per_hour(offer)
    else:
        hourly = 0.0
    return hourly * seconds / 3600


def hold_usd(offer: Offer, volume_gb: int) -> float:
    """What a launch reserves for the rent of a volume or a stopped machine."""
    return keeping_usd(offer, volume_gb, offer.hold_days * 86400) * PRICE_MARGIN


def worst_usd(offer: Offer, seconds: float) -> float:
    """The most that a submission can cost if its deadline is `seconds` away."""
    hourly = rental_usd(offer, seconds + _overhead_seconds(offer)) * _safety_factor(offer)
    return hourly + _worst_traffic_usd(offer)


def allowed_seconds(offer: Offer, usd: float) -> float:
    """The inverse of `worst_usd`. It is negative where `usd` does not cover the overhead."""
    if not (step_usd := rental_usd(offer, offer.billing_seconds)):
        return math.inf
    steps = math.floor((usd - _worst_traffic_usd(offer)) / _safety_factor(offer) / step_usd)
    return steps * offer.billing_seconds - _overhead_seconds(offer)


def other_nodes_seconds(offer: Offer) -> int:
    """How much longer several nodes may take to end than one."""
    return _OTHER_NODES_SECONDS if offer.nodes > 1 else 0


def _worst_traffic_usd(offer: Offer) -> float:
    return offer.traffic_usd * (most_starts(offer) or 0) * PRICE_MARGIN


def _overhead_seconds(offer: Offer) -> int:
    # A budget that covers only a day's rent leaves the restart to task=fetch, which asks for more.
    restarts = offer.keeping == "disk" and offer.hold_days > 1
    may_start_again = offer.managed or offer.keeping == "volume" or restarts
    return TAIL_SECONDS + other_nodes_seconds(offer) + may_start_again * EXTRA_START_SECONDS


def _safety_factor(offer: Offer) -> float:
    # A controller rents as often as it likes, and the provider rounds each rental up.
    rounding = offer.billing_seconds / _SHORTEST_RECOVERY_SECONDS if offer.managed else 0
    return PRICE_MARGIN * (1 + rounding)
