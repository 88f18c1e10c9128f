"""A trading environment that steps many episodes at once, on the device."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from runner.errors import InputError
from runner.market.dataset import Dataset
from runner.market.positions import sides
from runner.market.tensors import coin_flips, on_device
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
        self._mirror, self._signed, self._device = mirror, dataset.feature_set.signed, device
        tradable = dataset.features.tradable[part]
        self._tradable = None if tradable.all() else on_device(tradable, device)
        self._starts = on_device(np.flatnonzero(tradable), device)

    def play(self, choose: Callable[[int, Tensor], Tensor], episodes: int, steps: int) -> Episodes:
        """Episodes that start at random rows within the trading hours, with random positions."""
        if steps > len(self._moves):
            raise InputError(
                f"An episode of {steps} bars is longer than the {len(self._moves)} bars to train "
                "on. Shorten it, or export a longer period."
            )
        latest = len(self._moves) - steps
        if self._tradable is None or not len(self._starts):
            starts = torch.randint(latest + 1, (episodes,), device=self._device)
        else:
            drawn = torch.randint(len(self._starts), (episodes,), device=self._device)
            starts = self._starts[drawn].clamp(max=latest)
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
            observations[..., : self._signed] *= signs[:, None]
            moves *= signs
        # Trades do not move prices, so only the position has to be stepped.
        positions = observations[..., -1]
        positions[0] = held
        # Outside the trading hours every action leads to flat, and is still the one that was taken.
        tradable = None if self._tradable is None else self._tradable[rows]
        wanted = positions[1:] if tradable is None else torch.zeros_like(moves)
        for step in range(steps):
            wanted[step] = choose(step, observations[step]) - 1
            if tradable is not None:
                positions[step + 1] = wanted[step] * tradable[step]
        last = rows == len(self._moves) - 1
        traded = sides(positions[:-1], positions[1:], self._reopens[rows], last)
        rewards = positions[1:] * moves - self.cost_share * self._side * traded
        return Episodes(observations, wanted.long() + 1, rewards)
