"""Which trial runs next, and with what share of the device. It knows nothing of Ray."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from runner.errors import SpotswarmError
from runner.search.journal import Journal, Trial
from runner.search.pruning import Curve, projected
from runner.search.samplers import Observation, suggest
from runner.search.sizing import Packing
from runner.search.spec import SearchSpec
from runner.space import Point
from runner.train.spec import ModelSpec

_MOST_CRASHES = 3  # of one trial's process, before the trial counts as failed
_BUG = 5  # when this many trials fail and none trains, the rest would only cost money

Setback = Literal["interrupted", "out_of_memory", "crashed"]


@dataclass(frozen=True)
class Assignment:
    trial: Trial
    slots: int  # how many ordinary trials' room it takes
    rivals: tuple[Curve, ...]  # to judge it against; none if it is not to be pruned


class Schedule:
    def __init__(
        self, model: ModelSpec, search: SearchSpec, seed: int, journal: Journal, packing: Packing
    ) -> None:
        self._model, self._search, self._seed = model, search, seed
        self._journal, self._packing = journal, packing
        self.trials = journal.read()
        self.running: dict[int, int] = {}  # the slots of each trial under way
        self.exhausted = False  # the space has no new point
        self._slots: dict[int, int] = {}
        self._crashes: Counter[int] = Counter()

    @property
    def finished(self) -> bool:
        """Whether nothing runs and nothing is left to start."""
        return not self.running and (self.broken or not (self._waiting() or self._unasked()))

    @property
    def broken(self) -> bool:
        statuses = [trial.status for trial in self.trials.values() if trial.ended]
        return len(statuses) >= _BUG and set(statuses) == {"failed"}

    def next(self) -> Assignment | None:
        """The trial to start now; None if there is none, or no room for it yet."""
        free = self._packing.parallel - sum(self.running.values())
        if self.broken or free < 1:
            return None
        trial = next(iter(self._waiting()), None) or self._ask()
        if trial is None or (slots := self._slots.get(trial.number, 1)) > free:
            return None
        self.running[trial.number] = slots
        rivals = [t.curve for t in self.trials.values() if t.status in ("done", "pruned")]
        return Assignment(trial, slots, tuple(rivals) if self._search.prune else ())

    def ended(self, trial: Trial) -> None:
        """Take in a trial whose worker has written its end to the journal."""
        del self.running[trial.number]
        self.trials[trial.number] = trial

    def set_back(self, number: int, setback: Setback, error: str = "") -> None:
        """A trial stopped short. It runs again from its checkpoint, if that has a chance."""
        slots = self.running.pop(number)
        whole = self._packing.per_card or self._packing.parallel
        trial = self.trials[number]
        if setback == "crashed":
            # It may have finished just before its process died.
            if (recorded := self._journal.read().get(number, trial)).ended:
                self.trials[number] = recorded
                return
            self._crashes[number] += 1
            if self._crashes[number] >= _MOST_CRASHES:
                self._record(replace(trial, status="failed", error=f"Its process died: {error}"))
            elif self._crashes[number] > 1:
                self._slots[number] = whole  # the kernel kills without saying that memory ran out
        elif setback == "out_of_memory":
            if slots < whole:
                self._slots[number] = min(2 * slots, whole)
            else:
                self._record(replace(trial, status="too_large", error=error))

    def _waiting(self) -> list[Trial]:
        unfinished = (trial for trial in self.trials.values() if not trial.ended)
        return [t for t in unfinished if t.number not in self.running]

    def _unasked(self) -> list[int]:
        numbers = range(0 if self.exhausted else self._search.count)
        return [number for number in numbers if number not in self.trials]

    def _ask(self) -> Trial | None:
        if not (numbers := self._unasked()):
            return None
        first = self._first_points()
        point = first[numbers[0]] if numbers[0] < len(first) else self._suggest()
        if point is None:
            self.exhausted = True
            return None
        return self._record(Trial(numbers[0], self._model.params | point))

    def _first_points(self) -> list[Point]:
        """Warm-start points, then the defaults: a search ends no worse on validation than they."""
        given = () if self._search.name == "none" else self._search.points
        points = [self._model.params | point for point in (*given, {})]
        return [point for i, point in enumerate(points) if point not in points[:i]]

    def _suggest(self) -> Point | None:
        if not self._model.space:
            return None
        done = [trial.curve for trial in self.trials.values() if trial.status == "done"]
        trials = (self.trials[number] for number in sorted(self.trials))
        history = [Observation(trial.params, _loss(trial, done)) for trial in trials]
        return suggest(self._search.name, self._model.space, self._seed, history)

    def _record(self, trial: Trial) -> Trial:
        self._journal.write(trial)
        self.trials[trial.number] = trial
        return trial


def _loss(trial: Trial, done: Sequence[Curve]) -> float | None:
    if trial.status == "pruned":
        return projected(trial.curve, done)
    return trial.objective if trial.status in ("asked", "done") else math.nan


def nothing_trained(trials: list[Trial]) -> SpotswarmError:
    statuses = Counter(trial.status for trial in trials)
    advice = {
        "diverged": "Their loss turned NaN. Lower the learning rate.",
        "too_large": "They do not fit in memory. Use a smaller model or batch, or a larger GPU.",
    }
    fix = advice.get(statuses.most_common(1)[0][0], "Mend the cause and repeat the command.")
    error = next((f"\nThe first error: {t.error}" for t in trials if t.error), "")
    counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
    return SpotswarmError(f"No trial trained to its end ({counts}). {fix}{error}")
