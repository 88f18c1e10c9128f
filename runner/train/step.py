"""A trial's whole step, around the learner of its kind of model. Run as it is, it is eager."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

import torch
from torch import Tensor

from runner.market.dataset import Dataset
from runner.models.base import Figures, Forecaster
from runner.space import Point
from runner.train.device import reseed, tensor_cores
from runner.train.forecasting import Forecasting
from runner.train.registry import build
from runner.train.spec import ModelSpec
from runner.train.state import Scalars, join
from runner.train.trading import Trading

_WARM_UP_STEPS = 20
_LAST_RATE = 0.1  # of the highest


class Learner(Protocol):
    """How one kind of model learns. `Forecasting` and `Trading` are the two that there are."""

    @property
    def bars_per_step(self) -> int: ...

    def scalars(self, number: int, progress: float, rate: float) -> Scalars:
        """The Python numbers of one step."""

    def step(self, scalars: Scalars) -> Figures:
        """Learn once, without waiting for the device."""

    def start_validation(self) -> Callable[[], float]:
        """Queue the scoring of `weights`. The result waits for the score; lower is better.

        It reads nothing from the host and always fills the same tensors. So it can be captured,
        and the result then gives the score of the latest replay.
        """

    def parts(self) -> Iterable[object]:
        """The objects of the model's own code that a step or a validation runs."""

    def weights(self) -> Mapping[str, Tensor]: ...

    def state(self) -> dict[str, Tensor]:
        """Every tensor that lasts between steps. A resume fills these in place."""


def make_learner(
    model: ModelSpec, params: Point, dataset: Dataset, device: torch.device
) -> Learner:
    """A fresh network on the device, with the learner for its kind."""
    # Built on the CPU, so that a seed gives the same first weights on every device.
    network = build(model, params, dataset.horizon, dataset.feature_set).to(device)
    if isinstance(network, Forecaster):
        return Forecasting(network, params, dataset, device)
    return Trading(network, params, dataset, device)


def rate_share(step: int, total: int) -> float:
    """The learning-rate schedule: a short ramp up, then half a cosine down."""
    ramp = min((step + 1) / min(_WARM_UP_STEPS, total / 10), 1.0)
    return ramp * (_LAST_RATE + (1 - _LAST_RATE) * (1 + math.cos(math.pi * step / total)) / 2)


def validation_number(steps: int) -> int:
    """In place of a step's number, it seeds the validation that follows so many steps."""
    return -1 - steps


class Step:
    def __init__(
        self, learner: Learner, highest_rate: float, total: int, seed: int, device: torch.device
    ) -> None:
        self.learner, self.seed, self.device = learner, seed, device
        self._highest_rate, self._total = highest_rate, total
        self.sums: dict[str, Tensor] = {}  # of this epoch's figures, each changed in place

    def scalars(self, number: int) -> Scalars:
        rate = self._highest_rate * rate_share(number, self._total)
        return self.learner.scalars(number, number / self._total, rate)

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
