"""Follows one attempt at a search: its progress, its speed, and how its trials really train."""

import logging
import time
from collections.abc import Callable

from runner.job import Job
from runner.search.progress import Progress
from runner.search.schedule import Schedule
from runner.search.sizing import Layout
from runner.search.utilization import Utilization

log = logging.getLogger(__name__)


class Monitor:
    def __init__(self, job: Job, layout: Layout, watch: Callable[[Progress], None]) -> None:
        self._job, self._layout, self._watch = job, layout, watch
        self.utilization = Utilization([card.uuid for card in layout.cards])
        self.engine = layout.engine  # "eager" too if no trial could use graphs
        self.steps_per_second: float | None = None
        self._told = False
        self._tell(layout.fallback)

    @property
    def gpu_utilisation(self) -> float | None:
        percent = self.utilization.take()
        return None if percent is None else round(percent / 100, 3)

    def follow(self, schedule: Schedule) -> Callable[[], None]:
        """The function to call whenever the schedule may have changed."""
        before = {number for number, trial in schedule.trials.items() if trial.ended}
        began: float | None = None

        def on_change() -> None:
            nonlocal began
            elapsed = 0.0
            if schedule.reports:
                began = began or time.monotonic()
                elapsed = time.monotonic() - began
                reasons = [report.fallback for report in schedule.reports.values()]
                self._tell(next(filter(None, reasons), None))
                self.engine = "eager" if all(reasons) else self._layout.engine
            trials = tuple(schedule.trials.values())
            new = (trial for trial in trials if trial.number not in before)
            if elapsed and (steps := sum(trial.steps - trial.resumed_step for trial in new)):
                self.steps_per_second = steps / elapsed
            curves = {number: report.curve for number, report in schedule.reports.items()}
            running = {
                number: (len(curve := curves.get(number, ())), min(curve, default=None))
                for number in schedule.running
            }
            packing, device = self._layout.packing, self._layout.device
            count = self._job.search.count
            self._watch(Progress(trials, running, count, packing, device, elapsed, len(before)))

        return on_change

    def _tell(self, fallback: str | None) -> None:
        if fallback and not self._told:
            self._told = True
            warn_of_fallback(self._job.model.name, fallback)


def warn_of_fallback(model: str, reason: str) -> None:
    log.warning(
        "%s trains eagerly where it cannot be replayed as a graph: %s. The results hold, but a "
        "GPU is slower that way. train.engine=eager skips the attempt.",
        model,
        reason,
    )
