"""How much work a run is, and how long a given machine would take over it."""

import math
from dataclasses import dataclass

from runner.cloud.spec import GpuSpec
from runner.ledger.records import Offer
from runner.search.sizing import CUDA_CONTEXT_GB, HEADROOM, Machine, pack

# These are assumptions, not measurements. A run on the card itself replaces them.
CPU_SPEED = 0.25  # of one core, where an RTX 4090 is 1
UNKNOWN_CARD_SPEED = 0.5
_CROWDING = 0.5  # n trials on one card each take n to this power as long
_JUDGING_SECONDS = 60
_CORES_PER_CARD, _RAM_GB_PER_CARD = 4, 24  # the least that SkyPilot asks of RunPod


@dataclass(frozen=True)
class Effort:
    trials: int  # still to do
    trial_gb: float
    trial_seconds: float  # alone on a card of speed 1
    source: str  # of the estimate, in the user's words
    hours: float | None = None  # the user's own figure, for any card
    parallel: int | None = None  # the user's own wish

    @property
    def trial_vram_gb(self) -> float:
        return self.trial_gb + CUDA_CONTEXT_GB

    def fits(self, card: GpuSpec) -> bool:
        return card.vram_gb is None or self.trial_vram_gb <= card.vram_gb * (1 - HEADROOM)

    def parallel_on(self, offer: Offer, card: GpuSpec) -> int:
        machine = Machine(
            offer.cores or _CORES_PER_CARD * offer.count,
            offer.ram_gb or _RAM_GB_PER_CARD * offer.count,
            (card.vram_gb or self.trial_vram_gb,) * offer.count,
        )
        on_each = pack(self.trial_gb, machine, self.trials, self.parallel).parallel
        return min(on_each * offer.nodes, self.parallel or self.trials, self.trials)

    def hours_on(self, offer: Offer, card: GpuSpec) -> float:
        if self.hours is not None:
            return self.hours
        parallel = self.parallel_on(offer, card)
        per_card = math.ceil(parallel / (offer.count * offer.nodes))
        each = self.trial_seconds / card.speed * crowding(per_card)
        return (math.ceil(self.trials / parallel) * each + _JUDGING_SECONDS) / 3600


def crowding(trials_per_card: int) -> float:
    return math.pow(trials_per_card, _CROWDING)
