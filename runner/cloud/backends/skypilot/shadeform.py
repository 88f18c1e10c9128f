"""Two methods in place of those of SkyPilot's driver for Shadeform.

Its `query_instances` lacks an argument that SkyPilot always passes. That and `terminate_instances`
also take a failed request for an account with no machine, so SkyPilot would forget one that runs.
"""

from typing import Any

from sky.provision.shadeform import shadeform_utils
from sky.utils.status_lib import ClusterStatus


def query_instances(
    cluster_name: str,
    cluster_name_on_cloud: str,
    provider_config: Any = None,
    non_terminated_only: bool = True,
    retry_if_missing: bool = False,
) -> dict[str, tuple[Any, None]]:
    statuses = _statuses(cluster_name_on_cloud).items()
    return {
        key: (ClusterStatus.UP if s == "active" else ClusterStatus.INIT, None)
        for key, s in statuses
    }


def terminate_instances(
    cluster_name_on_cloud: str, provider_config: Any = None, worker_only: bool = False
) -> None:
    for key in () if worker_only else _statuses(cluster_name_on_cloud):
        shadeform_utils.delete_instance(key)


def _statuses(cluster: str) -> dict[str, str]:
    own = (
        i for i in shadeform_utils.get_instances()["instances"] if i["name"] == f"{cluster}-head"
    )
    return {
        each["id"]: each["status"] for each in own if each["status"] not in ("deleting", "deleted")
    }
