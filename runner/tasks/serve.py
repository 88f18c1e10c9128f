"""task=serve: run the jobs on a schedule, offer the service, and supervise unwatched launches."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from filelock import FileLock, Timeout

from runner.console.output import Output
from runner.errors import InputError
from runner.job import Job, TaskSpec
from runner.ledger.home import ledger_file, ledger_url
from runner.renting.placement import would_rent
from runner.serve.metrics import serving
from runner.serve.rpc.listener import listening
from runner.serve.server import Server
from runner.serve.timetable import Timetable
from runner.workflow.choose import require_own_names
from runner.workflow.run import load_studies

_TICK_SECONDS = 1


def execute(jobs: Sequence[Job], out: Output) -> None:
    jobs = [replace(job, task=TaskSpec(), detach=False, keep_alive=False) for job in jobs]
    _check(jobs, out)
    spec, timetable = jobs[0].serve, Timetable(jobs)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(timetable.folder / "server.lock", timeout=0))
        except Timeout:
            text = "Another task=serve already runs these jobs. Stop that first."
            raise InputError(text) from None
        if spec.port is not None:
            month_usd = jobs[0].budget.month_usd
            stack.enter_context(serving(spec.host, spec.port, month_usd, timetable.last))
            out.note(f"Metrics are at http://{spec.host}:{spec.port}/metrics")
        out.note(f"The ledger is {ledger_url() or ledger_file()}")
        server = Server(jobs, timetable, out, stack.enter_context(listening(jobs, out)))
        stack.callback(server.stop)
        stack.enter_context(suppress(KeyboardInterrupt))  # a signal is the normal way to stop
        server.tick(time.time())
        server.tell_next(time.time())
        while True:
            time.sleep(_TICK_SECONDS)
            server.tick(time.time())


def _check(jobs: Sequence[Job], out: Output) -> None:
    """Report at start-up what would otherwise fail at the first scheduled time."""
    first = jobs[0]
    if any(job.serve != first.serve for job in jobs):
        raise InputError("One server has one schedule. Give all its jobs the same serve keys.")
    if first.serve.cron is None:
        return
    if any(would_rent(job) and not job.approve for job in jobs):
        raise InputError(
            "Nobody is there to approve a scheduled rental. See its cost with task=plan, then add "
            f"approve=true: each run may spend up to ${first.budget.run_usd:.2f} (budget.run_usd)."
        )
    require_own_names(jobs)
    for number, error in load_studies(jobs)[1].items():  # the bars may yet arrive
        out.warn(f"{jobs[number].label} could not run now. {error}")
