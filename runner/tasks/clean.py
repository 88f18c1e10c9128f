"""task=clean: remove the runs and jobs that nobody has worked on for `keep_days`."""

import time
from collections.abc import Collection, Sequence

from rich.filesize import decimal
from rich.table import Table

from runner.console.output import Output
from runner.errors import InputError
from runner.job import Job
from runner.store.claim import ClaimError
from runner.store.removal import Stored
from runner.wording import counted
from runner.workflow.choose import DESCRIBING
from runner.workflow.clean import CLAIMED, chosen_runs, old_records, survey

_DAY = 86_400


def execute(jobs: Sequence[Job], out: Output) -> None:
    jobs[0].require_only("run", "keep_days", "experiment", *DESCRIBING, "approve")
    for job, guard in out.each(jobs):
        with guard:
            _clean(job, out)


def _clean(job: Job, out: Output) -> None:
    old, kept = survey(job, chosen_runs(job))
    jobs = old_records(job)
    if (old or jobs) and not job.approve:
        if old:
            out.note(_table(old))
        _tell(kept, out)
        answer = out.confirm(f"Remove {(amount := _amount(old, jobs))}?")
        if answer is None and old:
            raise InputError(f"Nothing was removed. To remove {amount}, add approve=true.")
        if answer is None:
            out.note(f"To remove {amount}, add approve=true.")
        # The question may have stood for hours.
        old, changed = survey(job, [run.folder.name for run in old]) if answer else ([], {})
        jobs = {name: own for name, own in old_records(job).items() if answer and name in jobs}
        _tell(changed, out)
        kept |= changed
    else:
        _tell(kept, out)
    removed = []
    for run in old:
        try:
            run.remove()
            removed.append(run)
        except ClaimError:
            kept[run.folder.name] = CLAIMED
            _tell({run.folder.name: CLAIMED}, out)
    for folder in (folder for own in jobs.values() for folder in own):
        folder.parent.delete(folder.name)
    freed = sum(run.size for run in removed)
    out.record({"removed": [r.folder.name for r in removed], "freed_bytes": freed, "kept": kept})
    out.show(f"Removed {_amount(removed, jobs) if removed or jobs else 'nothing'}.")
    if job.keep_days and not job.run:
        out.show(
            f"Runs that were worked on in the last {job.keep_days:g} days stay: see keep_days."
        )


def _table(runs: Sequence[Stored]) -> Table:
    table = Table("run", "last used", "size", box=None, pad_edge=False)
    for run in runs:
        days = f"{max(time.time() - run.used, 0) / _DAY:.0f} days ago"
        table.add_row(run.folder.name, days if run.used else "half removed", decimal(run.size))
    return table


def _tell(kept: dict[str, str], out: Output) -> None:
    for run_id, reason in kept.items():
        out.note(f"{run_id} stays: {reason}.")


def _amount(runs: Sequence[Stored], jobs: Collection[str]) -> str:
    parts = [f"{counted(len(runs), 'run')} ({decimal(sum(run.size for run in runs))})"] * bool(runs)
    return " and ".join(parts + [f"the events of {counted(len(jobs), 'job')}"] * bool(jobs))
