"""A run's search, from wherever its journal stands to the best trial's weights."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from runner.errors import Stopped, StoreError
from runner.search.journal import Journal, Trial, ranked
from runner.search.messages import TrialContext
from runner.search.monitor import Monitor, Progress
from runner.search.schedule import Schedule, nothing_trained
from runner.search.sizing import Layout
from runner.search.spec import SearchSpec
from runner.search.worker import read_weights
from runner.search.workers import Workers
from runner.search.workload import Workload

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SearchResult:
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
    workload: Workload,
    spec: SearchSpec,
    journal: Journal,
    workers: Workers,
    watch: Callable[[Progress], None],
    should_stop: Callable[[], bool],
) -> SearchResult:
    """Run the trials that the journal lacks. `watch` hears of each change."""
    journal.repair()
    earlier = journal.read()
    if not ranked(earlier.values()):
        # Errors may have been the machine's, and the user is trying again.
        for trial in earlier.values():
            if trial.status in ("failed", "too_large"):
                journal.reopen(trial.number)
    layout = workers.lay_out(workload, spec)
    workload = workload.with_engine(layout.engine)
    context = TrialContext(journal, layout.packing.threads)
    monitor = Monitor(workload.model.name, spec.count, layout, watch)
    retrained: set[int] = set()
    while True:
        schedule = Schedule(workload, journal, spec, layout.packing)
        on_change = monitor.watcher_of(schedule)
        on_change()
        if not schedule.finished:
            with monitor.utilization.sampling():
                workers.run(layout, schedule, context, workload, should_stop, on_change)
        on_change()
        if not schedule.finished:
            raise Stopped
        trials = [schedule.trials[number] for number in sorted(schedule.trials)]
        if not (done := ranked(trials)):
            raise nothing_trained(trials)
        best = done[0]
        if weights := read_weights(journal.run, best):
            measured = (monitor.engine, monitor.gpu_utilisation, monitor.steps_per_second)
            found = (trials, best, weights, layout, schedule.exhausted, bool(earlier))
            return SearchResult(*found, *measured)
        if best.number in retrained:
            raise StoreError(f"{journal.run.root} does not keep what we write. Check the disk.")
        log.warning("The weights of trial %d are damaged. Training it again.", best.number)
        retrained.add(best.number)
        journal.reopen(best.number)
