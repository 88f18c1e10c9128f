"""Returns a promoted name to the model that it had before."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from runner.errors import InputError
from runner.job import Job
from runner.store.files import Store
from runner.store.promotions import Change, Promotions, names, title_of
from runner.workflow.choose import describing_keys, differing_key
from runner.workflow.export import export_for_live
from runner.workflow.going_live import about_live, audit
from runner.workflow.promote import about_live_refit
from runner.workflow.stored import open_model


@dataclass(frozen=True)
class Rollback:
    name: str
    run_id: str  # of the model that is live again
    text: str
    onnx: str | None


def roll_back(jobs: Sequence[Job]) -> Rollback:
    """Go back one step, for the one name that agrees with all that the jobs say."""
    job, promotions = _only_name(jobs)
    name, current, cut_short = promotions.name, promotions.require_current(), promotions.cut_short()
    old, undone = current, None
    if cut_short and cut_short.action == "promote" and promotions.is_torn():
        undone = cut_short.run_id  # its files are the ones that the user sees
    elif not (cut_short == current and current.action == "rollback"):  # or only its link is behind
        old, undone = promotions.before(current), current.run_id
    no_export = _export(job, promotions, old)
    if undone:
        promotions.roll_back(current, old, undone)
    else:
        promotions.show(old)
    title, bundle = title_of(old.run_id, old.is_refit), promotions.bundle(old)
    audit("rollback", f"{name} in {promotions.store.root} is {title} again.")
    text = f"{name} is {title} again. {about_live(bundle.read, no_export)}"
    with suppress(InputError):  # its code may not be at hand
        if old.is_refit:
            text = about_live_refit(job, open_model(job, bundle), name, None) + text
    return Rollback(name, old.run_id, text, promotions.onnx)


def _export(job: Job, promotions: Promotions, old: Change) -> str | None:
    """A rollback is urgent, so it goes ahead even if the model's code is not at hand."""
    if promotions.has_export(old.bundle):
        return None
    try:
        return export_for_live(open_model(job, promotions.bundle(old)), promotions, None)
    except InputError as error:
        return (
            f"{error}\nFor its export, run `task=promote bundle={promotions.name} "
            f"name={promotions.name}` with the model's --config-dir and model=."
        )


def _only_name(jobs: Sequence[Job]) -> tuple[Job, Promotions]:
    """One name at a time, since repeating a command that was killed must not go further back."""
    found, reasons = dict[Promotions, Job](), dict[str, str]()
    for job in jobs:
        store = Store.at(job.store)
        for name in [job.name] if job.name else names(store):
            promotions = Promotions(store, name)
            if reason := _disagreement(job, promotions):
                reasons[name] = reason
            else:
                found[promotions] = job
    if len(found) > 1:
        choices = ", ".join(sorted(each.name for each in found))
        raise InputError(f"Say which model to roll back, with name=. Choose from: {choices}.")
    for promotions, job in found.items():
        return job, promotions
    said = " ".join(reasons.values()) or f"Nothing is promoted in {Store.at(jobs[0].store).root}."
    raise InputError(f"There is nothing to roll back. {said}")


def _disagreement(job: Job, promotions: Promotions) -> str | None:
    name, current = promotions.name, promotions.current()
    if current is None:
        return f"{promotions.store.root} has no model named {name}. See task=models for the names."
    if job.run not in (None, current.run_id):
        return (
            f"{name} is run {current.run_id}, and run= names the run to take out. To put a run in "
            "its place, use task=promote with force=true."
        )
    key = differing_key(job, promotions.bundle(current), describing_keys(job))
    return key and f"{name} was trained with another {key}."
