"""Offers ranked by what the whole job would cost, and whether the budget allows it. Pure."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from runner.cloud.pricing import billing
from runner.cloud.pricing.billing import START_UP_SECONDS, hold_usd, rental_usd, worst_usd
from runner.cloud.pricing.offers import Market
from runner.cloud.pricing.work import WorkEstimate
from runner.cloud.providers import PROVIDERS, SKY_PROVIDERS
from runner.cloud.providers.market import VolumeApi
from runner.cloud.spec import HOLD_DAYS, SMALLEST_VOLUME_GB, BudgetSpec, GpuSpec
from runner.ledger.records import Keeping, Offer

NOT_SET_UP = "not set up"
REFERENCE_PRICE = "reference price"
_HOURS_BETWEEN_PREEMPTIONS = 6  # assumed
_COARSEST_MANAGED_STEP = 60  # seconds; with a coarser one, unwatched recoveries could pass the cap


@dataclass(frozen=True)
class LaunchOptions:
    """What, besides the offer, decides how a machine is run."""

    bucket: bool
    controller: bool  # SkyPilot has a free one, on this machine
    volume_gb: int = 0
    keep_alive: bool = False
    detach: bool = False
    image: bool = False
    hold_days: int = HOLD_DAYS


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
    """What the whole job would cost at one offer."""

    offer: Offer
    parallel: int
    gpu_usd: float  # for the hours of training alone
    start_up_usd: float  # with restarts and the rounding to the billing step
    storage_usd: float  # with traffic
    needs_usd: float  # the smallest limit under which it would finish
    obstacle: str | None  # why it cannot be launched, whatever the budget
    without_volume: Offer | None = None  # to fall back on, if the budget allows that too

    @property
    def total_usd(self) -> float:
        return self.gpu_usd + self.start_up_usd + self.storage_usd

    @property
    def total_hours(self) -> float:
        return self.offer.hours + START_UP_SECONDS / 3600


@dataclass(frozen=True)
class Plan:
    quotes: tuple[Quote, ...]  # cheapest first
    limits: Limits
    options: LaunchOptions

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
        return self.pick or next(iter(self.launchable or self.quotes), None)

    @property
    def worst_case_usd(self) -> float:
        """The most that a launch can cost: the limit, or less if `budget.hours` ends it sooner."""
        seconds = max(0.0, self.limits.hours) * 3600
        offers, size = [q.offer for q in self.launchable or self.quotes], self.options.volume_gb
        dearest = max([0.0, *(worst_usd(o, seconds) + hold_usd(o, size) for o in offers)])
        # Each short rental is billed a whole step or its traffic, so hours put no bound on those.
        unbounded = any(o.billing_seconds > _COARSEST_MANAGED_STEP or o.traffic_usd for o in offers)
        return self.limits.usd if unbounded else min(self.limits.usd, dearest)

    def allows(self, quote: Quote) -> bool:
        return quote.needs_usd <= self.limits.usd and quote.total_hours <= self.limits.hours

    def fallbacks(self) -> tuple[Offer, ...]:
        """What a launch may rent, in order. A volume ties an offer to one zone at a time."""
        return tuple(each for q in filter(self.allows, self.launchable) for each in _zoned(q))


@dataclass(frozen=True)
class Proposal:
    """A plan with the estimates behind it, as the user is shown it before approving."""

    gpu: str  # as the command names it
    budget: BudgetSpec
    market: Market
    estimates: Sequence[WorkEstimate]
    plan: Plan
    local_hours: float | None  # None if it is not known, or a trial does not fit here

    def source_on(self, card: str) -> str:
        return " and ".join(dict.fromkeys(estimate.source_on(card) for estimate in self.estimates))

    def is_estimate(self, quote: Quote) -> bool:
        """Whether its hours rest on our model of a card."""
        return any(e.hours is None and quote.offer.gpu not in e.measured for e in self.estimates)

    def sooner_here(self, quote: Quote) -> bool:
        return self.local_hours is not None and self.local_hours <= quote.total_hours

    def refusal(self) -> str:
        """Why the budget does not allow even the offer that needs least, and the fix."""
        plan, limits, budget = self.plan, self.plan.limits, self.budget
        quotes = plan.launchable or [quote for quote in plan.quotes if not plan.allows(quote)]
        quote = min(quotes, key=lambda quote: quote.needs_usd)
        if quote.needs_usd <= limits.usd:
            return (
                f"This needs about {quote.offer.hours:.2f} hours and a start-up, and budget.hours "
                f"leaves {max(limits.hours, 0):.2f}. Raise it, or lower search.trials."
            )
        rent = hold_usd(quote.offer, plan.options.volume_gb)
        reserves = "shutting down" + f" and ${rent:.2f} of rent for unfetched results" * bool(rent)
        usd = math.ceil(quote.needs_usd * 100) / 100
        needs = f"This needs ${usd:.2f}, with a reserve for {reserves}, and"
        if limits.month_usd < limits.run_usd:
            left = f"${limits.usd:.2f} is left of budget.month_usd={budget.month_usd:g}"
        elif limits.run_usd < budget.run_usd:
            left = f"earlier attempts left ${limits.usd:.2f} of budget.run_usd={budget.run_usd:g}"
        else:
            left = f"budget.run_usd is {budget.run_usd:g}"
        return f"{needs} {left}. Raise that limit, or lower search.trials."


def make_plan(
    offers: Sequence[Offer],
    cards: Mapping[str, GpuSpec],
    estimates: Sequence[WorkEstimate],
    options: LaunchOptions,
    limits: Limits,
    set_up: Collection[str],
) -> Plan:
    """Quote each offer. `set_up` names the providers that the user can rent from."""
    quotes = []
    for offer in offers:
        card, ready = cards[offer.gpu], offer.provider in set_up
        ways = [
            _quote(replace(offer, keeping=keeping), card, estimates, options, ready, limits.usd)
            for keeping in _keepings(offer, options)
        ]
        ways = [way for way in ways if way.obstacle is None] or ways
        affordable = [way for way in ways if way.needs_usd <= limits.usd]
        best, *rest = affordable or [min(ways, key=lambda way: way.needs_usd)]
        quotes.append(replace(best, without_volume=rest[0].offer if rest else None))
    ranked = sorted(quotes, key=lambda quote: (quote.total_usd, not quote.offer.spot))
    return Plan(tuple(ranked), limits, options)


def _keepings(offer: Offer, options: LaunchOptions) -> list[Keeping]:
    """The ways to keep an offer's results, safest first."""
    api = PROVIDERS[offer.provider].api
    if options.bucket:
        return ["bucket"]
    if api is None or not options.hold_days:
        return ["laptop"]
    has_volumes = isinstance(api, VolumeApi) and any(place.zone for place in offer.places)
    return ["volume", "disk"] if options.volume_gb and has_volumes else ["disk"]


