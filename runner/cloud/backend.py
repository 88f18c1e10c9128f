"""The interface between the supervisor and the world: what it can see of a launch, and do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

from runner.ledger.records import Launch, Offer, Submission, Volume

if TYPE_CHECKING:
    from runner.ledger.ledger import Ledger

LOG_LINES = 12  # of a failed job, in its error
# How a submission stands. "lost" is the backend's own failure, and "failed" is the job's.
Phase = Literal["active", "succeeded", "failed", "refused", "bad host", "cancelled", "lost"]


@dataclass(frozen=True, slots=True)
class MachineStatus:
    """One machine, or one request for a machine, as the backend reports it."""

    machine: str
    submission: int
    start: float
    end: float | None  # when the backend removed it, or noticed that it was gone
    up: bool = False
    usd_per_hour: float | None = None  # the provider's own figure, where we have that
    billed_usd: float | None = None
    rejected: bool = False  # it was worse than its offer, so it was ended unused


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """What a machine last wrote about itself."""

    submission: int
    began: float
    beat: float
    ended: float | None = None  # when its work ended
    outcome: str | None = None  # done, failed or stopped
    leaving: bool = False  # it is about to end itself
    log: str = ""  # the last part of its log
    log_length: int = 0
    gpu_percent: float | None = None  # since the beat before; None if NVML could not tell


@dataclass(frozen=True, slots=True)
class Snapshot:
    """All that one poll saw of a launch."""

    machines: Sequence[MachineStatus]  # of all submissions, oldest first
    heartbeats: Sequence[Heartbeat] | None  # of all submissions; None if the store did not answer
    # The rest is about the open submission.
    phase: Phase = "active"
    alive: bool | None = None  # by the provider's own list, where we can read that
    remains: bool = False  # there is a machine, or something that may yet rent one
    error: str | None = None
    stopped: bool = False  # the provider lists its machine as stopped, with its disk


class Backend(Protocol):
    """One way to reach machines. The supervisor decides, and a backend carries that out.

    Every method may raise OutageError, and all but `submit` may safely be repeated.
    """

    def prepare(self, ledger: "Ledger", offers: Sequence[Offer]) -> tuple[Offer, ...]:
        """Called once a plan is approved: check the keys, and say how the offers can be rented."""
        return tuple(offers)

    def poll(self, launch: Launch) -> Snapshot:
        """Called at each step of the supervisor, every few seconds."""

    def submit(self, launch: Launch, submission: Submission) -> None:
        """Ask for a machine, without waiting for it. The ledger already has the submission."""

    def pull(self, launch: Launch, submission: Submission) -> bool:
        """Called twice a minute if there is no bucket: copy the files home. False if it failed."""
        return False

    def end(self, launch: Launch, submission: Submission) -> None:
        """Take a step towards ending its machines. Called until a poll shows that none is left."""

    def log(self, launch: Launch, submission: Submission) -> str:
        """The log of its set-up. Called for a machine that has sent no heartbeat."""


@runtime_checkable
class DiskBackend(Protocol):
    """A backend with volumes and stopped machines. Its `submit` starts such a machine again."""

    def stop(self, launch: Launch, submission: Submission) -> None:
        """Called in place of `end`, while the machine may hold work that has not come home."""

    def remove(self, launch: Launch, volume: Volume) -> None:
        """Called when a volume or a stopped machine holds nothing that is still needed."""
