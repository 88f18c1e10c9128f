"""DQN and PPO beside Stable-Baselines3, whose DQN does less: it is neither double nor duelling."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from benchmarks.models.timing import race
from benchmarks.presets import preset
from runner.market.dataset import Dataset
from runner.market.features import BUILT_IN as FEATURES
from runner.market.positions import sides
from runner.models import Agent, Settings
from runner.space import Point

CASES: dict[str, dict[str, Point]] = {
    "ppo": {
        "2,048 steps, batch 64, 10 passes": {"episodes": 64, "batch": 64, "passes": 10},
        "8,192 steps, batch 1,024, 4 passes": {"episodes": 256, "batch": 1024, "passes": 4},
    },
    "dqn": {
        "1,024 steps, batch 32, update every 4": {"episodes": 64, "batch": 32, "update_every": 4},
        "4,096 steps, batch 256, update every 64": {
            "episodes": 256,
            "batch": 256,
            "update_every": 64,
        },
    },
}
_EPISODE_BARS = 1024  # the peer handles each time limit in Python, so long episodes suit it


class Market(VecEnv):
    """The product's market, vectorised in NumPy, with its mirroring and its warm-up of costs."""

    def __init__(self, dataset: Dataset, count: int, free_bars: float, seed: int) -> None:
        self._dataset, self._free_bars, self._played = dataset, free_bars, 0
        self._rng, self._part = np.random.default_rng(seed), dataset.splits.train
        self._unit = np.sqrt(np.mean(dataset.moves_usd[self._part.start : self._part.stop] ** 2))
        self._no_news: list[dict[str, Any]] = [{} for _ in range(count)]
        super().__init__(count, spaces.Box(-5, 5, (len(FEATURES) + 1,)), spaces.Discrete(3))

    def reset(self) -> np.ndarray:
        count, self._age = self.num_envs, 0
        self._rows = self._rng.integers(self._part.start, self._part.stop - _EPISODE_BARS, count)
        self._held, self._signs = self._rng.integers(-1, 2, count), self._rng.choice([-1, 1], count)
        return self._observe()

    def _observe(self) -> np.ndarray:
        seen = np.empty((self.num_envs, len(FEATURES) + 1), np.float32)
        seen[:, :-1], seen[:, -1] = self._dataset.features.values[self._rows], self._held
        seen[:, : FEATURES.signed] *= self._signs[:, None]
        return seen

    def step_async(self, actions: np.ndarray) -> None:
        self._position = actions - 1

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        market, rows, position = self._dataset, self._rows, self._position
        side = market.terms.side_usd * min(self._played / max(self._free_bars, 1), 1)
        costs = side * sides(self._held, position, market.reopens[rows], np.False_)
        rewards = (position * self._signs * market.moves_usd[rows] - costs) / self._unit
        self._rows, self._held, self._age = rows + 1, position, self._age + 1
        self._played += self.num_envs
        seen, news, over = self._observe(), self._no_news, self._age == _EPISODE_BARS
        if over:
            news = [{"terminal_observation": last, "TimeLimit.truncated": True} for last in seen]
            seen = self.reset()
        return seen, rewards.astype(np.float32), np.full(self.num_envs, over), news

    def get_attr(self, attr_name: str, indices: object = None) -> list[None]:
        return [None] * self.num_envs

    def _unused(self, *args: object, **kwargs: object) -> None:
        raise NotImplementedError

    close = set_attr = env_method = env_is_wrapped = _unused


def make_peer(
    name: str, settings: Settings, dataset: Dataset, bars: int, seed: int = 0
) -> sb3.PPO | sb3.DQN:
    """The peer with our settings, for a training of `bars` bars."""
    market = Market(dataset, settings["episodes"], min(settings["cost_warm_up"], bars / 2), seed)
    per_step = settings["episodes"] * settings["episode_bars"]
    common = {
        "learning_rate": lambda left: settings["learning_rate"] * (0.1 + 0.9 * max(left, 0)),
        "batch_size": settings["batch"],
        "gamma": settings["discount"],
        "seed": seed,
        "device": "cpu",
        "policy_kwargs": {
            "net_arch": [settings["width"]] * settings["layers"],
            "optimizer_kwargs": {"fused": True} | ({"eps": 1e-5} if name == "ppo" else {}),
        },
    }
    if name == "ppo":
        peer = sb3.PPO(
            "MlpPolicy",
            market,
            n_steps=settings["episode_bars"],
            n_epochs=settings["passes"],
            gae_lambda=settings["smoothing"],
            clip_range=settings["clip"],
            ent_coef=settings["entropy"],
            **common,
        )
    else:
        peer = sb3.DQN(
            "MlpPolicy",
            market,
            buffer_size=settings["replay"],
            learning_starts=0,
            train_freq=settings["episode_bars"],
            gradient_steps=per_step // settings["update_every"],
            n_steps=settings["n_step"],
            target_update_interval=per_step * settings["target_steps"],
            exploration_fraction=min(settings["exploration"] / bars, 0.5),
            exploration_final_eps=settings["epsilon"],
            **common,
        )
    peer.set_logger(Logger(None, []))
    torch.distributions.Distribution.set_default_validate_args(False)
    return peer


class Greedy(Agent):
    """The peer's policy, so that the same backtest scores it."""

    def __init__(self, peer: sb3.PPO | sb3.DQN) -> None:
        torch.nn.Module.__init__(self)
        self.policy = peer.policy

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.one_hot(self.policy._predict(observations, True), 3)


def speed(name: str, dataset: Dataset) -> Iterator[tuple[str, dict[str, float]]]:
    for case, given in CASES[name].items():
        # One-step targets, because the peer's n-step buffer is slower than its plain one.
        shape = {"episode_bars": 32} if name == "ppo" else {"episode_bars": 16, "n_step": 1}
        settings = preset(name).params | {"width": 64, "layers": 2} | shape | given
        bars = int(settings["episodes"]) * int(settings["episode_bars"])
        peer = make_peer(name, settings, dataset, bars)

        def step(peer: sb3.PPO | sb3.DQN = peer, bars: int = bars) -> None:
            peer.learn(bars, reset_num_timesteps=False, log_interval=None)

        yield case, race(name, settings, dataset, {"peer": step}, rounds=11)
