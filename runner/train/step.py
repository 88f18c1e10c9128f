"""A trial's step: its seed, its learning rate and its learner's update. The eager engine."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from runner.market.dataset import Dataset
from runner.models.base import Forecaster
from runner.space import Point
from runner.train.device import reseed, tensor_cores
from runner.train.forecasting import Forecasting
from runner.train.learner import Learner, Scalars, join
from runner.train.registry import build
from runner.train.spec import ModelSpec, TrainSpec
from runner.train.trading import Trading

_WARM_UP_STEPS = 20
_POOL_LATER = 0.5  # of its share, while a model is tuned: a short file alone is soon overfitted
_LAST_RATE = 0.1  # of the highest


def make_learner(
    model: ModelSpec, params: Point, dataset: Dataset, device: torch.device
) -> Learner[Any]:
    """A fresh network on the device, with the learner for its kind."""
    # Built on the CPU, so that a seed gives the same first weights on every device.
    network = build(model, params, dataset.horizon, dataset.feature_set).to(device)
    if isinstance(network, Forecaster):
        return Forecasting(network, params, dataset, device)
    return Trading(network, params, dataset, device)


def schedule(
    learner: Learner[Any], dataset: Dataset, spec: TrainSpec, scale: float = 1.0
) -> tuple[int, int]:
    """The steps on the pool, which come first, and those of an epoch. `scale` is of the batch."""
    per_step = round(learner.bars_per_step * scale)
    per_epoch = spec.epoch_steps(dataset.epoch_bars, per_step)
    return min(learner.pooled_bars // per_step, spec.epochs * per_epoch), per_epoch


def rate_share(step: int, total: int) -> float:
    """The learning-rate schedule: a short ramp up, then half a cosine down."""
    ramp = min((step + 1) / min(_WARM_UP_STEPS, total / 10), 1.0)
    return ramp * (_LAST_RATE + (1 - _LAST_RATE) * (1 + math.cos(math.pi * step / total)) / 2)


def validation_number(steps: int) -> int:
    """The number that seeds the validation after so many steps. No step has the same one."""
    return -1 - steps


class Step:
    def __init__(
        self,
        learner: Learner[Any],
        peak_rate: float,
        total: int,
        seed: int,
        device: torch.device,
        on_pool: int = 0,
    ) -> None:
        """The first `on_pool` of the `total` steps are mostly on the pool."""
        self.learner, self.seed, self.device = learner, seed, device
        self._peak_rate, self._total, self._on_pool = peak_rate, total, on_pool
        self.sums: dict[str, Tensor] = {}  # of this epoch's figures, each changed in place

    def scalars(self, number: int) -> Scalars:
        rate = self._peak_rate * rate_share(number, self._total)
        scalars = self.learner.scalars(number, number / self._total, rate)
        return scalars._replace(pooled=1.0 if number < self._on_pool else _POOL_LATER)

    def take(self, number: int) -> None:
        """Queue step `number` on the device."""
        reseed(self.seed, number, self.device)
        self.run(self.scalars(number))

    def run(self, scalars: Scalars) -> None:
        """All that a graph captures."""
        for name, figure in self.learner.step(scalars).items():
            value = torch.as_tensor(figure).detach()
            if name not in self.sums:
                self.sums[name] = torch.zeros_like(value, device=self.device)
            self.sums[name].add_(value)

    def start_validation(self, steps: int) -> Callable[[], float]:
        """Queue the validation that follows so many steps, in full precision."""
        reseed(self.seed, validation_number(steps), self.device)
        with tensor_cores(enabled=False):
            return self.learner.start_validation()

    def state(self) -> dict[str, Tensor]:
        return join(learner=self.learner.state(), sums=self.sums)
