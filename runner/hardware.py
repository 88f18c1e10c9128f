"""What this machine has free for trials, and how busy its cards are."""

import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean

import psutil

_CGROUP = Path("/sys/fs/cgroup")
GB = 2**30
CUDA_CONTEXT_GB = 0.5  # what each process takes of a card before its first tensor
MOST_STREAMS = 32  # trials in one card's worker: torch has no more streams
_MOST_THREADS = 4
# Below it, operations are so short that threads mostly wait for each other. On a busy machine
# that wait can take forty times as long as the work.
_THREADED_GB = 0.25
_SAMPLE_SECONDS = 0.25


def cores(cgroup: Path = _CGROUP) -> int:
    """The cores that we may use. A container sees all the host's, but gets only its quota."""
    seen = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    version_1 = ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    quota = _numbers(cgroup, "cpu.max") or _numbers(cgroup, *version_1)
    allowed = quota[0] // quota[1] if quota and quota[0] > 0 else seen
    return max(1, min(seen or 1, allowed or 1))


def free_ram_gb(cgroup: Path = _CGROUP) -> float:
    """Free memory, within the container's limit if there is one."""
    limit = _numbers(cgroup, "memory.max") or _numbers(cgroup, "memory/memory.limit_in_bytes")
    ours = psutil.Process().memory_info().rss
    return float(min([psutil.virtual_memory().available, *(n - ours for n in limit)]) / GB)


def cards() -> int:
    import torch  # it takes seconds, and the plan needs only the rest

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def threads_for(trial_gb: float, cores: int) -> int:
    """For one trial on a CPU, which has these cores to itself."""
    return 1 if trial_gb < _THREADED_GB else max(1, min(cores, _MOST_THREADS))


def _numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in some cgroup files; none where one is absent or says "max"."""
    try:
        return [int(word) for name in names for word in (folder / name).read_text().split()]
    except (OSError, ValueError):
        return []


def gpu_memory_in_use() -> tuple[int, dict[int, int]]:
    """Bytes on all of this machine's cards: in all, and by process id. Nothing without NVML."""
    used, by_process = 0, Counter[int]()
    with suppress(ImportError):
        import pynvml

        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            for card in map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())):
                used += pynvml.nvmlDeviceGetMemoryInfo(card).used
                for process in pynvml.nvmlDeviceGetComputeRunningProcesses(card):
                    by_process[process.pid] += process.usedGpuMemory or 0
    return used, dict(by_process)


class Utilization:
    """NVML reports the last second at most, so we take the mean of many readings."""

    def __init__(self, uuids: Sequence[str] | None = None) -> None:
        """Watch all cards, or those among `uuids` that are in this machine."""
        self._readings: list[float] = []
        self._cards: list[object] = []
        with suppress(ImportError):  # a user's own image may lack it
            import pynvml

            with suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                count = pynvml.nvmlDeviceGetCount()
                cards = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(count)]
                uuid_of = pynvml.nvmlDeviceGetUUID
                self._cards = [card for card in cards if uuids is None or uuid_of(card) in uuids]

    def read(self) -> None:
        if self._cards:
            import pynvml

            with suppress(pynvml.NVMLError):
                rates = [pynvml.nvmlDeviceGetUtilizationRates(card) for card in self._cards]
                self._readings.append(fmean(rate.gpu for rate in rates))

    @contextmanager
    def sampling(self) -> Iterator[None]:
        """Take readings in the background."""
        done = threading.Event()

        def sample() -> None:
            while not done.wait(_SAMPLE_SECONDS):
                self.read()

        threading.Thread(target=sample, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def take(self) -> float | None:
        """In percent, over all cards, since the last call. None if no reading could be had."""
        readings, self._readings = self._readings, []
        return fmean(readings) if readings else None
