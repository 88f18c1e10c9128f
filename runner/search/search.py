"""Runs or resumes a run's search, and returns the best trial's weights."""

import logging
from collections.abc import Callable, Container
from dataclasses import dataclass

from torch import Tensor

from runner.errors import DamagedError, Stopped, StoreError
from runner.hardware import Utilization
from runner.search.journal import Journal, Trial, ranked
from runner.search.monitor import Monitor, Progress
from runner.search.schedule import Schedule, nothing_trained
from runner.search.sizing import Layout
from runner.search.spec import SearchSpec
from runner.search.worker import read_weights
from runner.search.workers import Workers
from runner.search.workload import Workload
from runner.store.files import Store
from runner.store.tree import TREE, Tree

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SearchResult:
    run: Store
    trials: list[Trial]
    kept: list[tuple[Trial, dict[str, Tensor]]]  # with their weights, the best first
    layout: Layout
    exhausted: bool  # it has fewer trials than asked for, because the space has no more points
    resumed: bool
    engine: str
    gpu_utilisation: float | None  # from 0 to 1, of this machine's cards while trials ran
    steps_per_second: float | None  # of all trials together by the clock, in this attempt

    @property
    def best(self) -> Trial:
        return self.kept[0][0]

    @property
    def weights(self) -> dict[str, Tensor]:
        return self.kept[0][1]


def search(
    workload: Workload,
    spec: SearchSpec,
    journal: Journal,
    workers: Workers,
    watch: Callable[[Progress], None],
    should_stop: Callable[[], bool],
    every: bool = False,
) -> SearchResult:
    """Run the trials that the journal lacks. `watch` is called with each change.

    It returns the weights of the best trial, or of `every` one that trained to its end.
    """
    journal.repair()
    earlier = journal.read()
    if not ranked(earlier.values()):
        # Errors may have been the machine's, and the user is trying again.
        for trial in earlier.values():
            if trial.status in ("failed", "too_large"):
                journal.reopen(trial.number)
    layout = workers.lay_out(workload, spec)
    workload = workload.with_engine(layout.engine)
    utilization = Utilization([card.uuid for card in layout.cards])
    retrained: set[int] = set()
    while True:
        schedule = Schedule(workload, journal, spec, layout.packing)
        monitor = Monitor(schedule, layout, watch)
        monitor.update()
        if not schedule.finished:
            with utilization.sampling():
                workers.run(layout, schedule, should_stop, monitor.update)
        monitor.update()
        if not schedule.finished:
            raise Stopped
        trials = [schedule.trials[number] for number in sorted(schedule.trials)]
        if not (done := ranked(trials)):
            raise nothing_trained(trials)
        kept = [(t, _whole_weights(journal.run, t, earlier)) for t in (done if every else done[:1])]
        if (damaged := next((trial for trial, weights in kept if not weights), None)) is None:
            busy = None if (percent := utilization.take()) is None else round(percent / 100, 3)
            measured = (monitor.engine, busy, monitor.steps_per_second)
            found = (trials, kept, layout, schedule.exhausted, bool(earlier))
            return SearchResult(journal.run, *found, *measured)
        if damaged.number in retrained:
            raise StoreError(f"{journal.run.root} does not keep what we write. Check the disk.")
        log.warning("The weights of trial %d are damaged. Training it again.", damaged.number)
        retrained.add(damaged.number)
        journal.reopen(damaged.number)


def _whole_weights(run: Store, trial: Trial, earlier: Container[int]) -> dict[str, Tensor]:
    """Empty if they are damaged. They may be the listing of a tree, whose files then count too."""
    weights = read_weights(run, trial) or {}
    try:
        if TREE in weights:
            Tree.read(weights[TREE].numpy().tobytes(), run).verify(fetching=trial.number in earlier)
    except DamagedError:
        return {}
    return weights
