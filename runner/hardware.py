"""What this machine has free for trials, and how busy its cards are."""

import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import psutil

_ROOT = Path("/")
_FILE_CACHE = ("active_file", "inactive_file")  # in memory.stat
GB = 2**30
CUDA_CONTEXT_GB = 0.5  # what each process takes of a card before its first tensor
MOST_STREAMS = 32  # trials in one card's worker: torch has no more streams
_MOST_THREADS = 4
# Below it, operations are so short that threads mostly wait for each other. On a busy machine
# that wait can take forty times as long as the work.
_THREADED_GB = 0.25
_SAMPLE_SECONDS = 0.25


@dataclass(frozen=True)
class NvidiaCard:
    name: str
    capability: tuple[int, int]
    driver: int  # the major version


def cores(root: Path = _ROOT) -> int:
    """The cores that we may use. A container or a service sees them all, but gets its quota."""
    seen = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    allowed = [seen or 1]
    for group in _cgroups("cpu", root):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota > 0:
                allowed.append(quota // period)
    return max(1, min(allowed))


def free_ram_gb(root: Path = _ROOT) -> float:
    """Free memory: the machine's, or what is left in the fullest cgroup that holds us."""
    rooms = [psutil.virtual_memory().available]
    for group in _cgroups("memory", root):
        stat = {name: int(n) for name, n in map(str.split, _lines(group / "memory.stat"))}
        # Above memory.high, the kernel slows the whole group to a crawl.
        limits = _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
        # Version 1 also tells of a limit on a group that a container cannot see.
        limits += filter(None, [stat.get("hierarchical_memory_limit")])
        used = sum(_numbers(group, "memory.current", "memory.usage_in_bytes"))
        # The kernel drops cached files to make room. In version 1, only totals include subgroups.
        cached = sum(stat.get(f"total_{name}", stat.get(name, 0)) for name in _FILE_CACHE)
        rooms += (limit - max(0, used - cached) for limit in limits)
    return float(max(0, min(rooms)) / GB)


def _cgroups(controller: str, root: Path) -> list[Path]:
    """The folders of our cgroup and of all above it, since the limit of each one applies."""
    paths: dict[str, str] = {}  # by controller. Version 2 has one for all, under an empty name.
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), path)
    mount = root / "sys/fs/cgroup"
    if (mount / controller).is_dir() and controller in paths:
        mount, path = mount / controller, paths[controller]
    else:
        is_hybrid = any(paths) and (mount / "unified").is_dir()
        mount, path = mount / "unified" if is_hybrid else mount, paths.get("", "/")
    names = [name for name in path.split("/") if name not in ("", "..")]
    # A container may be told the host's path, although only its own end of that is mounted.
    while names and not os.path.isdir(mount.joinpath(*names)):  # noqa: PTH112 (it never raises)
        del names[0]
    return [mount.joinpath(*names[:depth]) for depth in range(len(names) + 1)]


def _numbers(group: Path, *names: str) -> list[int]:
    """The numbers in those of a cgroup's files that exist. "max" is left out."""
    words = " ".join(line for name in names for line in _lines(group / name)).split()
    return [int(word) for word in words if word != "max"]


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []


def cards() -> int:
    import torch  # it takes seconds, and the plan needs only the rest

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def threads_for(trial_gb: float, cores: int) -> int:
    """How many threads a trial on the CPU should use, if it has these cores to itself."""
    return 1 if trial_gb < _THREADED_GB else max(1, min(cores, _MOST_THREADS))


def nvidia_card() -> NvidiaCard | None:
    """The first card that NVIDIA's driver lists, whether or not torch can use it."""
    with suppress(ImportError):
        import pynvml

        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            card = pynvml.nvmlDeviceGetHandleByIndex(0)
            major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(card)
            driver = int(pynvml.nvmlSystemGetDriverVersion().partition(".")[0])
            return NvidiaCard(pynvml.nvmlDeviceGetName(card), (major, minor), driver)
    return None


def driver_awaits_restart() -> bool:
    """Whether NVIDIA's driver has been updated, and the kernel still runs the old module."""
    with suppress(ImportError):
        import pynvml

        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            return bool(error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    return False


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
    """How busy the cards are, as the mean of many readings: NVML reports a second at most."""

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
