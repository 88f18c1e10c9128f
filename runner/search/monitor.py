"""Follows one attempt at a search: its progress, its speed, and how its trials really train."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from runner.search.journal import Trial
from runner.search.messages import Report
from runner.search.schedule import Schedule
from runner.search.sizing import Layout, Packing
from runner.train.outcome import warn_of_fallback


@dataclass(frozen=True)
class Progress:
    trials: tuple[Trial, ...]
    running: dict[int, tuple[float, ...]]  # each one's scores so far
    wanted: int
    packing: Packing
    device: str
    elapsed: float = 0.0  # since the first trial of this attempt began
    ended_before: int = 0  # trials that had ended by then
    members: bool = False  # the trials are an ensemble's further seeds
    log: Sequence[tuple[int, str]] = ()  # what programs have printed since the last one, by trial

    @property
    def ended(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.ended]

    def seconds_left(self, epochs: int) -> float | None:
        """Estimate the remaining time from the ended trials; None before the first has ended."""
        timed = [trial for trial in self.ended if trial.epochs]
        if not timed:
            return None
        usual_epochs = min(epochs, sum(len(trial.epochs) for trial in timed) / len(timed))
        begun = sum(min(len(curve) / usual_epochs, 0.9) for curve in self.running.values())
        per_trial = sum(trial.seconds for trial in timed) / len(timed)
        if (lately := len(self.ended) - self.ended_before) > 0:
            # By the clock, which also counts choosing trials, starting them and waiting.
            per_trial = self.elapsed * self.packing.parallel / (lately + begun)
        left = max(0, self.wanted - len(self.ended))
        return per_trial * max(0.0, left - begun) / max(1, min(self.packing.parallel, left))


class Monitor:
    def __init__(
        self, schedule: Schedule, layout: Layout, watch: Callable[[Progress], None]
    ) -> None:
        self._schedule, self._layout, self._watch = schedule, layout, watch
        self._before = {number for number, trial in schedule.trials.items() if trial.ended}
        self._began: float | None = None
        self._fallback: str | None = None  # once the user has been warned of it
        self.engine = layout.engine  # "eager" too if no trial could use graphs
        self.steps_per_second: float | None = None

    def update(self) -> None:
        """Call this whenever the schedule may have changed."""
        schedule, layout, elapsed = self._schedule, self._layout, 0.0
        reasons = [report.fallback for report in schedule.reports.values()]
        if not self._fallback and (reason := layout.fallback or next(filter(None, reasons), None)):
            self._fallback = reason
            warn_of_fallback(schedule.workload.model.name, reason)
        if schedule.reports:
            self._began = self._began or time.monotonic()
            elapsed = time.monotonic() - self._began
            self.engine = "eager" if all(reasons) else layout.engine
        trials = tuple(schedule.trials.values())
        new = (trial for trial in trials if trial.number not in self._before)
        if elapsed and (steps := sum(trial.steps - trial.resumed_step for trial in new)):
            self.steps_per_second = steps / elapsed
        running = {n: schedule.reports.get(n, Report()).curve for n in schedule.running}
        fixed = (schedule.search.count, layout.packing, layout.device)
        log, schedule.log = schedule.log, []
        self._watch(Progress(trials, running, *fixed, elapsed, len(self._before), log=log))
