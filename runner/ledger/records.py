"""What the ledger knows, as plain data. Times are Unix seconds.

A launch is one command's reservation. It makes submissions, one after the other, each for one
offer. A rental is one machine of a submission, which has several if SkyPilot recovers it.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

# Where results are safe when a machine's work ends. "disk" is the machine's own: it stops, and is
# started again to be read. With "laptop", only what has been copied home is safe.
Keeping = Literal["bucket", "volume", "disk", "laptop"]
Tier = Literal["secure", "community"]  # a vetted data centre, or a third party's machine
# "outside" is a launch of one of our task files with plain SkyPilot.
Outcome = Literal["done", "failed", "stopped", "cancelled", "unavailable", "interrupted", "outside"]
Ending = Literal[
    "done", "failed", "stopped", "cancelled", "refused", "bad host", "interrupted", "fetched"
]
EventKind = Literal[
    "launch",
    "recovery",
    "fallback",
    "shutdown",
    "refusal",
    "correction",
    "promotion",
    "rollback",
    "call",
]


@dataclass(frozen=True)
class Place:
    instance: str
    region: str
    zone: str | None = None


@dataclass(frozen=True)
class HostFilter:
    """What a machine on a marketplace must have, whenever one is rented for an offer."""

    vram_gb: float = 0.0
    cuda: float = 12.6  # the newest version that its driver runs
    cores: int = 0
    reliability: float = 0.0
    download: float = 0.0  # in the provider's own unit of speed
    region: str | None = None
    secure: bool = False  # it must be in a vetted data centre


@dataclass(frozen=True)
class Offer:
    """Some cards at one provider, at one price."""

    provider: str
    gpu: str
    accelerator: str  # SkyPilot's name for the card
    count: int
    spot: bool
    usd_per_hour: float  # of all its machines together, at the dearest of its places
    billing_seconds: int
    places: tuple[Place, ...] = ()  # empty for a reference price, which cannot be launched
    cores: int | None = None
    ram_gb: float | None = None
    nodes: int = 1  # machines rented together; `count`, `cores` and `ram_gb` are of each
    tier: Tier = "secure"
    disk_usd_per_hour: float | None = None  # of each node; None for the usual rate
    traffic_usd: float = 0.0  # of each machine, for what it downloads and sends back
    host: HostFilter = HostFilter()
    role: str | None = None  # the identity that the provider gives the machine
    # A plan fills in the rest.
    hours: float = 0.0  # of training, for all that the command has to do
    keeping: Keeping = "laptop"
    hold_days: int = 7  # for which the rent of a volume or a stopped machine is reserved
    kept_gb: int = 0  # of a second disk for the results, where a stop wipes the machine's first
    managed: bool = False  # SkyPilot's controller or the provider replaces a lost machine

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Offer":
        """The inverse of `asdict`. A field that an older ledger lacks gets its default."""
        places = tuple(Place(**place) for place in values["places"])
        return cls(**{**values, "places": places, "host": HostFilter(**values.get("host", {}))})

    @property
    def label(self) -> str:
        cards = f"{self.count} × {self.gpu}" if self.count > 1 else self.gpu
        nodes = f"{self.nodes} nodes of " if self.nodes > 1 else ""
        market = "spot" if self.spot else "on demand"
        return f"{nodes}{cards} {market} at {self.provider}" + " (community)" * self.is_community

    @property
    def is_community(self) -> bool:
        return self.tier == "community"

    @property
    def zone(self) -> str | None:
        """Where its volume must be."""
        return self.places[0].zone if self.keeping == "volume" and self.places else None


@dataclass(frozen=True)
class RunShare:
    """One run of a launch."""

    run_id: str
    model: str
    trials: int
    part: float  # of the launch's cost


@dataclass(slots=True)
class Submission:
    """One request to a backend, with the deadline that its money buys."""

    number: int
    offer: int  # an index into the launch's offers
    started: float
    deadline: float  # when the machine stops work by itself
    fetching: bool = False  # only to read a volume, or the disk of a stopped machine
    ending: Ending | None = None  # why it is to end, once that is decided
    ended: float | None = None  # when it was confirmed gone
    pulled: float | None = None  # when its files last came home
    error: str | None = None


@dataclass(slots=True)
class Rental:
    """One machine, and what it has cost."""

    machine: str
    submission: int
    start: float
    end: float  # or, while it runs, when we last looked
    running: bool
    seen: float | None  # when the provider last listed it as running
    confirmed: bool  # false for a request that may never have got a machine
    outcome: str | None  # as the machine reported it, or "rejected" if we ended it unused
    cost_usd: float


@dataclass(slots=True)
class Volume:
    """A disk that holds results where there is no bucket: a network volume, or the disk of a
    stopped machine."""

    zone: str  # empty for a stopped machine
    submission: int  # the first that used it
    created: float
    removed: float | None = None
    cost_usd: float = 0.0


@dataclass(slots=True)
class Launch:
    """One command's reserved money, and all that was rented with it."""

    name: str
    created: float
    store: str
    runs: tuple[RunShare, ...]
    offers: tuple[Offer, ...]  # best first
    reserved_usd: float
    hours: float  # of rented time, at most
    volume_gb: int = 0
    keep_alive: bool = False
    image: str | None = None
    submissions: list[Submission] = field(default_factory=list)
    rentals: list[Rental] = field(default_factory=list)
    volumes: list[Volume] = field(default_factory=list)
    outcome: Outcome | None = None  # set once nothing of it is left, which frees the reservation
    billed_usd: float | None = None  # from the real bill

    @property
    def cost_usd(self) -> float:
        if self.billed_usd is not None:
            return self.billed_usd
        return sum(r.cost_usd for r in self.rentals) + sum(v.cost_usd for v in self.volumes)

    @property
    def held_usd(self) -> float:
        """What the launch counts against its month's cap."""
        return self.cost_usd if self.outcome else max(self.cost_usd, self.reserved_usd)

    @property
    def rented_hours(self) -> float:
        return sum(rental.end - rental.start for rental in self.rentals) / 3600

    @property
    def active(self) -> Submission | None:
        """The submission that may still have a machine."""
        return next((last for last in self.submissions[-1:] if last.ended is None), None)

    @property
    def volume(self) -> Volume | None:
        return self.volumes[-1] if self.volumes and self.volumes[-1].removed is None else None

    @property
    def stopped(self) -> Submission | None:
        """The submission whose stopped machine is kept for its disk."""
        volume = self.volume
        return self.submissions[volume.submission - 1] if volume and not volume.zone else None

    @property
    def kept_on(self) -> str:
        """What holds the results that have yet to be fetched, for a message."""
        return "a stopped machine" if self.stopped else "a network volume"

    def restarts(self, submission: Submission) -> bool:
        """Whether the submission starts a stopped machine, in place of renting a new one."""
        return submission.fetching and self.offer_of(submission).keeping == "disk"

    def offer_of(self, part: Submission | Rental) -> Offer:
        submission = self.submissions[part.submission - 1] if isinstance(part, Rental) else part
        return self.offers[submission.offer]

    def rentals_of(self, submission: Submission) -> list[Rental]:
        return [rental for rental in self.rentals if rental.submission == submission.number]

    def name_of(self, submission: Submission) -> str:
        """The name that a submission's machines go by."""
        return f"{self.name}-{submission.number}"


@dataclass(frozen=True)
class CostRow:
    """A row of the view ml_training_costs: one run's part of one provider and card."""

    launch: str
    month: str
    model: str
    gpu: str
    provider: str
    seconds: float
    usd: float


@dataclass(frozen=True)
class Event:
    at: float
    kind: EventKind
    text: str


@dataclass(frozen=True)
class Entry:
    """An event, as the audit trail keeps it."""

    at: float
    who: str  # user@computer
    launch: str | None
    kind: EventKind
    text: str


def month_of(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m}"


@dataclass(frozen=True)
class MonthBudget:
    """Where a month stands against its cap."""

    spent_usd: float
    reserved_usd: float  # what open launches hold beyond that

    @classmethod
    def of(cls, launches: Iterable[Launch], month: str) -> "MonthBudget":
        own = [launch for launch in launches if month_of(launch.created) == month]
        return cls(sum(e.cost_usd for e in own), sum(e.held_usd - e.cost_usd for e in own))

    def left_usd(self, cap_usd: float) -> float:
        return max(0.0, cap_usd - self.spent_usd - self.reserved_usd)
