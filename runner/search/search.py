"""A run's search, from wherever its journal stands to the best trial's weights."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from runner.data.market import Prepared
from runner.errors import Stopped
from runner.job import Job
from runner.search.journal import Journal, Trial, ranked
from runner.search.progress import Progress
from runner.search.schedule import Schedule, nothing_trained
from runner.search.worker import Brief, read_weights
from runner.search.workers import Layout, Workers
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
    layout = workers.lay_out(job.model, job.search, prepared)
    brief = Brief(job.model, job.train, job.seed, journal, layout.packing.threads)
    retrained: set[int] = set()
    while True:
        schedule = Schedule(job.model, job.search, job.seed, journal, layout.packing)
        _run(job, schedule, brief, prepared, workers, layout, watch, stopping)
        trials = [schedule.trials[number] for number in sorted(schedule.trials)]
        if not (done := ranked(trials)):
            raise nothing_trained(trials)
        best = done[0]
        if weights := read_weights(journal.run, best):
            return Found(trials, best, weights, layout, schedule.exhausted, bool(earlier))
        if best.number in retrained:
            raise StoreError(f"{journal.run.root} does not keep what we write. Check the disk.")
        log.warning("The weights of trial %d are damaged. Training it again.", best.number)
        retrained.add(best.number)
        journal.reopen(best.number)


def _run(
    job: Job,
    schedule: Schedule,
    brief: Brief,
    prepared: Prepared,
    workers: Workers,
    layout: Layout,
    watch: Callable[[Progress], None],
    stopping: Callable[[], bool],
) -> None:
    epochs: dict[int, tuple[int, float | None]] = {}

    def on_epoch(number: int, epoch: int, objective: float) -> None:
        epochs[number] = (epoch, objective)

    def on_change() -> None:
        running = {number: epochs.get(number, (0, None)) for number in schedule.running}
        trials = tuple(schedule.trials.values())
        watch(Progress(trials, running, job.search.count, layout.packing, layout.device))

    on_change()
    if not schedule.finished:
        workers.run(layout, schedule, brief, prepared, on_epoch, stopping, on_change)
    on_change()
    if not schedule.finished:
        raise Stopped
