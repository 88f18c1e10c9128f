"""task=rollback: return a promoted name to its model before."""

from collections.abc import Sequence

from runner.console.output import Output
from runner.errors import InputError
from runner.execution.promotion import audit
from runner.job import Job
from runner.store.files import Store
from runner.store.promotions import Promotions, names, title_of


def execute(jobs: Sequence[Job], out: Output) -> None:
    for job, guard in out.each(jobs):
        with guard:
            store = Store.at(job.store)
            promotions = Promotions(store, job.name or _only_name(store))
            change = promotions.roll_back()
            title = title_of(change.run_id, change.is_refit)
            audit("rollback", f"{promotions.name} in {store.root} is {title} again.", out)
            out.record({"name": promotions.name, "run_id": change.run_id})
            out.show(f"{promotions.name} is {title} again.")


def _only_name(store: Store) -> str:
    known = names(store)
    if not known:
        raise InputError(f"Nothing is promoted in {store.root}, so there is nothing to roll back.")
    if len(known) > 1:
        raise InputError(
            f"Say which model to roll back, with name=. Choose from: {', '.join(known)}."
        )
    return known[0]
