"""One Ray of our own over machines that were rented together: the head starts it, the rest join.

Each machine also runs SkyPilot's Ray, with which ours shares no port, folder or process.
"""

import ipaddress
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from runner import hardware
from runner.errors import SpotswarmError, Stopped
from runner.search.on_ray import cluster

PORT = 6390  # the head's; all others are left to the system
_JOIN_SECONDS = 300
_MISSES = 5  # of the head's port in a row, after which it has gone


@dataclass(frozen=True)
class Nodes:
    ips: tuple[str, ...]  # the head's first
    rank: int  # this machine's place among them
    token: str = field(repr=False)  # Ray refuses whoever lacks it

    def __post_init__(self) -> None:
        if public := [ip for ip in self.ips if ipaddress.ip_address(ip).is_global]:
            raise SpotswarmError(
                f"The nodes would talk unencrypted over the public address {public[0]}. Use "
                "gpu.nodes=1 with a higher gpu.count, or another provider."
            )

    @property
    def address(self) -> str:
        return f"{self.ips[0]}:{PORT}"


@contextmanager
def leading(nodes: Nodes, should_stop: Callable[[], bool]) -> Iterator[None]:
    """Start the head node and wait for all others, since a search is laid out only once."""
    with _node(nodes):
        import ray

        give_up = time.monotonic() + _JOIN_SECONDS
        with cluster.joined_ray(nodes.address):
            while (joined := sum(node["Alive"] for node in ray.nodes())) < len(nodes.ips):
                if should_stop():
                    raise Stopped
                if time.monotonic() > give_up:
                    raise SpotswarmError(
                        f"Only {joined} of {len(nodes.ips)} nodes joined the search. Repeat the "
                        "command for other machines, or use gpu.nodes=1 with a higher gpu.count."
                    )
                time.sleep(0.5)
        yield


def join_head(nodes: Nodes) -> None:
    """Run a worker node for as long as the head answers, and restart the node if it breaks."""
    patience = _JOIN_SECONDS
    while _head_answers(nodes, patience):
        patience = _MISSES
        with _node(nodes) as node:
            while _head_answers(nodes, _MISSES) and node.remaining_processes_alive():
                time.sleep(1)


def _head_answers(nodes: Nodes, tries: int) -> bool:
    for _ in range(tries):
        with suppress(OSError), socket.create_connection((nodes.ips[0], PORT), timeout=5):
            return True
        time.sleep(1)
    return False


@contextmanager
def _node(nodes: Nodes) -> Iterator[Any]:
    """What `ray start` does, less its fixed ports and its Ray Client server."""
    os.environ.update(cluster.QUIET | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": nodes.token})
    if ipaddress.ip_address(nodes.ips[0]).is_loopback:
        os.environ.update(cluster.LOOPBACK)
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    is_head = nodes.rank == 0
    with cluster.enclosure() as (scratch, private):
        params = RayParams(
            gcs_address=None if is_head else nodes.address,
            gcs_server_port=PORT if is_head else None,
            node_ip_address=nodes.ips[nodes.rank],
            num_cpus=hardware.cores(),
            num_gpus=hardware.cards(),
            temp_dir=scratch,
            include_dashboard=False,
            no_monitor=True,
            dashboard_agent_listen_port=0,
            min_worker_port=0,
            max_worker_port=0,
        )
        try:
            with cluster.environment(private):
                node = Node(params, head=is_head, shutdown_at_exit=False, spawn_reaper=False)
        except Exception as error:  # Ray raises the bare class
            raise SpotswarmError(f"Ray did not start on node {nodes.rank}: {error}") from error
        yield node
