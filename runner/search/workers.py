"""Where trials run: in this process if there is only one, otherwise on Ray, started once."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import torch

from runner import hardware
from runner.errors import InputError
from runner.search.messages import Link
from runner.search.on_ray.cluster import joined_ray, local_ray
from runner.search.schedule import Schedule
from runner.search.sizing import Layout, Machine, pack
from runner.search.spec import SearchSpec
from runner.search.worker import work_alone
from runner.search.workload import Workload
from runner.train.device import best_device, card_of, name_of
from runner.train.unusable_card import check_card

if TYPE_CHECKING:
    from runner.search.on_ray.pool import CardPool


class Workers(ExitStack):
    """The workers of a whole sweep. Ray starts when a search first needs it, and ends with this."""

    def __init__(self) -> None:
        super().__init__()
        self._joined: list[str | None] = []
        self._pool: CardPool | None = None
        self._card_checked = False

    def lay_out(self, workload: Workload, search: SearchSpec) -> Layout:
        engine_on = workload.spec.engine_on
        if not search.address and not self._card_checked:
            check_card()
            self._card_checked = True
        if search.count == 1 and not search.address:
            device = best_device() if workload.model.uses_gpu else torch.device("cpu")
            self._close_pool()  # its cache may hold the card's memory
            here = Machine(hardware.cores(), hardware.free_ram_gb())
            packing = pack(workload.estimated_gb(), here, search)
            cards = tuple(filter(None, [card_of(device)]))
            return Layout(packing, name_of(device), engine_on(device.type), False, cards)
        self._start(search.address)
        from runner.search.on_ray.layout import Cluster
        from runner.search.on_ray.pool import CardPool

        cluster, fallback = Cluster(workload, search), None
        if engine_on("cuda" if cluster.cards else "cpu") == "graphs":
            count = cluster.cards or len(cluster.nodes)  # a worker for each card, or else each node
            if self._pool is None or len(self._pool.workers) != count:
                self._close_pool()
                self._pool = CardPool(count, gpus=min(cluster.cards, 1))
            import_module("runner.search.on_ray.tuner")  # while the pool's workers import torch
            layout = cluster.for_graphs(self._pool)
            if isinstance(layout, Layout):
                return layout
            fallback = layout
        self._close_pool()  # eager trials need its cards
        return cluster.for_eager(fallback)

    def run(
        self,
        layout: Layout,
        schedule: Schedule,
        should_stop: Callable[[], bool],
        on_change: Callable[[], None],
    ) -> None:
        def tick() -> bool:
            on_change()
            return not should_stop()

        def tell(record: Callable[[int, Any], None], number: int, news: object) -> None:
            record(number, news)
            on_change()

        if layout.on_ray:
            from runner.search.on_ray.tuner import run_on_tune

            run_on_tune(schedule, layout, self._pool if layout.engine == "graphs" else None, tick)
            return
        while tick() and (assignment := schedule.next()):
            number = assignment.trial.number
            report, log = (partial(tell, to, number) for to in (schedule.reported, schedule.logged))
            link = Link(report, schedule.rivals, should_stop, log)
            schedule.returned(number, work_alone(schedule.workload, assignment, link))

    def _start(self, address: str | None) -> None:
        if self._joined and self._joined != [address]:
            raise InputError("All jobs of one command need the same search.address.")
        if not self._joined:
            ray = joined_ray(address) if address else local_ray(hardware.cores(), hardware.cards())
            self.enter_context(ray)  # the pool's actors end with our connection to it
            self._joined = [address]

    def _close_pool(self) -> None:
        if self._pool:
            self._pool.close()
        self._pool = None
