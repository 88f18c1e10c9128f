"""task=status: the jobs on this machine, this month's launches, and any forgotten machine."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rich.table import Table

from runner.cloud.agent.heartbeat import heartbeats_of
from runner.cloud.orphans import find_orphans
from runner.cloud.policy import STALE_SECONDS, interruptions
from runner.console.launches import launch_caller
from runner.console.output import Output
from runner.errors import OutageError, RejectedError
from runner.events import Json
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.lookup import launch_named
from runner.ledger.records import Launch
from runner.renting.monitor import reconcile, settle_bills
from runner.workflow.records import JobRecord, resolve

_RECENT_SECONDS = 7 * 86_400


def execute(jobs: Sequence[Job], out: Output) -> None:
    job = jobs[0]
    if job.run is None:
        here = [record.facts() for record in _unattended()]
        _show_jobs([facts for facts in here if not facts["launch"]], out)
    else:
        record, launch = resolve(job.run)
        if record and not launch:
            return _show_jobs([record.facts()], out)
        job = replace(job, run=launch or job.run)
    _show_launches(job, out)


def _unattended() -> list[JobRecord]:
    """The running jobs, and those of the last days whose end nobody may have seen."""
    since = time.time() - _RECENT_SECONDS
    states = ((each, each.state()) for each in JobRecord.all())
    return [
        each
        for each, state in states
        if state in ("queued", "running")
        or (each.created > since and (state == "interrupted" or each.has("background")))
    ]


def _show_jobs(jobs: Sequence[Json], out: Output) -> None:
    table = Table("job", "runs", "state", "trials ended", "what", box=None, pad_edge=False)
    table.columns[0].no_wrap = True  # an id is there to be copied
    for job in jobs:
        out.record(job)
        runs, trials = " ".join(job["run_ids"]), str(job["trials_ended"])
        table.add_row(job["job"], runs, job["state"], trials, job["label"])
    if jobs:
        out.show(table)


def _show_launches(job: Job, out: Output) -> None:
    ledger = Ledger()
    for launch in ledger.open_launches():
        reconcile(ledger, launch.name, launch_caller(out))
    settle_bills(ledger)
    try:
        for warning in find_orphans(ledger):
            out.warn(warning)
    except (OutageError, RejectedError) as error:
        out.warn(f"Could not look for forgotten machines. {error}")

    now = time.time()
    launches = [launch_named(ledger, job.run, ())] if job.run else ledger.current(now)
    table = Table(
        "launch", "runs", "state", "machine", "cost", "reserved", box=None, pad_edge=False
    )
    for launch in launches:
        fields = _fields(launch, now, bool(launch.outcome) or ledger.is_ours(launch.name))
        out.record(fields)
        machine = launch.offer_of(launch.submissions[-1]).label if launch.submissions else ""
        money = f"${launch.cost_usd:.4f}", "" if launch.outcome else f"${launch.reserved_usd:.2f}"
        table.add_row(launch.name, " ".join(fields["run_ids"]), fields["state"], machine, *money)
        _warn(launch, fields, out)
    out.show(table if launches else "Nothing has been rented this month.")
    left = job.budget.month_usd - ledger.held_usd(now)
    out.show(f"${max(left, 0):.2f} of ${job.budget.month_usd:.2f} is left this month.")


def _fields(launch: Launch, now: float, is_ours: bool) -> dict[str, Any]:
    """A launch's JSON record. Only the computer that made an open launch knows its state."""
    return {
        "launch": launch.name,
        "run_ids": [share.run_id for share in launch.runs],
        "state": launch.outcome or (_open_state(launch) if is_ours else "elsewhere"),
        "cost_usd": launch.cost_usd,
        "reserved_usd": launch.reserved_usd,
        "deadline": launch.active and launch.active.deadline,
        "interruptions": interruptions(launch),
        "heartbeat_age_s": _heartbeat_age(launch, now) if is_ours else None,
    }


def _open_state(launch: Launch) -> str:
    if launch.active is None:
        return "unfetched" if launch.volume else "starting"
    if launch.active.ending:
        return "kept" if launch.keep_alive else "ending"
    return "running" if any(r.running and r.confirmed for r in launch.rentals) else "starting"


def _heartbeat_age(launch: Launch, now: float) -> float | None:
    machine = next((rental for rental in launch.rentals if rental.running), None)
    if launch.active is None or machine is None:
        return None
    heartbeats = heartbeats_of(launch.store, launch.name) or ()
    ages = (max(0.0, now - each.beat) for each in heartbeats if each.began > machine.start)
    return min(ages, default=None)


def _warn(launch: Launch, fields: dict[str, Any], out: Output) -> None:
    if (fields["heartbeat_age_s"] or 0) > STALE_SECONDS:
        out.warn(
            f"{launch.name} has had no heartbeat for {fields['heartbeat_age_s'] / 60:.0f} minutes. "
            f"Repeat its command to replace the machine, or use task=cancel run={launch.name}."
        )
    if fields["state"] == "unfetched":
        out.warn(
            f"{launch.name} has results on {launch.kept_on}, which costs rent until they are "
            f"fetched: spotswarm task=fetch run={launch.name}"
        )
