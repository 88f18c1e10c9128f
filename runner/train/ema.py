"""A moving average of a network's weights: on noisy data it is steadier than the last ones."""

from copy import deepcopy
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


class EMA(Generic[Module]):
    def __init__(self, learning: Module, steps: int, device: torch.device) -> None:
        # `to` makes cuDNN pack a copied LSTM's weights again.
        self.network = deepcopy(learning).to(device).eval().requires_grad_(False)
        self._least = 1 / steps
        self._weights = list(self.network.parameters()), list(learning.parameters())
        self._buffers = list(zip(self.network.buffers(), learning.buffers(), strict=True))
        self._shares: list[Tensor] = []
        self._flat_shares = torch.empty(0)

    def weight(self, number: int) -> float:
        """Of the weights after step `number`. Early steps are forgotten quickly."""
        return max(5 / (number + 5), self._least)

    @torch.no_grad()
    def update(self, weight: float | Tensor) -> None:
        averaged, latest = self._weights
        if isinstance(weight, Tensor):
            # The kernel for all tensors at once takes a Python number, or one for each element.
            if not self._shares:
                sizes = [each.numel() for each in averaged]
                self._flat_shares = averaged[0].new_empty(sum(sizes))
                self._shares = list(map(Tensor.view_as, self._flat_shares.split(sizes), averaged))
            self._flat_shares.fill_(weight)
            torch._foreach_lerp_([*averaged], [*latest], self._shares)
        else:
            torch._foreach_lerp_([*averaged], [*latest], weight)
        for ours, theirs in self._buffers:
            ours.copy_(theirs)