def _quote(
    offer: Offer,
    card: GpuSpec,
    estimates: Sequence[WorkEstimate],
    options: LaunchOptions,
    ready: bool,
    limit_usd: float,
) -> Quote:
    hours = sum(estimate.hours_on(offer, card) for estimate in estimates)
    provider = PROVIDERS[offer.provider]
    manageable = options.bucket and options.controller and not options.keep_alive
    managed = manageable and offer.billing_seconds <= _COARSEST_MANAGED_STEP
    if offer.provider not in SKY_PROVIDERS:
        managed = provider.recovers
    offer = replace(offer, hours=hours, managed=managed)
    if offer.keeping == "disk" and provider.kept_usd_per_gb_month:
        gigabytes = max(options.volume_gb, SMALLEST_VOLUME_GB)
        both = billing.disk_usd_per_hour(offer) + billing.usual_disk_usd_per_hour(gigabytes)
        offer = replace(offer, kept_gb=gigabytes, disk_usd_per_hour=both)

    seconds = hours * 3600 + START_UP_SECONDS
    # The loss of any one node restarts them all.
    restarts = hours * offer.nodes / _HOURS_BETWEEN_PREEMPTIONS if offer.spot else 0.0
    if provider.backend == "sagemaker":
        restarts = 0.0  # its spot is quoted at the on-demand price, and the discount outweighs them
    # On average, each rental is rounded up by half a billing step.
    broken = seconds + restarts * START_UP_SECONDS + (restarts + 1) * offer.billing_seconds / 2
    machine_usd = max(rental_usd(offer, seconds), rental_usd(offer, broken, rounded=False))
    disk = billing.disk_usd_per_hour(offer)
    disk_share = disk and disk / (offer.usd_per_hour + disk)
    traffic_usd = offer.traffic_usd * (1 + restarts)
    on_volume = offer.keeping == "volume"
    volume_usd = billing.keeping_usd(offer, options.volume_gb, seconds) if on_volume else 0.0

    def needs_usd(days: int) -> float:
        held = replace(offer, hold_days=days)
        work_usd = max(worst_usd(held, seconds), machine_usd + traffic_usd)
        return work_usd + hold_usd(held, options.volume_gb)

    # Beyond one day, the hold takes at most half of what the budget has to spare.
    enough = (needs_usd(1) + limit_usd) / 2
    days = next((d for d in range(options.hold_days, 1, -1) if needs_usd(d) <= enough), 1)
    offer = replace(offer, hold_days=days)
    return Quote(
        offer,
        parallel=min(estimate.parallel_on(offer, card) for estimate in estimates),
        gpu_usd=offer.usd_per_hour * hours,
        start_up_usd=machine_usd * (1 - disk_share) - offer.usd_per_hour * hours,
        storage_usd=machine_usd * disk_share + volume_usd + traffic_usd,
        needs_usd=needs_usd(days),
        obstacle=_obstacle(offer, all(e.fits(card) for e in estimates), options, ready),
    )


def _obstacle(offer: Offer, fits: bool, options: LaunchOptions, ready: bool) -> str | None:
    provider = PROVIDERS[offer.provider]
    if not (ready or provider.owned):
        return NOT_SET_UP
    if not fits:
        return "too little GPU memory"
    if offer.nodes > 1 and not options.bucket:
        return "gpu.nodes needs a bucket"
    unkept = offer.keeping == "laptop" and options.hold_days and not provider.owned
    if unkept or (provider.recovers and not options.bucket):
        return "it needs a bucket"
    if provider.recovers and options.keep_alive:
        return "it has no keep_alive"
    if options.image and not provider.images:
        return "it cannot run an image"
    if options.detach and offer.keeping in ("disk", "laptop") and not provider.owned:
        return "detach needs a bucket"
    return None if offer.places else REFERENCE_PRICE


def _zoned(quote: Quote) -> Iterator[Offer]:
    """A quote's offers: one for each zone with volumes, and then the one without a volume."""
    if (offer := quote.offer).keeping == "volume":
        yield from (replace(offer, places=(place,)) for place in offer.places if place.zone)
    else:
        yield offer
    if quote.without_volume:
        yield quote.without_volume
