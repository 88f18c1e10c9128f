"""The child processes of task=serve, which keep the server small and safe from a job's crash.

Usage: python -m runner.serve.subprocess_job slot|last-try|LAUNCH, with the jobs as JSON on stdin.
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from runner import credentials
from runner.console.announce import announce_results
from runner.console.background import spawn
from runner.console.output import Output
from runner.errors import SpotswarmError
from runner.job import Job
from runner.signals import stop_at_once
from runner.store.cipher import require_key

SLOT, LAST_TRY = "slot", "last-try"
TRY_AGAIN = 75  # EX_TEMPFAIL


def start(work: str, jobs: Sequence[Job]) -> "subprocess.Popen[bytes]":
    process = spawn(__name__, work, stdin=subprocess.PIPE)
    assert process.stdin is not None
    with suppress(BrokenPipeError), process.stdin as pipe:
        pipe.write(json.dumps([job.to_dict() for job in jobs]).encode())
    return process


def main(work: str) -> int:
    from runner.serve.scheduled import PASSING, run_slot

    jobs = [Job.from_dict(values) for values in json.load(sys.stdin)]
    out = Output("json" if jobs[0].output == "json" else "text")
    try:
        with stop_at_once(), out.capturing():
            credentials.load()
            require_key(jobs[0].encrypt)
            if work in (SLOT, LAST_TRY):
                run_slot(jobs, work == LAST_TRY, out)
            else:
                _attend(replace(jobs[0], run=work), out)
    except SpotswarmError as error:
        out.fail(error)
    except KeyboardInterrupt:
        return TRY_AGAIN
    return TRY_AGAIN if any(isinstance(e, PASSING) for _, e in out.errors) else out.exit_code


def _attend(job: Job, out: Output) -> None:
    """Supervise an unwatched launch until it ends, fetch its results, and notify the user."""
    from runner.console.reporter import console_caller
    from runner.ledger.ledger import Ledger
    from runner.workflow.fetch import attend

    results = []
    try:
        results = attend(job, console_caller(out)).results
    except SpotswarmError as error:
        out.fail(error)
        if not Ledger().once(f"told {job.run} {type(error).__name__}"):  # the server tries again
            return
    announce_results(results, out)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
