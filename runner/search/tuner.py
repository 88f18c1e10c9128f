"""Runs a schedule's trials on Ray Tune. Tune places and reuses the workers; we keep the state."""

import io
import logging
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray import tune
from ray.experimental import internal_kv
from ray.tune.search import Searcher

from runner.credentials import RUN_KEYS
from runner.data.market import Prepared
from runner.errors import SpotswarmError
from runner.search.cluster import environment, restore_home
from runner.search.journal import Trial
from runner.search.schedule import Assignment, Schedule, Setback
from runner.search.worker import Brief, Unfinished, free_device, work
from runner.store.cipher import WrongKeyError, grant
from runner.store.claim import last_attempt
from runner.store.files import StoreError

_POLL_SECONDS = 0.25
_REPORT_SECONDS = 2.0  # a report holds its trial up, and takes the driver's time from the others
# Tune would start one worker at a time, and drop it whenever a trial ends first: so short trials
# would never run side by side. The schedule already limits how many are asked for.
_ALL_WORKERS_AT_ONCE = {"TUNE_MAX_PENDING_TRIALS_PG": "10000"}


class _Abandoned(Exception):
    """We are stopping, and all that is left are trials that wait for a worker."""


@dataclass(frozen=True)
class Slot:
    """One ordinary trial's room."""

    cpus: float
    per_card: int  # 0 without a GPU
    card_fraction: float  # of the card's total memory, which torch then enforces


def run_on_tune(
    schedule: Schedule,
    brief: Brief,
    prepared: Prepared,
    slot: Slot,
    on_epoch: Callable[[int, int, float], None],
    on_tick: Callable[[], bool],
) -> None:
    """Run until the schedule is finished, or `on_tick` returns False and all have checkpointed."""
    stop_key = f"spotswarm-stop-{uuid.uuid4().hex}"
    feed = _Feed(schedule, on_epoch, stop_key)
    bars = ray.put(prepared)  # one copy on each node, which its workers map
    # A cluster's nodes need the run's key. Tune would write anything in a config to disk.
    run = brief.journal.run
    keys = ray.put({RUN_KEYS: grant([run.scope]) if run.scope and run.encrypts else ""})

    def trial(config: dict[str, Any]) -> None:
        with environment(ray.get(keys)):
            end = _in_worker(brief, ray.get(bars), config["assignment"], slot, stop_key)
        tune.report(end)

    def resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
        slots = config["assignment"].slots
        # Ray counts in ten-thousandths: rounding up would pack one trial fewer.
        share = 10_000 * slots // slot.per_card / 10_000 if slot.per_card else 0
        return tune.PlacementGroupFactory([{"CPU": slot.cpus, "GPU": share}])

    class Tick(tune.Callback):
        def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
            if not on_tick():
                feed.stop()
            if feed.stopping and {t.status for t in trials} & {"PENDING", "RUNNING"} == {"PENDING"}:
                raise _Abandoned

        def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
            feed.crashed(trial.trial_id, _last_line(str(trial.get_error() or "")))

    with (
        tempfile.TemporaryDirectory() as scratch,
        environment(_ALL_WORKERS_AT_ONCE),
        _silenced(),
        _explained(),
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
        )
    internal_kv._internal_kv_del(stop_key)
    if feed.fault:
        raise feed.fault


class _Feed(Searcher):
    """The schedule, as the searcher that Tune asks for trials and tells of their results."""

    def __init__(
        self, schedule: Schedule, on_epoch: Callable[[int, int, float], None], stop_key: str
    ) -> None:
        super().__init__()
        self._schedule, self._on_epoch, self._stop_key = schedule, on_epoch, stop_key
        self._numbers: dict[str, int] = {}  # Tune's id of each trial under way, and ours
        self.stopping = False
        self.fault: SpotswarmError | None = None

    def suggest(self, trial_id: str) -> Any:
        assignment = None
        with self._guard():
            assignment = None if self.stopping else self._schedule.next()
        if assignment is None:
            return None if self._numbers else Searcher.FINISHED
        self._numbers[trial_id] = assignment.trial.number
        return {"assignment": assignment}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "epoch" in result and trial_id in self._numbers:
            self._on_epoch(self._numbers[trial_id], result["epoch"], result["objective"])

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if error or result is None:
            return  # `crashed` hears of it, with the reason
        number, end = self._numbers.pop(trial_id), result["end"]
        with self._guard():
            if isinstance(end, Trial):
                self._schedule.ended(end)
            elif isinstance(end, Unfinished):
                self._schedule.set_back(number, end.setback, end.error)
            else:
                raise StoreError(end)

    def crashed(self, trial_id: str, reason: str) -> None:
        if (number := self._numbers.pop(trial_id, None)) is not None:
            with self._guard():
                # The signal that stops us may have reached the workers too.
                setback: Setback = "interrupted" if self.stopping else "crashed"
                self._schedule.set_back(number, setback, reason)

    def stop(self) -> None:
        """Start no more trials, and have those under way checkpoint and return."""
        if not self.stopping:
            self.stopping = True
            internal_kv._internal_kv_put(self._stop_key, b"1")

    def save(self, checkpoint_path: str) -> None:
        """Tune asks for our state, all of which is in the journal."""

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """Tune would wrap our error in its own and kill the workers. Let them checkpoint first."""
        try:
            yield
        except SpotswarmError as error:
            self.fault = self.fault or error
            self.stop()


def _in_worker(
    brief: Brief, prepared: Prepared, assignment: Assignment, slot: Slot, stop_key: str
) -> dict[str, Any]:
    restore_home()
    asked, reported, stopping = 0.0, time.monotonic(), False

    def interrupted() -> bool:
        nonlocal asked, stopping
        if time.monotonic() - asked > _POLL_SECONDS:
            asked, stopping = time.monotonic(), internal_kv._internal_kv_exists(stop_key)
        return stopping

    def on_epoch(epoch: int, objective: float) -> None:
        nonlocal reported
        if time.monotonic() - reported > _REPORT_SECONDS:
            reported = time.monotonic()
            tune.report({"epoch": epoch, "objective": objective})

    if slot.per_card and torch.cuda.is_available():
        # Ray only counts shares. Without this, a greedy trial would make a neighbour fail.
        alone = assignment.slots >= slot.per_card
        fraction = 1.0 if alone else slot.card_fraction * assignment.slots
        torch.cuda.set_per_process_memory_fraction(fraction)
    run = brief.journal.run
    try:
        if last_attempt(run) < brief.journal.attempt:
            raise StoreError(
                f"A node of the Ray cluster cannot see {run.root}. Use a bucket as the store."
            )
        return {"end": work(brief, prepared, assignment, on_epoch, interrupted)}
    except (StoreError, WrongKeyError) as error:
        return {"end": str(error)}
    finally:
        free_device()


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
