"""One slot of a schedule: train what has new bars, promote it if asked to, and tell the user."""

import shutil
import time
from collections.abc import Sequence
from dataclasses import replace

from filelock import FileLock

from runner.cloud.sight import OutageError
from runner.credentials import VaultDownError
from runner.data.bars import Bars
from runner.data.load import load_bars
from runner.errors import SpotswarmError
from runner.job import Job
from runner.ledger.errors import LedgerError
from runner.run import Run
from runner.search.journal import best_points
from runner.serve.memory import Memory
from runner.serve.slots import Slot, SlotOutcome
from runner.serve.timetable import Timetable
from runner.store.files import Store, StoreError
from runner.study import Study
from runner.tasks.announce import announce_results
from runner.tasks.output import Output
from runner.tasks.promote import promote
from runner.tasks.run import carry_out, study_of

# As when a laptop wakes before its network does.
PASSING = (LedgerError, OutageError, StoreError, VaultDownError)


def run_slot(jobs: Sequence[Job], last_try: bool, out: Output) -> None:
    """The slot stays unfinished if we are stopped, or if a fault may pass and tries are left."""
    timetable = Timetable(jobs)
    # The process of a killed server may still be at it.
    with FileLock(timetable.folder / "slot.lock"):
        if (slot := timetable.unfinished()) is None:
            return
        work = _new_work(jobs, _pinned_bars(timetable, slot), out)
        studies = [study for _, study in work]
        timetable.note_runs([run.id for study in studies for run in study.runs], time.time())
        if studies:
            carry_out(studies, out)
        if not last_try and any(isinstance(error, PASSING) for _, error in out.errors):
            return
        delivered = {record["run_id"] for record in out.records if "verdict" in record}
        for (memory, study), (_, guard) in zip(work, out.each(studies), strict=True):
            with guard:
                if study.runs[0].id in delivered:
                    _conclude(memory, study.runs[0], out)
        outcome: SlotOutcome = "failed" if out.errors else "done" if work else "unchanged"
        announce_results(out)
        timetable.end(slot, outcome, time.time())
        shutil.rmtree(timetable.folder / "bars", ignore_errors=True)


def _new_work(jobs: Sequence[Job], pinned: Store, out: Output) -> list[tuple[Memory, Study]]:
    """A job whose bars cannot be read fails alone."""
    work = []
    for memory, guard in out.each(Memory.of_each(jobs)):
        with guard:
            bars = _bars_of(memory, pinned, out)
            if earlier := memory.trained_on(bars):
                out.note(f"{memory.label} has no new bars since run {earlier}.")
            else:
                work.append((memory, study_of(memory.warmed(), bars)))
    return work


def _pinned_bars(timetable: Timetable, slot: Slot) -> Store:
    return Store.at(timetable.folder / "bars" / f"{slot.due:.0f}")


def _bars_of(memory: Memory, pinned: Store, out: Output) -> Bars:
    """A slot keeps the bars that it began with. With newer ones, a restart would pay twice."""
    if saved := pinned.read(memory.key):
        return Bars.from_parquet(saved)
    bars = load_bars(memory.job.dataset)
    for warning in bars.warnings:
        out.warn(f"{memory.job.dataset.name}: {warning}")
    pinned.write(memory.key, bars.to_parquet())
    return bars


def _conclude(memory: Memory, run: Run, out: Output) -> None:
    points, job = best_points(run.folder, run.job.model), replace(memory.job, run=run.id)
    try:
        if job.serve.promote and (worse := promote(job, out, run.bars)):
            out.note(f"Run {run.id} is not promoted: {worse}.")
    except SpotswarmError as error:
        out.fail(error, run.label)
    # Last, for a slot that is killed before this must find the same run again.
    memory.keep(run.id, run.bars, points)
