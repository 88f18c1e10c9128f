"""A trading environment that steps many episodes at once, on the device."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from runner.data.dataset import Dataset
from runner.data.positions import sides
from runner.data.tensors import coin_flips, mirror_, on_device
from runner.errors import InputError
from runner.models.base import ACTIONS, Episodes


class TradingEnvironment:
    """Episodes within `rows`. Rewards are profit after costs, in units of `reward_usd`.

    An episode begins and ends within one call, so there is no state to checkpoint.
    """

    def __init__(
        self, dataset: Dataset, rows: range, device: torch.device, *, mirror: bool = False
    ) -> None:
        part = slice(rows.start, rows.stop)
        moves = dataset.moves_usd[part]
        self.reward_usd = float(np.sqrt(np.mean(moves**2))) or 1.0
        self.cost_share: float | Tensor = 1.0  # lowered early on, so that an agent dares to trade
        self._side = dataset.terms.side_usd / self.reward_usd
        self._features = on_device(dataset.features.values[rows.start : rows.stop + 1], device)
        self._moves = on_device((moves / self.reward_usd).astype(np.float32), device)
        self._reopens = on_device(dataset.reopens[part], device)
        self._mirror, self._device = mirror, device

    def play(self, choose: Callable[[int, Tensor], Tensor], episodes: int, steps: int) -> Episodes:
        """Episodes that start at random rows, holding random positions."""
        if steps > len(self._moves):
            raise InputError(
                f"An episode of {steps} bars is longer than the {len(self._moves)} bars to train "
                "on. Shorten it, or export a longer period."
            )
        starts = torch.randint(len(self._moves) - steps + 1, (episodes,), device=self._device)
        held = torch.randint(ACTIONS, (episodes,), device=self._device) - 1
        return self.play_from(choose, starts, held, steps)

    def play_from(
        self, choose: Callable[[int, Tensor], Tensor], starts: Tensor, held: Tensor, steps: int
    ) -> Episodes:
        rows = starts + torch.arange(steps + 1, device=self._device)[:, None]
        features = self._features.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        observations = torch.nn.functional.pad(features, (0, 1))
        rows = rows[:-1]
        moves = self._moves[rows]
        if self._mirror:
            signs = coin_flips(len(starts), self._device)
            mirror_(observations, signs[:, None])
            moves *= signs
        # Trades do not move prices, so only the position has to be stepped.
        positions = observations[..., -1]
        positions[0] = held
        for step in range(steps):
            positions[step + 1] = choose(step, observations[step]) - 1
        last = rows == len(self._moves) - 1
        traded = sides(positions[:-1], positions[1:], self._reopens[rows], last)
        rewards = positions[1:] * moves - self.cost_share * self._side * traded
        return Episodes(observations, positions[1:].long() + 1, rewards)
