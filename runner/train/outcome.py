"""What training reports. Imports nothing heavy."""

import logging
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from torch import Tensor

Status = Literal["done", "pruned", "diverged", "interrupted"]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Card:
    uuid: str  # as NVML knows it
    total_gb: float


@dataclass(frozen=True)
class Probe:
    """What a worker measured on its card."""

    device: str
    card: Card
    free_gb: float  # before the worker came
    trial_gb: float
    host_gb: float = 0.0  # that a trial takes besides, in processes of its own


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    step: int  # steps taken by its end
    loss: float  # the mean over its training steps
    objective: float  # on validation: pinball loss, or dollars lost. Lower is better.
    diagnostics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class EpochWork:
    """What one epoch of a trial comes to, with its validation."""

    steps: int
    kernels: float  # operations in its steps
    flops: float  # of matrix products
    bytes: float  # read and written
    core_seconds: float  # on one core of this machine
    pool_epochs: float = 0.0  # how many epochs' worth of steps on the pool come before the first


@dataclass(frozen=True)
class Outcome:
    status: Status
    objective: float | None  # the best epoch's; None before the first, and after divergence
    weights: "dict[str, Tensor] | None"  # the best epoch's, on the CPU
    epochs: tuple[Epoch, ...]
    steps: int
    resumed_step: int  # 0 for a fresh start
    seconds: float  # spent on these steps, before a resume too
    error: str | None = None  # more about a divergence


def warn_of_fallback(model: str, reason: str) -> None:
    """Tell the user that a model could not use graphs."""
    log.warning(
        f"{model} trains eagerly where it cannot be replayed as a graph: {reason}. The results "
        "hold, but a GPU is slower that way. train.engine=eager skips the attempt."
    )
