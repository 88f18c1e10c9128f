"""How much memory a trial takes, by measurement."""

import gc
import os
from collections.abc import Callable
from functools import partial
from itertools import accumulate

import torch

from runner.data.market import Prepared
from runner.space import Point
from runner.train.loop import train
from runner.train.spec import Engine, ModelSpec, TrainSpec


def measure_peak(
    model: ModelSpec,
    params: Point,
    prepared: Prepared,
    device: torch.device,
    engine: Engine = "auto",
) -> int:
    """Bytes of tensor memory, bars included, at the peak of a few steps and a validation."""
    gc.collect()
    spec = TrainSpec(epochs=1, steps_per_epoch=2, engine=engine)
    rehearse = partial(train, model, params, prepared, spec, seed=0)
    if device.type == "cuda":
        return _peak_on_card(partial(rehearse, device=device), device)
    # Apple's allocator reports no peak, so the CPU stands in for it.
    features = prepared.features
    shared = (features.values, features.volatility, features.clock, prepared.targets)
    peak = _peak_on_cpu(partial(rehearse, device=torch.device("cpu")))
    return peak + sum(array.nbytes for array in shared)


def _peak_on_card(rehearse: Callable[[], object], device: torch.device) -> int:
    """What the allocator reserves: that is what the card loses, and what a trial's share limits."""
    torch.cuda.init()  # the allocator has no statistics to reset until then
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved(device)
    torch.cuda.reset_peak_memory_stats(device)
    try:
        rehearse()
        return torch.cuda.max_memory_reserved(device) - before
    finally:
        gc.collect()
        torch.cuda.empty_cache()


def _peak_on_cpu(rehearse: Callable[[], object]) -> int:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler reports its start and stop
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        rehearse()
    assert profile.kineto_results is not None
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    return int(max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns()))))
