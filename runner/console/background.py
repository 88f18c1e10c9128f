"""Runs a recorded job in a process of its own, which outlives whoever started it.

Usage: python -m runner.console.background ID FD, where FD is the open file of the record's lock.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace

from runner import credentials
from runner.console.launches import launch_caller
from runner.console.output import INTERRUPTED, Output
from runner.console.recording import appending, recorded
from runner.errors import Stopped
from runner.events import LaunchSeen
from runner.job import Job
from runner.ledger.home import home
from runner.signals import stop_at_once
from runner.store.cipher import require_key
from runner.workflow.records import JobRecord


def start(record: JobRecord) -> bool:
    """Begin a job, or carry it on. False if it is running or over."""
    if (lock := record.hold()) is None:
        return False
    record.mark("background")
    # With -P, a file such as secrets.py in the user's folder does not hide the module of that name.
    command = [sys.executable, "-P", "-m", __name__, record.id, str(lock.fileno())]
    with lock, (record.folder / "output.txt").open("ab") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=credentials.own_environment() | {"SPOTSWARM_HOME": str(home())},
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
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
        close(record)


def close(record: JobRecord) -> None:
    """End the record of a cancelled job that has no process to do so."""
    if lock := record.hold():
        with lock, appending(record) as stream:
            stream.end(INTERRUPTED, "cancelled")


def stop(record: JobRecord) -> None:
    """Have a job save its work and exit, to be started again. Its rented machines work on."""
    if process := record.process():
        process.terminate()


def _carry_on(record: JobRecord, jobs: Sequence[Job], out: Output) -> None:
    """A job that is started again must not undo a cancel, pay for a bug twice, or forget a cost."""
    from runner.console.reporter import run_and_tell  # slow to import, and `start` needs none

    launches, approved = record.launches(), record.about["approved_usd"]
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
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # as the command line does
    os.set_inheritable(descriptor, False)
    record, out = JobRecord.find(id), Output()
    assert record is not None
    out.mode = "silent"
    jobs = [replace(job, detach=False, after=None) for job in record.jobs]
    held = (record, os.fdopen(descriptor, "rb"))
    try:
        with stop_at_once(), out.capturing(), recorded(jobs, out, held=held):
            credentials.load()
            if record.has("cancel"):
                raise Stopped
            os.chdir(record.about["cwd"])
            require_key(any(job.encrypt for job in jobs))
            _carry_on(record, jobs, out)
    except KeyboardInterrupt:
        return INTERRUPTED
    return out.exit_code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2])))
