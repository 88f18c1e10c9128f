"""A trial's peak of tensor memory on a CPU, to check the models' memory formulas against."""

import gc
import os
from itertools import accumulate

import torch

from runner.market.dataset import Dataset
from runner.space import Point
from runner.train.loop import train
from runner.train.spec import ModelSpec, TrainSpec
from runner.train.workload import peak_on_card


def measure_peak(model: ModelSpec, params: Point, dataset: Dataset, device: torch.device) -> int:
    """Bytes, bars included, at the peak of a few steps and a validation."""
    if device.type == "cuda":
        return peak_on_card(model, params, dataset, device, "auto")
    gc.collect()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler reports its start and stop
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        train(model, params, dataset, TrainSpec(1, 2), seed=0, device=torch.device("cpu"))
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    peak = max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))
    features = dataset.features
    shared = (features.values, features.volatility, features.clock, dataset.targets)
    return int(peak) + sum(array.nbytes for array in shared)
