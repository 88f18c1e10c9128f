"""One slot of a schedule: run the jobs that have new bars, and tell the user."""

import logging
import shutil
import time
from collections.abc import Sequence
from dataclasses import asdict, replace

from filelock import FileLock

from runner.console.announce import announce_budget, announce_results
from runner.console.output import Output
from runner.console.reporter import console_caller
from runner.credentials import VaultDownError
from runner.errors import DamagedError, LedgerError, OutageError, RejectedError, StoreError
from runner.ingest.pool import load_with_pool
from runner.job import Job
from runner.ledger.home import home
from runner.ledger.ledger import Ledger
from runner.ledger.records import Launch
from runner.market.bars import Bars
from runner.market.shelf import Shelf
from runner.renting.placement import stays_on_cpu, would_rent
from runner.renting.rental import why_unfinished
from runner.result import Delivered
from runner.runs import Run, best_points
from runner.serve.timetable import Slot, SlotOutcome, Timetable
from runner.space import Point
from runner.store.files import Store, sha256, to_json
from runner.study import Study
from runner.workflow.run import run_studies

# As when a laptop wakes before its network does.
PASSING = (LedgerError, OutageError, RejectedError, StoreError, VaultDownError)
FORMAT = 1  # of a job's history
log = logging.getLogger(__name__)


class JobHistory:
    """What a job remembers between slots: its best settings, and its last run's inputs."""

    def __init__(self, job: Job, before: Sequence[Job]) -> None:
        """Its key is its store, its name, and its position among the jobs that share both."""
        names = [(Store.at(each.store).root, each.subject) for each in (*before, job)]
        self.job, self.key = job, sha256(to_json([names[-1], names.count(names[-1])]))[:12]
        self._folder, self._file = Store.at(home() / "schedules" / "jobs"), f"{self.key}.json"
        try:
            self._last = self._folder.read_record(self._file, FORMAT) or {}
        except DamagedError as error:
            log.warning("%s %s starts from its defaults.", error, job.label)
            self._last = {}

    def trained_on(self, bars: Bars) -> str | None:
        """The id of the job's last run, if that run had the same settings and the same bars."""
        return self._last["run_id"] if self._last.get("work") == self._work(bars) else None

    def warmed(self) -> Job:
        """The job, warm-started from those of the last run's best settings that fit its space."""
        job, space = self.job, self.job.model.space
        inside = (
            {name: value for name, value in point.items() if name in space and value in space[name]}
            for point in self._last.get("points", ())
        )
        points = (*filter(None, inside), *job.search.points)
        return replace(job, search=replace(job.search, points=points))

    def keep(self, run_id: str, bars: Bars, points: Sequence[Point]) -> None:
        body = {"run_id": run_id, "work": self._work(bars), "points": list(points)}
        self._folder.write_record(self._file, FORMAT, body)

    def _work(self, bars: Bars) -> list[object]:
        """What identifies the job's work on these bars, without the points of the warm start."""
        return [Run.of(self.job, bars).id, self.job.search.count, asdict(self.job.judge)]


def run_slot(jobs: Sequence[Job], last_try: bool, out: Output) -> None:
    """The slot stays unfinished if we are stopped, or if a fault may pass and tries are left."""

    def may_pass() -> bool:
        return not last_try and any(isinstance(error, PASSING) for _, error in out.errors)

    timetable = Timetable(jobs)
    # A killed server's child may still be running this slot.
    with FileLock(timetable.folder / "slot.lock"):
        if (slot := timetable.unfinished()) is None:
            return
        work = _new_work(jobs, Store.at(timetable.folder / "bars" / f"{slot.due:.0f}"), out)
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
        studies = [s for s in studies if stays_on_cpu(s.job) or all(map(Run.is_finished, s.runs))]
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
    for number, (job, guard) in enumerate(out.each(jobs)):
        with guard:
            history = JobHistory(job, jobs[:number])
            bars = _bars_of(history, pinned, out)
            if earlier := history.trained_on(bars):
                out.note(f"{job.label} has no new bars since run {earlier}.")
            else:
                work.append((history, Study.of(history.warmed(), shelf.put(bars))))
    return work


def _bars_of(history: JobHistory, pinned: Store, out: Output) -> Bars:
    """A slot keeps the bars that it began with. With newer ones, a restart would pay twice."""
    if saved := pinned.read(history.key):
        return Bars.from_parquet(saved)
    bars = load_with_pool(history.job.dataset)
    for warning in bars.warnings:
        out.warn(f"{history.job.dataset.name}: {warning}")
    pinned.write(history.key, bars.to_parquet())
    return bars
