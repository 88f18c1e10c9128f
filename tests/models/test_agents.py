from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F

from runner.models.adam import Adam
from runner.models.base import Episodes
from runner.models.dqn import transitions
from runner.models.perceptron import Perceptron
from runner.models.ppo import VALUE_WEIGHT, advantages
from runner.train.registry import build
from tests.learning import BASIC, small

SEEN = 17


def agent_of(name, **changes):
    torch.manual_seed(0)
    model = small(name, **changes)
    return build(model, model.params, 5, BASIC)


def shake(agent):
    for weight in agent.parameters():
        weight.data.add_(0.1 * torch.randn_like(weight))


def assert_gradients_are_those_of(loss, agent):
    weights = list(agent.parameters())
    torch.testing.assert_close([w.grad for w in weights], torch.autograd.grad(loss, weights))


def test_the_perceptron_is_a_tanh_network():
    network, x = Perceptron([4, 8, 2], tanh=True, last_gain=1.0), torch.randn(4, 5)
    shake(network)
    (first, first_bias), (last, last_bias) = network.layers(network.weights)
    torch.testing.assert_close(network(x), last @ (first @ x + first_bias).tanh() + last_bias)


def test_ppo_has_the_gradient_of_the_clipped_objective():
    agent = agent_of("ppo", entropy=0.3)
    shake(agent)
    seen, actions = torch.randn(64, SEEN), torch.randint(3, (64,))
    advantage, returns, old = torch.randn(64), torch.randn(64), torch.randn(64) / 4 - 1.1
    with torch.no_grad():
        taken = F.one_hot(actions).t().float()
        agent.practice(None).differentiate(seen.t(), taken, old, advantage, returns)

    policy = torch.distributions.Categorical(logits=agent(seen))
    ratio = (policy.log_prob(actions) - old).exp()
    assert (ratio < 0.8).any() and (ratio > 1.2).any()
    advantage = (advantage - advantage.mean()) / advantage.std(correction=0)
    gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    value_loss = F.mse_loss(agent.critic(seen.t())[0], returns)
    loss = VALUE_WEIGHT * value_loss - gain.mean() - 0.3 * policy.entropy().mean()
    assert_gradients_are_those_of(loss, agent)


def test_dqn_has_the_gradient_of_double_q_learning():
    agent = agent_of("dqn")
    replay, target = agent.practice(None), deepcopy(agent)
    shake(agent)
    now, later = torch.randn(2, 64, SEEN)
    actions, rewards, discounts = torch.randint(3, (64, 1)), torch.randn(64, 1), torch.rand(64, 1)
    with torch.no_grad():
        rows = torch.cat([now, later, actions, rewards, discounts], 1)
        replay.differentiate(*replay.unpack(rows))
        aim = rewards + discounts * target(later).gather(1, agent(later).argmax(1, keepdim=True))
    assert_gradients_are_those_of(F.huber_loss(agent(now).gather(1, actions), aim), agent)
    torch.testing.assert_close(agent(now).mean(1), agent.network(now.t())[0])  # duelling


def test_advantages_follow_the_recursion_and_bootstrap_at_the_time_limit():
    rewards, values = torch.randn(6, 2), torch.randn(7, 2)
    running, expected = 0, []
    for t in reversed(range(6)):
        running = rewards[t] + 0.9 * values[t + 1] - values[t] + 0.9 * 0.7 * running
        expected.insert(0, running)
    torch.testing.assert_close(advantages(rewards, values, 0.9, 0.7), torch.stack(expected))


def test_n_step_transitions_shorten_at_the_time_limit_and_still_bootstrap():
    played = Episodes(
        observations=torch.arange(4.0).view(4, 1, 1),
        actions=torch.tensor([[2], [0], [1]]),
        rewards=torch.tensor([[1.0], [10.0], [100.0]]),
    )
    assert transitions(played, discount=0.5, lookahead=2).tolist() == [
        [0, 2, 2, 6, 0.25],
        [1, 3, 0, 60, 0.25],
        [2, 3, 1, 100, 0.5],
    ]


class Cue:
    """One step's observation names an action, which pays one step later, through the position."""

    def play(self, choose, episodes, steps):
        seen = torch.zeros(steps + 1, episodes, SEEN)
        seen[..., 0] = torch.randint(3, (steps + 1, episodes)) - 1
        seen[1:, :, 1] = seen[:-1, :, 0]
        for step in range(steps):
            seen[step + 1, :, -1] = choose(step, seen[step]) - 1
        rewards = (seen[:-1, :, -1] == seen[:-1, :, 1]).float()
        return Episodes(seen, seen[1:, :, -1].long() + 1, rewards)


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_each_agent_learns_from_a_delayed_reward(name):
    agent = agent_of(name, episodes=16, discount=0.5, update_every=32, n_step=1)
    practice = agent.practice(Cue())
    practice.optimiser.rate = 5e-3
    for number in range(25):
        practice.step(number, number / 25)
    seen = torch.zeros(3, SEEN)
    seen[:, 0] = torch.tensor([-1, 0, 1])
    assert agent(seen).argmax(1).tolist() == [0, 1, 2]


def test_adam_equals_torchs_adamw_with_clipping():
    torch.manual_seed(0)
    ours = torch.nn.Linear(4, 3)
    theirs, x = deepcopy(ours), torch.randn(8, 4)
    adam = Adam(ours.parameters(), clip=1.0, decay=0.3)
    adam.rate = 0.05
    groups = [{"params": theirs.weight}, {"params": theirs.bias, "weight_decay": 0}]
    reference = torch.optim.AdamW(groups, lr=0.05, weight_decay=0.3)
    for scale in (10, 0.01, 10, 1):
        reference.zero_grad()
        for network in (ours, theirs):
            (scale * network(x).square().mean()).backward()
        norm = torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        reference.step()
        torch.testing.assert_close(adam.step(), norm)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
