"""The one training loop. Killed at any moment, it carries on from its last checkpoint."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from runner.data.market import Prepared
from runner.space import Point
from runner.store.checkpoints import Checkpoints
from runner.store.files import Store
from runner.train.chance import private_randomness, reseed
from runner.train.device import tensor_cores
from runner.train.learner import Learner, make_learner
from runner.train.outcome import Epoch, Outcome, Status
from runner.train.spec import ModelSpec, TrainSpec
from runner.train.state import group_of, join

__all__ = ["Epoch", "Outcome", "train"]

_CHECKPOINT_EPOCHS = 10
_FEWEST_STEPS = 32  # in an epoch, so that few bars still get some training
_WARM_UP_STEPS = 20
_LAST_RATE = 0.1  # of the highest


def train(
    model: ModelSpec,
    params: Point,
    prepared: Prepared,
    spec: TrainSpec,
    *,
    seed: int,
    device: torch.device,
    checkpoints: Checkpoints | None = None,
    curves: Store | None = None,
    on_epoch: Callable[[Sequence[Epoch]], bool] | None = None,
    interrupted: Callable[[], bool] | None = None,
) -> Outcome:
    """Train one trial. `on_epoch` prunes it by returning False; `interrupted` pauses it."""
    with private_randomness(device), tensor_cores():
        reseed(seed, -1, device)
        learner = make_learner(model, params, prepared, device)
        one_pass = -(-len(prepared.splits.train) // learner.bars_per_step)
        per_epoch = spec.steps_per_epoch or max(one_pass, _FEWEST_STEPS)
        total = spec.epochs * per_epoch
        trial = _Trial(learner, checkpoints, curves)
        resumed_step = trial.resume(device)

        status: Status | None = None
        while status is None:
            if interrupted is not None and interrupted():
                trial.save()
                status = "interrupted"
                break
            reseed(seed, trial.step, device)
            learner.optimiser.rate = float(params["learning_rate"]) * rate_share(trial.step, total)
            trial.learn(trial.step / total)
            due = time.monotonic() - trial.saved_at >= spec.checkpoint_seconds
            if trial.step % per_epoch == 0:
                status = _verdict(trial.end_epoch(per_epoch), trial.epochs, spec, on_epoch)
                due = due or len(trial.epochs) % _CHECKPOINT_EPOCHS == 0
            if due and status is None:
                trial.save()
        trial.draw()

    scored = bool(trial.epochs) and status != "diverged"
    return Outcome(
        status,
        min(epoch.objective for epoch in trial.epochs) if scored else None,
        trial.best if scored else None,
        tuple(trial.epochs),
        trial.step,
        resumed_step,
        time.monotonic() - trial.began,
    )


def rate_share(step: int, total: int) -> float:
    """The learning-rate schedule: a short ramp up, then half a cosine down."""
    ramp = min((step + 1) / min(_WARM_UP_STEPS, total / 10), 1.0)
    return ramp * (_LAST_RATE + (1 - _LAST_RATE) * (1 + math.cos(math.pi * step / total)) / 2)


def _verdict(
    finite: bool,
    epochs: Sequence[Epoch],
    spec: TrainSpec,
    on_epoch: Callable[[Sequence[Epoch]], bool] | None,
) -> Status | None:
    if not finite:
        return "diverged"
    wanted = on_epoch is None or on_epoch(tuple(epochs))
    best = min(epochs, key=lambda epoch: epoch.objective)
    if len(epochs) >= spec.epochs or len(epochs) - best.number >= spec.patience:
        return "done"
    return None if wanted else "pruned"


@dataclass
class _Trial:
    """All that changes while a trial trains."""

    learner: Learner
    checkpoints: Checkpoints | None
    curves: Store | None
    step: int = 0
    epochs: list[Epoch] = field(default_factory=list)
    drawn: int = 0  # epochs already in the curves
    sums: dict[str, Tensor] = field(default_factory=dict)  # of this epoch's figures
    best: dict[str, Tensor] = field(default_factory=dict)
    began: float = field(default_factory=time.monotonic)
    saved_at: float = field(default_factory=time.monotonic)

    def learn(self, progress: float) -> None:
        for name, value in self.learner.step(self.step, progress).items():
            self.sums[name] = self.sums[name] + value if name in self.sums else value
        self.step += 1

    def end_epoch(self, steps: int) -> bool:
        """Score the weights, unless they have diverged. Only here do we wait for the device."""
        means = {name: float(total) / steps for name, total in sorted(self.sums.items())}
        self.sums = {}
        weights = _copy_to_cpu(self.learner.weights())
        if not all(map(math.isfinite, means.values())) or not _finite(weights):
            return False
        objective = self.learner.validate()
        if not math.isfinite(objective):
            return False
        if all(objective < epoch.objective for epoch in self.epochs):
            self.best = weights
        loss = means.pop("loss")
        means["learning_rate"] = self.learner.optimiser.rate
        self.epochs.append(Epoch(len(self.epochs) + 1, self.step, loss, objective, means))
        return True

    def draw(self) -> None:
        if self.curves is not None and self.drawn < len(self.epochs):
            from runner.train.curves import write_curves

            write_curves(self.curves, self.epochs[self.drawn :])
            self.drawn = len(self.epochs)

    def save(self) -> None:
        self.draw()
        if self.checkpoints is not None:
            tensors = join(learner=self.learner.state(), sums=self.sums, best=self.best)
            state: dict[str, Any] = {
                "step": self.step,
                "epochs": [asdict(epoch) for epoch in self.epochs],
                "seconds": time.monotonic() - self.began,
            }
            self.checkpoints.save(self.step, tensors, state)
        self.saved_at = time.monotonic()

    def resume(self, device: torch.device) -> int:
        """Take up the newest checkpoint, if there is one. Returns its step."""
        if self.checkpoints is None or (latest := self.checkpoints.latest()) is None:
            return 0
        tensors, state = latest
        saved = group_of(tensors, "learner")
        for name, tensor in self.learner.state().items():
            tensor.detach().copy_(saved[name])
        self.sums = {name: total.to(device) for name, total in group_of(tensors, "sums").items()}
        self.best = group_of(tensors, "best")
        self.step = int(state["step"])
        self.epochs = [Epoch(**epoch) for epoch in state["epochs"]]
        self.drawn = len(self.epochs)
        self.began -= state["seconds"]
        return self.step


def _copy_to_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}


def _finite(tensors: Mapping[str, Tensor]) -> bool:
    return all(bool(tensor.isfinite().all()) for tensor in tensors.values())
