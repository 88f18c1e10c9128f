"""A schedule, as the searcher that Tune asks for trials and tells of their results."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ray.tune.search import Searcher

from runner.errors import SpotswarmError, StoreError
from runner.search.algorithms.pruning import Rival
from runner.search.journal import Trial
from runner.search.messages import Assignment, Setback, Unfinished
from runner.search.on_ray.mailbox import Mailbox
from runner.search.on_ray.pool import CardPool
from runner.search.on_ray.trainable import Instruction
from runner.search.schedule import Schedule

_START_SECONDS = 20.0  # after which a trial that has not begun may be short of a process


class Feed(Searcher):
    """Tune ends a process for which it has no trial, and a new one takes seconds to start. So
    while the schedule awaits results, Tune gets trials that stand by for their orders."""

    def __init__(self, schedule: Schedule, mailbox: Mailbox, pool: CardPool | None) -> None:
        super().__init__()
        self._schedule, self._mailbox, self._pool = schedule, mailbox, pool
        self._orders: dict[str, tuple[Assignment, str | None]] = {}  # by Tune's id, with the card
        self._unheard: dict[str, float] = {}  # when each got its order, until it reports
        self._standing_by: list[str] = []
        self._held: Assignment | None = None  # the next one, until there is a place for it
        self._published: Mapping[int, Rival] | None = None
        self.stopping = False
        self.fault: SpotswarmError | None = None

    def suggest(self, trial_id: str) -> Any:
        self.exchange()
        if (assignment := self._held) and self._order(trial_id, assignment):
            return {"id": trial_id, "slots": assignment.slots}
        if len(self._standing_by) < self._standby_room():
            self._standing_by.append(trial_id)
            return {"id": trial_id, "slots": 1}
        return None if self._orders or self._standing_by or self._held else Searcher.FINISHED

    def exchange(self) -> None:
        """Take in the trials' reports, and pass on what follows from them."""
        for tune_id in self._orders:
            self._hear(tune_id)
        with self._guard():
            while not self.stopping:
                self._held = held = self._held or self._schedule.next()
                fits = held and held.slots == 1 and self._standing_by
                if not (held and fits and self._order(self._standing_by[0], held)):
                    break
                self._standing_by.pop(0)
        while len(self._standing_by) > self._standby_room():
            self._mailbox.put(f"order/{self._standing_by.pop()}", Instruction(None))
        self._publish()

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if error or result is None or trial_id not in self._orders:
            return  # `crashed` hears of an error, with the reason
        self._hear(trial_id)
        number, end = self._orders.pop(trial_id)[0].trial.number, result["end"]
        with self._guard():
            if not isinstance(end, Trial | Unfinished):
                raise StoreError(end)
            self._schedule.returned(number, end)

    def crashed(self, trial_id: str, reason: str) -> None:
        if trial_id in self._standing_by:
            self._standing_by.remove(trial_id)
        elif trial_id in self._orders:
            assignment, card = self._orders.pop(trial_id)
            if self._pool and card:
                self._pool.replace(card)
            with self._guard():
                # The signal that stops us may have reached the workers too.
                setback: Setback = "interrupted" if self.stopping else "crashed"
                self._schedule.set_back(assignment.trial.number, setback, reason)

    def stop(self) -> None:
        """Start no more trials, and have those under way checkpoint and return."""
        if not self.stopping:
            self.stopping, self._held = True, None
            self._mailbox.put("stop", True)

    def save(self, checkpoint_path: str) -> None:
        """Tune asks for our state, all of which is in the journal."""

    def _standby_room(self) -> int:
        """How many Tune trials should stand by. They give way to one that needs their room."""
        since = min((self._unheard.get(each, math.inf) for each in self._orders), default=math.inf)
        stalled = time.monotonic() - since > _START_SECONDS  # as when a cluster has lost a node
        return 0 if self.stopping or self._held or stalled else self._schedule.awaited

    def _order(self, tune_id: str, assignment: Assignment) -> bool:
        """False if no card has room for it yet."""
        card = None
        if self._pool:
            taken: Counter[str] = Counter()
            for other, its_card in self._orders.values():
                taken[its_card or ""] += other.slots
            card = self._pool.place(assignment.slots, taken, self._schedule.card_slots)
            if card is None:
                return False
        self._publish()  # it must find all earlier trials among its rivals
        self._mailbox.put(f"order/{tune_id}", Instruction(assignment, card))
        self._orders[tune_id], self._held = (assignment, card), None
        self._unheard[tune_id] = time.monotonic()
        return True

    def _hear(self, tune_id: str) -> None:
        if report := self._mailbox.get(f"report/{tune_id}"):
            self._unheard.pop(tune_id, None)
            self._schedule.reported(self._orders[tune_id][0].trial.number, report)

    def _publish(self) -> None:
        if (rivals := self._schedule.rivals()) != self._published:
            self._mailbox.put("rivals", rivals)
            self._published = rivals

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """Tune would wrap our error in its own and kill the workers. Let them checkpoint first."""
        try:
            yield
        except SpotswarmError as error:
            self.fault = self.fault or error
            self.stop()
