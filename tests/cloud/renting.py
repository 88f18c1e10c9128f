"""Our driver's steps against the stand-ins, without SkyPilot."""

import time

from runner.cloud.backends.skypilot.order import Order
from runner.cloud.backends.skypilot.rent import Renting
from runner.cloud.pricing.cards import cards
from runner.cloud.pricing.offers import find_offers
from runner.cloud.providers import PROVIDERS
from runner.cloud.providers.market import Request
from runner.cloud.receipts import receipts_file
from runner.cloud.spec import GpuSpec, ProviderSpec

LAUNCH = "swarm-00000001"
PUBLIC_KEY = "ssh-rsa " + "A" * 372  # as long as SkyPilot's


def market_at(provider, gpu="rtx4090", **filters):
    card = GpuSpec(gpu) if gpu == "cheapest" else cards()[gpu]
    return find_offers(card, ProviderSpec(allowed=(provider,), **filters), "catalog")


def offers_at(provider, gpu="rtx4090", **filters):
    found = market_at(provider, gpu, **filters).offers
    return sorted(found, key=lambda offer: offer.usd_per_hour + offer.traffic_usd)


def rent(offer, submission=1, deadline=None, launch=LAUNCH, **request):
    receipts = str(receipts_file(launch))
    order = Order(offer, True, deadline or time.time() + 3600, 90, submission, receipts)
    order = Order.from_json(order.to_json())
    wanted = Request(f"{launch}-{submission}-head", offer, PUBLIC_KEY, **request)
    return Renting(PROVIDERS[offer.provider].api, order, "key").rent(wanted)
