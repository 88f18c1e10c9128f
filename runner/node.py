"""The front end on a rented machine: it runs the jobs that `renting/staging.py` has sent."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from runner.cloud.agent.heartbeat import events_folder, heartbeat_folder, read_heartbeats
from runner.cloud.keys import cluster_token
from runner.cloud.machine import EXIT_CODES
from runner.console.output import Output
from runner.console.reporter import console_caller
from runner.console.stream import Stream
from runner.console.view import View
from runner.errors import SpotswarmError, Stopped
from runner.events import Json
from runner.job import Job
from runner.renting.staging import staged_jobs, unstage
from runner.runs import Run
from runner.search.on_ray.nodes import Nodes, join_head, leading
from runner.signals import stop_on_signals
from runner.store.event_batches import BatchWriter
from runner.store.results import BUNDLE
from runner.workflow.pipeline import execute_all
from runner.workflow.refit import refit_bundle
from runner.workflow.stored import open_model

_SEND_SECONDS = 5


def main() -> int:
    out = Output()
    try:
        if (nodes := _nodes()) and nodes.rank:
            _set_up(staged_jobs(Path.cwd()), out)
            join_head(nodes)
            return 0
        store = os.environ["SPOTSWARM_STORE"]
        _refuse_to_repeat_a_failure(store)
        _set_up(staged_jobs(Path.cwd()), out)
        runs = unstage(Path.cwd(), store)
        with out.capturing(), reporting(runs, out):
            _work(runs, nodes, out)
    except SpotswarmError as error:
        out.fail(error)
    except Stopped:
        out.note("Stopped, with all work saved.")
        return EXIT_CODES["stopped"]
    return out.exit_code


@contextmanager
def reporting(runs: Sequence[Run], out: Output) -> Iterator[None]:
    """Send the events home through the store. With no launch to follow them, they are drawn.

    Errors are always printed, since a backend takes a job's last lines for its cause of death.
    """
    view, began, launch = View(out), time.monotonic(), os.environ.get("SPOTSWARM_LAUNCH")
    usd_per_second = float(os.environ["SPOTSWARM_USD_PER_HOUR"]) / 3600
    with ExitStack() as stack:
        if launch:
            folder = events_folder(runs[0].job.store, launch).private(runs[0].id)
            machine = f"{time.time_ns()}-"  # the oldest sorts first
            home = stack.enter_context(closing(BatchWriter(folder, _SEND_SECONDS, machine)))

        def send(event: Json) -> None:
            if launch and "exit_code" not in event:
                home.add(event)
            else:
                usd = usd_per_second * (time.monotonic() - began)
                view.show({"event": "cost", "launch": None, "usd": usd})
                view.show(event)

        out.stream = Stream(send)
        stack.callback(setattr, out, "stream", None)
        stack.callback(out.stream.tell_left_out)
        yield


def _set_up(jobs: Sequence[Job], out: Output) -> None:
    """Run the models' own set-up commands, with the job's Python first on the path."""
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    models = (job.model for job in jobs)
    for command, folder in dict.fromkeys((m.setup, m.files_folder) for m in models if m.setup):
        out.note(f"Setting up: {command}")
        code = subprocess.call(["sh", "-ec", command], cwd=folder, stdin=subprocess.DEVNULL)
        if code:
            raise SpotswarmError(f"model.setup exited with {code}. Correct it: {command}")


def _nodes() -> Nodes | None:
    ips = tuple(os.environ.get("SKYPILOT_NODE_IPS", "").split())
    if len(ips) < 2:
        return None
    return Nodes(ips, int(os.environ["SKYPILOT_NODE_RANK"]), cluster_token(os.environ))


def _work(runs: Sequence[Run], nodes: Nodes | None, out: Output) -> None:
    caller = console_caller(out)
    stop = threading.Event()

    def on_end(run: Run, error: SpotswarmError | None) -> None:
        if error:
            out.fail(error, run.job.label if len(runs) > 1 else None)

    if nodes is None:
        execute_all(runs, caller, on_end, stop)
    else:
        with stop_on_signals(stop), leading(nodes, stop.is_set):
            out.note(f"All {len(nodes.ips)} nodes have joined.")
            execute_all([_on_cluster(run, nodes.address) for run in runs], caller, on_end, stop)
    for run in (run for run in runs if run.job.refit and run.is_finished()):
        if stop.is_set():
            raise Stopped
        try:
            refit_bundle(run.job, open_model(run.job, run.folder / BUNDLE), run.bars)
        except SpotswarmError as error:  # the run itself is done, and must not count as failed
            out.warn(f"The refit of {run.job.label} is left to your own machine. {error}")


def _on_cluster(run: Run, address: str) -> Run:
    return replace(run, job=replace(run.job, search=replace(run.job.search, address=address)))


def _refuse_to_repeat_a_failure(store: str) -> None:
    """SkyPilot's controller may miss a failure, take it for a preemption, and rent again."""
    launch = os.environ.get("SPOTSWARM_LAUNCH")
    heartbeats = read_heartbeats(heartbeat_folder(store, launch)) if launch else []
    if any(heartbeat.outcome == "failed" for heartbeat in heartbeats):
        raise SpotswarmError("The job failed on an earlier machine, so it is not run again.")


if __name__ == "__main__":
    sys.exit(main())
