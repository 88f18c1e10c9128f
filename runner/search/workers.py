"""Where trials run: in this process if there is only one, otherwise on Ray, started once."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from runner.data.market import Prepared
from runner.errors import InputError, SpotswarmError
from runner.search import machine
from runner.search.cluster import joined_ray, local_ray
from runner.search.journal import Trial
from runner.search.schedule import Schedule
from runner.search.sizing import CUDA_CONTEXT_GB, GB, Machine, Packing, pack
from runner.search.spec import SearchSpec
from runner.search.worker import Brief, free_device, work
from runner.train.spec import ModelSpec

_PROBE_SECONDS = 300  # on a shared cluster, no card may ever come free


@dataclass(frozen=True)
class Layout:
    """How one search's trials share the hardware."""

    packing: Packing
    device: str
    on_ray: bool
    cpus: float = 0.0  # what each trial asks Ray for
    card_fraction: float = 1.0


class Workers(ExitStack):
    """The workers of a whole sweep. Ray starts when a search first needs it, and ends with this."""

    def __init__(self) -> None:
        super().__init__()
        self._joined: list[str | None] = []

    def lay_out(self, model: ModelSpec, search: SearchSpec, prepared: Prepared) -> Layout:
        if search.count == 1 and not search.address:
            here = Machine(machine.cores(), machine.free_ram_gb())
            packing = pack(0.0, here, 1, threads=search.threads)
            return Layout(packing, machine.device_name(), on_ray=False)
        self._start(search.address)
        return _lay_out_on_ray(model, search, prepared)

    def run(
        self,
        layout: Layout,
        schedule: Schedule,
        brief: Brief,
        prepared: Prepared,
        on_epoch: Callable[[int, int, float], None],
        stopping: Callable[[], bool],
        on_change: Callable[[], None],
    ) -> None:
        def tick() -> bool:
            on_change()
            return not stopping()

        if layout.on_ray:
            from runner.search.tuner import Slot, run_on_tune

            slot = Slot(layout.cpus, layout.packing.per_card, layout.card_fraction)
            run_on_tune(schedule, brief, prepared, slot, on_epoch, tick)
            return
        while tick() and (assignment := schedule.next()):

            def report(epoch: int, objective: float, number: int = assignment.trial.number) -> None:
                on_epoch(number, epoch, objective)
                on_change()

            end = work(brief, prepared, assignment, report, stopping)
            free_device()
            if isinstance(end, Trial):
                schedule.ended(end)
            else:
                schedule.set_back(assignment.trial.number, end.setback, end.error)

    def _start(self, address: str | None) -> None:
        if self._joined and self._joined != [address]:
            raise InputError("All jobs of one command need the same search.address.")
        if not self._joined:
            ray = joined_ray(address) if address else local_ray(machine.cores(), machine.cards())
            self.enter_context(ray)
            self._joined = [address]


def _lay_out_on_ray(model: ModelSpec, search: SearchSpec, prepared: Prepared) -> Layout:
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    nodes = [node for node in nodes if node.get("CPU")]
    if not nodes:
        raise InputError(f"The Ray cluster at {search.address} has no CPUs. Add a worker node.")
    nodes = [node for node in nodes if node.get("GPU")] or nodes
    # One probe for each card. Its process then ends, so that the memory is free again.
    probe = ray.remote(num_gpus=1, num_cpus=0, max_calls=1)(machine.probe)
    cards = int(sum(node.get("GPU", 0) for node in nodes))
    bars = ray.put(prepared) if cards else prepared
    try:
        asked = [probe.remote(model, bars) for _ in range(cards)]
        probes = [found for found in ray.get(asked, timeout=_PROBE_SECONDS) if found]
    except ray.exceptions.RayError as error:
        raise SpotswarmError(
            f"Could not measure a trial on the GPU: {str(error).strip().splitlines()[-1]}\n"
            "Wait for other programs to free the card. CUDA_VISIBLE_DEVICES= trains on the CPU."
        ) from error
    tightest = min(probes, key=lambda p: p.free_gb, default=None)
    trial_gb = max((p.trial_gb for p in probes), default=machine.estimated_gb(model, prepared))

    def packed(node: dict[str, float]) -> Packing:
        ram_gb = node.get("memory", 0) / GB if search.address else machine.free_ram_gb()
        free = (tightest.free_gb,) * int(node["GPU"]) if tightest else ()
        here = Machine(int(node["CPU"]), ram_gb, free)
        return pack(trial_gb, here, search.count, search.parallel, search.threads)

    packings = [packed(node) for node in nodes]
    least = min(packings, key=lambda packing: packing.parallel)
    # All trials ask for the same share, so the smallest node decides it.
    parallel = min(least.parallel * len(nodes), search.parallel or search.count, search.count)
    cpus = int(10_000 * min(node["CPU"] for node in nodes) / least.parallel) / 10_000
    # Above one CPU, Ray takes only whole numbers.
    cpus = float(int(cpus)) if cpus > 1 else cpus
    if tightest is None:
        device = "cpu" if search.address else machine.device_name()
        return Layout(replace(least, parallel=parallel), device, True, cpus)
    share_gb = tightest.free_gb / least.per_card - CUDA_CONTEXT_GB
    fraction = max(share_gb, 0.0) / tightest.total_gb
    return Layout(replace(least, parallel=parallel), tightest.device, True, cpus, fraction)
