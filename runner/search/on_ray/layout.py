"""Measures a Ray cluster's cards, and packs a search's trials onto them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import ray

from runner import hardware
from runner.errors import InputError, SpotswarmError
from runner.hardware import CUDA_CONTEXT_GB, GB
from runner.search.on_ray.pool import CardPool
from runner.search.sizing import Layout, Machine, Packing, pack
from runner.search.spec import SearchSpec
from runner.search.workload import Workload
from runner.train.device import best_device, name_of
from runner.train.outcome import Probe
from runner.train.spec import Engine

_PROBE_SECONDS = 300  # on a shared cluster, no card may ever come free
_WAITING_CPUS = 0.01  # for a Tune trial that only follows a card's worker


class Cluster:
    """The nodes that one search can use: where some have GPUs, only those."""

    def __init__(self, workload: Workload, search: SearchSpec) -> None:
        self._workload, self._search = workload, search
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        nodes = [node for node in nodes if node.get("CPU")]
        if not nodes:
            raise InputError(f"The Ray cluster at {search.address} has no CPUs. Add a worker node.")
        if not workload.model.uses_gpu:
            nodes = [node | {"GPU": 0} for node in nodes]
        self.nodes = [node for node in nodes if node.get("GPU")] or nodes
        self.cards = int(sum(node.get("GPU", 0) for node in self.nodes))

    def for_graphs(self, pool: CardPool) -> Layout | str:
        """The layout, or why the model cannot train as graphs."""
        workload, workers = ray.put(self._workload), list(pool.workers.values())
        try:
            asked = [worker.probe.remote(workload) for worker in workers]
            found = ray.get(asked, timeout=_PROBE_SECONDS)
            if fault := next((fault for _, fault in found if fault), None):
                return str(fault)
            probes = [each for each, _ in found if each]
            packing = self._packed(probes, shared=True)
            if probes and not self._search.parallel:
                measured = workers[0].useful_trials.remote(workload, packing.per_card)
                packing = self._packed(probes, True, ray.get(measured, timeout=_PROBE_SECONDS))
        except ray.exceptions.RayError:
            return "its worker failed or hung while trying it"
        return self._layout(packing, probes, "graphs", _WAITING_CPUS)

    def for_eager(self, fallback: str | None) -> Layout:
        # One probe for each card. Its process then ends, so that the memory is free again.
        remote: Any = ray.remote(num_gpus=1, num_cpus=0, max_calls=1)(lambda w: w.probe("eager"))
        workload = ray.put(self._workload) if self.cards else self._workload
        try:
            asked = [remote.remote(workload) for _ in range(self.cards)]
            probes = [found for found in ray.get(asked, timeout=_PROBE_SECONDS) if found]
        except ray.exceptions.RayError as error:
            raise SpotswarmError(
                f"Could not measure a trial on the GPU: {str(error).strip().splitlines()[-1]}\n"
                "Wait for other programs to free the card. CUDA_VISIBLE_DEVICES= trains on the CPU."
            ) from error
        packing = self._packed(probes, shared=False)
        cpus = int(10_000 * min(node["CPU"] for node in self.nodes) / packing.parallel) / 10_000
        # Above one CPU, Ray takes only whole numbers.
        layout = self._layout(packing, probes, "eager", float(int(cpus)) if cpus > 1 else cpus)
        fraction = 1.0
        if probes:
            tightest = min(probes, key=lambda p: p.free_gb)
            share_gb = tightest.free_gb / packing.per_card - CUDA_CONTEXT_GB
            fraction = max(share_gb, 0.0) / tightest.card.total_gb
        return replace(layout, card_fraction=fraction, fallback=fallback)

    def _packed(self, probes: Sequence[Probe], shared: bool, useful: int | None = None) -> Packing:
        """Pack one node. All trials ask for the same share, so the smallest node decides."""
        search, estimate = self._search, self._workload.estimated_gb()
        trial_gb = max((each.trial_gb for each in probes), default=estimate)
        host_gb = max((each.host_gb for each in probes), default=0.0)

        def packed(node: dict[str, float]) -> Packing:
            ram_gb = node.get("memory", 0) / GB if search.address else hardware.free_ram_gb()
            free = (min(each.free_gb for each in probes),) * int(node["GPU"]) if probes else ()
            here = Machine(int(node["CPU"]), ram_gb, free)
            return pack(trial_gb, here, search, shared=shared, useful=useful, host_gb=host_gb)

        return min(map(packed, self.nodes), key=lambda packing: packing.parallel)

    def _layout(
        self, each_node: Packing, probes: Sequence[Probe], engine: Engine, cpus: float
    ) -> Layout:
        parallel = min(each_node.parallel * len(self.nodes), self._search.most_in_flight)
        if probes:
            device = min(probes, key=lambda each: each.free_gb).device
        else:
            on_cpu = self._search.address or not self._workload.model.uses_gpu
            device = "cpu" if on_cpu else name_of(best_device())
        cards = tuple(each.card for each in probes)
        return Layout(replace(each_node, parallel=parallel), device, engine, True, cards, cpus)
