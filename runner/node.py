"""The front end on a rented machine: it runs the jobs that `renting/staging.py` has sent."""

import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner.cloud.agent.heartbeat import heartbeat_folder, read_heartbeats
from runner.cloud.keys import cluster_token
from runner.cloud.machine import EXIT_CODES
from runner.console.output import Output
from runner.console.reporter import console_caller
from runner.errors import SpotswarmError, Stopped
from runner.job import Job
from runner.renting.staging import staged_jobs, unstage
from runner.runs import Run
from runner.search.on_ray.nodes import Nodes, join_head, leading
from runner.signals import stop_on_signals
from runner.store.results import BUNDLE
from runner.workflow.pipeline import execute_all
from runner.workflow.refit import refit_bundle
from runner.workflow.stored import open_model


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
        with out.capturing():
            _work(unstage(Path.cwd(), store), nodes, out)
    except SpotswarmError as error:
        out.fail(error)
    except Stopped:
        out.note("Stopped, with all work saved.")
        return EXIT_CODES["stopped"]
    return out.exit_code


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
    caller = console_caller(out, float(os.environ["SPOTSWARM_USD_PER_HOUR"]))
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
