"""The graph engine's worker: one process for a card, which trains many trials side by side.

It needs no Ray. `pool.py` runs it as a Ray actor.
"""

import gc
import os
import sys
from collections.abc import Mapping

import torch

from runner.search.journal import Trial
from runner.search.messages import Assignment, Link, Unfinished
from runner.search.on_ray.cluster import restore_home
from runner.search.worker import DeviceLostError, open_store, work
from runner.search.workload import Workload
from runner.train.device import best_device, device_lost
from runner.train.outcome import Probe
from runner.train.stepper import SharedStepper

# The stepper lets go of the interpreter at each operation, and should soon have it back.
_SWITCH_SECONDS = 2e-4


class CardWorker:
    """Call `train` from a thread for each trial, and `probe` between searches."""

    def __init__(self, device: torch.device | None = None) -> None:
        restore_home()
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # or each full collection would walk all of torch, and stall every trial
        self.stepper = SharedStepper(device or best_device())

    def probe(self, workload: Workload) -> tuple[Probe | None, str | None]:
        """The card's memory, and why the model cannot train as a graph, if it cannot."""
        fault = workload.capture_fault(self.stepper)
        found = None if fault else workload.probe("graphs")
        if device_lost():
            os._exit(1)
        return found, fault

    def train(
        self, workload: Workload, assignment: Assignment, link: Link, keys: Mapping[str, str]
    ) -> Trial | Unfinished:
        open_store(assignment.journal, keys)
        try:
            return work(workload, assignment, link, self.stepper)
        except DeviceLostError:
            os._exit(1)  # only a new process can use the card. The search finds the guilty trial.
