"""task=status: this month's launches, brought up to date, and any machine that is forgotten."""

import time
from collections.abc import Sequence
from typing import Any

from rich.table import Table

from runner.cloud.glance import NO_HISTORY, history_digest, runpod_is_empty
from runner.cloud.policy import STALE_SECONDS, interruptions
from runner.cloud.providers import PROVIDERS
from runner.cloud.pulse import folder_of, read_heartbeats
from runner.cloud.sight import OutageError
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.records import Launch
from runner.store.files import StoreError
from runner.tasks.follow import launch_named, settle
from runner.tasks.output import Output


def execute(jobs: Sequence[Job], out: Output) -> None:
    job, ledger = jobs[0], Ledger()
    for launch in ledger.open_launches():
        settle(ledger, launch.name, out)
    # Also where we refuse to rent: a machine from an earlier release may be left there.
    if clouds := [name for name, provider in PROVIDERS.items() if not provider.lacks()]:
        _look_outside(ledger, "runpod" in clouds, out)

    now = time.time()
    launches = [launch_named(ledger, job, ())] if job.run else ledger.current(now)
    table = Table(
        "launch", "runs", "state", "machine", "cost", "reserved", box=None, pad_edge=False
    )
    for launch in launches:
        fields = _fields(launch, now, bool(launch.outcome) or ledger.is_ours(launch.name))
        out.record(fields)
        table.add_row(
            launch.name,
            " ".join(fields["run_ids"]),
            fields["state"],
            launch.offer_of(launch.legs[-1]).label if launch.legs else "",
            f"${launch.cost_usd:.4f}",
            "" if launch.outcome else f"${launch.reserved_usd:.2f}",
        )
        _warn(launch, fields, out)
    out.show(table if launches else "Nothing has been rented this month.")
    left = job.budget.month_usd - ledger.held_usd(now)
    out.show(f"${max(left, 0):.2f} of ${job.budget.month_usd:.2f} is left this month.")


def _look_outside(ledger: Ledger, runpod: bool, out: Output) -> None:
    """Book what was launched by hand, and warn of forgotten machines."""
    digest = history_digest()
    key = f"adopted {digest}"
    is_booked = digest == NO_HISTORY or (digest is not None and ledger.has_had(key))
    if is_booked and (not runpod or runpod_is_empty()):
        return
    from runner.cloud.outside import adopt_all, forgotten  # SkyPilot is slow to import

    try:
        adopt_all(ledger)
        if digest:
            ledger.once(key)
        for warning in forgotten(ledger, runpod=runpod):
            out.warn(warning)
    except OutageError as error:
        out.warn(f"Could not look for forgotten machines. {error}")


def _fields(launch: Launch, now: float, is_ours: bool) -> dict[str, Any]:
    """Only the computer that made a launch knows how it is doing."""
    return {
        "launch": launch.name,
        "run_ids": [share.run_id for share in launch.runs],
        "state": launch.outcome or (_open_state(launch) if is_ours else "elsewhere"),
        "cost_usd": launch.cost_usd,
        "reserved_usd": launch.reserved_usd,
        "deadline": launch.leg and launch.leg.deadline,
        "interruptions": interruptions(launch),
        "heartbeat_age_s": _heartbeat_age(launch, now) if is_ours else None,
    }


def _open_state(launch: Launch) -> str:
    if launch.leg is None:
        return "unfetched" if launch.volume else "starting"
    if launch.leg.ending:
        return "kept" if launch.keep_alive else "ending"
    return "running" if any(r.running and r.confirmed for r in launch.rentals) else "starting"


def _heartbeat_age(launch: Launch, now: float) -> float | None:
    machine = next((rental for rental in launch.rentals if rental.running), None)
    if launch.leg is None or machine is None:
        return None
    try:
        heartbeats = read_heartbeats(folder_of(launch.store, launch.name))
    except StoreError:
        return None
    return min(
        (max(0.0, now - h.beat) for h in heartbeats if h.began > machine.start), default=None
    )


def _warn(launch: Launch, fields: dict[str, Any], out: Output) -> None:
    if (fields["heartbeat_age_s"] or 0) > STALE_SECONDS:
        out.warn(
            f"{launch.name} has had no heartbeat for {fields['heartbeat_age_s'] / 60:.0f} minutes. "
            f"Repeat its command to replace the machine, or use task=cancel run={launch.name}."
        )
    if fields["state"] == "unfetched":
        out.warn(
            f"{launch.name} has results on a network volume, which costs rent until they are "
            f"fetched: spotswarm task=fetch run={launch.name}"
        )
