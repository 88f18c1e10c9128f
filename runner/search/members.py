"""Trains further seeds of a search's winning settings, for an ensemble.

They are the trials of a second, unguided search with a journal of its own, so they are packed,
checkpointed and resumed as any trial is.
"""

import logging
from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from runner.search.journal import Journal, Trial
from runner.search.monitor import Progress
from runner.search.schedule import NothingTrainedError
from runner.search.search import search
from runner.search.spec import SearchSpec
from runner.search.workers import Workers
from runner.search.workload import Workload
from runner.space import Point
from runner.store.claim import claimed
from runner.store.files import Store
from runner.train.spec import MEMBER

log = logging.getLogger(__name__)


def train_members(
    winner: Workload,
    spec: SearchSpec,
    run: Store,
    best: Trial,
    workers: Workers,
    watch: Callable[[Progress], None],
    should_stop: Callable[[], bool],
) -> list[tuple[Trial, dict[str, Tensor]]]:
    """Train the other members, and return them with their weights. One that diverges is left out.

    `winner` has the best trial's settings as its defaults.
    """
    points: tuple[Point, ...] = tuple({MEMBER: number} for number in range(1, spec.ensemble))
    if not points:
        return []
    spec = replace(spec, name="random", trials=len(points), points=points, prune=False)
    # A search that is extended can get another winner, which needs members of its own.
    folder = run / f"ensemble-{best.name}"

    def watch_members(progress: Progress) -> None:
        watch(replace(progress, members=True))

    with claimed(folder) as claim:
        journal = Journal(folder, claim.attempt)
        try:
            found = search(winner, spec, journal, workers, watch_members, should_stop, every=True)
            members = found.kept
        except NothingTrainedError:
            if any(trial.status != "diverged" for trial in journal.read().values()):
                raise
            members = []
    if lost := len(points) - len(members):
        log.warning("The ensemble lacks %d of its seeds, which did not train to their end.", lost)
    return members
