"""The graph engine's workers as Ray actors: one for each card, kept for a whole sweep."""

import uuid
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any

import ray

from runner.hardware import MOST_STREAMS
from runner.search.on_ray.board import Board


class CardActor:
    """A `CardWorker` as an actor.

    Ray imports an actor's class in every process that calls it. This one's module needs no torch,
    which saves each Tune trial that follows a card two seconds and hundreds of megabytes.
    """

    def __init__(self) -> None:
        from runner.search.on_ray.card import CardWorker

        self._worker = CardWorker()

    def ready(self) -> None:
        """Returns once the process has started."""

    def probe(self, workload: Any) -> object:
        return self._worker.probe(workload)

    def useful_trials(self, workload: Any, most: int) -> object:
        return workload.useful_trials(self._worker.stepper, most)

    def train(self, board: Board, keys: Any, workload: Any, assignment: Any) -> Iterator[object]:
        """Yields the trial's reports, and then its end."""
        yield from board.follow(partial(self._worker.train, workload, assignment, keys=keys))


class CardPool:
    def __init__(self, count: int, gpus: int) -> None:
        """`gpus` is 1, or 0 where the workers stand on CPUs."""
        self._gpus = gpus
        self.workers: dict[str, Any] = {}  # by name, which is how Tune's trials find them
        self._started: dict[str, Future[None]] = {}
        for _ in range(count):
            self._start()

    def place(self, slots: int, taken: Counter[str], room: int) -> str | None:
        """The emptiest worker that is up, if `slots` more fit in its `room`."""
        # One whose node has gone waits for another, and the rest carry on meanwhile.
        up = [name for name in self.workers if self._started[name].done()]
        name = min(up, key=taken.__getitem__, default=None)
        return name if name and taken[name] + min(slots, room) <= room else None

    def replace(self, name: str) -> None:
        """End a worker that has died, or that may hold a trial which nobody follows any more."""
        if name in self.workers:
            ray.kill(self.workers.pop(name))
            self._start()

    def close(self) -> None:
        while self.workers:
            ray.kill(self.workers.popitem()[1])

    def _start(self) -> None:
        name = f"spotswarm-card-{uuid.uuid4().hex}"
        actor: Any = ray.remote(CardActor)
        self.workers[name] = actor.options(
            name=name,
            num_cpus=0,
            num_gpus=self._gpus,
            max_concurrency=MOST_STREAMS,
            scheduling_strategy="SPREAD",
        ).remote()
        self._started[name] = self.workers[name].ready.remote().future()
