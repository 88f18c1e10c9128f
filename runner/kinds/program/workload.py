"""A program, as a search sees it. `search/workload.py` says when each method is called."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa
import torch

from runner.credentials import redact
from runner.errors import InputError, StoreError
from runner.hardware import GB, gpu_memory_in_use
from runner.job import Job
from runner.kinds.program.arguments import places
from runner.kinds.program.program import Program, table_for
from runner.kinds.program.scores import no_score
from runner.kinds.program.trial import Attempt
from runner.kinds.program.usage import Usage, measure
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

_LIKE_A_SCORE = re.compile(r"\bval\w*[ _/.]?\w*\s*[=:]\s*-?\d", re.IGNORECASE)
log = logging.getLogger(__name__)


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
    usage: Usage = Usage()  # noqa: RUF009 (it is frozen)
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
                usage = measure(process, baseline, model, should_stop)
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
        device: Stepper,
        checkpoints: Checkpoints,
        curves: Store | None,
        on_epoch: Callable[[Sequence[Epoch]], bool | None],
        on_fallback: Callable[[str], None],
        on_log: Callable[[Sequence[str]], None],
        should_stop: Callable[[], bool],
    ) -> Outcome:
        model, threads = self.model, torch.get_num_threads()
        attempt = Attempt(model, self.spec, self.needs_score, checkpoints, on_epoch, should_stop)
        restore = attempt.saved.restore if attempt.saved else None
        how = (restore, threads, attempt.name)
        with self.program.start(model.command, params, self.bars, *how) as started:
            started[0].on_log = on_log
            try:
                outcome = attempt.follow(*started)
            finally:
                with suppress(StoreError):  # a log is no reason to lose a trial
                    text = redact("".join(f"{line}\n" for line in started[0].log))
                    attempt.folder.write(f"log-{checkpoints.attempt:04d}.txt", text.encode())
        if curves is not None and outcome.epochs:
            write_curves(curves, params, outcome.epochs)
        return outcome
