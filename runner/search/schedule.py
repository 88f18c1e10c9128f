"""Which trial runs next, and with what share of the device. It knows nothing of Ray."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from runner.errors import SpotswarmError
from runner.search.algorithms.pruning import Curve, Rival, projected, rungs
from runner.search.algorithms.samplers import Observation, suggest
from runner.search.journal import Journal, Trial
from runner.search.messages import Assignment, Report, Setback, Unfinished
from runner.search.order import Span, ended_before
from runner.search.sizing import Packing
from runner.search.spec import OPENING, SearchSpec
from runner.search.workload import Workload
from runner.space import POOL_SHARE, Point

_MOST_CRASHES = 3  # of one trial's process, before the trial counts as failed
_MOST_FAILURES = 5  # when this many trials fail and none trains, the rest would only cost money


class NothingTrainedError(SpotswarmError):
    """No trial of a search trained to its end."""


class Schedule:
    """Chooses, retries and records the trials of one search.

    For a given number of trials at a time it chooses the same trials, in whichever order they
    really end: see `order.py`.
    """

    def __init__(
        self, workload: Workload, journal: Journal, search: SearchSpec, packing: Packing
    ) -> None:
        self.workload, self._model, self._train = workload, workload.model, workload.spec
        self.journal, self.search, self._packing = journal, search, packing
        self.trials = self.journal.read()
        self.running: dict[int, int] = {}  # the slots of each trial under way
        self.reports: dict[int, Report] = {}  # the latest of each trial that began in this attempt
        self.log: list[tuple[int, str]] = []  # programs' lines that nobody has taken yet
        self.exhausted = False  # the space has no new point
        self.card_slots = packing.per_card or packing.parallel  # the most that a trial can have
        self.rungs = rungs(self._train.epochs) if search.prune else []
        self._training: set[int] = set()  # those under way that have reported since they started
        self._slots: dict[int, int] = {}
        self._crashes: Counter[int] = Counter()

    @property
    def finished(self) -> bool:
        """Whether nothing runs and nothing is left to start."""
        return not self.running and (self.broken or not (self._waiting() or self._unasked()))

    @property
    def broken(self) -> bool:
        statuses = [trial.status for trial in self.trials.values() if trial.ended]
        return len(statuses) >= _MOST_FAILURES and set(statuses) == {"failed"}

    @property
    def awaited(self) -> int:
        """After `next` has given None: how many trials would start, if only results were in."""
        return 0 if self.broken or self._waiting() else min(self._free, len(self._unasked()))

    def next(self) -> Assignment | None:
        """The trial to start now; None if there is none, no room for it yet, or results to await.

        The lowest number goes first, since a trial only ever waits for lower ones.
        """
        numbers = [trial.number for trial in self._waiting()] + self._unasked()[:1]
        if self.broken or not numbers:
            return None
        number = min(numbers)
        if (slots := self._slots.get(number, 1)) > self._free:
            return None
        if (trial := self.trials.get(number) or self._ask(number)) is None:
            return self.next() if self.exhausted else None
        self.running[number] = slots
        return Assignment(trial, self.journal, self.search.prune, slots, self._packing.threads)

    def reported(self, number: int, report: Report) -> None:
        self.reports[number] = report
        self._training.add(number)
        self.logged(number, report.log)

    def logged(self, number: int, lines: Sequence[str]) -> None:
        self.log += [(number, line) for line in lines]

    def rivals(self) -> dict[int, Rival]:
        """Every trial's scores up to its latest rung, which is all that pruning looks at."""
        rivals = {}
        for number, trial in list(self.trials.items()):
            curve = self._standing(trial).curve
            curve = curve[: max((rung for rung in self.rungs if rung <= len(curve)), default=0)]
            training = number in self._training
            rivals[number] = Rival(
                curve, "ended" if trial.ended else "training" if training else "waiting"
            )
        return rivals

    def returned(self, number: int, end: Trial | Unfinished) -> None:
        """Record a worker's result. The worker has already written an end to the journal."""
        if isinstance(end, Unfinished):
            self.set_back(number, end.setback, end.error)
        else:
            self.trials[number] = end
            self._release(number)

    def set_back(self, number: int, setback: Setback, error: str = "") -> None:
        """Queue an unfinished trial to resume, with more slots if need be, or give it up."""
        slots, trial = self._release(number), self.trials[number]
        doubled = min(2 * slots, self.card_slots)
        if setback == "crashed":
            # It may have finished just before its process died.
            if (recorded := self.journal.read().get(number, trial)).ended:
                self.trials[number] = recorded
                return
            if self._packing.shared and slots < self.card_slots:
                # Any trial in the process may be guilty. With each death the suspects get fewer
                # neighbours, and only a death that a trial dies alone counts against it.
                self._slots[number] = doubled
                return
            self._crashes[number] += 1
            if self._crashes[number] >= _MOST_CRASHES:
                self._record(replace(trial, status="failed", error=f"Its process died: {error}"))
            elif self._crashes[number] > 1:
                self._slots[number] = self.card_slots  # the kernel does not say that memory ran out
        elif setback == "out_of_memory":
            if slots < self.card_slots:
                self._slots[number] = doubled
            else:
                self._record(replace(trial, status="too_large", error=error))

    @property
    def _free(self) -> int:
        return self._packing.parallel - sum(self.running.values())

    def _release(self, number: int) -> int:
        self._training.discard(number)
        return self.running.pop(number)

    def _standing(self, trial: Trial) -> Report:
        if not trial.ended:
            return self.reports.get(trial.number, Report())
        return Report(trial.curve, trial.epochs[-1]["step"] if trial.epochs else 0)

    def _span(self, trial: Trial) -> Span:
        """A trial's length on the logical clock: up to the next epoch at which it could end. A
        failed one lasts as long, so that a span never shrinks."""
        report = self._standing(trial)
        curve = report.curve
        # Before its first epoch, all we know is the fewest steps that one can have.
        steps, first = self._train.epoch_steps(0, 1), 0
        if curve and trial.params.get(POOL_SHARE):  # its first epoch is longer than the others
            first = report.steps - steps * len(curve)
        elif curve:
            steps = report.steps // len(curve)
        epochs = min([self._train.last_epoch(curve), *(n for n in self.rungs if n >= len(curve))])
        cost = self._model.step_cost(trial.params, on_gpu=bool(self._packing.per_card))
        return Span((first + epochs * steps) * cost, trial.ended)

    def _waiting(self) -> list[Trial]:
        unfinished = (trial for trial in self.trials.values() if not trial.ended)
        return [t for t in unfinished if t.number not in self.running]

    def _unasked(self) -> list[int]:
        numbers = range(0 if self.exhausted else self.search.count)
        return [number for number in numbers if number not in self.trials]

    def _ask(self, number: int) -> Trial | None:
        first, earlier = self._first_points(), [self.trials[n] for n in range(number)]
        known: set[int] | None = set()
        if self.search.guided and number >= max(OPENING, len(first)):
            lanes = self.search.parallel or self._packing.parallel
            known = ended_before([self._span(trial) for trial in earlier], lanes)
        if known is None:
            return None
        point = first[number] if number < len(first) else self._suggest(earlier, known)
        if point is None:
            self.exhausted = True
            return None
        return self._record(Trial(number, self._model.params | point))

    def _first_points(self) -> list[Point]:
        """Warm-start points, then the defaults, so that a search ends no worse than those."""
        given = () if self.search.name == "none" else self.search.points
        points = [self._model.params | point for point in (*given, {})]
        if POOL_SHARE in self._model.space:
            # This pair shows what the pool adds. It is never pruned: that takes 3 earlier trials.
            points.insert(1, points[0] | {POOL_SHARE: 0.0})
        return [point for i, point in enumerate(points) if point not in points[:i]]

    def _suggest(self, earlier: Sequence[Trial], known: set[int]) -> Point | None:
        """Sample a point from the results of the `known` trials. The others count as running."""
        if not self._model.space:
            return None
        done = [t.curve for t in earlier if t.number in known and t.status == "done"]
        losses = {t.number: _loss(t, done) for t in earlier if t.number in known}
        history = [Observation(trial.params, losses.get(trial.number)) for trial in earlier]
        return suggest(self.search.name, self._model.space, self.workload.seed, history)

    def _record(self, trial: Trial) -> Trial:
        self.journal.write(trial)
        self.trials[trial.number] = trial
        return trial


def _loss(trial: Trial, done: Sequence[Curve]) -> float | None:
    if trial.status == "pruned":
        return projected(trial.curve, done)
    return trial.objective if trial.status == "done" else math.nan


def nothing_trained(trials: list[Trial]) -> NothingTrainedError:
    """The error for a search in which no trial is done."""
    statuses = Counter(trial.status for trial in trials)
    advice = {
        "diverged": "Their loss turned NaN. Lower the learning rate.",
        "too_large": "They do not fit in memory. Use a smaller model or batch, or a larger GPU.",
    }
    fix = advice.get(statuses.most_common(1)[0][0], "Mend the cause and repeat the command.")
    error = next((f"\nThe first error: {t.error}" for t in trials if t.error), "")
    counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
    return NothingTrainedError(f"No trial trained to its end ({counts}). {fix}{error}")
