"""Proximal policy optimisation (Schulman et al., 2017) with generalised advantage estimation."""

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.models.adam import Adam
from runner.models.base import ACTIONS, Agent, Environment, Figures, Inputs, Settings
from runner.models.perceptron import Backprop, Perceptron
from runner.models.registry import register

VALUE_WEIGHT = 0.5
_GRADIENT_CLIP = 0.5


@register("ppo")
class PPO(Agent):
    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        self.settings = dict(settings)
        body = [inputs.observed] + [settings["width"]] * settings["layers"]
        self.actor = Perceptron([*body, ACTIONS], tanh=True, last_gain=0.01)
        self.critic = Perceptron([*body, 1], tanh=True, last_gain=1.0)

    def forward(self, observations: Tensor) -> Tensor:
        logits: Tensor = self.actor(observations.t()).t()
        return logits

    def practice(self, environment: Environment) -> "Rollouts":
        return Rollouts(self, environment)


def advantages(rewards: Tensor, values: Tensor, discount: float, smoothing: float) -> Tensor:
    """GAE from rewards (steps, episodes) and values (steps + 1, episodes).

    The last value counts, because an episode ends only by running out of time.
    """
    td_errors = rewards + discount * values[1:] - values[:-1]
    steps = torch.arange(len(rewards), device=rewards.device)
    later = (steps - steps[:, None]).clamp(min=0)
    fading: Tensor = (float(discount * smoothing) ** later).triu()
    return fading @ td_errors


class Rollouts:
    def __init__(self, agent: PPO, environment: Environment) -> None:
        self._settings, self._environment = agent.settings, environment
        self.optimiser = Adam(agent.parameters(), clip=_GRADIENT_CLIP, eps=1e-5)
        self.bars_per_step: int = agent.settings["episodes"] * agent.settings["episode_bars"]
        self._actor, self._critic = Backprop(agent.actor), Backprop(agent.critic)
        self._device = agent.actor.weights.device

    def state(self) -> dict[str, Tensor]:
        return {}

    @torch.inference_mode()
    def step(self, number: int, progress: float) -> Figures:
        settings = self._settings
        observations, taken, old, advantage, returns, reward = self._collect()
        for _ in range(settings["passes"]):
            order = torch.randperm(self.bars_per_step, device=self._device)
            batches = zip(
                observations.index_select(0, order).t().split(settings["batch"], 1),
                taken.index_select(0, order).t().contiguous().split(settings["batch"], 1),
                *(t[order].split(settings["batch"]) for t in (old, advantage, returns)),
                strict=True,
            )
            seen = []
            for batch in batches:
                seen.append(self.differentiate(*batch))
                self.optimiser.step()
        ratio, gain, entropy, error = (torch.cat(parts, -1) for parts in zip(*seen, strict=True))
        entropy, value_loss = -entropy.sum(0).mean(), error.square().mean()
        return {
            "loss": VALUE_WEIGHT * value_loss - gain.mean() - settings["entropy"] * entropy,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": (ratio - 1 - ratio.clamp(min=1e-30).log()).mean(),
            "clip_share": ((ratio - 1).abs() > settings["clip"]).float().mean(),
            "reward": reward,
        }

    def _collect(self) -> tuple[Tensor, ...]:
        settings, chances = self._settings, []
        steps, episodes = settings["episode_bars"], settings["episodes"]
        draws = torch.rand(steps, episodes, device=self._device)

        def choose(step: int, observations: Tensor) -> Tensor:
            chances.append(self._actor.forward(observations.t()).softmax(0))
            return (draws[step] > chances[-1][:-1].cumsum(0)).sum(0)

        played = self._environment.play(choose, episodes, steps)
        values = torch.cat([self._critic.forward(seen.t()) for seen in played.observations])
        advantage = advantages(played.rewards, values, settings["discount"], settings["smoothing"])
        actions = torch.arange(ACTIONS, device=self._device)
        taken = (played.actions.view(-1, 1) == actions).float()
        old = (torch.cat(chances, 1) * taken.t()).sum(0).clamp_(min=1e-30).log_()
        returns = advantage + values[:-1]
        observations = played.observations[:-1].flatten(0, 1)
        return (
            observations,
            taken,
            old,
            advantage.flatten(),
            returns.flatten(),
            played.rewards.mean(),
        )

    def differentiate(
        self, observations: Tensor, taken: Tensor, old: Tensor, advantage: Tensor, returns: Tensor
    ) -> tuple[Tensor, ...]:
        """Set the gradient of one batch's loss. `taken` is one-hot, (3, batch).

        loss = mean(VALUE_WEIGHT * error^2 - min(ratio * A, clipped ratio * A) - weight * entropy)
        """
        clip, size = self._settings["clip"], len(old)
        advantage = F.layer_norm(advantage, (size,), eps=1e-12)
        log_chances = self._actor.forward(observations).log_softmax(0)
        chances = log_chances.exp()
        ratio = (log_chances * taken).sum(0).sub_(old).exp_()
        free = ratio * advantage
        gain = torch.minimum(free, ratio.clamp(1 - clip, 1 + clip).mul_(advantage))
        entropy = chances * log_chances  # negated, and not yet summed over the actions
        # The slope in the log chances. Where the clipped term is the smaller, it has none.
        slope = entropy * (self._settings["entropy"] / size)
        slope.addcmul_(taken, free.masked_fill_(free > gain, 0), value=-1 / size)
        self._actor.backward(slope.addcmul_(chances, slope.sum(0), value=-1))

        error = self._critic.forward(observations).sub_(returns)
        self._critic.backward(error * (2 * VALUE_WEIGHT / size))
        return ratio, gain, entropy, error
