"""What we ask of a provider whose own API we use, and what it answers with."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from runner.errors import OutageError, RejectedError
from runner.ledger.records import HostFilter, Offer, Place, Tier

ANYWHERE = "ANY"  # the region of an offer that leaves the place to the provider
DISK_GB = 64  # of each node
KEPT_STORE = "/spotswarm-store"  # on a machine: the folder that outlives its container
MOST_BAD_HOSTS = 6  # for one command, after which the fault is more likely ours
DOUBTFUL_DAYS = 1  # for which a host is avoided, where the fault may also be ours or a bidder's
HttpRequest = tuple[str, str, dict[str, str] | None]  # method, URL, body


class AccountError(OutageError):
    """The account cannot rent just now, so no other offer of this provider will do either."""


class SessionError(RejectedError):
    """The key is right, but the account wants a login with a second factor."""


class BadHostError(OutageError):
    """This host's machine is unusable, but one from another host may work."""

    def __init__(self, text: str, days: int = 30) -> None:
        super().__init__(text)
        self.days = days  # for which later launches avoid it


class UnconfirmedError(OutageError):
    """The provider neither confirmed nor refused a request, so it may have been carried out."""

    host: str | None = None  # the one that was asked for a machine


@dataclass(frozen=True)
class Listing:
    """Some cards that can be rented now."""

    accelerator: str
    spot: bool
    usd_per_hour: float
    tier: Tier
    places: tuple[Place, ...]
    cores: int | None = None
    ram_gb: float | None = None
    disk_usd_per_hour: float | None = None
    traffic_usd: float = 0.0


@dataclass(frozen=True)
class Machine:
    """A rented machine, as its provider describes it."""

    id: str
    name: str
    state: Literal["starting", "running", "stopped"]
    card: str  # by the provider's name for it
    count: int
    usd_per_hour: float
    address: tuple[str, int] | None = None  # of its sshd
    vram_gb: float | None = None
    host: str | None = None  # the computer that it runs on, where the provider tells
    bid: bool = False  # it is interruptible, at a price that we named


@dataclass(frozen=True)
class Request:
    """One machine to rent, at no more than the offer's prices."""

    name: str
    offer: Offer
    public_key: str
    script: str = ""  # for sh, each time that the container starts
    disk_gb: int = DISK_GB
    image: str | None = None
    volume: tuple[str, str] | None = None  # its id, and where to mount it
    ports: Sequence[int] = ()
    avoid: Sequence[str] = ()  # hosts that have failed


@dataclass(frozen=True)
class SelfService:
    """The requests by which a machine ends or stops itself. `{id}` stands for its own id."""

    id_variable: str
    key_variable: str  # holds a key that is good for that machine alone
    end: tuple[HttpRequest, ...]  # tried in turn
    stop: HttpRequest


class MarketApi(Protocol):
    """A provider's own API. Each method raises OutageError, or RejectedError for a bad key."""

    noun: str  # its word for a machine

    def stock(
        self, cards: Mapping[str, float], count: int, host: HostFilter, avoid: Collection[str] = ()
    ) -> list[Listing]:
        """Called for each plan, with the gigabytes of each wanted card by SkyPilot's name."""

    def create(self, request: Request) -> str:
        """Called by SkyPilot, also after a preemption. Returns the new machine's id."""

    def machines(self) -> list[Machine]:
        """Called at each poll: all that the account still pays for."""

    def is_card(self, accelerator: str, title: str) -> bool:
        """Whether a machine's `card` is the one that SkyPilot calls `accelerator`."""

    def remove(self, machine: str) -> None:
        """End a machine. One that is already gone is no error."""

    def stop(self, machine: str) -> None:
        """Stop a machine and keep its disk. One that is already stopped is no error."""

    def start(self, machine: str) -> None:
        """Called to read a stopped machine's disk. It fails or waits if its card is in use."""

    def self_service(self) -> SelfService:
        """Called as a machine is created, for its watchdog."""

    def bills(self, since: float) -> dict[str, float]:
        """Called some hours after a launch: what each machine has cost in all, by its id."""


@runtime_checkable
class VolumeApi(Protocol):
    """Network volumes, which outlive machines."""

    def volume(self, name: str, zone: str, gigabytes: int) -> str:
        """The id of the volume of this name, which is created if there is none."""

    def remove_volume(self, name: str) -> None:
        """Delete a volume. One that is already gone is no error."""


def same_name(one: str, other: str) -> bool:
    """Whether two names are of one card. Providers write RTX4090, RTX 4090 and RTX_4090."""
    return re.sub(r"[\W_]", "", one).upper() == re.sub(r"[\W_]", "", other).upper()


def least_vram_gb(nominal: float) -> float:
    """The least memory that counts as `nominal`: a driver reports less than the data sheet."""
    return 0.85 * nominal
