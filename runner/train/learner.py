"""What the loop needs of a model that learns, whichever kind it is."""

from collections.abc import Mapping
from typing import Protocol

import torch
from torch import Tensor

from runner.data.market import Prepared
from runner.models.adam import Adam
from runner.models.base import Figures, Forecaster
from runner.space import Point
from runner.train.forecasting import Forecasting
from runner.train.registry import build
from runner.train.spec import ModelSpec
from runner.train.trading import Trading


class Learner(Protocol):
    @property
    def optimiser(self) -> Adam: ...

    @property
    def bars_per_step(self) -> int: ...

    def step(self, number: int, progress: float) -> Figures:
        """Learn once, without waiting for the device."""

    def validate(self) -> float:
        """The score of `weights` on the validation part. Lower is better."""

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
