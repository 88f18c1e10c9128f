"""What task=serve hands to a process of its own, so that it stays small and outlives any crash.

Usage: python -m runner.tasks.errand slot|last-try|LAUNCH, with the jobs as JSON on stdin.
"""

import json
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import replace

from runner import credentials
from runner.errors import SpotswarmError
from runner.job import Job
from runner.store.cipher import require_key
from runner.tasks.announce import announce_results
from runner.tasks.output import Output

SLOT, LAST_TRY = "slot", "last-try"
TRY_AGAIN = 75  # EX_TEMPFAIL


def start(errand: str, jobs: Sequence[Job]) -> "subprocess.Popen[bytes]":
    """In a session of its own: a Ctrl-C must reach it once, through us.

    With -P, a file such as secrets.py in the user's folder does not hide the module of that name.
    """
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, errand],
        stdin=subprocess.PIPE,
        env=credentials.own_environment(),
        start_new_session=True,
    )
    assert process.stdin is not None
    with suppress(BrokenPipeError), process.stdin as pipe:
        pipe.write(json.dumps([job.to_dict() for job in jobs]).encode())
    return process


def main(errand: str) -> int:
    from runner.tasks.scheduled import PASSING, run_slot

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    jobs = [Job.from_dict(values) for values in json.load(sys.stdin)]
    out = Output(json=jobs[0].output == "json")
    try:
        with out.capturing_logs(), redirect_stdout(sys.stderr):
            credentials.load()
            require_key(jobs[0].encrypt)
            if errand in (SLOT, LAST_TRY):
                run_slot(jobs, errand == LAST_TRY, out)
            else:
                _attend(replace(jobs[0], run=errand), out)
    except SpotswarmError as error:
        out.fail(error)
    except KeyboardInterrupt:
        return TRY_AGAIN
    return TRY_AGAIN if any(isinstance(e, PASSING) for _, e in out.errors) else out.exit_code


def _attend(job: Job, out: Output) -> None:
    """See a launch through that nobody else is watching, and bring its results home."""
    from runner.ledger.ledger import Ledger
    from runner.tasks import fetch
    from runner.tasks.follow import follow
    from runner.tasks.remote import why_unfinished

    assert job.run is not None
    ledger = Ledger()
    try:
        launch, state = follow(ledger, job.run, "finish", out)
        if state == "held":
            raise why_unfinished(launch, state)
        if state == "closed" and launch.outcome != "cancelled":
            fetch.execute([job], out)
    except SpotswarmError as error:
        out.fail(error)
        if not ledger.once(f"told {job.run} {type(error).__name__}"):  # the server tries again
            return
    announce_results(out)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
