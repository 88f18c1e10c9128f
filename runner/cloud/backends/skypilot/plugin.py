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
from sky.provision import common
from sky.provision.shadeform import shadeform_utils
from sky.server import plugins
from sky.skylet.constants import SKY_PYTHON_CMD
from sky.utils import command_runner, registry
from sky.utils.status_lib import ClusterStatus

from runner.cloud.backends.skypilot.order import DRIVERS, VARIABLE, Order, instance_type
from runner.cloud.backends.skypilot.rent import Renting
from runner.cloud.pricing.billing import PRICE_MARGIN
from runner.cloud.provider_keys import key_files
from runner.cloud.providers import SKY_PROVIDERS
from runner.cloud.providers.market import ANYWHERE, Machine, MarketApi, Request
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
_STATUSES = {
    "starting": ClusterStatus.INIT,
    "running": ClusterStatus.UP,
    "stopped": ClusterStatus.STOPPED,
}


class Drivers(plugins.BasePlugin):  # type: ignore[misc]
    name, version = DRIVERS

    def install(self, extension_context: Any) -> None:
        install_drivers()


@cache
def install_drivers() -> None:
    command_runner.ssh_options_list = partial(_without_agent, command_runner.ssh_options_list)
    clouds.Shadeform._REPR = "Shadeform"  # it lacks this, so a task that names a region would fail
    # SkyPilot's own check only sees that the key's file exists.
    clouds.Shadeform.check_credentials = staticmethod(partial(_check_key, _SHADEFORM.listed))
    for name, provider in SKY_PROVIDERS.items():
        cloud = provider.cloud
        # Without a driver of ours, SkyPilot uses its own.
        driver = (
            Driver(cloud, provider.api) if provider.api else {"shadeform": _SHADEFORM}.get(name)
        )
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


class ListingDriver:
    """Tells a cluster's status and ends it, by the provider's list. SkyPilot does the rest.

    It calls these methods by name, as it does those of its own drivers in `sky.provision`.
    """

    def __init__(self, listed: Callable[[], list[Machine]], remove: Callable[[str], None]) -> None:
        self.listed, self._remove = listed, remove

    def terminate_instances(
        self, cluster_name_on_cloud: str, provider_config: Any = None, worker_only: bool = False
    ) -> None:
        for machine in [] if worker_only else self._machines(cluster_name_on_cloud):
            self._remove(machine.id)

    def query_instances(
        self,
        cluster_name: str,
        cluster_name_on_cloud: str,
        provider_config: Any = None,
        non_terminated_only: bool = True,
        retry_if_missing: bool = False,
    ) -> dict[str, tuple[Any, None]]:
        return {m.id: (_STATUSES[m.state], None) for m in self._machines(cluster_name_on_cloud)}

    def _machines(self, cluster: str) -> list[Machine]:
        return [machine for machine in self.listed() if machine.name == f"{cluster}-head"]


class Driver(ListingDriver):
    """Also rents, at any provider that has a `MarketApi`."""

    def __init__(self, cloud: str, api: MarketApi) -> None:
        super().__init__(api.machines, api.remove)
        self._cloud, self._api = cloud, api

    def run_instances(
        self, region: str, cluster_name: str, cluster_name_on_cloud: str, config: Any
    ) -> Any:
        if "order" not in config.provider_config:  # something that only SkyPilot's driver can rent
            theirs = getattr(provision, self._cloud).run_instances
            return theirs(region, cluster_name, cluster_name_on_cloud, config)
        created = []
        for machine in self._machines(cluster_name_on_cloud):
            if machine.state == "stopped":  # outbid, and still paying for its disk
                self._api.remove(machine.id)
        left = self._machines(cluster_name_on_cloud)
        head = next((machine.id for machine in left if machine.state != "stopped"), None)
        if head is None:
            order = Order.from_json(config.provider_config["order"])
            renting = Renting(self._api, order, config.authentication_config["ssh_private_key"])
            head = renting.rent(_request(f"{cluster_name_on_cloud}-head", order, config))
            created.append(head)
        allowed = config.provider_config.get("availability_zone")
        zone = None if "," in (allowed or "") else allowed
        return common.ProvisionRecord(
            self._cloud, region, zone, cluster_name_on_cloud, head, [], created
        )

    def get_cluster_info(
        self, region: str, cluster_name_on_cloud: str, provider_config: Any = None
    ) -> Any:
        instances, cards = {}, 1
        for machine in self._machines(cluster_name_on_cloud):
            if machine.state == "running" and machine.address:
                (host, port), cards = machine.address, machine.count
                instances[machine.id] = [common.InstanceInfo(machine.id, host, host, {}, port)]
        return common.ClusterInfo(
            instances,
            next(iter(instances), None),
            provider_name=self._cloud,
            provider_config=provider_config,
            # SkyPilot's Ray would start a worker for each core of the whole host.
            custom_ray_options={"num-cpus": str(2 * cards)},
        )


def _at_shadeform() -> list[Machine]:
    instances = shadeform_utils.get_instances()["instances"]
    return [
        Machine(i["id"], i["name"], "running" if i["status"] == "active" else "starting", "", 1, 0)
        for i in instances
        if i["status"] not in ("deleting", "deleted")
    ]


# SkyPilot's own `query_instances` lacks an argument that SkyPilot always passes. That and its
# `terminate_instances` also take a failed request for an empty account, and so forget a machine.
_SHADEFORM = ListingDriver(_at_shadeform, lambda key: shadeform_utils.delete_instance(key))


def _request(name: str, order: Order, config: Any) -> Request:
    node, mounts = config.node_config, config.node_config.get("VolumeMounts")
    volume = (mounts[0]["VolumeIdOnCloud"], mounts[0]["MountPath"]) if mounts else order.volume
    image, ports = config.provider_config["image"], config.ports_to_open_on_launch or ()
    return Request(name, order.offer, node["PublicKey"], "", node["DiskSize"], image, volume, ports)
