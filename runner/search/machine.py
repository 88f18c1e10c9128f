"""What this machine has free for trials."""

import os
from pathlib import Path

import psutil

from runner.search.sizing import GB

_CGROUP = Path("/sys/fs/cgroup")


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
    import torch  # it takes seconds, and the plan needs only the rest

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in some cgroup files; none where one is absent or says "max"."""
    try:
        return [int(word) for name in names for word in (folder / name).read_text().split()]
    except (OSError, ValueError):
        return []
