"""How much work a run is, and how long a given machine would take over it.

A card's time comes from a model of host time and arithmetic, whose constants are assumptions. A run
on the card itself replaces the whole model.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from runner.cloud.spec import GpuSpec
from runner.hardware import CUDA_CONTEXT_GB
from runner.ledger.records import Offer
from runner.search.sizing import HEADROOM, Machine, pack
from runner.search.spec import SearchSpec
from runner.train.outcome import EpochWork

_OTHER_SECONDS = 20  # of each run, to start its workers and to judge its model
_CORES_PER_CARD, _RAM_GB_PER_CARD = 4, 24  # the least that SkyPilot asks of RunPod
_THREAD_GAIN = 0.8  # n threads make a large trial n to this power times as fast
_KERNEL_SECONDS = 3e-6  # that even the smallest kernel holds its stream for
_OVERLAP = 8  # streams whose small kernels run at once
_SHARE_OF_PEAK = 0.5  # of the data sheet's arithmetic and bandwidth, that is reached
_EAGER_KERNEL_SECONDS = 12e-6  # of the host, to dispatch and launch one operation
_REPLAY_SECONDS = 2e-4  # of the host, to launch one step's graph
_EPOCH_SECONDS = 0.02  # of the host, to validate and report
_CAPTURE_SECONDS = 0.3  # of the host, to build, check and capture one trial


@dataclass(frozen=True)
class WorkEstimate:
    search: SearchSpec  # with the trials that are still to do
    trial_gb: float
    hours: float | None = None  # the user's own figure, for any card
    work: EpochWork | None = None  # absent only beside `hours` or `program_seconds`
    epochs: float = 0.0  # that a trial is expected to train
    graphs: bool = True  # on a GPU
    # Seconds of a whole card for each trial, from earlier runs. "local" is this whole machine.
    measured: Mapping[str, float] = field(default_factory=dict)
    program_seconds: float | None = None  # of a program's epoch here, which stands in for `work`
    refit_epochs: float = 0.0  # after the search, one at a time on one card
    is_guess: bool = False  # whether `hours` is ours instead, and rests on nothing
    build_seconds: float = 0.0  # of a program, on this machine
    sent: Mapping[str, int] = field(default_factory=dict)  # a program's files, with their bytes
    withheld: Mapping[str, str] = field(default_factory=dict)  # those that stay here, and why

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
        on_each = pack(self.trial_gb, machine, self.search, shared=self.graphs).parallel
        return min(on_each * offer.nodes, self.search.most_in_flight)

    def hours_on(self, offer: Offer, card: GpuSpec) -> float:
        if self.hours is not None:
            return self.hours
        parallel = self.parallel_on(offer, card)
        cards = min(offer.count * offer.nodes, parallel)
        each = self.measured.get(card.name) or self._modelled(card, math.ceil(parallel / cards))
        return self._hours(each / cards, card) + self.build_seconds / 3600

    def hours_here(self, machine: Machine, card: GpuSpec | None) -> float | None:
        """The hours on this machine, whose kind of GPU is `card`. None if nothing was measured."""
        if "local" in self.measured:
            return self._hours(self.measured["local"], card)
        if self.program_seconds is not None:
            at_once = pack(self.trial_gb, machine, self.search).parallel
            return self._hours(self.epochs * self.program_seconds / at_once, card)
        if self.work is None:
            return None
        packing = pack(self.trial_gb, machine, self.search, shared=self.graphs and bool(card))
        if card:
            cards = min(len(machine.cards_gb), packing.parallel)
            return self._hours(self._modelled(card, packing.per_card) / cards, card)
        cores = min(packing.parallel * packing.threads**_THREAD_GAIN, machine.cores)
        return self._hours(self.epochs * self.work.core_seconds / cores, None)

    def source_on(self, card: str) -> str:
        """Where the hours on a card, or on "local", come from, in the user's words."""
        if self.hours is not None and card != "local":
            return "a guess" if self.is_guess else "plan.hours"
        if card in self.measured:
            return f"your earlier runs on this {'machine' if card == 'local' else 'card'}"
        return "a short probe on this machine"

    def _modelled(self, card: GpuSpec, at_once: int) -> float:
        if self.program_seconds is not None:  # nothing says what a card would gain it
            return self.epochs * self.program_seconds
        assert self.work is not None
        return trial_seconds(self.work, self.epochs, card, at_once, self.graphs)

    def _hours(self, seconds_per_trial: float, card: GpuSpec | None) -> float:
        seconds = self.search.count * seconds_per_trial + _OTHER_SECONDS
        if self.refit_epochs and self.work and card:
            seconds += trial_seconds(self.work, self.refit_epochs, card, 1, self.graphs)
        elif epoch_seconds := self.work.core_seconds if self.work else self.program_seconds:
            seconds += self.refit_epochs * epoch_seconds
        return seconds / 3600


def trial_seconds(
    work: EpochWork, epochs: float, card: GpuSpec, at_once: int, graphs: bool
) -> float:
    """The card's time for each trial, while it trains `at_once` of them side by side."""
    arithmetic = work.flops / (card.tflops * 1e12) + work.bytes / (card.gb_per_s * 1e9)
    arithmetic *= epochs / _SHARE_OF_PEAK
    alone = arithmetic + epochs * work.kernels * _KERNEL_SECONDS
    if graphs:  # one thread feeds all trials, whose kernels overlap
        host = _CAPTURE_SECONDS + epochs * (work.steps * _REPLAY_SECONDS + _EPOCH_SECONDS)
        device = max(arithmetic, alone / min(at_once, _OVERLAP))
    else:  # each trial has a process, and processes take turns on the card
        host = epochs * (work.kernels * _EAGER_KERNEL_SECONDS + _EPOCH_SECONDS) / at_once
        device = alone
    return max(host, device) / card.speed
