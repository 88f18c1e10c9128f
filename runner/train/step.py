"""A trial's whole step, run operation by operation: the eager engine."""

import math

import torch
from torch import Tensor

from runner.train.learner import Learner
from runner.train.rng import reseed
from runner.train.scalars import Scalars
from runner.train.state import join

_WARM_UP_STEPS = 20
_LAST_RATE = 0.1  # of the highest


def rate_share(step: int, total: int) -> float:
    """The learning-rate schedule: a short ramp up, then half a cosine down."""
    ramp = min((step + 1) / min(_WARM_UP_STEPS, total / 10), 1.0)
    return ramp * (_LAST_RATE + (1 - _LAST_RATE) * (1 + math.cos(math.pi * step / total)) / 2)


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
                self.sums[name] = torch.zeros_like(value)
            self.sums[name].add_(value)

    def state(self) -> dict[str, Tensor]:
        return join(learner=self.learner.state(), sums=self.sums)
