"""The plugin that gives SkyPilot our drivers. Its server, executors and controller all load it.

The provisioner hook carries the drivers, and each cluster's template, which decides what keys a
machine gets. It does not reach the check of a key, the upload of an ssh key, ssh's options or the
catalog, so those are replaced here by name.
"""

import os
import shlex
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import Any

from sky import authentication, clouds, provision
from sky.catalog.common import LazyDataFrame
from sky.server import plugins
from sky.skylet.constants import SKY_PYTHON_CMD
from sky.utils import command_runner, registry

from runner.cloud.backends.skypilot.driver import SHADEFORM, Driver
from runner.cloud.backends.skypilot.order import DRIVERS, VARIABLE, Order, instance_type
from runner.cloud.pricing.billing import PRICE_MARGIN
from runner.cloud.provider_keys import key_files
from runner.cloud.providers import SKY_PROVIDERS
from runner.cloud.providers.market import ANYWHERE
from runner.errors import SpotswarmError
from runner.ledger.records import HostFilter, Offer

_MOST_CARDS = 8
_TRAFFIC_USD = 0.25  # that a machine for a task without an order may cost to start
_PROVIDER_KEYS = (
    "\nprovider:\n{%- if order %}\n  order: {{ order | tojson }}\n"
    "  image: {{ own_image | tojson }}\n{%- endif %}\n"
)
# SkyPilot's private key, which opens every machine that it has launched for this user.
_CLUSTER_KEY = '  "~/.ssh/sky-cluster-key": "{{ssh_private_key}}",\n'
# Each template ends with its list of set-up commands. They run before SkyPilot starts its Ray.
_LAST_COMMANDS = "\n{% for command in last_commands %}\n  - {{ command | tojson }}\n{% endfor %}\n"
# SkyPilot reaches Azure through its CLI, which does not use the machine's identity unasked.
_SIGN_IN = {"azure": "-m azure.cli login --identity --allow-no-subscriptions --output none"}
# Ray goes by the address of the default route. Connecting a UDP socket finds it and sends nothing.
_REQUIRE_PRIVATE = (
    "import ipaddress, socket, sys; probe = socket.socket(type=socket.SOCK_DGRAM); "
    "probe.connect(('192.0.2.1', 9)); ip = ipaddress.ip_address(probe.getsockname()[0]); "
    "ip.is_global and sys.exit(f'The nodes would talk unencrypted over the public address {ip}. "
    "Use gpu.nodes=1 with a higher gpu.count, or another provider.')"
)


class Drivers(plugins.BasePlugin):  # type: ignore[misc]
    name, version = DRIVERS

    def install(self, extension_context: Any) -> None:
        install_drivers()


@cache
def install_drivers() -> None:
    command_runner.ssh_options_list = partial(_without_agent, command_runner.ssh_options_list)
    clouds.Shadeform._REPR = "Shadeform"  # it lacks this, so a task that names a region would fail
    # SkyPilot's own check only sees that the key's file exists.
    clouds.Shadeform.check_credentials = staticmethod(partial(_check_key, SHADEFORM.listed))
    for name, provider in SKY_PROVIDERS.items():
        cloud = provider.cloud
        # Without a driver of ours, SkyPilot uses its own.
        driver = Driver(cloud, provider.api) if provider.api else {"shadeform": SHADEFORM}.get(name)
        provision.register_provisioner(cloud, driver, template_override=partial(_template, name))
        if provider.api is None:
            continue
        kind: Any = type(registry.CLOUD_REGISTRY.from_str(cloud))
        kind._check_compute_credentials = staticmethod(partial(_check_key, provider.api.machines))
        # The start command lets our ssh key in, so the account need not keep it.
        setattr(authentication, f"setup_{cloud}_authentication", authentication.configure_ssh_info)
        catalog: Any = import_module(f"sky.catalog.{cloud}_catalog")
        catalog._df = _Catalog(catalog._df, provider.zoned_catalog)


def _check_key(listed: Callable[[], object], *_: Any) -> tuple[bool, str | None]:
    """Try a key, by listing the account's machines."""
    try:
        listed()
    except (SpotswarmError, OSError, ValueError) as error:
        return False, str(error)
    return True, None


def _without_agent(options: Callable[..., list[str]], *args: Any, **kwargs: Any) -> list[str]:
    """Turn agent forwarding off, since the user's agent would open their other machines."""
    return ["-o", "ForwardAgent=no", *options(*args, **kwargs)]


def _template(name: str, task: Any, resources: Any, **_: Any) -> Any:
    """SkyPilot's own template for the cloud, with our order, and without the user's keys."""
    is_ours = "runner.cloud.machine" in str(task.setup)
    order = None  # without one, SkyPilot's own driver rents
    if SKY_PROVIDERS[name].api and VARIABLE in task.envs:
        order = Order.from_json(task.envs[VARIABLE])
    elif SKY_PROVIDERS[name].api and resources.accelerators and not resources.docker_login_config:
        order = Order(_offer_of(name, resources), is_ours)
    elif not is_ours:
        return None
    variables: dict[str, Any] = {"last_commands": []}
    if order:
        image = next(iter((resources.image_id or {}).values()), None)
        own_image = resources.extract_docker_image() or image
        variables |= {"order": order.to_json(), "own_image": own_image}
    if order and order.watchdog:
        variables["credentials"] = {}
    elif is_ours:
        steps = [_SIGN_IN.get(name), task.num_nodes > 1 and f"-c {shlex.quote(_REQUIRE_PRIVATE)}"]
        commands = [f"{SKY_PYTHON_CMD} {step}" for step in steps if step]
        variables |= {"credentials": key_files(name), "last_commands": commands}
    return provision.TemplateSpec(str(_template_file(SKY_PROVIDERS[name].cloud)), variables)


def _template_file(cloud: str) -> Path:
    text = (files("sky") / "templates" / f"{cloud}-ray.yml.j2").read_text()
    text = text.replace("\nprovider:\n", _PROVIDER_KEYS).replace(_CLUSTER_KEY, "") + _LAST_COMMANDS
    file = Path(f"~/.sky/generated/spotswarm-{cloud}.yml.j2").expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(f".{os.urandom(4).hex()}")
    draft.write_text(text)
    return draft.replace(file)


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

        counts = range(1, _MOST_CARDS + 1)
        columns = {"InstanceType": [instance_type(n) for n in counts], "AcceleratorCount": counts}
        ours = pandas.DataFrame(columns).astype({"AcceleratorCount": float})
        ours = ours.assign(AcceleratorName="ORDERED", GpuInfo="{}", Region=ANYWHERE)
        ours = ours.assign(vCPUs=1.0, MemoryGiB=1.0, Price=0.0, SpotPrice=0.0)
        if self._zoned:
            ours["AvailabilityZone"] = ANYWHERE
        try:
            return pandas.concat([self._theirs._load_df(), ours], ignore_index=True)
        except OSError:  # it could not be downloaded, and an order does not need it
            return ours
