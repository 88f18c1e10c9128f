"""What a rented machine runs: the frozen jobs that it was sent, or else those in OVERRIDES."""

import os
import shlex
import sys
from pathlib import Path

import torch

from runner.cloud.install import cpu_allowed
from runner.cloud.machine import EXIT_CODES, ORDER
from runner.cloud.pulse import folder_of, read_heartbeats
from runner.cloud.stage import unstage
from runner.errors import InputError, SpotswarmError, Stopped
from runner.tasks.here import run_here
from runner.tasks.output import Output


def main() -> int:
    out = Output()
    try:
        require_usable_gpu()
        if not Path(ORDER).exists():
            arguments = arguments_of(os.environ.get("OVERRIDES", ""))
            os.execv(sys.executable, [sys.executable, "-m", "runner", *arguments])
        store = os.environ["SPOTSWARM_STORE"]
        _refuse_to_repeat_a_failure(store)
        price = float(os.environ["SPOTSWARM_USD_PER_HOUR"])
        with out.capturing_logs():
            run_here(unstage(Path.cwd(), store), out, usd_per_hour=price)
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


def _refuse_to_repeat_a_failure(store: str) -> None:
    """A controller that slept through a failure takes the vanished machine for preempted."""
    launch = os.environ.get("SPOTSWARM_LAUNCH")
    if launch and any(h.outcome == "failed" for h in read_heartbeats(folder_of(store, launch))):
        raise SpotswarmError("The job failed on an earlier machine, so it is not run again.")


if __name__ == "__main__":
    sys.exit(main())
