"""One trial's state, and all that changes it. It touches no store."""

import gc
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Literal, TypeAlias, TypeVar

import torch
from torch import Tensor

from runner.market.dataset import Dataset
from runner.space import Point
from runner.train.device import device_lost, out_of_memory, reseed, tensor_cores
from runner.train.graphs import GraphedStep
from runner.train.learner import group_of, join
from runner.train.outcome import Epoch
from runner.train.snapshots import Snapshots
from runner.train.spec import ModelSpec, TrainSpec
from runner.train.step import Step, make_learner, schedule
from runner.train.stepper import Lane, Work
from runner.train.tape import CaptureError

T = TypeVar("T")
Checkpoint: TypeAlias = tuple[dict[str, Tensor], dict[str, Any]]
Pause = Literal["interrupted", "checkpoint", "epoch", "diverged"]
_Contents = Literal["weights and sums", "all the state", "a comparison"]

CHECKPOINT_EPOCHS = 10
GRAPH_TOO_LARGE = "its graph did not fit in memory"
_REPLAYS_PER_TURN = 8  # more would keep other trials and a stop signal waiting


@dataclass(frozen=True)
class _EpochEnd:
    """What an epoch leaves on the device."""

    snapshots: Snapshots
    holds: _Contents
    finish_validation: Callable[[], float]


