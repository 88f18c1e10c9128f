"""A moving average of a network's weights: on noisy data it is steadier than the last ones."""

from copy import deepcopy
from typing import Generic, TypeVar

import torch
from torch import nn

Module = TypeVar("Module", bound=nn.Module)


class Average(Generic[Module]):
    def __init__(self, learning: Module, steps: int, device: torch.device) -> None:
        # `to` makes cuDNN pack a copied LSTM's weights again.
        self.network = deepcopy(learning).to(device).eval().requires_grad_(False)
        self._least = 1 / steps
        self._weights = list(self.network.parameters()), list(learning.parameters())
        self._buffers = list(zip(self.network.buffers(), learning.buffers(), strict=True))

    @torch.no_grad()
    def update(self, number: int) -> None:
        """Take in the weights after step `number`. Early steps are forgotten quickly."""
        averaged, latest = self._weights
        torch._foreach_lerp_([*averaged], [*latest], max(5 / (number + 5), self._least))
        for ours, theirs in self._buffers:
            ours.copy_(theirs)
