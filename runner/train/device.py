"""Where to train, and how much memory a trial takes there."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

import torch

from runner.data.market import Prepared
from runner.space import Point
from runner.train.chance import private_randomness, reseed
from runner.train.learner import make_learner
from runner.train.spec import ModelSpec

_MEASURED_STEPS = 2


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


@contextmanager
def tensor_cores(enabled: bool = True) -> Iterator[None]:
    """Multiply in TF32 on the cards that can. Other devices are not affected."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = enabled
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before


def measure_peak(model: ModelSpec, params: Point, prepared: Prepared, device: torch.device) -> int:
    """Bytes of tensor memory, bars included, at the peak of a few steps and a validation."""
    gc.collect()
    if device.type == "cuda":
        before = torch.cuda.memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)
        try:
            _rehearse(model, params, prepared, device)
            return torch.cuda.max_memory_allocated(device) - before
        finally:
            torch.cuda.empty_cache()
    # Apple's allocator reports no peak, but holds the same tensors as a CPU's.
    cpu = torch.device("cpu")
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler reports its start and stop
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        _rehearse(model, params, prepared, cpu)
    assert profile.kineto_results is not None
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    changes = (e.nbytes() for e in sorted(events, key=lambda e: e.start_ns()))
    features = prepared.features
    shared = (features.values, features.volatility, features.clock, prepared.targets)
    return int(max(accumulate(changes))) + sum(array.nbytes for array in shared)


def _rehearse(model: ModelSpec, params: Point, prepared: Prepared, device: torch.device) -> None:
    with private_randomness(device), tensor_cores():
        reseed(0, 0, device)
        learner = make_learner(model, params, prepared, device)
        for number in range(_MEASURED_STEPS):
            learner.step(number, 0.0)
        learner.validate()
