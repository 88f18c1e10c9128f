"""Deep Q-learning (Mnih et al., 2015): double, duelling, n-step, with replay on the device."""

import torch
from torch import Tensor

from runner.models.adam import Adam
from runner.models.base import ACTIONS, Agent, Environment, Episodes, Figures, Inputs, Settings
from runner.models.perceptron import Backprop, Perceptron
from runner.models.registry import register

_GRADIENT_CLIP = 10.0
_SCORED_AT_ONCE = 2048


@register("dqn")
class DQN(Agent):
    duel: Tensor

    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        self.settings, self.observed = dict(settings), inputs.observed
        sizes = [inputs.observed, *[settings["width"]] * settings["layers"], 1 + ACTIONS]
        self.network = Perceptron(sizes, tanh=False, last_gain=0.01)
        # Q = value + advantage - mean advantage, as a matrix that acts on the four outputs.
        duel = torch.cat([torch.ones(ACTIONS, 1), torch.eye(ACTIONS) - 1 / ACTIONS], 1)
        self.register_buffer("duel", duel, persistent=False)

    def forward(self, observations: Tensor) -> Tensor:
        values: Tensor = (self.duel @ self.network(observations.t())).t()
        return values

    def practice(self, environment: Environment) -> "Replay":
        return Replay(self, environment)


def transitions(played: Episodes, discount: float, lookahead: int) -> Tensor:
    """A row for each step: observation, later observation, action, reward between them, and the
    discount of the later one's value. Near the time limit, the later one is the last."""
    steps = torch.arange(len(played.rewards), device=played.rewards.device)
    apart, discount = steps - steps[:, None], float(discount)  # or 1 would give whole numbers
    rewards = (discount ** apart.clamp(min=0)).triu().tril(lookahead - 1) @ played.rewards
    later = (steps + lookahead).clamp(max=len(steps))
    discounts = (discount ** (later - steps))[:, None].expand_as(rewards)
    rest = torch.stack([played.actions.float(), rewards, discounts], -1)
    return torch.cat([played.observations[:-1], played.observations[later], rest], -1).flatten(0, 1)


class Replay:
    def __init__(self, agent: DQN, environment: Environment) -> None:
        self._agent, self._environment, settings = agent, environment, agent.settings
        self.optimiser = Adam(agent.parameters(), clip=_GRADIENT_CLIP)
        self.bars_per_step: int = settings["episodes"] * settings["episode_bars"]
        self._online = Backprop(agent.network)
        self._target = agent.network.weights.detach().clone()
        slots = max(settings["replay"] // self.bars_per_step, 1)  # each holds one step's play
        self._memory = self._target.new_zeros(slots, self.bars_per_step, 2 * agent.observed + 3)
        # Tensors, so that a graph freezes neither.
        self._number = self._target.new_zeros(1, dtype=torch.int64)
        self._progress = self._target.new_zeros(1)

    def state(self) -> dict[str, Tensor]:
        return {"target": self._target, "memory": self._memory}

    @torch.inference_mode()
    def step(self, number: int, progress: float) -> Figures:
        agent, settings, device = self._agent, self._agent.settings, self._memory.device
        count, slots = self._number.fill_(number), len(self._memory)
        explored = count * (self.bars_per_step / settings["exploration"])
        explored = explored.maximum(2 * self._progress.fill_(progress))
        played = self._play((1 - explored).clamp_(min=settings["epsilon"]))
        latest = transitions(played, settings["discount"], settings["n_step"])
        self._memory.index_copy_(0, count % slots, latest[None])
        memory, filled = self._memory.flatten(0, 1), (count + 1).clamp_(max=slots) * len(latest)
        due = count % settings["target_steps"] == 0
        self._target.copy_(torch.where(due, agent.network.weights, self._target))

        updates = max(self.bars_per_step // settings["update_every"], 1)
        errors = []
        # The target stands still during a step, so it can score several batches at once.
        at_once = max(_SCORED_AT_ONCE // settings["batch"], 1)
        for done in range(0, updates, at_once):
            rows = min(at_once, updates - done) * settings["batch"]
            drawn = memory.index_select(0, torch.randint(2**62, (rows,), device=device) % filled)
            parts = (part.split(settings["batch"], 1) for part in self.unpack(drawn))
            for batch in zip(*parts, strict=True):
                errors.append(self.differentiate(*batch))
                self.optimiser.step()
        error = torch.cat(errors, -1).abs_()
        huber = torch.where(error < 1, error.square() / 2, error - 0.5)
        return {"loss": huber.mean(), "td_error": error.mean(), "reward": played.rewards.mean()}

    def _play(self, epsilon: Tensor) -> Episodes:
        settings, device = self._agent.settings, self._memory.device
        shape = (settings["episode_bars"], settings["episodes"])
        explores = torch.rand(shape, device=device) < epsilon
        random_actions = torch.randint(ACTIONS, shape, device=device)

        def choose(step: int, observations: Tensor) -> Tensor:
            best = self._online.forward(observations.t())[1:].max(0).indices
            return torch.where(explores[step], random_actions[step], best)

        return self._environment.play(choose, shape[1], shape[0])

    def unpack(self, rows: Tensor) -> tuple[Tensor, ...]:
        """From rows of `transitions` to the arguments of `differentiate`."""
        agent = self._agent
        now, later, action, reward, discount = rows.t().split([agent.observed] * 2 + [1] * 3)
        td_target = reward + discount * (agent.duel @ agent.network(later, self._target))
        return now, later, agent.duel[action[0].long()].t().contiguous(), td_target

    def differentiate(self, now: Tensor, later: Tensor, taken: Tensor, td_target: Tensor) -> Tensor:
        """Set the gradient of one batch's Huber loss, and return its errors.

        `taken` (4, batch) picks the action's Q from the outputs. `td_target` (3, batch) has one
        for each next action: the online network chooses among them, which is double Q-learning.
        """
        best = self._online.forward(later)[1:].max(0, keepdim=True).indices
        q_taken = (self._online.forward(now) * taken).sum(0, keepdim=True)
        error = q_taken.sub_(td_target.gather(0, best))
        self._online.backward(taken * error.clamp(-1, 1).div_(error.shape[1]))
        return error
