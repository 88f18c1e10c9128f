"""A program, as a search sees it. `search/workload.py` says when each method is called."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import torch

from runner.credentials import redact
from runner.errors import StoreError, TrialError
from runner.hardware import GB, gpu_memory_in_use
from runner.job import Job
from runner.kinds.program.arguments import PATHS, fill, places
from runner.kinds.program.files import Files, pack_program, unpack_program, write_folder
from runner.kinds.program.process import Process, scratch_folder
from runner.kinds.program.trial import Attempt
from runner.kinds.program.usage import Usage, measure
from runner.market.bars import Bars
from runner.market.splits import split_bars
from runner.space import Point, Value
from runner.store.checkpoints import Checkpoints
from runner.store.files import Store
from runner.train.curves import write_curves
from runner.train.device import best_device, probe_card
from runner.train.outcome import Epoch, Outcome, Probe
from runner.train.spec import Engine, ModelSpec, TrainSpec
from runner.train.stepper import Stepper


def table_for(bars: Bars) -> pa.Table:
    """The bars as a program gets them: a last column is 1 on the first bar after each roll."""
    starts = np.isin(bars.stamps(), bars.rolls).astype(np.int8)
    others = [name for name in bars.table.column_names if name != "new_contract"]
    return bars.table.select(others).append_column("new_contract", pa.array(starts))


@dataclass
class ProgramWorkload:
    model: ModelSpec
    spec: TrainSpec
    seed: int
    archive: bytes  # of the files beside its YAML
    numbers: Point  # {epochs}, {seed} and {train_rows}
    bars: pa.Table  # without the test part
    usage: Usage = Usage()  # noqa: RUF009 (it is frozen)

    @classmethod
    def of(cls, job: Job, bars: Bars) -> Self:
        model, spec, seed, splits = job.model, job.train, job.seed, split_bars(bars, job.dataset)
        numbers: Point = {"epochs": spec.epochs, "seed": seed}
        numbers["train_rows"] = splits.validation.start
        archive = pack_program(model, job.store)[0]
        # The program decides how long an epoch is, and when it has had enough.
        spec = replace(spec, steps_per_epoch=1, patience=spec.epochs, engine="eager")
        seen = table_for(bars).slice(0, splits.test.start)
        if name := job.dataset.target:  # its last values look into the test part
            values = bars.column(name)[: len(seen)].copy()
            values[splits.validation.stop :] = float("nan")
            seen = seen.set_column(seen.column_names.index(name), name, pa.array(values))
        # A pickled slice would carry its whole table to the workers, so the rows are copied.
        return cls(model, spec, seed, archive, numbers, seen.take(pa.array(range(len(seen)))))

    @contextmanager
    def start(
        self,
        command: Sequence[Value],
        params: Point,
        bars: pa.Table,
        saved: Files,
        threads: int = 1,
    ) -> Iterator[Process]:
        """Run a command in a fresh copy of the program's files, with `saved` in its {dir}."""
        with scratch_folder() as scratch:
            paths, cwd = {place: scratch / name for place, name in PATHS.items()}, scratch / "files"
            unpack_program(self.archive, cwd)
            write_folder(paths["dir"], {"./": b"", **saved})
            if "bars" in places(command):
                pyarrow.parquet.write_table(bars, paths["bars"])
            if "bars_csv" in places(command):
                pyarrow.csv.write_csv(bars, paths["bars_csv"])
            values = self.numbers | params | {place: str(path) for place, path in paths.items()}
            with closing(Process(fill(command, values), scratch, cwd, threads)) as process:
                yield process

    def measured(self, should_stop: Callable[[], bool] = lambda: False) -> Self:
        """A copy with the usage measured here, at the largest settings or else the defaults."""
        model, usage = self.model, Usage()
        for params in (model.largest_params(), model.params):
            baseline = gpu_memory_in_use()[0]
            # A program that cannot start is reported by its trials.
            with suppress(TrialError), self.start(model.command, params, self.bars, {}) as process:
                usage = measure(process, baseline, model.hang_seconds, should_stop)
                if usage.epoch_seconds or process.exit_code is None:
                    break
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
        every, hang = self.spec.checkpoint_seconds, self.model.hang_seconds
        attempt = Attempt(checkpoints, every, hang, on_epoch, should_stop)
        command, threads = self.model.command, torch.get_num_threads()
        with self.start(command, params, self.bars, attempt.saved, threads) as process:
            process.on_log = on_log
            try:
                outcome = attempt.follow(process)
            finally:
                with suppress(StoreError):  # a log is no reason to lose a trial
                    trial = replace(checkpoints.folder, root=checkpoints.folder.parent.root)
                    log = redact("".join(f"{line}\n" for line in process.log))
                    trial.write(f"log-{checkpoints.attempt:04d}.txt", log.encode())
        if curves is not None and outcome.epochs:
            write_curves(curves, params, outcome.epochs)
        return outcome
