import pytest

from runner.cloud.backends.skypilot.controller import config_file, controller_state, create_settings
from runner.cloud.pricing.cards import card_called, cards
from runner.cloud.pricing.offers import find_offers
from runner.cloud.providers import PROVIDERS
from runner.cloud.spec import GpuSpec, ProviderSpec
from tests.cloud.samples import give_key


def prices(gpu, source="catalog", count=1, **provider):
    market = find_offers(GpuSpec(gpu, count), _provider(**provider), source)
    return [(offer.provider, offer.spot, round(offer.usd_per_hour, 4)) for offer in market.offers]


def _provider(only=None, **filters):
    return ProviderSpec(allowed=(only,) if only else (), **filters)


def test_places_of_nearly_one_price_make_one_offer_at_the_dearest(home):
    market = find_offers(cards()["rtx4090"], _provider("runpod", market="spot"), "catalog")
    assert [(o.usd_per_hour, [p.region for p in o.places]) for o in market.offers] == [
        (0.31, ["US", "CA"]),
        (0.50, ["CZ"]),
    ]


def test_a_zero_price_is_never_free(home):
    assert prices("h100", only="vast") == [("vast", True, 1.9), ("vast", False, 1.9)]
    assert prices("rtx3090") == []


def test_a_region_costs_what_its_dearest_zone_does(home):
    assert prices("a10g", market="spot") == [("aws", True, 0.48)]


def test_gcp_costs_its_card_and_its_host(home):
    assert prices("t4", only="gcp") == [("gcp", True, 0.18), ("gcp", False, 0.73)]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"region": "de"}, [("vast", True, 0.25), ("vast", False, 0.25)]),
        ({"region": "EU-CZ-1"}, [("runpod", True, 0.5), ("runpod", False, 0.6)]),
        ({"market": "on_demand"}, [("runpod", False, 0.6), ("vast", False, 0.25)]),
        ({"only": "runpod", "max_usd_per_hour": 0.4}, [("runpod", True, 0.31)]),
        ({"count": 2}, [("runpod", True, 0.6), ("runpod", False, 1.2)]),
    ],
)
def test_filters(home, filters, expected):
    assert prices("rtx4090", **filters) == expected


def test_several_nodes_are_priced_together_and_only_where_skypilot_has_them(home):
    offers = find_offers(GpuSpec("cheapest", nodes=3), ProviderSpec(), "catalog").offers
    assert {offer.provider for offer in offers} == PROVIDERS.keys() - {"runpod", "vast"}
    assert [(o.nodes, o.usd_per_hour) for o in offers if o.provider == "lambda"] == [(3, 7.5)]
    cheap = ProviderSpec(allowed=("lambda",), max_usd_per_hour=7)
    assert not find_offers(GpuSpec("cheapest", nodes=3), cheap, "catalog").offers


def test_the_catalog_counts_once_a_cloud_is_set_up(home):
    assert find_offers(GpuSpec("rtx4090"), ProviderSpec(), "auto").source == "reference"
    give_key(home)
    assert find_offers(GpuSpec("rtx4090"), ProviderSpec(), "auto").source == "catalog"


@pytest.mark.parametrize(
    ("title", "gigabytes", "name"),
    [
        ("NVIDIA GeForce RTX 4090", 24, "rtx4090"),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", 16, None),
        ("NVIDIA RTX A4000", 16, "a4000"),
        ("NVIDIA A100-SXM4-40GB", 40, "a100"),
        ("NVIDIA A100 80GB PCIe", 80, "a100_80gb"),
        ("Tesla T4", 15, "t4"),
        ("NVIDIA T400 4GB", 4, None),
    ],
)
def test_a_drivers_name_for_a_card(title, gigabytes, name):
    assert getattr(card_called(title, gigabytes), "name", None) == name


def test_skypilots_settings_are_created_but_never_changed(home):
    assert controller_state() == "unset"
    create_settings()
    assert controller_state() == "on"

    config_file().write_text("allowed_clouds: [aws]  # mine\n")
    create_settings()
    assert (controller_state(), config_file().read_text()) == (
        "off",
        "allowed_clouds: [aws]  # mine\n",
    )
