"""The two kinds of model, and what each is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias

from torch import Tensor, nn

from runner.models.adam import Adam

QUANTILES = (0.1, 0.5, 0.9)
ACTIONS = 3  # short, flat, long: the position plus one

Settings: TypeAlias = Mapping[str, Any]
Figures: TypeAlias = dict[str, Tensor]  # scalars that stay on the device; "loss" is one of them


@dataclass(frozen=True)
class Inputs:
    features: int  # of each bar
    known: int  # the last so many features are the clock, which is known ahead
    leads: int  # points ahead at which a forecast may be made; the last is the horizon

    @property
    def observed(self) -> int:
        """An agent sees one bar's features, and then the position that it holds."""
        return self.features + 1


class Forecaster(nn.Module):
    """Corrects the quantiles that recent volatility implies, so an output of 0 is a fair start."""

    # False: from the window's last bar, `forward` forecasts either the horizon or every lead.
    # True: it gives one for the horizon from every bar of the window, using no later bar.
    every_bar: ClassVar[bool] = False
    int8: ClassVar[bool] = False  # whether the bundle holds the weights as INT8
    cached_bars: int | None = None  # a CPU takes a batch in parts of this size, to stay in cache

    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__()
        self.lookback = int(settings["lookback"])

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        """(batch, lookback, features) and (batch, leads, known) to (batch, n, 3)."""
        raise NotImplementedError


@dataclass(frozen=True)
class Episodes:
    """Played episodes. They end at a time limit, so the last observation still has a value."""

    observations: Tensor  # (steps + 1, episodes, observed)
    actions: Tensor  # (steps, episodes)
    rewards: Tensor  # (steps, episodes)


class Environment(Protocol):
    def play(self, choose: Callable[[int, Tensor], Tensor], episodes: int, steps: int) -> Episodes:
        """Run episodes side by side. `choose` gets the step and its observations."""


class Practice(Protocol):
    """What an agent needs only while it learns."""

    @property
    def bars_per_step(self) -> int: ...

    @property
    def optimiser(self) -> Adam: ...

    def step(self, number: int, progress: float) -> Figures:
        """Play once and learn from it. `number` counts from 0, and `progress` from 0 to 1.

        While the step is captured as a graph, both are tensors without dimensions. If it needs
        them as Python numbers, it trains eagerly.
        """

    def state(self) -> dict[str, Tensor]:
        """All that lasts between steps, besides weights and optimiser. A resume fills these."""


class Agent(nn.Module):
    """Chooses short, flat or long."""

    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__()

    def forward(self, observations: Tensor) -> Tensor:
        """(batch, observed) to a score for each action, (batch, 3). The highest is taken."""
        raise NotImplementedError

    def practice(self, environment: Environment) -> Practice:
        """Called once the agent is on its device."""
        raise NotImplementedError


Network: TypeAlias = Forecaster | Agent
