"""What a supervisor can see of a launch, and do about it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from runner.errors import InputError, SpotswarmError
from runner.ledger.records import Launch, Leg, Volume

# SkyPilot's word on a leg. "lost" is its own failure, and "failed" is the job's.
Phase = Literal["active", "succeeded", "failed", "refused", "cancelled", "lost"]


class OutageError(SpotswarmError):
    """SkyPilot, the provider or the store did not answer, or has no machine just now."""


class RejectedError(InputError):
    """A provider's key did not work. SkyPilot says the same when there is no network."""


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try at a machine, in SkyPilot's history."""

    machine: str
    leg: int
    start: float
    end: float | None  # when SkyPilot removed it, or noticed that it was gone
    up: bool = False


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """What a machine last wrote about itself."""

    leg: int
    began: float
    beat: float
    ended: float | None = None  # its work, that is
    outcome: str | None = None  # done, failed or stopped
    leaving: bool = False  # it is about to end itself
    log: str = ""  # the end of it
    log_length: int = 0
    gpu_percent: float | None = None  # since the beat before; None if NVML could not tell


@dataclass(frozen=True, slots=True)
class Sight:
    attempts: Sequence[Attempt]  # of all legs, oldest first
    heartbeats: Sequence[Heartbeat] | None  # of all legs; None if the store did not answer
    # The rest is about the open leg.
    phase: Phase = "active"
    alive: bool | None = None  # by the provider's own list, where we can read that
    left: bool = False  # there is a machine, or something that may yet rent one
    error: str | None = None


class Site(Protocol):
    """Every method may raise OutageError, and all but `submit` may safely be repeated."""

    def look(self, launch: Launch) -> Sight: ...

    def submit(self, launch: Launch, leg: Leg) -> None: ...

    def pull(self, launch: Launch, leg: Leg) -> bool:
        """Copy the machine's files home. False if it cannot be reached."""

    def end(self, launch: Launch, leg: Leg) -> None:
        """Take a step towards leaving nothing of the leg."""

    def remove(self, launch: Launch, volume: Volume) -> None: ...
