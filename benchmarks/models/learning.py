"""How well, and how soon, each model and its peer learn a planted edge. Both get our settings."""

import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import mean

from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.models.agents import Greedy, make_peer
from benchmarks.models.timing import CPU
from benchmarks.presets import preset
from runner.judge.baselines import ewma, momentum
from runner.market.dataset import Dataset, make_dataset
from runner.market.profit import net_profit, pinball
from runner.market.sample import generate_bars
from runner.train.loop import train
from runner.train.outcome import Epoch
from runner.train.registry import build
from runner.train.spec import TrainSpec
from runner.train.trading import act

REWARD_BARS = 2**18
FORECAST_GOAL = 0.96  # of EWMA's pinball loss on validation
PROFIT_GOAL = 1.0  # of momentum's profit on validation
_SEEDS = 5


def planted(seed: int, count: int = 60_000) -> Dataset:
    return make_dataset(generate_bars(count, seed, edge=0.3), horizon=5)


def reward(name: str) -> dict[str, list[float]]:
    """Dollars on the test part after equal steps in the environment, from the last weights."""
    model = preset(name)
    steps = REWARD_BARS // _bars_per_step(name)
    dollars: dict[str, list[float]] = {"ours": [], "peer": []}
    for seed in range(_SEEDS):
        dataset = planted(seed)
        outcome = train(model, model.params, dataset, TrainSpec(1, steps), seed=seed, device=CPU)
        ours = build(model, model.params, dataset.horizon)
        ours.load_state_dict(outcome.weights)
        peer = make_peer(name, model.params, dataset, REWARD_BARS, seed)
        peer.learn(REWARD_BARS, log_interval=None)
        for who, agent in (("ours", ours), ("peer", Greedy(peer))):
            rows = dataset.splits.test
            profit = net_profit(dataset, rows, act(agent, dataset.features, rows))
            dollars[who].append(float(profit.sum()))
    return dollars


def seconds_to_goal(name: str) -> dict[str, float]:
    """Mean CPU seconds to reach the goal, validations included. Infinite if a seed never does."""
    times: dict[str, list[float]] = {"ours": [], "peer": []}
    for seed in range(3):
        dataset = planted(seed, 30_000)
        rows = dataset.splits.validation
        if name in ("dqn", "ppo"):
            goal = -PROFIT_GOAL * net_profit(dataset, rows, momentum(dataset, rows)).sum()
            spec = TrainSpec(64, 2**13 // _bars_per_step(name), patience=64)
            times["peer"].append(_peer_agent(name, dataset, spec, goal, seed))
        else:
            goal = FORECAST_GOAL * pinball(ewma(dataset, rows), dataset.outcomes(rows)).mean()
            spec = TrainSpec(12, 32, patience=12)
            # The peer's network runs in our loop, so it shares our loading, loss and averaging.
            times["peer"].append(_in_our_loop(name, f"{name}_peer", dataset, spec, goal, seed))
        times["ours"].append(_in_our_loop(name, name, dataset, spec, goal, seed))
    return {who: mean(taken) for who, taken in times.items()}


def _bars_per_step(name: str) -> int:
    params = preset(name).params
    return int(params["episodes"]) * int(params["episode_bars"])


def _in_our_loop(
    name: str, key: str, dataset: Dataset, spec: TrainSpec, goal: float, seed: int
) -> float:
    def short_of_goal(epochs: Sequence[Epoch]) -> bool:
        return epochs[-1].objective > goal

    model, began = replace(preset(name), name=key), time.process_time()
    outcome = train(
        model, model.params, dataset, spec, seed=seed, device=CPU, on_epoch=short_of_goal
    )
    return float("inf") if short_of_goal(outcome.epochs) else time.process_time() - began


def _peer_agent(name: str, dataset: Dataset, spec: TrainSpec, goal: float, seed: int) -> float:
    epoch_bars, rows = spec.steps_per_epoch * _bars_per_step(name), dataset.splits.validation

    class UntilGoal(BaseCallback):
        reached = False

        def _on_rollout_start(self) -> None:
            if self.num_timesteps and self.num_timesteps % epoch_bars == 0:
                positions = act(Greedy(self.model), dataset.features, rows)
                self.reached = -net_profit(dataset, rows, positions).sum() <= goal

        def _on_step(self) -> bool:
            return not self.reached

    began, watch, bars = time.process_time(), UntilGoal(), spec.epochs * epoch_bars
    make_peer(name, preset(name).params, dataset, bars, seed).learn(bars, watch, log_interval=None)
    return time.process_time() - began if watch.reached else float("inf")
