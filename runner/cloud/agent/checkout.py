"""On a rented machine: the check of its GPU, and the job of a task that was not staged.

The files in `sky/` send a plain checkout. Their job is the public command, with OVERRIDES.
"""

import os
import shlex
import sys

import torch

from runner.cloud.agent.install import cpu_allowed
from runner.errors import InputError, SpotswarmError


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


def arguments_of(overrides: str) -> list[str]:
    """Split as a shell would, with nothing expanded or run. A rented machine rents no other."""
    try:
        return [*shlex.split(overrides), "gpu=local", "provider=auto"]
    except ValueError as error:
        raise InputError(f"Could not read OVERRIDES: {error}. Check its quotes.") from None


def main() -> None:
    try:
        require_usable_gpu()
        if len(os.environ.get("SKYPILOT_NODE_IPS", "").split()) > 1:
            raise InputError("For several nodes, write the task with task=plan plan.write=FOLDER.")
        arguments = arguments_of(os.environ.get("OVERRIDES", ""))
    except SpotswarmError as error:
        sys.exit(f"Error: {error}")
    os.execv(sys.executable, [sys.executable, "-m", "runner", *arguments])


if __name__ == "__main__":
    main()
