"""How many trials fit on a machine at once, and what limits them. Pure arithmetic."""

from dataclasses import dataclass

from runner.hardware import CUDA_CONTEXT_GB, MOST_STREAMS, threads_for
from runner.search.spec import SearchSpec
from runner.train.outcome import Card
from runner.train.spec import Engine

HEADROOM = 0.1  # left free for the allocator's fragmentation
_WORKER_GB = 0.6  # host memory of a worker with torch loaded
_CUDA_WORKER_GB = 1.8  # the same with CUDA's libraries
_FOLLOWER_GB = 0.2  # of a Tune trial that only follows a card's worker


@dataclass(frozen=True)
class Machine:
    cores: int
    ram_gb: float  # free for trials
    cards_gb: tuple[float, ...] = ()  # each GPU's memory, less what others already use


@dataclass(frozen=True)
class Packing:
    """How many trials run at once on one machine."""

    parallel: int
    per_card: int  # 0 without a GPU
    threads: int  # of each trial
    limit: str  # what kept `parallel` from being higher
    shared: bool = False  # whether the trials of a card are in one process


@dataclass(frozen=True)
class Layout:
    """How one search's trials share the hardware."""

    packing: Packing
    device: str
    engine: Engine
    on_ray: bool
    cards: tuple[Card, ...] = ()
    cpus: float = 0.0  # what each trial asks Ray for
    card_fraction: float = 1.0  # of a card's total memory, that torch allows an eager trial
    fallback: str | None = None  # why the engine is eager although graphs were wanted


def pack(
    trial_gb: float,
    machine: Machine,
    search: SearchSpec,
    *,
    shared: bool = False,
    useful: int | None = None,
    host_gb: float = 0.0,
) -> Packing:
    """Pack trials whose tensors peak at `trial_gb`. One always gets its try, even if too large.

    `search.parallel` may pass the number of cores, but never what memory can hold. `useful` is the
    number of trials beyond which a shared card gets no more done. `host_gb` is what a program on
    a GPU takes of the host's memory.
    """
    cards, ram_gb = len(machine.cards_gb), machine.ram_gb * (1 - HEADROOM)
    # A trial may be put on any card, so the fullest one decides.
    room = min(machine.cards_gb, default=0.0) * (1 - HEADROOM)
    bounds = {"the number of trials": search.count}
    bounds["search.parallel" if search.parallel else "half the trials"] = search.most_in_flight
    if cards and shared:
        fitting = int((room - CUDA_CONTEXT_GB) / max(trial_gb, 1e-3))
        bounds["GPU memory"] = cards * max(1, fitting)
        bounds["the card's streams"] = cards * MOST_STREAMS
        if useful:
            bounds["the card's throughput"] = cards * useful
        bounds["host memory"] = int((ram_gb - cards * _CUDA_WORKER_GB) / _FOLLOWER_GB)
    else:
        if cards:
            bounds["GPU memory"] = cards * max(1, int(room / (trial_gb + CUDA_CONTEXT_GB)))
        if not search.parallel:
            bounds["CPU cores"] = machine.cores // (search.threads or 1)
        if shared:
            bounds["the worker's threads"] = MOST_STREAMS
        each_gb = _CUDA_WORKER_GB + host_gb if cards else _WORKER_GB + trial_gb
        bounds["host memory"] = int(ram_gb / each_gb)
    limit = min(bounds, key=bounds.__getitem__)
    count = max(1, bounds[limit])
    threads = search.threads or (1 if cards else threads_for(trial_gb, machine.cores // count))
    return Packing(count, -(-count // cards) if cards else 0, threads, limit, shared)
