"""How every agent learns: its own practice in the trading environment, scored by the backtest."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from runner.market.dataset import Dataset
from runner.market.environment import TradingEnvironment
from runner.market.features import Features
from runner.market.positions import resolve_positions, with_memory
from runner.market.profit import merit
from runner.market.tensors import on_device
from runner.models.base import ACTIONS, Agent, Figures, Settings
from runner.train.learner import Learner, Scalars, join

_ROWS_AT_ONCE, _GPU_ROWS_AT_ONCE = 1024, 8192
_AVERAGED_STEPS = 10


class Trading(Learner[Agent]):
    def __init__(
        self, network: Agent, settings: Settings, dataset: Dataset, device: torch.device
    ) -> None:
        super().__init__(network, _AVERAGED_STEPS, device)
        self._dataset = dataset
        self._free_bars = int(settings.get("cost_warm_up", 0))
        mirror = bool(settings.get("mirror", False)) and dataset.can_mirror
        self._environment = TradingEnvironment(dataset, dataset.splits.train, device, mirror=mirror)
        self._practice = network.practice(self._environment)
        self.optimiser = self._practice.optimiser
        self.bars_per_step = self._practice.bars_per_step
        self._validation = Choices(self.average, dataset.features, dataset.splits.validation)

    def scalars(self, number: int, progress: float, rate: float) -> Scalars:
        played = number * self.bars_per_step / self._free_bars if self._free_bars else 1.0
        # However short the training, its second half pays full costs.
        cost_share = min(max(played, 2 * progress), 1.0)
        return super().scalars(number, progress, rate)._replace(cost_share=cost_share)

    def step(self, scalars: Scalars) -> Figures:
        self.optimiser.rate, self._environment.cost_share = scalars.rate, scalars.cost_share
        figures = self._practice.step(scalars.number, scalars.progress)
        self._update_average(scalars.average_weight)
        return figures

    def start_validation(self) -> Callable[[], float]:
        self._validation.queue()
        rows = self._dataset.splits.validation
        return lambda: 0.0 - merit(self._dataset, rows, self._validation.positions())

    def parts(self) -> Iterable[object]:
        return (*super().parts(), self._practice)

    def state(self) -> dict[str, Tensor]:
        return super().state() | join(practice=self._practice.state())


def act(network: Agent, features: Features, rows: range) -> NDArray[np.int8]:
    """The positions that an agent holds at `rows`."""
    choices = Choices(network, features, rows)
    choices.queue()
    return choices.positions()


class Choices:
    """An `act` that can be repeated as the weights change, with no more data from the host."""

    def __init__(self, network: Agent, features: Features, rows: range) -> None:
        self._network, self._weight, seen = network, next(network.parameters()), with_memory(rows)
        device = self._weight.device
        self._values = on_device(features.values[seen.start : seen.stop], device)
        self._tradable = features.tradable[seen.start : seen.stop]
        # The position that it wants at each row when it is short, flat and long.
        self._choices = torch.empty(len(seen), ACTIONS, dtype=torch.int8, device=device)

    @torch.no_grad()
    def queue(self) -> None:
        held = torch.arange(ACTIONS, device=self._weight.device) - 1
        at_once = _GPU_ROWS_AT_ONCE if self._weight.is_cuda else _ROWS_AT_ONCE
        parts = zip(self._values.split(at_once), self._choices.split(at_once), strict=True)
        for values, out in parts:
            observations = self._weight.new_empty(len(values), ACTIONS, values.shape[1] + 1)
            observations[..., :-1], observations[..., -1] = values[:, None], held
            out.copy_(self._network(observations.flatten(0, 1)).argmax(-1).view_as(out) - 1)

    def positions(self) -> NDArray[np.int8]:
        """The positions that the last `queue` chose. This waits for the device."""
        return resolve_positions(self._choices.cpu().numpy(), self._tradable)
