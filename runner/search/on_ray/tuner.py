"""Runs a schedule's trials on Ray Tune. Tune places and reuses the workers; we keep the state."""

import io
import logging
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray._private.worker import global_worker
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from runner.credentials import RUN_KEYS
from runner.errors import SpotswarmError, StoreError
from runner.search.messages import Assignment
from runner.search.on_ray.board import Board
from runner.search.on_ray.cluster import environment
from runner.search.on_ray.pool import CardPool
from runner.search.on_ray.searcher import SwarmSearch
from runner.search.on_ray.trainable import Trainable
from runner.search.schedule import Schedule
from runner.search.sizing import Layout
from runner.store.cipher import grant

# Tune would start one worker at a time, and drop it whenever a trial ends first: so short trials
# would never run side by side. The schedule already limits how many are asked for.
_ALL_WORKERS_AT_ONCE = {"TUNE_MAX_PENDING_TRIALS_PG": "10000"}
_TICK_SECONDS = 0.1
_LINES, _LONGEST = 8, 300
_RAYS_OWN = re.compile(r":(job_id|actor_name|task_name|task_attempt_\w+):|\s*$")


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


class Dispatcher(FIFOScheduler):
    """Tells the schedule of each result, and hands the process of an ended trial to the next one.

    In a repeatable order, the next trial's settings may have to wait for another's result. Tune
    keeps at most one process without a trial, and a new one takes seconds to start. So a trial that
    has ended stands by, still running in Tune's eyes, until its successor is known.
    """

    def __init__(
        self, schedule: Schedule, board: Board, pool: CardPool | None, on_tick: Callable[[], bool]
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._schedule, self._board, self._pool, self._on_tick = schedule, board, pool, on_tick
        self._configs: dict[str, dict[str, Any]] = {}  # of the trials under way, by Tune's id
        self._next: Assignment | None = None  # kept until a card has room for it
        self._unplaced: list[TuneTrial] = []  # those that have no process yet
        self._heirs: list[TuneTrial] = []  # those that were handed one, until they start in it
        self._standing_by: list[TuneTrial] = []
        self._tick_at = 0.0
        self._stopping = False
        self.fault: SpotswarmError | None = None

    def next_config(self, trial_id: str) -> Any:
        """The searcher's answer to Tune: a config, None for not yet, or FINISHED."""
        if self._standing_by and _pending(self._unplaced):
            return None  # Tune passes on one process in each step, and would start another
        if not self._stopping:
            self._next = self._next or self._guarded(self._schedule.next)
        if self._stopping or not self._next:
            return None if self._configs else Searcher.FINISHED
        trial, slots, card = self._next.trial, self._next.slots, None
        if self._pool:
            taken = Counter[str]()
            for other in self._configs.values():
                taken[other["card"]] += other["slots"]
            if not (card := self._pool.place(slots, taken, self._schedule.card_slots)):
                return None
        config = {"params": trial.params, "number": trial.number, "assignment": self._next}
        self._configs[trial_id], self._next = config | {"slots": slots, "card": card}, None
        return self._configs[trial_id]

    def on_trial_add(self, tune_controller: Any, trial: TuneTrial) -> None:
        self._unplaced.append(trial)
        self._tick_at = 0.0  # before it starts, the board must list all earlier trials

    def choose_trial_to_run(self, tune_controller: Any) -> TuneTrial | None:
        """Called in each step of Tune's loop, after it has asked for trials."""
        if time.monotonic() >= self._tick_at:
            self._tick_at = time.monotonic() + _TICK_SECONDS
            self._stopping |= not self._on_tick()
            rivals = self._schedule.rivals() if self._schedule.rungs else {}
            self._board.post(rivals, self._stopping)
        for trial in self._unplaced + self._heirs:
            if trial.status == TuneTrial.ERROR:  # Tune does not report a failed hand-over
                self.on_trial_error(tune_controller, trial)
        self._unplaced, self._heirs = _pending(self._unplaced), _pending(self._heirs)
        while self._stopping and self._unplaced:  # it may never get a process
            tune_controller.stop_trial(trial := self._unplaced.pop())
            self._schedule.set_back(self._configs.pop(trial.trial_id)["number"], "interrupted")
        if self._standing_by and self._unplaced:
            ended, successor = self._standing_by.pop(), self._unplaced[0]
            tune_controller.stop_trial(ended)
            if ended.placement_group_factory == successor.placement_group_factory:
                self._heirs.append(self._unplaced.pop(0))
            return successor
        while len(self._standing_by) > (0 if self._stopping else self._schedule.awaited):
            tune_controller.stop_trial(self._standing_by.pop())
        return None  # Tune starts pending trials anyway

    def on_trial_result(
        self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]
    ) -> str:
        number = trial.config["number"]
        if (end := result.get("end")) is None:
            self._schedule.reported(number, result["report"])
            if result["epoch"] in self._schedule.rungs:  # a rival may be waiting for this score
                self._tick_at = 0.0
            return self.CONTINUE
        del self._configs[trial.trial_id]
        if isinstance(end, str):
            self._fail(StoreError(end))
        else:
            self._guarded(self._schedule.returned, number, end)
        self._standing_by.append(trial)
        self._tick_at = 0.0
        return self.NOOP

    def on_trial_error(self, tune_controller: Any, trial: TuneTrial) -> None:
        if not (config := self._configs.pop(trial.trial_id, None)):
            return
        unstarted = trial in self._heirs  # the process had died while it stood by
        if self._pool and not unstarted:
            self._pool.replace(config["card"])
        # The signal that stops us may have reached the workers too.
        setback = "interrupted" if unstarted or self._stopping else "crashed"
        reason = _last_words(str(trial.get_error() or ""))
        self._guarded(self._schedule.set_back, config["number"], setback, reason)

    def _guarded(self, call: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return call(*arguments)
        except SpotswarmError as error:
            return self._fail(error)

    def _fail(self, error: SpotswarmError) -> None:
        """Raised now, the error would make Tune kill the trials. Let them checkpoint first."""
        self.fault, self._stopping = self.fault or error, True


def _pending(trials: list[TuneTrial]) -> list[TuneTrial]:
    return [trial for trial in trials if trial.status == TuneTrial.PENDING]


def _last_words(error: str) -> str:
    """Why a worker died: the end of Ray's error, and of its log if that is on this machine."""
    lines = [line for line in error.splitlines() if line.strip()][-1:]
    assert global_worker.node is not None
    with suppress(OSError):
        pids = re.findall(r"(?i)\bpid[=:] ?(\d+)", error)[-1:] or ["*"]
        folder = Path(global_worker.node.get_logs_dir_path())
        logs = sorted(folder.glob(f"worker-*-{pids[0]}.err"), key=lambda f: f.stat().st_mtime)
        for text in (file.read_text(errors="replace") for file in reversed(logs)):
            if own := [line for line in text.splitlines() if not _RAYS_OWN.match(line)]:
                lines += ["Its last lines:", *(f"  {line}" for line in own[-_LINES:])]
                break
    return "\n".join(line[:_LONGEST] for line in lines) or "It left no message."
