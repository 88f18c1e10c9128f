"""task=clean: remove the runs that nobody has worked on for `keep_days`."""

import time
from collections.abc import Sequence

from rich.filesize import decimal
from rich.table import Table

from runner.console.output import Output
from runner.errors import InputError
from runner.job import Job
from runner.ledger.lookup import existing_ledger
from runner.runs import run_folder
from runner.search.spec import RUN_ID
from runner.store.claim import ClaimError
from runner.store.files import Store
from runner.store.promotions import Promotions, names
from runner.store.removal import Stored

_DAY = 86_400
_CLAIMED = "a process is working on it"


def execute(jobs: Sequence[Job], out: Output) -> None:
    for job, guard in out.each(jobs):
        with guard:
            _clean(job, out)


def _clean(job: Job, out: Output) -> None:
    store = Store.at(job.store)
    ids = [name for name in store.list() if RUN_ID.fullmatch(name) and job.run in (None, name)]
    if job.run and not ids:
        raise InputError(f"There is no run {job.run} in {store.root}. See task=models for the ids.")
    old, kept = _survey(job, ids)
    if old and not job.approve:
        out.note(_table(old))
        _tell(kept, out)
        answer = out.confirm(f"Remove {_amount(old)}?")
        if answer is None:
            raise InputError(f"Nothing was removed. To remove {_amount(old)}, add approve=true.")
        # The question may have stood for hours.
        old, changed = _survey(job, [run.folder.name for run in old]) if answer else ([], {})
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
            kept[run.folder.name] = _CLAIMED
            _tell({run.folder.name: _CLAIMED}, out)
    freed = sum(run.size for run in removed)
    out.record({"removed": [r.folder.name for r in removed], "freed_bytes": freed, "kept": kept})
    out.show(f"Removed {_amount(removed) if removed else 'nothing'}.")
    if job.keep_days and not job.run:
        out.show(
            f"Runs that were worked on in the last {job.keep_days:g} days stay: see keep_days."
        )


def _survey(job: Job, ids: Sequence[str]) -> tuple[list[Stored], dict[str, str]]:
    """The runs to remove, and why each of the others that is old enough must stay."""
    old, kept, needed = [], {}, _needed(Store.at(job.store))
    for run_id in ids:
        folder = run_folder(job.store, run_id)
        try:
            run = Stored.find(folder)
        except InputError as error:  # it needs a key, or a newer release
            kept[run_id] = str(error).rstrip(".")
            continue
        if run is None:
            if folder.sizes():
                kept[run_id] = "nothing shows that it is a run"
        elif job.run or not job.keep_days or time.time() - run.used >= job.keep_days * _DAY:
            if reason := needed.get(run_id) or (run.is_claimed() and _CLAIMED):
                kept[run_id] = reason
            else:
                old.append(run)
    return old, kept


def _needed(store: Store) -> dict[str, str]:
    reasons = {}
    for name in names(store):
        if current := Promotions(store, name).current():
            reasons[current.run_id] = f"it is promoted as {name}"
    if ledger := existing_ledger():
        for launch in ledger.open_launches(everywhere=True):
            reasons |= {share.run_id: f"{launch.name} has not ended" for share in launch.runs}
    return reasons


def _table(runs: Sequence[Stored]) -> Table:
    table = Table("run", "last used", "size", box=None, pad_edge=False)
    for run in runs:
        days = f"{max(time.time() - run.used, 0) / _DAY:.0f} days ago"
        table.add_row(run.folder.name, days if run.used else "half removed", decimal(run.size))
    return table


def _tell(kept: dict[str, str], out: Output) -> None:
    for run_id, reason in kept.items():
        out.note(f"{run_id} stays: {reason}.")


def _amount(runs: Sequence[Stored]) -> str:
    size = decimal(sum(run.size for run in runs))
    return f"{len(runs)} run{'s' * (len(runs) != 1)} ({size})"
