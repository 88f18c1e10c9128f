"""What the learners of forecasters and of agents share, and what a step gives them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from runner.models.adam import Adam
from runner.models.base import Figures

Module = TypeVar("Module", bound=nn.Module)


class Scalars(NamedTuple):
    """Python numbers in an eager step. A graph would freeze those, so a captured step gets tensors
    without dimensions, which are filled before each replay."""

    number: Any  # of the step, from 0
    progress: Any  # from 0 to 1
    rate: Any  # the learning rate
    average_weight: Any  # of the latest weights in the moving average
    cost_share: Any = 1.0  # of the trading costs, that an agent pays
    pooled: Any = 0.0  # of the pool's share in a forecaster's windows, that holds at this step


class Learner(ABC, Generic[Module]):
    """How one kind of network learns. `Forecasting` and `Trading` are the two that there are.

    What is scored and kept is a moving average of the weights, which is steadier on noisy data.
    """

    optimiser: Adam
    bars_per_step: int
    pooled_bars = 0  # to learn from before the first epoch

    def __init__(self, network: Module, averaged_steps: int, device: torch.device) -> None:
        self.network = network
        # `to` makes cuDNN pack a copied LSTM's weights again.
        self.average = deepcopy(network).to(device).eval().requires_grad_(False)
        self._least_weight = 1 / averaged_steps
        self._weights = list(self.average.parameters()), list(network.parameters())
        self._buffers = list(zip(self.average.buffers(), network.buffers(), strict=True))
        self._shares: list[Tensor] = []
        self._flat_shares = torch.empty(0)

    @abstractmethod
    def step(self, scalars: Scalars) -> Figures:
        """Learn once and update the average, without waiting for the device."""

    @abstractmethod
    def start_validation(self) -> Callable[[], float]:
        """Queue the scoring of `weights`. The result waits for the score; lower is better.

        It reads nothing from the host and always fills the same tensors. So it can be captured,
        and the result then gives the score of the latest replay.
        """

    def scalars(self, number: int, progress: float, rate: float) -> Scalars:
        """The Python numbers of one step. The average forgets early steps quickly."""
        return Scalars(number, progress, rate, max(5 / (number + 5), self._least_weight))

    def parts(self) -> Iterable[object]:
        """The objects of the model's own code that a step or a validation runs."""
        return (*self.network.modules(), *self.average.modules())

    def weights(self) -> Mapping[str, Tensor]:
        return self.average.state_dict()

    def state(self) -> dict[str, Tensor]:
        """Every tensor that lasts between steps. A resume fills these in place."""
        adam = self.optimiser.state()
        return join(network=self.network.state_dict(), average=self.weights(), adam=adam)

    @torch.no_grad()
    def _update_average(self, weight: float | Tensor) -> None:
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


def join(**groups: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """One flat mapping, as a checkpoint holds it, from named groups of tensors."""
    return {f"{group}/{name}": t for group, named in groups.items() for name, t in named.items()}


def group_of(tensors: Mapping[str, Tensor], group: str) -> dict[str, Tensor]:
    """One group of a mapping that `join` made."""
    prefix = f"{group}/"
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
