"""Runs a schedule's trials on Ray Tune. Tune places and reuses the workers; we keep the state."""

import io
import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

import ray
from ray import tune

from runner.credentials import RUN_KEYS
from runner.errors import SpotswarmError
from runner.search.messages import TrialContext
from runner.search.on_ray.cluster import environment
from runner.search.on_ray.feed import Feed
from runner.search.on_ray.last_words import last_words
from runner.search.on_ray.mailbox import Mailbox
from runner.search.on_ray.pool import CardPool
from runner.search.on_ray.trainable import TuneContext, run_trial
from runner.search.schedule import Schedule
from runner.search.sizing import Layout
from runner.search.workload import Workload
from runner.store.cipher import grant

# Tune would start one worker at a time, and drop it whenever a trial ends first: so short trials
# would never run side by side. The schedule already limits how many are asked for.
_ALL_WORKERS_AT_ONCE = {"TUNE_MAX_PENDING_TRIALS_PG": "10000"}


class _Abandoned(Exception):
    """We are stopping, and all that is left are trials that wait for a worker."""


def run_on_tune(
    schedule: Schedule,
    context: TrialContext,
    workload: Workload,
    layout: Layout,
    pool: CardPool | None,
    on_tick: Callable[[], bool],
) -> None:
    """Run until the schedule is finished, or `on_tick` returns False and all have checkpointed.

    With a `pool`, its workers train the trials, and Tune's own processes only follow them.
    """
    mailbox, run = Mailbox(), context.journal.run
    feed = Feed(schedule, mailbox, pool)
    keys = {RUN_KEYS: grant([run.scope]) if run.scope and run.encrypts else ""}
    shared = TuneContext(context, layout, mailbox, ray.put(workload), ray.put(keys))
    per_card = 0 if pool else layout.packing.per_card

    def trial(config: dict[str, Any]) -> None:
        run_trial(shared, config["id"])

    def resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
        # Ray counts in ten-thousandths: rounding up would pack one trial fewer.
        share = 10_000 * config["slots"] // per_card / 10_000 if per_card else 0
        return tune.PlacementGroupFactory([{"CPU": layout.cpus, "GPU": share}])

    class Tick(tune.Callback):
        def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
            if not on_tick():
                feed.stop()
            feed.exchange()
            if feed.stopping and {t.status for t in trials} & {"PENDING", "RUNNING"} == {"PENDING"}:
                raise _Abandoned

        def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
            feed.crashed(trial.trial_id, last_words(str(trial.get_error() or "")))

    with (
        tempfile.TemporaryDirectory() as scratch,
        environment(_ALL_WORKERS_AT_ONCE),
        _silenced(),
        _explained(),
        _closed_on_error(pool),
        suppress(_Abandoned),
    ):
        # Not a Tuner: that pickles its searcher, to restore what the journal restores for us.
        tune.run(
            tune.with_resources(trial, resources),
            search_alg=feed,
            num_samples=-1,
            reuse_actors=True,
            callbacks=[Tick()],
            raise_on_failed_trial=False,
            storage_path=scratch,
            trial_dirname_creator=lambda trial: str(trial.trial_id),
            verbose=0,
            progress_reporter=tune.CLIReporter(),  # the one for notebooks would clear the cell
        )
    mailbox.clear()
    if feed.fault:
        raise feed.fault


@contextmanager
def _closed_on_error(pool: CardPool | None) -> Iterator[None]:
    """Its workers would go on with trials that nobody follows."""
    try:
        yield
    except BaseException:
        if pool:
            pool.close()
        raise


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (ray.exceptions.RayError, tune.TuneError) as error:
        raise SpotswarmError(
            f"Ray failed: {_last_line(str(error))}\nFinished trials are saved. Repeat the command."
        ) from error


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2] or "no reason given"


@contextmanager
def _silenced() -> Iterator[None]:
    """Tune prints tables, and logs tracebacks for crashes that we retry and report ourselves."""
    logger = logging.getLogger("ray")
    loggers = [logger, logger.getChild("tune"), logger.getChild("air")]
    levels = [each.level for each in loggers]
    for each in loggers:
        each.setLevel(logging.CRITICAL)
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        for each, level in zip(loggers, levels, strict=True):
            each.setLevel(level)
