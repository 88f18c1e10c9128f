"""Several networks of one design as a single one, whose output is the mean of theirs."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from runner.models.base import Agent, Forecaster, Inputs, Network, Settings


class Mean(nn.Module):
    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, *inputs: Tensor) -> Tensor:
        first, *others = (member(*inputs) for member in self.members)
        total: Tensor = sum(others, first)
        return total / len(self.members)


class ForecasterEnsemble(Forecaster):
    """Averages the quantiles."""

    def __init__(self, members: Sequence[Network], settings: Settings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        self.mean = Mean(members)
        vars(self).update({n: getattr(members[0], n) for n in ("lookback", "every_bar", "int8")})

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        return self.mean.forward(past, future)


class AgentEnsemble(Agent):
    """Averages the actions' scores: DQN's values, or PPO's log-probabilities."""

    def __init__(self, members: Sequence[Network], settings: Settings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        self.mean = Mean(members)

    def forward(self, observations: Tensor) -> Tensor:
        return self.mean.forward(observations)


def combine(members: Sequence[Network], settings: Settings, inputs: Inputs) -> Network:
    """Make an ensemble of several networks. A single network is returned as it is."""
    if len(members) == 1:
        return members[0]
    kind = ForecasterEnsemble if isinstance(members[0], Forecaster) else AgentEnsemble
    return kind(members, settings, inputs)


def combine_weights(members: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """The weights of what `combine` gives. Their names are a stored format."""
    if len(members) == 1:
        return dict(members[0])
    return {
        f"mean.members.{number}.{name}": tensor
        for number, weights in enumerate(members)
        for name, tensor in weights.items()
    }


def members_of(network: Network) -> list[nn.Module]:
    several = isinstance(network, ForecasterEnsemble | AgentEnsemble)
    return list(network.get_submodule("mean.members").children()) if several else [network]
