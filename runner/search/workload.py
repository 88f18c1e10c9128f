"""The interface between a search and what it tunes."""

from collections.abc import Callable, Sequence
from typing import Protocol, Self

from runner.space import Point
from runner.store.checkpoints import Checkpoints
from runner.store.files import Store
from runner.train.outcome import Epoch, Outcome, Probe
from runner.train.spec import Engine, ModelSpec, TrainSpec
from runner.train.stepper import Stepper


class Workload(Protocol):
    """Something that trains at given settings and reports a score after each epoch.

    Ray sends it to the workers, so it must pickle. `train/workload.py` has the one for networks,
    and `kinds/program/workload.py` the one for programs.
    """

    model: ModelSpec  # its default settings, and the space to search
    spec: TrainSpec
    seed: int  # the same for all trials, so that they differ by their settings alone

    def with_engine(self, engine: Engine) -> Self:
        """Called once the layout is known, with the engine that the trials are to use."""

    def estimated_gb(self) -> float:
        """The peak memory of the largest trial. Called where there is no card to measure it on."""

    def probe(self, engine: Engine) -> Probe | None:
        """Called on each card before trials are packed. None if this process has no usable card."""

    def capture_fault(self, stepper: Stepper) -> str | None:
        """Called before graphs are chosen: why it cannot be replayed as one, if it cannot."""

    def useful_trials(self, stepper: Stepper, most: int) -> int:
        """Called on one card: the number of trials beyond which its throughput no longer rises."""

    def train(
        self,
        params: Point,
        *,
        device: Stepper,
        checkpoints: Checkpoints,
        curves: Store | None,
        on_epoch: Callable[[Sequence[Epoch]], bool | None],
        on_fallback: Callable[[str], None],
        on_log: Callable[[Sequence[str]], None],
        should_stop: Callable[[], bool],
    ) -> Outcome:
        """Called for each attempt at a trial. `train/loop.py` explains the arguments.

        `on_log` takes the lines that a program prints, without colour codes, and never waits.
        """
