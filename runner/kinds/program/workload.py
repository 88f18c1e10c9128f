"""A program, as a search sees it. `search/workload.py` says when each method is called."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import torch

from runner.credentials import redact
from runner.errors import StoreError, TrialError
from runner.hardware import GB
from runner.job import Job
from runner.kinds.program.files import pack_program
from runner.kinds.program.program import Program
from runner.kinds.program.trial import Attempt
from runner.kinds.program.usage import Usage, gpu_baseline, measure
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


def table_for(bars: Bars) -> pa.Table:
    """The bars as a program gets them: with a last column that is 1 on the first after a roll."""
    starts = np.isin(bars.stamps(), bars.rolls).astype(np.int8)
    others = [name for name in bars.table.column_names if name != "new_contract"]
    return bars.table.select(others).append_column("new_contract", pa.array(starts))


@dataclass
class ProgramWorkload:
    model: ModelSpec
    spec: TrainSpec
    seed: int
    program: Program
    bars: pa.Table  # without the test part
    usage: Usage = Usage()  # noqa: RUF009 (it is frozen)

    @classmethod
    def of(cls, job: Job, bars: Bars) -> Self:
        model, spec, seed, splits = job.model, job.train, job.seed, split_bars(bars, job.dataset)
        numbers: Point = {"epochs": spec.epochs, "seed": seed}
        numbers["train_rows"] = splits.validation.start
        program = Program(pack_program(model, job.store)[0], numbers)
        # The program decides how long an epoch is, and when it has had enough.
        spec = replace(spec, steps_per_epoch=1, patience=spec.epochs, engine="eager")
        seen = table_for(bars).slice(0, splits.test.start)
        if name := job.dataset.target:  # its last values look into the test part
            values = bars.column(name)[: len(seen)].copy()
            values[splits.validation.stop :] = float("nan")
            seen = seen.set_column(seen.column_names.index(name), name, pa.array(values))
        # A slice would take the rest of its table along to the workers.
        return cls(model, spec, seed, program, seen.take(pa.array(range(len(seen)))))

    def measured(self, should_stop: Callable[[], bool] = lambda: False) -> Self:
        """With the usage of its largest settings on this machine, or else of its defaults."""
        model, usages = self.model, list[Usage]()
        for params in (model.largest_params(), model.params):
            baseline = gpu_baseline()
            with (
                suppress(TrialError),  # the trials themselves will say what is wrong
                self.program.start(model.command, params, self.bars, {}) as started,
            ):
                usages.append(measure(started.process, baseline, model.hang_seconds, should_stop))
                if usages[-1].epoch_seconds or started.process.exit_code is None:
                    break
        return replace(self, usage=usages[-1] if usages else Usage())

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
        should_stop: Callable[[], bool],
    ) -> Outcome:
        attempt = Attempt(checkpoints, self.spec.checkpoint_seconds, self.model.hang_seconds)
        command, threads = self.model.command, torch.get_num_threads()
        with self.program.start(command, params, self.bars, attempt.saved, threads) as started:
            try:
                outcome = attempt.follow(started, on_epoch, should_stop)
            finally:
                with suppress(StoreError):  # a log is no reason to lose a trial
                    trial = replace(checkpoints.folder, root=checkpoints.folder.parent.root)
                    log = redact("".join(f"{line}\n" for line in started.process.log))
                    trial.write(f"log-{checkpoints.attempt:04d}.txt", log.encode())
        if curves is not None and outcome.epochs:
            write_curves(curves, params, outcome.epochs)
        return outcome
