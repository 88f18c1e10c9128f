"""How every agent learns: its own practice in the trading environment, scored by the backtest."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from runner.backtest import merit
from runner.data.dataset import Dataset
from runner.data.environment import TradingEnvironment
from runner.data.features import Features
from runner.data.positions import resolve_positions, with_memory
from runner.data.tensors import on_device
from runner.models.base import ACTIONS, Agent, Figures, Settings
from runner.train.ema import EMA
from runner.train.state import Scalars, join

_ROWS_AT_ONCE, _GPU_ROWS_AT_ONCE = 1024, 8192
_AVERAGED_STEPS = 10


class Trading:
    def __init__(
        self, network: Agent, settings: Settings, dataset: Dataset, device: torch.device
    ) -> None:
        self.network, self._dataset = network, dataset
        self._free_bars = int(settings.get("cost_warm_up", 0))
        self._average = EMA(network, _AVERAGED_STEPS, device)
        mirror = bool(settings.get("mirror", False)) and dataset.can_mirror
        self._environment = TradingEnvironment(dataset, dataset.splits.train, device, mirror=mirror)
        self._practice = network.practice(self._environment)
        self.optimiser = self._practice.optimiser
        self.bars_per_step = self._practice.bars_per_step

    def scalars(self, number: int, progress: float, rate: float) -> Scalars:
        played = number * self.bars_per_step / self._free_bars if self._free_bars else 1.0
        # However short the training, its second half pays full costs.
        cost_share = min(max(played, 2 * progress), 1.0)
        return Scalars(number, progress, rate, self._average.weight(number), cost_share)

    def step(self, scalars: Scalars) -> Figures:
        self.optimiser.rate, self._environment.cost_share = scalars.rate, scalars.cost_share
        figures = self._practice.step(scalars.number, scalars.progress)
        self._average.update(scalars.average_weight)
        return figures

    def start_validation(self) -> Callable[[], float]:
        rows = self._dataset.splits.validation
        positions = start_acting(self._average.network, self._dataset.features, rows)
        return lambda: 0.0 - merit(self._dataset, rows, positions())

    def parts(self) -> Iterable[object]:
        return (*self.network.modules(), self._practice)

    def weights(self) -> Mapping[str, Tensor]:
        return self._average.network.state_dict()

    def state(self) -> dict[str, Tensor]:
        weights = join(network=self.network.state_dict(), average=self.weights())
        return weights | join(adam=self.optimiser.state(), practice=self._practice.state())


def act(network: Agent, features: Features, rows: range) -> NDArray[np.int8]:
    """The positions that an agent holds at `rows`."""
    return start_acting(network, features, rows)()


@torch.no_grad()
def start_acting(network: Agent, features: Features, rows: range) -> Callable[[], NDArray[np.int8]]:
    """Queue an `act` on the device. The result waits for it."""
    weight, seen = next(network.parameters()), with_memory(rows)
    values = on_device(features.values[seen.start : seen.stop], weight.device)
    held = torch.arange(ACTIONS, device=weight.device) - 1
    choices = torch.empty(len(seen), ACTIONS, dtype=torch.int8, device=weight.device)
    at_once = _GPU_ROWS_AT_ONCE if weight.is_cuda else _ROWS_AT_ONCE
    for part, out in zip(values.split(at_once), choices.split(at_once), strict=True):
        observations = weight.new_empty(len(part), ACTIONS, part.shape[1] + 1)
        observations[..., :-1], observations[..., -1] = part[:, None], held
        out.copy_(network(observations.flatten(0, 1)).argmax(-1).view_as(out) - 1)
    tradable = features.tradable[seen.start : seen.stop]
    return lambda: resolve_positions(choices.cpu().numpy(), tradable)
