"""Measures a program's memory and time over its first epoch."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from runner.errors import Stopped
from runner.hardware import GB, gpu_memory_in_use
from runner.kinds.program.process import Process
from runner.kinds.program.scores import Curve
from runner.train.spec import ModelSpec

_MOST_SECONDS, _POLL_SECONDS = 60.0, 0.05


@dataclass(frozen=True)
class Usage:
    host_gb: float = 0.0
    gpu_gb: float = 0.0
    epoch_seconds: float | None = None  # None if it gave no score in time
    whole_seconds: float | None = None  # if it ended well without giving any


def measure(
    process: Process, baseline: int, model: ModelSpec, should_stop: Callable[[], bool]
) -> Usage:
    """Watch the program and its children until its first score. `baseline` is the GPU memory that
    was in use before it started."""
    began, curve, host, gpu = time.monotonic(), Curve(model), 0, 0
    while time.monotonic() < began + min(_MOST_SECONDS, model.hang_seconds):
        if should_stop():
            raise Stopped
        ended, family = process.exit_code is not None, process.family()
        used, by_process = gpu_memory_in_use()
        own = sum(by_process.get(member.pid, 0) for member in family)
        # In a container, NVML gives the host's process ids. Then the card's increase is used.
        gpu = max(gpu, own or used - baseline)
        if (held := sum(map(_share_of_memory, family))) > host:
            # Read it twice: the share of a worker that ends during a reading may count double.
            host = max(host, min(held, sum(map(_share_of_memory, family))))
        if curve.read(process.lines()):
            return Usage(host / GB, gpu / GB, time.monotonic() - began)
        if ended and process.exit_code == 0 and not (curve.diverged or curve.unreadable):
            return Usage(host / GB, gpu / GB, None, time.monotonic() - began)
        if ended or curve.diverged:
            break
        time.sleep(_POLL_SECONDS)
    return Usage(host / GB, gpu / GB)


def _share_of_memory(process: psutil.Process) -> int:
    """A process's proportional set size (PSS), which counts pages that workers share once."""
    with suppress(psutil.Error, AttributeError):  # only Linux has it
        return int(process.memory_full_info().pss)
    with suppress(psutil.Error):
        return int(process.memory_info().rss)
    return 0
