"""The stand-in's one customer account: its pods, the log of rentals, and what can go wrong."""

import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from tests.rehearsal import network
from tests.rehearsal.catalog import Card

Ending = Literal["terminated", "terminated itself", "preempted", "exited"]


class RefusedError(Exception):
    """A request to which RunPod would answer with an error."""


class Machine(Protocol):
    def kill(self) -> None: ...


@dataclass(frozen=True)
class Rental:
    pod_id: str
    name: str
    address: str
    gpu: str
    gpu_count: int
    spot: bool
    usd_per_hour: float
    start: float  # Unix time
    volume: str | None = None
    mount: str | None = None
    end: float | None = None
    ending: Ending | None = None

    @property
    def seconds(self) -> float:
        return (time.time() if self.end is None else self.end) - self.start

    @property
    def cost_usd(self) -> float:
        return self.usd_per_hour * self.seconds / 3600


@dataclass(frozen=True)
class Volume:
    id: str
    name: str
    zone: str
    size: int


class Account:
    def __init__(self, boot: Callable[[Rental, str], Machine]) -> None:
        self.public_keys = ""
        self._boot = boot
        self._rentals: dict[str, Rental] = {}
        self._machines: dict[str, Machine] = {}  # until removed, so exited ones too
        self._no_spot_for: list[str] = []
        self._volumes: dict[str, Volume] = {}
        self._lock = threading.RLock()

    def rentals(self) -> list[Rental]:
        with self._lock:
            return list(self._rentals.values())

    def pods(self) -> list[Rental]:
        with self._lock:
            return [self._rentals[pod_id] for pod_id in self._machines]

    def volumes(self) -> list[Volume]:
        with self._lock:
            return list(self._volumes.values())

    def create_volume(self, name: str, zone: str, size: int) -> Volume:
        volume = Volume(uuid.uuid4().hex[:10], name, zone, size)
        with self._lock:
            self._volumes[volume.id] = volume
        return volume

    def delete_volume(self, volume_id: str) -> None:
        with self._lock:
            if volume_id not in self._volumes or volume_id in (pod.volume for pod in self.pods()):
                raise RefusedError(f"The volume {volume_id} is in use, or does not exist.")
            del self._volumes[volume_id]

    def rent(
        self,
        name: str,
        card: Card,
        count: int,
        spot: bool,
        start_command: str,
        volume: str | None = None,
        mount: str | None = None,
    ) -> Rental:
        with self._lock:
            if volume is not None and volume not in self._volumes:
                raise RefusedError(f"There is no volume {volume}.")
            if spot and card.name in self._no_spot_for:
                raise RefusedError("No spot instances are available with these specifications.")
            number = len(self._rentals) + 1
            price = card.spot_usd_per_hour if spot else card.on_demand_usd_per_hour
            rental = Rental(
                pod_id=f"pod{number}",
                name=name,
                address=f"{network.SUBNET}.{number + 1}",
                gpu=card.name,
                gpu_count=count,
                spot=spot,
                usd_per_hour=price * count,
                start=time.time(),
                volume=volume,
                mount=mount,
            )
            self._machines[rental.pod_id] = self._boot(rental, start_command)
            self._rentals[rental.pod_id] = rental
            return rental

    def terminate(self, pod_id: str, caller: str) -> None:
        with self._lock:
            by_itself = pod_id in self._rentals and self._rentals[pod_id].address == caller
            self._end(pod_id, "terminated itself" if by_itself else "terminated")
            del self._machines[pod_id]

    def preempt(self, pod_id: str) -> None:
        with self._lock:
            self._end(pod_id, "preempted")
            del self._machines[pod_id]

    def leave_exited(self, pod_id: str) -> None:
        with self._lock:
            self._end(pod_id, "exited")

    def refuse_spot(self, card: str) -> None:
        with self._lock:
            self._no_spot_for.append(card)

    def allow_spot(self, card: str) -> None:
        with self._lock:
            self._no_spot_for.remove(card)

    def _end(self, pod_id: str, ending: Ending) -> None:
        if pod_id not in self._machines:
            raise RefusedError(f"There is no pod {pod_id}.")
        rental = self._rentals[pod_id]
        if rental.end is None:
            self._rentals[pod_id] = replace(rental, end=time.time(), ending=ending)
            self._machines[pod_id].kill()
