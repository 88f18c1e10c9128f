"""Where a command's runs went."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from runner.job import Job


@dataclass(frozen=True)
class Placement:
    here: bool = False  # the caller is to run them on this machine
    detached: bool = False  # they carry on without us, and all is said
    cost_usd: Mapping[str, float | None] = field(default_factory=dict)  # by run id, where known


def terms_of(job: Job) -> tuple[object, ...]:
    """What jobs must agree on to share a machine."""
    chosen = (job.gpu, job.provider, job.budget, job.store, job.image)
    return (*chosen, job.detach, job.keep_alive, job.approve, job.plan.prices, job.plan.write)
