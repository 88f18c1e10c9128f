"""How many trials fit on a machine at once, and what limits them. Pure arithmetic."""

from dataclasses import dataclass

GB = 2**30
CUDA_CONTEXT_GB = 0.5  # what each process takes of a card before its first tensor
HEADROOM = 0.1  # left free for the allocator's fragmentation
_WORKER_GB = 0.6  # host memory of a worker with torch loaded
_CUDA_WORKER_GB = 1.8  # the same with CUDA's libraries
_MOST_THREADS = 4  # networks of this size get no faster with more


@dataclass(frozen=True)
class Machine:
    cores: int
    ram_gb: float  # free for trials
    cards_gb: tuple[float, ...] = ()  # each GPU's memory, less what others already use


@dataclass(frozen=True)
class Packing:
    parallel: int
    per_card: int  # 0 without a GPU
    threads: int  # of each trial
    limit: str  # what kept `parallel` from being higher


def pack(
    trial_gb: float,
    machine: Machine,
    trials: int,
    parallel: int | None = None,
    threads: int | None = None,
) -> Packing:
    """Pack trials whose tensors peak at `trial_gb`. One always gets its try, even if too large.

    The user's `parallel` may pass the number of cores, but never what memory can hold.
    """
    cards = len(machine.cards_gb)
    host_gb = _CUDA_WORKER_GB if cards else _WORKER_GB + trial_gb
    bounds = {"the number of trials": trials}
    if parallel:
        bounds["search.parallel"] = parallel
    if cards:
        # Ray puts a trial on any card that has a share free, so the fullest card decides.
        room = min(machine.cards_gb) * (1 - HEADROOM)
        bounds["GPU memory"] = cards * max(1, int(room / (trial_gb + CUDA_CONTEXT_GB)))
    if not parallel:
        bounds["CPU cores"] = machine.cores // (threads or 1)
    bounds["host memory"] = int(machine.ram_gb * (1 - HEADROOM) / host_gb)
    limit = min(bounds, key=bounds.__getitem__)
    count = max(1, bounds[limit])
    spare = 1 if cards else max(1, min(machine.cores // count, _MOST_THREADS))
    return Packing(count, -(-count // cards) if cards else 0, threads or spare, limit)
