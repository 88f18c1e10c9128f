"""What a rented machine runs: the frozen jobs that it was sent, or else those in OVERRIDES."""

import os
import shlex
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from runner.cloud.install import cpu_allowed
from runner.cloud.keys import cluster_token
from runner.cloud.machine import EXIT_CODES, ORDER
from runner.cloud.pulse import folder_of, read_heartbeats
from runner.cloud.stage import unstage
from runner.errors import InputError, SpotswarmError, Stopped
from runner.run import Run
from runner.search.nodes import Nodes, follow, leading
from runner.tasks.here import run_here, stopping_on_signals
from runner.tasks.output import Output


def main() -> int:
    out = Output()
    try:
        require_usable_gpu()
        nodes = _nodes()
        if nodes and nodes.rank:
            follow(nodes)
            return 0
        if not Path(ORDER).exists():
            arguments = arguments_of(os.environ.get("OVERRIDES", ""))
            os.execv(sys.executable, [sys.executable, "-m", "runner", *arguments])
        store = os.environ["SPOTSWARM_STORE"]
        _refuse_to_repeat_a_failure(store)
        with out.capturing_logs():
            _work(unstage(Path.cwd(), store), nodes, out)
    except SpotswarmError as error:
        out.fail(error)
    except Stopped:
        out.note("Stopped, with all work saved.")
        return EXIT_CODES["stopped"]
    return out.exit_code


def arguments_of(overrides: str) -> list[str]:
    """Split as a shell would, with nothing expanded or run. A rented machine rents no other."""
    try:
        return [*shlex.split(overrides), "gpu=local", "provider=auto"]
    except ValueError as error:
        raise InputError(f"Could not read OVERRIDES: {error}. Check its quotes.") from None


def require_usable_gpu() -> None:
    """A driver can list a card for which this build of torch has no kernels."""
    if cpu_allowed():
        return
    try:
        square = torch.ones(8, 8, device="cuda")
        (square @ square).sum().item()
    except (RuntimeError, AssertionError) as error:
        raise SpotswarmError(
            f"torch {torch.__version__} cannot use the rented GPU: {error}\n"
            "We do not train on its CPU. Repeat the command for another machine."
        ) from None


def _nodes() -> Nodes | None:
    ips = tuple(os.environ.get("SKYPILOT_NODE_IPS", "").split())
    if len(ips) < 2:
        return None
    if not Path(ORDER).exists():
        raise InputError("For several nodes, write the task with task=plan plan.write=FOLDER.")
    return Nodes(ips, int(os.environ["SKYPILOT_NODE_RANK"]), cluster_token(os.environ))


def _work(runs: Sequence[Run], nodes: Nodes | None, out: Output) -> None:
    price, stop = float(os.environ["SPOTSWARM_USD_PER_HOUR"]), threading.Event()
    if nodes is None:
        run_here(runs, out, stop, price)
        return
    with stopping_on_signals(stop), leading(nodes, stop.is_set):
        out.note(f"All {len(nodes.ips)} nodes have joined.")
        run_here([_on_cluster(run, nodes.address) for run in runs], out, stop, price)


def _on_cluster(run: Run, address: str) -> Run:
    return replace(run, job=replace(run.job, search=replace(run.job.search, address=address)))


def _refuse_to_repeat_a_failure(store: str) -> None:
    """A controller that slept through a failure takes the vanished machine for preempted."""
    launch = os.environ.get("SPOTSWARM_LAUNCH")
    if launch and any(h.outcome == "failed" for h in read_heartbeats(folder_of(store, launch))):
        raise SpotswarmError("The job failed on an earlier machine, so it is not run again.")


if __name__ == "__main__":
    sys.exit(main())
