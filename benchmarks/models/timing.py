"""CPU time, interleaved, so that a busy machine slows every contender alike."""

import time
from collections.abc import Callable, Mapping
from statistics import median

import torch

from benchmarks.presets import preset
from runner.market.dataset import Dataset
from runner.space import Point
from runner.train.loop import train
from runner.train.spec import TrainSpec

Step = Callable[[], object]
CPU = torch.device("cpu")
_WARM_UP = 2


def seconds(step: Step) -> float:
    began = time.process_time()
    step()
    return time.process_time() - began


def fastest(candidates: Mapping[str, Step], rounds: int = 3) -> str:
    """The name of the peer's best settings."""
    times = [{name: seconds(step) for name, step in candidates.items()} for _ in range(rounds + 1)]
    return min(candidates, key=lambda name: median(row[name] for row in times[1:]))


def race(
    name: str, settings: Point, dataset: Dataset, peers: Mapping[str, Step], rounds: int
) -> dict[str, float]:
    """Median seconds for a step of the product's own loop, as "ours", and for each peer's.

    The loop asks before each step whether it is interrupted. The peers take their turns then.
    """
    times: dict[str, list[float]] = {who: [] for who in ("ours", *peers)}
    began: float | None = None

    def between_steps() -> bool:
        nonlocal began
        if began is not None:
            times["ours"].append(time.process_time() - began)
            for who, step in peers.items():
                times[who].append(seconds(step))
        began = time.process_time()
        return len(times["ours"]) == _WARM_UP + rounds

    model, spec = preset(name), TrainSpec(epochs=1, steps_per_epoch=1000)
    params = model.params | settings
    train(model, params, dataset, spec, seed=0, device=CPU, should_stop=between_steps)
    return {who: median(taken[_WARM_UP:]) for who, taken in times.items()}
