"""One slot of a schedule: run the jobs that have new bars, and tell the user."""

import shutil
import time
from collections.abc import Sequence

from filelock import FileLock

from runner.console.announce import announce_budget, announce_results
from runner.console.output import Output
from runner.console.reporter import console_caller
from runner.credentials import VaultDownError
from runner.errors import LedgerError, OutageError, RejectedError, StoreError
from runner.ingest.load import load_bars
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.records import Launch
from runner.market.bars import Bars
from runner.market.shelf import Shelf
from runner.renting.placement import would_rent
from runner.renting.rental import why_unfinished
from runner.result import Delivered
from runner.runs import Run, best_points
from runner.serve.job_history import JobHistory
from runner.serve.timetable import Slot, SlotOutcome, Timetable
from runner.store.files import Store
from runner.study import Study
from runner.workflow.run import run_studies

# As when a laptop wakes before its network does.
PASSING = (LedgerError, OutageError, RejectedError, StoreError, VaultDownError)


def run_slot(jobs: Sequence[Job], last_try: bool, out: Output) -> None:
    """The slot stays unfinished if we are stopped, or if a fault may pass and tries are left."""

    def may_pass() -> bool:
        return not last_try and any(isinstance(error, PASSING) for _, error in out.errors)

    timetable = Timetable(jobs)
    # A killed server's child may still be running this slot.
    with FileLock(timetable.folder / "slot.lock"):
        if (slot := timetable.unfinished()) is None:
            return
        work = _new_work(jobs, _pinned_bars(timetable, slot), out)
        if may_pass():
            return  # for all jobs to share one machine, and one budget.run_usd
        results = _train([study for _, study in work], slot, timetable, out)
        if may_pass():
            return
        announce_budget(jobs[0].budget.month_usd)
        announce_results(results, out)
        # This comes last: it changes the warm start, and so the run ids that a restart looks for.
        for history, study in work:
            if (run := study.runs[0]).id in {result["run_id"] for result in results}:
                history.keep(run.id, run.bars, best_points(run.folder, run.job.model))
        outcome: SlotOutcome = "failed" if out.errors else "done" if work else "unchanged"
        timetable.end(slot, outcome, time.time())
        shutil.rmtree(timetable.folder / "bars", ignore_errors=True)


def _train(
    studies: Sequence[Study], slot: Slot, timetable: Timetable, out: Output
) -> list[Delivered]:
    runs = [run for study in studies for run in study.runs]
    timetable.note_runs([run.id for run in runs], time.time())
    if ended := _ended_for_good([run for run in runs if not run.is_finished()], slot):
        out.fail(why_unfinished(ended, "closed"))
        studies = [study for study in studies if all(map(Run.is_finished, study.runs))]
    return run_studies(studies, console_caller(out)).results if studies else []


def _ended_for_good(runs: Sequence[Run], slot: Slot) -> Launch | None:
    """A user who repeats a command wants another machine. A slot that is taken up again must
    neither undo a cancel nor pay for a bug twice."""
    if not any(would_rent(run.job) for run in runs):
        return None
    launches = Ledger().of_runs([run.id for run in runs], Store.at(runs[0].job.store).root)
    own = (launch for launch in launches if launch.created >= slot.began)
    return next((launch for launch in own if launch.outcome in ("failed", "cancelled")), None)


def _new_work(jobs: Sequence[Job], pinned: Store, out: Output) -> list[tuple[JobHistory, Study]]:
    """A job whose bars cannot be read fails alone."""
    work, shelf = [], Shelf()
    for (job, guard), history in zip(out.each(jobs), JobHistory.of_each(jobs), strict=True):
        with guard:
            bars = _bars_of(history, pinned, out)
            if earlier := history.trained_on(bars):
                out.note(f"{job.label} has no new bars since run {earlier}.")
            else:
                work.append((history, Study.of(history.warmed(), shelf.put(bars))))
    return work


def _pinned_bars(timetable: Timetable, slot: Slot) -> Store:
    return Store.at(timetable.folder / "bars" / f"{slot.due:.0f}")


def _bars_of(history: JobHistory, pinned: Store, out: Output) -> Bars:
    """A slot keeps the bars that it began with. With newer ones, a restart would pay twice."""
    if saved := pinned.read(history.key):
        return Bars.from_parquet(saved)
    bars = load_bars(history.job.dataset)
    for warning in bars.warnings:
        out.warn(f"{history.job.dataset.name}: {warning}")
    pinned.write(history.key, bars.to_parquet())
    return bars
