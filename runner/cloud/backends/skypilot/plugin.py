"""The plugin that gives SkyPilot our drivers. Its server, executors and controller all load it.

The provisioner hook carries the drivers. It does not reach the check of a key, the upload of an ssh
key or the catalog, so those are replaced here by name.
"""

import os
from functools import cache, partial
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import Any

from sky import authentication, clouds, provision
from sky.catalog.common import LazyDataFrame
from sky.server import plugins
from sky.utils import registry

from runner.cloud.backends.skypilot import shadeform
from runner.cloud.backends.skypilot.driver import Driver
from runner.cloud.backends.skypilot.order import DRIVERS, VARIABLE, Order, instance_type
from runner.cloud.pricing.billing import PRICE_MARGIN
from runner.cloud.providers import PROVIDERS
from runner.cloud.providers.market import ANYWHERE, MarketApi
from runner.errors import SpotswarmError
from runner.ledger.records import HostFilter, Offer

_MOST_CARDS = 8
_TRAFFIC_USD = 0.25  # that a machine for a task without an order may cost to start
_PROVIDER_KEYS = "\nprovider:\n  order: {{ order | tojson }}\n  image: {{ own_image | tojson }}\n"


class Drivers(plugins.BasePlugin):  # type: ignore[misc]
    name, version = DRIVERS

    def install(self, extension_context: Any) -> None:
        install_drivers()


@cache
def install_drivers() -> None:
    provision.register_provisioner("shadeform", shadeform)
    clouds.Shadeform._REPR = "Shadeform"  # it lacks this, so a task that names a region would fail
    for name, provider in PROVIDERS.items():
        if provider.api is None:
            continue
        cloud, template = provider.cloud, partial(_template, name)
        provision.register_provisioner(
            cloud, Driver(cloud, provider.api), template_override=template
        )
        kind: Any = type(registry.CLOUD_REGISTRY.from_str(cloud))
        kind._check_compute_credentials = staticmethod(partial(_check_key, provider.api))
        # The start command lets our ssh key in, so the account need not keep it.
        setattr(authentication, f"setup_{cloud}_authentication", authentication.configure_ssh_info)
        catalog: Any = import_module(f"sky.catalog.{cloud}_catalog")
        catalog._df = _Catalog(catalog._df, provider.choose_zone)


def _check_key(api: MarketApi) -> tuple[bool, str | None]:
    try:
        api.machines()
    except SpotswarmError as error:
        return False, str(error)
    return True, None


def _template(name: str, task: Any, resources: Any, **_: Any) -> Any:
    """SkyPilot's own template for the cloud, with the order among the provider's settings."""
    if VARIABLE in task.envs:
        order = Order.from_json(task.envs[VARIABLE])
    elif resources.accelerators and resources.docker_login_config is None:
        order = Order(_offer_of(name, resources), "runner.cloud.machine" in str(task.setup))
    else:
        return None
    cloud = PROVIDERS[name].cloud
    text = (files("sky") / "templates" / f"{cloud}-ray.yml.j2").read_text()
    file = Path(f"~/.sky/generated/spotswarm-{cloud}.yml.j2").expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(f".{os.urandom(4).hex()}")
    draft.write_text(text.replace("\nprovider:\n", _PROVIDER_KEYS))
    draft.replace(file)
    image = resources.extract_docker_image() or next(
        iter((resources.image_id or {}).values()), None
    )
    variables: dict[str, Any] = {"order": order.to_json(), "own_image": image}
    return provision.TemplateSpec(
        str(file), variables | ({"credentials": {}} if order.watchdog else {})
    )


def _offer_of(name: str, resources: Any) -> Offer:
    """For a task that names a card of SkyPilot's catalog: that card, at about that price."""
    ((card, count),) = resources.accelerators.items()
    price = resources.get_cost(3600) or resources.copy(use_spot=False).get_cost(3600)
    return Offer(
        *(name, card.lower(), card, int(count), resources.use_spot, float(price) * PRICE_MARGIN, 1),
        tier="secure" if resources.instance_type.endswith("SECURE") else "community",
        traffic_usd=_TRAFFIC_USD,
        host=HostFilter(region=resources.zone or resources.region),
    )


class _Catalog(LazyDataFrame):  # type: ignore[misc]
    """SkyPilot's catalog, with a row for each number of cards that an order can ask for."""

    def __init__(self, theirs: Any, zoned: bool) -> None:
        self._theirs, self._zoned = theirs, zoned

    def _load_df(self) -> Any:
        import pandas

        rows = [
            {
                **{"InstanceType": instance_type(count), "Region": ANYWHERE, "GpuInfo": "{}"},
                **{"AcceleratorName": "ORDERED", "AcceleratorCount": float(count)},
                **{"vCPUs": 1.0, "MemoryGiB": 1.0, "Price": 0.0, "SpotPrice": 0.0},
                **({"AvailabilityZone": ANYWHERE} if self._zoned else {}),
            }
            for count in range(1, _MOST_CARDS + 1)
        ]
        try:
            return pandas.concat(
                [self._theirs._load_df(), pandas.DataFrame(rows)], ignore_index=True
            )
        except OSError:  # it could not be downloaded, and an order does not need it
            return pandas.DataFrame(rows)
