"""A program, as a search sees it. `search/workload.py` says when each method is called."""

import logging
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

import psutil
import pyarrow as pa
import torch

from runner.credentials import redact
from runner.errors import InputError, Stopped, StoreError
from runner.hardware import GB, gpu_memory_in_use
from runner.job import Job
from runner.kinds.program.arguments import places
from runner.kinds.program.process import Process
from runner.kinds.program.program import Program, table_for
from runner.kinds.program.scores import Curve, no_score
from runner.kinds.program.trial import Attempt
from runner.market.bars import Bars
from runner.market.splits import split_bars
from runner.space import Point
from runner.store.checkpoints import Checkpoints
from runner.store.files import Store
from runner.train.curves import write_curves
from runner.train.device import best_device, probe_card
from runner.train.outcome import Epoch, Outcome, Probe
from runner.train.spec import Engine, ModelSpec, TrainSpec
from runner.train.stepper import Stepper
from runner.wording import quoted

_MOST_SECONDS, _POLL_SECONDS = 60.0, 0.05  # of a measurement
_LIKE_A_SCORE = re.compile(r"\bval\w*[ _/.]?\w*\s*[=:]\s*-?\d", re.IGNORECASE)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Usage:
    host_gb: float = 0.0
    gpu_gb: float = 0.0
    epoch_seconds: float | None = None  # None if it gave no score in time
    whole_seconds: float | None = None  # if it ended well without giving any


def sees_validation(job: Job) -> bool:
    """A program that is not told where validation begins may train on it, and look too good."""
    model = job.model
    is_told = "train_rows" in places(model.command)
    return is_told or not (model.predict and job.trading.require_evidence)


@dataclass
class ProgramWorkload:
    program: Program
    spec: TrainSpec
    seed: int
    bars: pa.Table  # without the test part
    needs_score: bool = False
    usage: Usage = Usage()
    model: ModelSpec = field(init=False)

    def __post_init__(self) -> None:
        self.model = self.program.model
        # The program decides how long an epoch is, and when it has had enough.
        self.spec = replace(self.spec, steps_per_epoch=1, patience=self.spec.epochs, engine="eager")

    @classmethod
    def of(cls, job: Job, bars: Bars, travels: bool = False) -> Self:
        splits = split_bars(bars, job.dataset)
        numbers: Point = {"epochs": job.train.epochs, "seed": job.seed}
        numbers["train_rows"] = splits.validation.start
        program = Program.of(job.model, numbers, travels or bool(job.search.address))
        last, unseen = splits.validation, splits.test
        if not sees_validation(job):
            last, unseen = splits.train, splits.validation
        seen = table_for(bars).slice(0, unseen.start)
        if name := job.dataset.target:  # its last values look into the unseen part
            values = bars.column(name)[: len(seen)].copy()
            values[last.stop :] = float("nan")
            seen = seen.set_column(seen.column_names.index(name), name, pa.array(values))
        # A pickled slice would carry its whole table to the workers, so the rows are copied.
        seen = seen.take(pa.array(range(len(seen))))
        return cls(program, job.train, job.seed, seen, job.search.name != "none")

    def measured(self, should_stop: Callable[[], bool] = lambda: False) -> Self:
        """A copy with the usage measured here, at the largest settings or else the defaults.

        This is also where a search finds out, within a minute, that it cannot read the scores.
        """
        model = self.model
        self.program.build(should_stop)
        for params in (model.largest_params(), model.params):
            baseline = gpu_memory_in_use()[0]
            with self.program.start(model.command, params, self.bars) as (process, _):
                usage = _measure(process, baseline, model, should_stop)
                if usage.epoch_seconds or process.exit_code is None:
                    break
        if self.needs_score and usage.whole_seconds:
            said = f"{model.name} ended with no score, which a search needs."
            raise InputError(f"{said} {no_score(model)}{process.last_lines()}")
        unread = filter(_LIKE_A_SCORE.search, process.log if not usage.epoch_seconds else ())
        if self.needs_score and (line := next(unread, None)):
            log.warning(f"{quoted(line)} is not read as a score. {no_score(model)}")
        return replace(self, usage=usage)

    def with_engine(self, engine: Engine) -> Self:
        return self

    def estimated_gb(self) -> float:
        stated = self.model.peak_bytes(self.model.largest_params(), len(self.bars)) / GB
        return max(self.usage.host_gb, stated)

    def probe(self, engine: Engine) -> Probe | None:
        if (found := probe_card(best_device())) is None:
            return None
        # The search's own machine may have no card.
        usage = self.usage if self.usage.gpu_gb else self.measured().usage
        return replace(found, trial_gb=usage.gpu_gb, host_gb=usage.host_gb)

    def capture_fault(self, stepper: Stepper) -> str | None:
        return "it is a program"

    def useful_trials(self, stepper: Stepper, most: int) -> int:
        return most

    def train(
        self,
        params: Point,
        *,
        checkpoints: Checkpoints,
        should_stop: Callable[[], bool],
        curves: Store | None = None,
        on_epoch: Callable[[Sequence[Epoch]], bool | None] = lambda epochs: True,
        on_log: Callable[[Sequence[str]], None] = lambda lines: None,
        **for_networks: object,
    ) -> Outcome:
        model, threads = self.model, torch.get_num_threads()
        attempt = Attempt(model, self.spec, self.needs_score, checkpoints, on_epoch, should_stop)
        restore = attempt.saved.restore if attempt.saved else None
        how = (restore, threads, attempt.name)
        with self.program.start(model.command, params, self.bars, *how) as (process, outputs):
            process.on_log = on_log
            try:
                outcome = attempt.follow(process, outputs)
            finally:
                with suppress(StoreError):  # a log is no reason to lose a trial
                    text = redact("".join(f"{line}\n" for line in process.log))
                    attempt.folder.write(f"log-{checkpoints.attempt:04d}.txt", text.encode())
        if curves is not None and outcome.epochs:
            write_curves(curves, params, outcome.epochs)
        return outcome


def _measure(
    process: Process, baseline: int, model: ModelSpec, should_stop: Callable[[], bool]
) -> Usage:
    """Watch the program and its children until its first score. `baseline` is the GPU memory that
    was in use before it started."""
    began, curve, host, gpu = time.monotonic(), Curve(model), 0, 0
    while time.monotonic() < began + min(_MOST_SECONDS, model.hang_seconds):
        if should_stop():
            raise Stopped
        ended, family = process.exit_code is not None, process.family()
        used, by_process = gpu_memory_in_use()
        own = sum(by_process.get(member.pid, 0) for member in family)
        # In a container, NVML gives the host's process ids. Then the card's increase is used.
        gpu = max(gpu, own or used - baseline)
        if (held := sum(map(_share_of_memory, family))) > host:
            # Read it twice: the share of a worker that ends during a reading may count double.
            host = max(host, min(held, sum(map(_share_of_memory, family))))
        if curve.read(process.lines()):
            return Usage(host / GB, gpu / GB, time.monotonic() - began)
        if ended and process.exit_code == 0 and not (curve.diverged or curve.unreadable):
            return Usage(host / GB, gpu / GB, None, time.monotonic() - began)
        if ended or curve.diverged:
            break
        time.sleep(_POLL_SECONDS)
    return Usage(host / GB, gpu / GB)


def _share_of_memory(process: psutil.Process) -> int:
    """A process's proportional set size (PSS), which counts pages that workers share once."""
    with suppress(psutil.Error, AttributeError):  # only Linux has it
        return int(process.memory_full_info().pss)
    with suppress(psutil.Error):
        return int(process.memory_info().rss)
    return 0
