"""The graph engine's workers as Ray actors: one for each card, kept for a whole sweep."""

import uuid
from collections import Counter
from collections.abc import Mapping
from typing import Any

import ray

from runner.hardware import MOST_STREAMS


class CardActor:
    """Passes each call on to a `CardWorker`.

    Ray imports an actor's class in every process that calls it. This one's module needs no torch,
    which saves each Tune trial that follows a card two seconds and hundreds of megabytes.
    """

    def __init__(self) -> None:
        from runner.search.on_ray.card import CardWorker

        self._worker = CardWorker()

    def probe(self, *arguments: Any) -> object:
        return self._worker.probe(*arguments)

    def useful_trials(self, *arguments: Any) -> object:
        return self._worker.useful_trials(*arguments)

    def train(self, *arguments: Any) -> object:
        return self._worker.train(*arguments)


class CardPool:
    def __init__(self, count: int, gpus: int) -> None:
        """`gpus` is 1, or 0 where the workers stand on CPUs."""
        self._gpus = gpus
        self.workers: dict[str, Any] = {}  # by name, which is how Tune's trials find them
        self._starting: dict[str, Any] = {}
        for _ in range(count):
            self._start()

    def place(self, slots: int, taken: Mapping[str, int], room: int) -> str | None:
        """The emptiest worker that is up, if `slots` more fit in its `room`."""
        self._starting = {
            name: up for name, up in self._starting.items() if not ray.wait([up], timeout=0)[0]
        }
        used = Counter(taken)
        name = min(self._up(), key=used.__getitem__, default=None)
        return name if name and used[name] + min(slots, room) <= room else None

    def replace(self, name: str) -> None:
        """End a worker that has died, or that may hold a trial which nobody follows any more."""
        if name in self.workers:
            self._starting.pop(name, None)
            ray.kill(self.workers.pop(name))
            self._start()

    def close(self) -> None:
        while self.workers:
            ray.kill(self.workers.popitem()[1])

    def _up(self) -> list[str]:
        # One whose node has gone waits for another, and the rest carry on meanwhile.
        return [name for name in self.workers if name not in self._starting]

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
        self._starting[name] = self.workers[name].__ray_ready__.remote()
