"""Where to train, and how much memory a trial takes there."""

import gc
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

import torch

from runner.data.market import Prepared
from runner.errors import InputError
from runner.space import Point
from runner.train.chance import private_randomness, reseed
from runner.train.learner import make_learner
from runner.train.spec import ModelSpec

_MEASURED_STEPS = 2


def best_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    # Without it, cuDNN's LSTM may not repeat its results. It is read at the first product.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:2")
    # torch calls a card available even if its build has no code for it.
    major, minor = torch.cuda.get_device_capability()
    if not has_kernels(torch.cuda.get_arch_list(), major, minor):
        raise InputError(
            f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()} "
            f"(compute capability {major}.{minor}). Install a build that has, such as that for "
            "CUDA 12.6 for an older card, or set CUDA_VISIBLE_DEVICES= to train on the CPU."
        )
    return torch.device("cuda")


def has_kernels(built_for: Sequence[str], major: int, minor: int) -> bool:
    """sm_86 runs on 8.6 to 8.9, and compute_86 on any later card too. AMD's builds are trusted."""
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(built_for))
    return not builds or any(
        (int(big), int(small)) <= (major, minor) and (kind == "compute" or int(big) == major)
        for kind, big, small in builds
    )


@contextmanager
def tensor_cores(enabled: bool = True) -> Iterator[None]:
    """Multiply in TF32 on the cards that can, with those of cuDNN's kernels that repeat exactly.

    Other devices are not affected.
    """
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32, cudnn.deterministic
    matmul.allow_tf32, cudnn.allow_tf32, cudnn.deterministic = enabled, enabled, True
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32, cudnn.deterministic = before


def measure_peak(model: ModelSpec, params: Point, prepared: Prepared, device: torch.device) -> int:
    """Bytes of tensor memory, bars included, at the peak of a few steps and a validation."""
    gc.collect()
    if device.type == "cuda":
        return _peak_on_card(model, params, prepared, device)
    return _peak_on_cpu(model, params, prepared)  # Apple's allocator reports no peak


def _peak_on_card(model: ModelSpec, params: Point, prepared: Prepared, device: torch.device) -> int:
    """What the allocator reserves: that is what the card loses, and what a trial's share limits."""
    torch.cuda.init()  # the allocator has no statistics to reset until then
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved(device)
    torch.cuda.reset_peak_memory_stats(device)
    try:
        _rehearse(model, params, prepared, device)
        return torch.cuda.max_memory_reserved(device) - before
    finally:
        gc.collect()
        torch.cuda.empty_cache()


def _peak_on_cpu(model: ModelSpec, params: Point, prepared: Prepared) -> int:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler reports its start and stop
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        _rehearse(model, params, prepared, torch.device("cpu"))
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
