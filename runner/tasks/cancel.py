"""task=cancel: end a job or a launch now. Its command carries on from the checkpoints."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

from runner.console import background
from runner.console.launches import launch_caller, still_held
from runner.console.output import Output
from runner.console.recording import CANCELLED, POLL_SECONDS, close
from runner.errors import InputError, SpotswarmError
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.lookup import launch_named
from runner.renting.placement import stays_on_cpu
from runner.store.files import Store
from runner.workflow.fetch import cancel_launch
from runner.workflow.records import FINAL, ID, JobRecord, resolve

SAVE_SECONDS = 90  # for a job on this machine to write its checkpoints, before it is killed


def execute(jobs: Sequence[Job], out: Output) -> None:
    jobs[0].require_only("run", "approve")
    ledger = Ledger()
    for job in jobs:
        store = Store.at(job.store).root if "store" in job.origin.typed else None
        names = [each.name for each in ledger.open_launches() if store in (None, each.store)]
        names += [each.id for each in JobRecord.under_way() if store in (None, each.store)]
        if job.run is None and len(names) > 1:
            raise InputError(f"Say which, with run= one of: {', '.join(names)}.")
        if (run := job.run or next(iter(names), None)) is None:
            out.note(f"Nothing is running for {store}." if store else "Nothing is running.")
            continue
        record, launch = resolve(run)
        if ID.fullmatch(run) and not record:
            raise InputError(f"This computer has no job {run}. See task=status.")
        if record and run != launch and record.is_held() and any(map(stays_on_cpu, record.jobs)):
            launch = None  # it has work here as well, and ends its machines itself
        if launch or not record:
            _cancel_rented(launch_named(ledger, launch or run, ()).name, job.approve, out)
        current = record and record.facts()["launch"]
        if record and (not launch or (not current and record.is_held())):
            _cancel_here(record, out)
        elif record and launch == current:
            close(record, CANCELLED)


def _cancel_here(record: JobRecord, out: Output) -> None:
    kill_at = time.monotonic() + SAVE_SECONDS
    while record.state() not in FINAL:
        background.cancel(record)  # again, in case its process dies before it has said so
        if time.monotonic() > kill_at and not record.facts()["launch"]:
            if (process := record.process()) is None:
                raise SpotswarmError(f"{record.id} does not stop. End the program that runs it.")
            out.warn(f"{record.id} did not stop in {SAVE_SECONDS} seconds, so it is killed.")
            with suppress(psutil.NoSuchProcess):
                process.kill()
            kill_at = math.inf
        time.sleep(POLL_SECONDS)
    facts = record.facts()
    out.record({key: facts[key] for key in ("job", "state", "cost_usd")})
    out.show(f"{record.id} is {facts['state']}.")


def _cancel_rented(name: str, discard: bool, out: Output) -> None:
    launch, state = cancel_launch(name, launch_caller(out), discard)
    state_now = launch.outcome or "unfetched"
    out.record({"launch": name, "state": state_now, "cost_usd": launch.cost_usd})
    if state == "held":
        out.warn(still_held(launch))
    else:
        out.show(f"{name} is {state_now}. It cost about ${launch.cost_usd:.4f}.")
