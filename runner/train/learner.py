"""What the loop needs of a model that learns, whichever kind it is."""

from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

import torch
from torch import Tensor

from runner.data.market import Prepared
from runner.models.base import Figures, Forecaster
from runner.space import Point
from runner.train.forecasting import Forecasting
from runner.train.registry import build
from runner.train.scalars import Scalars
from runner.train.spec import ModelSpec
from runner.train.trading import Trading


class Learner(Protocol):
    @property
    def bars_per_step(self) -> int: ...

    def scalars(self, number: int, progress: float, rate: float) -> Scalars:
        """The Python numbers of one step."""

    def step(self, scalars: Scalars) -> Figures:
        """Learn once, without waiting for the device."""

    def start_validation(self) -> Callable[[], float]:
        """Queue the scoring of `weights`. The result waits for the score; lower is better."""

    def parts(self) -> Iterable[object]:
        """The objects of the model's own code that a step runs."""

    def weights(self) -> Mapping[str, Tensor]: ...

    def state(self) -> dict[str, Tensor]:
        """Every tensor that lasts between steps. A resume fills these in place."""


def make_learner(
    model: ModelSpec, params: Point, prepared: Prepared, device: torch.device
) -> Learner:
    # Built on the CPU, so that a seed gives the same first weights on every device.
    network = build(model, params, prepared.horizon).to(device)
    if isinstance(network, Forecaster):
        return Forecasting(network, params, prepared, device)
    return Trading(network, params, prepared, device)
