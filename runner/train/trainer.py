"""One trial's state, and all that changes it. It is stepped from outside, and touches no store."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

from runner.data.dataset import Dataset
from runner.space import Point
from runner.train.device import device_lost, out_of_memory, reseed
from runner.train.graphs import GraphedStep
from runner.train.outcome import Epoch
from runner.train.spec import ModelSpec, TrainSpec
from runner.train.state import group_of, join
from runner.train.step import Step, make_learner
from runner.train.stepper import Work
from runner.train.tape import CaptureError

Checkpoint: TypeAlias = tuple[dict[str, Tensor], dict[str, Any]]
Pause = Literal["interrupted", "checkpoint", "epoch", "diverged"]

_BURST = 8  # steps queued at once. More would keep other trials and a stop signal waiting.


class Trainer:
    """Call `start` first and `close` last. Each method gives work for a stepper."""

    def __init__(
        self,
        model: ModelSpec,
        params: Point,
        dataset: Dataset,
        spec: TrainSpec,
        seed: int,
        device: torch.device,
        keep_last: bool = False,
    ) -> None:
        self._keep_last = keep_last
        self._model, self._params, self._dataset = model, params, dataset
        self._spec, self._seed, self._device = spec, seed, device
        self.steps = 0
        self.epochs: list[Epoch] = []
        self.best: dict[str, Tensor] = {}  # the best epoch's weights, on the CPU
        self.fallback: str | None = None  # why it trains eagerly although graphs were wanted
        self._graphed: GraphedStep | None = None
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def between_epochs(self) -> bool:
        return bool(self.epochs) and self.epochs[-1].step == self.steps

    def start(self, checkpoint: Checkpoint | None) -> Work[None]:
        yield
        if checkpoint is not None:
            tensors, state = checkpoint
            self.best, self.steps = group_of(tensors, "best"), int(state["step"])
            self.epochs = [Epoch(**epoch) for epoch in state["epochs"]]
            self._began -= state["seconds"]
        self._build(checkpoint)
        if self._spec.engine_on(self._device.type) == "graphs":
            self.fallback = self._capture()
            if self.fallback:
                self._build(checkpoint)

    def advance(self, should_stop: Callable[[], bool], save_at: float) -> Work[Pause]:
        """Train to the end of the epoch and score it, unless there is a reason to pause before.

        `should_stop` is asked before each step. `save_at` is a time on the monotonic clock.
        """
        end = (self.steps // self._per_epoch + 1) * self._per_epoch
        while self.steps < end:
            burst = range(self.steps, min(self.steps + _BURST, end))
            if self._graphed:
                self._graphed.load(burst)
            for number in burst:
                if should_stop():
                    return "interrupted"
                (self._graphed or self._step).take(number)
                self.steps += 1
                if self.steps < end and time.monotonic() >= save_at:
                    return "checkpoint"
            yield
        return "epoch" if (yield from self._score()) else "diverged"

    def checkpoint(self) -> Work[Checkpoint]:
        yield
        epochs = [asdict(epoch) for epoch in self.epochs]
        tensors = _copy_to_cpu(self._step.state()) | join(best=self.best)
        return tensors, {"step": self.steps, "epochs": epochs, "seconds": self.seconds}

    def close(self) -> Work[None]:
        yield
        if self._graphed:
            self._graphed.close()
        self._graphed = None
        vars(self).pop("_step", None)

    def _build(self, checkpoint: Checkpoint | None) -> None:
        vars(self).pop("_step", None)  # its memory is needed for the new one
        reseed(self._seed, -1, self._device)
        learner = make_learner(self._model, self._params, self._dataset, self._device)
        bars = len(self._dataset.splits.train)
        self._per_epoch = self._spec.epoch_steps(bars, learner.bars_per_step)
        rate, total = float(self._params["learning_rate"]), self._spec.epochs * self._per_epoch
        self._step = Step(learner, rate, total, self._seed, self._device)
        if checkpoint is not None:
            saved = group_of(checkpoint[0], "learner")
            for name, tensor in learner.state().items():
                tensor.detach().copy_(saved[name])
            sums = group_of(checkpoint[0], "sums")
            self._step.sums = {name: t.to(self._device, copy=True) for name, t in sums.items()}

    def _capture(self) -> str | None:
        """The reason, if it fails. A fault of the model itself will show again in eager steps."""
        try:
            self._graphed = GraphedStep(self._step, self.steps, trusted=self._model.code is None)
        except CaptureError as error:
            return str(error)
        except Exception as error:
            if device_lost():
                raise
            if out_of_memory(error):
                return "its graph did not fit in memory"
            return f"capturing it raised {type(error).__name__}: {error}".partition("\n")[0]
        return None

    def _score(self) -> Work[bool]:
        """Add the epoch that has just ended, unless its weights have diverged."""
        learner, sums = self._step.learner, self._step.sums
        means = {name: float(total) / self._per_epoch for name, total in sorted(sums.items())}
        for total in sums.values():
            total.zero_()
        weights = _copy_to_cpu(learner.weights())
        if not all(map(math.isfinite, means.values())) or not _finite(weights):
            return False
        reseed(self._seed, -1 - self.steps, self._device)  # or other trials' draws would count
        finish = learner.start_validation()
        yield
        if not math.isfinite(objective := finish()):
            return False
        if self._keep_last or all(objective < epoch.objective for epoch in self.epochs):
            self.best = weights
        loss = means.pop("loss")
        means["learning_rate"] = self._step.scalars(self.steps - 1).rate
        self.epochs.append(Epoch(len(self.epochs) + 1, self.steps, loss, objective, means))
        return True


def _copy_to_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}


def _finite(tensors: Mapping[str, Tensor]) -> bool:
    return all(bool(tensor.isfinite().all()) for tensor in tensors.values())
