"""Our provisioners for SkyPilot. They run in its server.

SkyPilot calls these methods by name, as it does those of its own drivers in `sky.provision`.
"""

from collections.abc import Callable
from typing import Any

from sky import provision
from sky.provision import common
from sky.provision.shadeform import shadeform_utils
from sky.utils.status_lib import ClusterStatus

from runner.cloud.backends.skypilot.order import Order
from runner.cloud.backends.skypilot.rent import Renting
from runner.cloud.providers.market import Machine, MarketApi, Request

_STATUSES = {
    "starting": ClusterStatus.INIT,
    "running": ClusterStatus.UP,
    "stopped": ClusterStatus.STOPPED,
}


class ListingDriver:
    """Tells a cluster's status and ends it, by the provider's list. SkyPilot does the rest."""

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
SHADEFORM = ListingDriver(_at_shadeform, lambda key: shadeform_utils.delete_instance(key))


def _request(name: str, order: Order, config: Any) -> Request:
    node, mounts = config.node_config, config.node_config.get("VolumeMounts")
    volume = (mounts[0]["VolumeIdOnCloud"], mounts[0]["MountPath"]) if mounts else order.volume
    image, ports = config.provider_config["image"], config.ports_to_open_on_launch or ()
    return Request(name, order.offer, node["PublicKey"], "", node["DiskSize"], image, volume, ports)
