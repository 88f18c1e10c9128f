"""Runs a schedule's trials on Ray Tune. Tune places and reuses the workers; we keep the state."""

import io
import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any

import ray
from ray import tune

from runner.credentials import RUN_KEYS
from runner.errors import SpotswarmError
from runner.search.on_ray.board import Board
from runner.search.on_ray.cluster import environment
from runner.search.on_ray.dispatcher import Dispatcher
from runner.search.on_ray.pool import CardPool
from runner.search.on_ray.searcher import SwarmSearch
from runner.search.on_ray.trainable import Trainable
from runner.search.schedule import Schedule
from runner.search.sizing import Layout
from runner.store.cipher import grant

# Tune would start one worker at a time, and drop it whenever a trial ends first: so short trials
# would never run side by side. The schedule already limits how many are asked for.
_ALL_WORKERS_AT_ONCE = {"TUNE_MAX_PENDING_TRIALS_PG": "10000"}


def run_on_tune(
    schedule: Schedule, layout: Layout, pool: CardPool | None, on_tick: Callable[[], bool]
) -> None:
    """Run until the schedule is finished, or `on_tick` returns False and all have checkpointed.

    With a `pool`, its workers train the trials, and Tune's own processes only follow them.
    """
    board, run = Board(), schedule.journal.run
    dispatcher = Dispatcher(schedule, board, pool, on_tick)
    keys = {RUN_KEYS: grant([run.scope]) if run.scope and run.encrypts else ""}
    trainable = Trainable(layout, board, ray.put(schedule.workload), ray.put(keys))
    per_card = 0 if pool else layout.packing.per_card

    def resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
        # Ray counts in ten-thousandths: rounding up would pack one trial fewer.
        share = 10_000 * config["slots"] // per_card / 10_000 if per_card else 0
        return tune.PlacementGroupFactory([{"CPU": layout.cpus, "GPU": share}])

    try:
        with (
            tempfile.TemporaryDirectory() as scratch,
            environment(_ALL_WORKERS_AT_ONCE),
            _silenced(),
        ):
            # Not a Tuner: that pickles its searcher, to restore what the journal restores for us.
            tune.run(
                tune.with_resources(trainable.run, resources),
                search_alg=SwarmSearch.following(dispatcher.next_config),
                scheduler=dispatcher,
                num_samples=-1,
                reuse_actors=True,
                raise_on_failed_trial=False,
                storage_path=scratch,
                trial_dirname_creator=lambda trial: str(trial.trial_id),
                verbose=0,
                progress_reporter=tune.CLIReporter(),  # the one for notebooks would clear the cell
            )
        board.close()
    except BaseException as error:
        if pool:
            pool.close()  # its workers would go on with trials that nobody follows
        if not isinstance(error, ray.exceptions.RayError | tune.TuneError):
            raise
        reason = str(error).strip().rpartition("\n")[2] or "no reason given"
        raise SpotswarmError(
            f"Ray failed: {reason}\nFinished trials are saved. Repeat the command."
        ) from error
    if dispatcher.fault:
        raise dispatcher.fault


@contextmanager
def _silenced() -> Iterator[None]:
    """Hide Tune's tables, and its tracebacks of crashes that we retry and report ourselves."""
    with redirect_stdout(io.StringIO()), ExitStack() as levels:
        for logger in map(logging.getLogger, ("ray", "ray.tune", "ray.air")):
            levels.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield
