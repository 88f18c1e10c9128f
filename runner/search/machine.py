"""What this machine has free for trials, and what one trial takes of its GPU."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from runner.data.market import Prepared
from runner.search.sizing import CUDA_CONTEXT_GB, GB
from runner.train.device import best_device, measure_peak
from runner.train.spec import ModelSpec

_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Probe:
    """What a worker found on its card."""

    device: str
    free_gb: float  # before the worker came
    total_gb: float
    trial_gb: float


def cores(cgroup: Path = _CGROUP) -> int:
    """A rented container sees all the host's cores, but its quota is what it gets."""
    seen = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = _numbers(cgroup, "cpu.max") or _numbers(
        cgroup, "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"
    )
    allowed = quota[0] // quota[1] if quota and quota[0] > 0 else seen
    return max(1, min(seen or 1, allowed or 1))


def free_ram_gb(cgroup: Path = _CGROUP) -> float:
    limit = _numbers(cgroup, "memory.max") or _numbers(cgroup, "memory/memory.limit_in_bytes")
    ours = psutil.Process().memory_info().rss
    return float(min([psutil.virtual_memory().available, *(n - ours for n in limit)]) / GB)


def cards() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def device_name() -> str:
    device = best_device()
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def estimated_gb(model: ModelSpec, prepared: Prepared) -> float:
    return model.peak_bytes(model.largest_params(), len(prepared)) / GB


def probe(model: ModelSpec, prepared: Prepared) -> Probe | None:
    """Measure the search's largest trial on this worker's card. None if it has no usable card."""
    device = best_device()
    if device.type != "cuda":
        return None
    free, total = (size / GB for size in torch.cuda.mem_get_info(device))
    # If the largest corner does not fit or does not train, the trials themselves will say so.
    trial_gb = estimated_gb(model, prepared)
    for params in (model.largest_params(), model.params):
        with suppress(Exception):
            trial_gb = measure_peak(model, params, prepared, device) / GB
            break
    return Probe(device_name(), min(total, free + CUDA_CONTEXT_GB), total, trial_gb)


def _numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in some cgroup files; none where one is absent or says "max"."""
    try:
        return [int(word) for name in names for word in (folder / name).read_text().split()]
    except (OSError, ValueError):
        return []
