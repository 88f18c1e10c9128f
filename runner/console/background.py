"""Runs a recorded job in a process of its own, which outlives whoever started it.

Usage: python -m runner.console.background ID FD, where FD is the open file of the record's lock.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from runner import credentials
from runner.console.launches import launch_caller
from runner.console.output import INTERRUPTED, Output
from runner.console.recording import CANCELLED, close, recorded
from runner.errors import Stopped
from runner.events import LaunchSeen
from runner.job import Job
from runner.ledger.home import home
from runner.signals import stop_at_once
from runner.store.cipher import require_key
from runner.workflow.records import JobRecord


def spawn(module: str, *arguments: str, **options: Any) -> "subprocess.Popen[Any]":
    """Run one of our modules in a session of its own, which no Ctrl-C here reaches.

    With -P, a file such as secrets.py in the user's folder does not hide the module of that name.
    """
    command = [sys.executable, "-P", "-m", module, *arguments]
    env = credentials.own_environment() | {"SPOTSWARM_HOME": str(home())}
    options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.Popen(command, env=env, start_new_session=True, **options)


def start(record: JobRecord) -> bool:
    """Begin a job, or carry it on. False if it is running or over."""
    if (lock := record.hold()) is None:
        return False
    record.mark("background")
    with lock, (record.folder / "output.txt").open("ab") as log:
        held = lock.fileno()
        process = spawn(__name__, record.id, str(held), stdout=log, stderr=log, pass_fds=[held])
    record.name_process(process.pid)
    threading.Thread(target=process.wait, daemon=True).start()
    return True


def cancel(record: JobRecord) -> None:
    """Have a job save its work, end its rented machines, and end. This does not wait for that."""
    record.mark("cancel")
    if record.is_held():
        return
    if record.facts()["launches"]:
        start(record)
    else:
        close(record, CANCELLED)


def _carry_on(record: JobRecord, jobs: Sequence[Job], out: Output) -> None:
    """A job that is started again must not undo a cancel, pay for a bug twice, or forget a cost."""
    from runner.console.reporter import run_and_tell  # slow to import, and `start` needs none

    launches, approved = record.launches(), record.approved_usd
    last = launches[-1] if launches else None
    if last and last.outcome in ("failed", "cancelled", "stopped"):
        from runner.renting.rental import why_unfinished

        launch_caller(out).on_event(LaunchSeen(last))
        raise why_unfinished(last, "closed")
    if spent := sum(launch.cost_usd for launch in launches if launch.outcome):
        budgets = (replace(j.budget, run_usd=max(j.budget.run_usd - spent, 0.01)) for j in jobs)
        jobs = [replace(job, budget=budget) for job, budget in zip(jobs, budgets, strict=True)]
    still_open = last.name if last and not last.outcome else None
    run_and_tell(jobs, out, None if approved is None else approved - spent, still_open)


def main(id: str, descriptor: int) -> int:
    os.set_inheritable(descriptor, False)
    record, out = JobRecord.find(id), Output("silent")
    assert record is not None
    jobs = [replace(job, detach=False, after=None) for job in record.jobs]
    held = (record, os.fdopen(descriptor, "rb"))
    try:
        with stop_at_once(), out.capturing(), recorded(jobs, out, held=held):
            credentials.load()
            if record.has("cancel"):
                raise Stopped
            os.chdir(record.cwd)
            require_key(any(job.encrypt for job in jobs))
            _carry_on(record, jobs, out)
    except KeyboardInterrupt:
        return INTERRUPTED
    return out.exit_code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2])))
