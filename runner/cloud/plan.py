"""Offers ranked by what the whole job would cost, and whether the budget allows it. Pure."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from runner.cloud import allowance
from runner.cloud.allowance import START_UP_SECONDS, rental_usd, volume_hold_usd, worst_usd
from runner.cloud.effort import Effort
from runner.cloud.providers import PROVIDERS
from runner.cloud.spec import GpuSpec
from runner.ledger.records import Keeping, Offer

SWITCHED_OFF = "switched off"  # the obstacle of an offer at a provider that we refuse
_HOURS_BETWEEN_PREEMPTIONS = 6  # assumed
_COARSEST_MANAGED_STEP = 60  # seconds; with a coarser one, unwatched recoveries could pass the cap
_MOST_VOLUME_ZONES = 3


@dataclass(frozen=True)
class Setting:
    """What, besides the offer, decides how a machine is run."""

    bucket: bool
    controller: bool  # SkyPilot has a free one, on this machine
    volume_gb: int = 0
    keep_alive: bool = False
    detach: bool = False


@dataclass(frozen=True)
class Limits:
    """What a command may still take, after its earlier attempts."""

    run_usd: float
    month_usd: float
    hours: float

    @property
    def usd(self) -> float:
        return max(0.0, min(self.run_usd, self.month_usd))


@dataclass(frozen=True)
class Quote:
    offer: Offer
    parallel: int
    gpu_usd: float  # for the hours of training alone
    start_up_usd: float  # with restarts and the rounding to the billing step
    storage_usd: float
    needs_usd: float  # the smallest limit under which it would finish
    obstacle: str | None  # why it cannot be launched, whatever the budget

    @property
    def total_usd(self) -> float:
        return self.gpu_usd + self.start_up_usd + self.storage_usd


@dataclass(frozen=True)
class Plan:
    quotes: tuple[Quote, ...]  # cheapest first
    limits: Limits
    setting: Setting

    @property
    def launchable(self) -> list[Quote]:
        return [quote for quote in self.quotes if quote.obstacle is None]

    @property
    def pick(self) -> Quote | None:
        """The cheapest offer that can be launched and finishes within the limits."""
        return next(filter(self.allows, self.launchable), None)

    @property
    def shown(self) -> Quote | None:
        """The offer that the plan's figures are about, even if nothing can be rented."""
        possible = [quote for quote in self.quotes if quote.obstacle != SWITCHED_OFF]
        return self.pick or next(iter(self.launchable or possible or self.quotes), None)

    @property
    def worst_case_usd(self) -> float:
        """The limit, unless even the dearest offer cannot reach it within `budget.hours`."""
        seconds = max(0.0, self.limits.hours) * 3600
        dearest = max(
            (
                worst_usd(quote.offer, seconds)
                + volume_hold_usd(quote.offer, self.setting.volume_gb)
                for quote in self.launchable or self.quotes
            ),
            default=0.0,
        )
        coarse = any(q.offer.billing_seconds > _COARSEST_MANAGED_STEP for q in self.quotes)
        # Each short rental is billed a whole step, so hours alone put no bound on those.
        return self.limits.usd if coarse else min(self.limits.usd, dearest)

    def allows(self, quote: Quote) -> bool:
        hours = quote.offer.hours + START_UP_SECONDS / 3600
        return quote.needs_usd <= self.limits.usd and hours <= self.limits.hours

    def fallbacks(self) -> tuple[Offer, ...]:
        """What a launch may rent, in order. A volume ties an offer to one zone at a time."""
        return tuple(
            zoned for quote in filter(self.allows, self.launchable) for zoned in _zoned(quote.offer)
        )


def make_plan(
    offers: Sequence[Offer],
    cards: Mapping[str, GpuSpec],
    efforts: Sequence[Effort],
    setting: Setting,
    limits: Limits,
    set_up: Collection[str],
) -> Plan:
    quotes = (_quote(offer, cards[offer.gpu], efforts, setting, set_up) for offer in offers)
    return Plan(tuple(sorted(quotes, key=lambda quote: quote.total_usd)), limits, setting)


def _quote(
    offer: Offer,
    card: GpuSpec,
    efforts: Sequence[Effort],
    setting: Setting,
    set_up: Collection[str],
) -> Quote:
    hours = sum(effort.hours_on(offer, card) for effort in efforts)
    keeping: Keeping = "bucket" if setting.bucket else "laptop"
    if not setting.bucket and setting.volume_gb and offer.provider == "runpod":
        keeping = "volume"
    managed = (
        setting.bucket
        and setting.controller
        and not setting.keep_alive
        and offer.billing_seconds <= _COARSEST_MANAGED_STEP
    )
    offer = replace(offer, hours=hours, keeping=keeping, managed=managed)

    seconds = hours * 3600 + START_UP_SECONDS
    # The loss of any one node restarts them all.
    restarts = hours * offer.nodes / _HOURS_BETWEEN_PREEMPTIONS if offer.spot else 0.0
    # On average, each rental is rounded up by half a billing step.
    broken = seconds + restarts * START_UP_SECONDS + (restarts + 1) * offer.billing_seconds / 2
    machine_usd = max(rental_usd(offer, seconds), rental_usd(offer, broken, rounded=False))
    disk = allowance.disk_usd_per_hour(offer)
    disk_share = disk / (offer.usd_per_hour + disk)
    volume_usd = allowance.volume_usd(setting.volume_gb, seconds) if keeping == "volume" else 0.0
    return Quote(
        offer,
        parallel=min(effort.parallel_on(offer, card) for effort in efforts),
        gpu_usd=offer.usd_per_hour * hours,
        start_up_usd=machine_usd * (1 - disk_share) - offer.usd_per_hour * hours,
        storage_usd=machine_usd * disk_share + volume_usd,
        needs_usd=max(worst_usd(offer, seconds), machine_usd)
        + volume_hold_usd(offer, setting.volume_gb),
        obstacle=_obstacle(offer, card, efforts, setting, set_up),
    )


def _obstacle(
    offer: Offer,
    card: GpuSpec,
    efforts: Sequence[Effort],
    setting: Setting,
    set_up: Collection[str],
) -> str | None:
    if offer.provider not in set_up:
        return SWITCHED_OFF if PROVIDERS[offer.provider].refusal else "not set up"
    if not all(effort.fits(card) for effort in efforts):
        return "too little GPU memory"
    if offer.nodes > 1 and not setting.bucket:
        return "gpu.nodes needs a bucket"
    if setting.detach and offer.keeping == "laptop":
        return "detach needs a bucket"
    return None if offer.places else "reference price"


def _zoned(offer: Offer) -> Iterator[Offer]:
    if offer.keeping != "volume":
        yield offer
        return
    for place in offer.places[:_MOST_VOLUME_ZONES]:
        yield replace(offer, places=(place,))