class Trainer:
    """Call `start` first and `close` last, all from the trial's own thread.

    With graphs, replays are compared with an eager step: after each epoch of an own model, and
    after the first and the last of a built-in one. If they differ, the trial goes back to the last
    state at which they agreed, and carries on eagerly.
    """

    def __init__(
        self,
        model: ModelSpec,
        params: Point,
        dataset: Dataset,
        spec: TrainSpec,
        seed: int,
        lane: Lane,
        on_fallback: Callable[[str], None],
        keep_last: bool,
    ) -> None:
        self._model, self._params, self._dataset = model, params, dataset
        self._spec, self._seed, self._keep_last = spec, seed, keep_last
        self._lane, self._device, self._on_fallback = lane, lane.stepper.device, on_fallback
        self.steps = 0
        self.epochs: list[Epoch] = []
        self.best: dict[str, Tensor] = {}  # the best epoch's weights, on the CPU
        self._graphed: GraphedStep | None = None
        self._verified: Checkpoint | None = None  # what a fallback goes back to; None is step 0
        self._ever_compared = False
        self._latest: Checkpoint | None = None  # the last time that all the state was fetched
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def between_epochs(self) -> bool:
        return bool(self.epochs) and self.epochs[-1].step == self.steps

    def start(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint is not None:
            self._began -= checkpoint[1]["seconds"]
        self._lane.call(partial(self._build, checkpoint))
        if self._spec.engine_on(self._device.type) == "graphs":
            self._verified = checkpoint
            self._or_fall_back(partial(self._lane.call, self._capture))

    def advance(self, should_stop: Callable[[], bool], save_at: float) -> Pause:
        """Train to the end of the epoch and score it, unless there is a reason to pause before.

        `should_stop` is asked before each step. `save_at` is a time on the monotonic clock.
        """

        def attempt() -> Pause:
            end = self._lane.run(self._train(should_stop, save_at))
            if not isinstance(end, _EpochEnd):
                return end
            return "epoch" if self._lane.aside(partial(self._score, end)) else "diverged"

        return self._or_fall_back(attempt) or attempt()

    def checkpoint(self) -> Checkpoint:
        """The current state. Unverified replays are compared first, which may cause a fallback."""
        if self._latest and self._latest[1]["step"] == self.steps:
            return self._latest
        if self._in_doubt() and (verified := self._or_fall_back(self._verify)):
            return verified
        snapshots = self._lane.call(lambda: Snapshots(self._step.state(), self._device))
        return self._checkpoint_of(self._lane.aside(snapshots.to_cpu)[0])

    def close(self) -> None:
        self._lane.call(self._release)

    def _end_of(self, epoch: int) -> int:
        """The steps on the pool belong to the first epoch, so only tuned models are scored."""
        return self._on_pool + epoch * self._per_epoch

    def _or_fall_back(self, action: Callable[[], T]) -> T | None:
        """The result of `action`, or None if it found that the trial has to train eagerly."""
        try:
            return action()
        except CaptureError as error:
            reason = str(error)
        self.close()
        self._lane.call(gc.collect)  # the error's traceback may hold the graph's tensors
        self._lane.call(partial(self._build, self._verified))
        self._verified = self._latest = None
        self._on_fallback(reason)
        return None

    def _in_doubt(self) -> bool:
        """Whether replays need comparing: always for an own model, and once for a built-in one."""
        return bool(self._graphed) and (self._model.code is not None or not self._ever_compared)

    def _verify(self) -> Checkpoint:
        compared = self._lane.call(self._compare)
        assert self._graphed is not None
        state = self._lane.aside(partial(self._graphed.verify, compared))
        self._verified = self._checkpoint_of(state)
        return self._verified

    def _score(self, end: _EpochEnd) -> bool:
        """Add the epoch that has just ended, unless its weights have diverged."""
        if self._graphed and end.holds == "a comparison":
            state = self._graphed.verify(end.snapshots)
        else:
            (state,) = end.snapshots.to_cpu()
        weights, sums = group_of(state, "learner/average"), group_of(state, "sums")
        steps = self._per_epoch if self.epochs else self.steps
        means = {name: float(total) / steps for name, total in sorted(sums.items())}
        if not all(map(math.isfinite, means.values())) or not _finite(weights):
            return False
        if not math.isfinite(objective := end.finish_validation()):
            return False
        if self._keep_last or all(objective < epoch.objective for epoch in self.epochs):
            self.best = weights
        loss = means.pop("loss")
        means["learning_rate"] = self._step.scalars(self.steps - 1).rate
        self.epochs.append(Epoch(len(self.epochs) + 1, self.steps, loss, objective, means))
        if end.holds != "weights and sums":
            for total in sums.values():
                total.zero_()
            self._latest = self._checkpoint_of(state)
        if end.holds == "a comparison":
            self._verified = self._latest
        return True

    def _checkpoint_of(self, state: dict[str, Tensor]) -> Checkpoint:
        epochs = [asdict(epoch) for epoch in self.epochs]
        progress = {"step": self.steps, "epochs": epochs, "seconds": self.seconds}
        return state | join(best=self.best), progress

    # The methods below run in the stepper's thread.

    def _build(self, checkpoint: Checkpoint | None) -> None:
        reseed(self._seed, -1, self._device)
        learner = make_learner(self._model, self._params, self._dataset, self._device)
        self._on_pool, self._per_epoch = schedule(learner, self._dataset, self._spec)
        rate, total = float(self._params["learning_rate"]), self._end_of(self._spec.epochs)
        self._step = Step(learner, rate, total, self._seed, self._device, self._on_pool)
        self.steps, self.epochs, self.best = 0, [], {}
        if checkpoint is not None:
            tensors, progress = checkpoint
            self.steps, self.best = int(progress["step"]), group_of(tensors, "best")
            self.epochs = [Epoch(**epoch) for epoch in progress["epochs"]]
            saved, sums = group_of(tensors, "learner"), group_of(tensors, "sums")
            for name, tensor in learner.state().items():
                tensor.detach().copy_(saved[name])
            self._step.sums = {name: t.to(self._device, copy=True) for name, t in sums.items()}

    def _release(self) -> None:
        if self._graphed:
            self._graphed.close()
        self._graphed = None
        vars(self).pop("_step", None)

    def _capture(self) -> None:
        with self._as_capture_error():
            self._graphed = GraphedStep(self._step, self.steps, trusted=self._model.code is None)

    def _train(self, should_stop: Callable[[], bool], save_at: float) -> Work[Pause | _EpochEnd]:
        end = self._end_of(len(self.epochs) + 1)
        while self.steps < end:
            if should_stop():
                return "interrupted"
            if self._graphed:
                self._graphed.take(self.steps)
            else:
                with tensor_cores():
                    self._step.take(self.steps)
            self.steps += 1
            if self.steps < end and time.monotonic() >= save_at:
                return "checkpoint"
            if not self._graphed or self.steps % _REPLAYS_PER_TURN == 0:
                yield
        return self._end_epoch()

    def _end_epoch(self) -> _EpochEnd:
        step, number = self._step, len(self.epochs) + 1
        may_be_last = number >= self._spec.last_epoch([epoch.objective for epoch in self.epochs])
        holds: _Contents
        if self._in_doubt() or (self._graphed and may_be_last):
            holds, snapshots = "a comparison", self._compare()
        elif number % CHECKPOINT_EPOCHS == 0:
            holds, snapshots = "all the state", Snapshots(step.state(), self._device)
        else:
            scored = join(learner=join(average=step.learner.weights()), sums=step.sums)
            holds, snapshots = "weights and sums", Snapshots(scored, self._device)
        for total in step.sums.values():
            total.zero_()
        if not self._graphed:
            return _EpochEnd(snapshots, holds, step.start_validation(self.steps))
        with self._as_capture_error():
            return _EpochEnd(snapshots, holds, self._graphed.start_validation(self.steps))

    def _compare(self) -> Snapshots:
        assert self._graphed is not None
        self._ever_compared, latest = True, max(self.steps - 1, 0)
        with self._as_capture_error():
            return self._graphed.compare(range(latest, latest + 1))

    @contextmanager
    def _as_capture_error(self) -> Iterator[None]:
        """Turn errors into a fallback. A fault of the model itself shows again in eager steps."""
        try:
            yield
        except CaptureError:
            raise
        except Exception as error:
            if device_lost():
                raise
            if not out_of_memory(error):
                said = f"capturing it raised {type(error).__name__}: {error}"
                raise CaptureError(said.partition("\n")[0]) from error
            if self._lane.stepper.shared:  # the search will give it more of the card
                raise
            raise CaptureError(GRAPH_TOO_LARGE) from error


def _finite(tensors: Mapping[str, Tensor]) -> bool:
    return bool(torch.cat([tensor.flatten() for tensor in tensors.values()]).isfinite().all())
