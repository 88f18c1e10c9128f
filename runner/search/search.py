"""A run's search, from wherever its journal stands to the best trial's weights."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from runner.data.market import Prepared
from runner.errors import Stopped
from runner.job import Job
from runner.search.journal import Journal, Trial, ranked
from runner.search.messages import Brief
from runner.search.monitor import Monitor
from runner.search.progress import Progress
from runner.search.schedule import Schedule, nothing_trained
from runner.search.sizing import Layout
from runner.search.worker import read_weights
from runner.search.workers import Workers
from runner.store.files import StoreError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Found:
    trials: list[Trial]
    best: Trial
    weights: dict[str, Tensor]
    layout: Layout
    exhausted: bool  # it has fewer trials than asked for, because the space has no more points
    resumed: bool
    engine: str
    gpu_utilisation: float | None  # from 0 to 1, of this machine's cards while trials ran
    steps_per_second: float | None  # of all trials together by the clock, in this attempt


def search(
    job: Job,
    prepared: Prepared,
    journal: Journal,
    workers: Workers,
    watch: Callable[[Progress], None],
    stopping: Callable[[], bool],
) -> Found:
    journal.mend()
    earlier = journal.read()
    if not ranked(earlier.values()):
        # Errors may have been the machine's, and the user is trying again.
        for trial in earlier.values():
            if trial.status in ("failed", "too_large"):
                journal.reopen(trial.number)
    layout = workers.lay_out(job.model, job.search, job.train, prepared)
    train = replace(job.train, engine=layout.engine)
    brief = Brief(job.model, train, job.seed, journal, layout.packing.threads)
    monitor = Monitor(job, layout, watch)
    retrained: set[int] = set()
    while True:
        schedule = Schedule(brief, job.search, layout.packing)
        on_change = monitor.follow(schedule)
        on_change()
        if not schedule.finished:
            with monitor.utilization.sampling():
                workers.run(layout, schedule, brief, prepared, stopping, on_change)
        on_change()
        if not schedule.finished:
            raise Stopped
        trials = [schedule.trials[number] for number in sorted(schedule.trials)]
        if not (done := ranked(trials)):
            raise nothing_trained(trials)
        best = done[0]
        if weights := read_weights(journal.run, best):
            found = (trials, best, weights, layout, schedule.exhausted, bool(earlier))
            return Found(*found, monitor.engine, monitor.gpu_utilisation, monitor.steps_per_second)
        if best.number in retrained:
            raise StoreError(f"{journal.run.root} does not keep what we write. Check the disk.")
        log.warning("The weights of trial %d are damaged. Training it again.", best.number)
        retrained.add(best.number)
        journal.reopen(best.number)
