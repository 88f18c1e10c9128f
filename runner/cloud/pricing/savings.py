"""What spot machines saved against on-demand ones, erring downwards. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from runner.cloud.pricing.billing import START_UP_SECONDS, rental_usd
from runner.ledger.records import Launch, Offer, Rental


@dataclass(frozen=True)
class Savings:
    hours: float  # on any machine
    spot_hours: float
    unknown_hours: float  # on spot, in a launch that had no on-demand price for that machine
    saved_usd: float | None  # over the other spot hours; None if there are none


def savings_of(launches: Iterable[Launch]) -> Savings:
    """Compare each spot machine with the on-demand offer that its launch could have had."""
    hours = spot_hours = unknown_hours = 0.0
    saved = []
    for launch in launches:
        comparable = defaultdict(list)
        for rental in filter(lambda rental: rental.confirmed, launch.rentals):
            offer = launch.offer_of(rental)
            own = (rental.end - rental.start) / 3600
            hours += own
            if offer.spot:
                spot_hours += own
                if twins := _on_demand(launch, offer):
                    comparable[twins].append(rental)
                else:
                    unknown_hours += own
        for twins, rentals in comparable.items():  # the lowest price may come with dear traffic
            saved.append(min(_saved_usd(launch, rentals, twin) for twin in twins))
    return Savings(hours, spot_hours, unknown_hours, sum(saved) if saved else None)


def _on_demand(launch: Launch, spot: Offer) -> tuple[Offer, ...]:
    """The offers of the same cards at the same provider, as priced when the launch was made."""

    def kind(offer: Offer) -> tuple[object, ...]:
        return offer.provider, offer.gpu, offer.count, offer.nodes

    return tuple(offer for offer in launch.offers if not offer.spot and kind(offer) == kind(spot))


def _saved_usd(launch: Launch, rentals: Sequence[Rental], on_demand: Offer) -> float:
    """On demand, one machine would have done the work of all, with one start-up."""
    seconds = 0.0
    for rental in rentals:
        interrupted = rental.outcome is None and not rental.running
        seconds += max(0.0, rental.end - rental.start - interrupted * START_UP_SECONDS)
    paid = sum(rental.cost_usd for rental in rentals)
    # A higher bill counts against spot alone. A lower one may mean fewer hours, on both sides.
    estimate = replace(launch, billed_usd=None).cost_usd
    billed = launch.cost_usd / estimate if estimate else 1.0
    on_demand_usd = rental_usd(on_demand, seconds) + on_demand.traffic_usd
    return on_demand_usd * min(billed, 1.0) - paid * billed
