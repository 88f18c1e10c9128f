"""python -m benchmarks.models.scaling [mamba2] [tft] [dqn] [ppo]

One default epoch on 180,000 generated bars and on ten times as many, each in a fresh process.
Gives the ratio of their CPU times, and the larger process's peak of resident memory.
"""

import json
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch

from benchmarks.presets import preset
from runner.market.dataset import make_dataset
from runner.market.sample import generate_bars
from runner.models.registry import BUILT_IN
from runner.train.loop import train
from runner.train.spec import TrainSpec

SIZES = (180_000, 1_800_000)


def one_epoch(name: str, count: int) -> tuple[float, float]:
    """CPU seconds, and gigabytes at the peak, which includes making and preparing the bars."""
    torch.set_num_threads(1)
    model, dataset = preset(name), make_dataset(generate_bars(count), horizon=5)
    began = time.process_time()
    train(model, model.params, dataset, TrainSpec(1), seed=0, device=torch.device("cpu"))
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return time.process_time() - began, peak / 1e9


def main(names: list[str]) -> None:
    results = {}
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in names or BUILT_IN:
            (small, _), (large, peak) = pool.map(one_epoch, [name] * len(SIZES), SIZES)
            print(f"{name}: {small:.1f} s, then {large:.1f} s and {peak:.2f} GB", flush=True)
            results[name] = {"time_ratio": round(large / small, 1), "peak_gb": round(peak, 2)}
    print(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1:])
