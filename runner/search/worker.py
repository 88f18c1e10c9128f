"""Trains one trial and writes its result to the journal, in this process or in a Ray worker."""

import gc
import os
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial

import torch

from runner.errors import DamagedError, SpotswarmError, StoreError, TrialError
from runner.search.algorithms.pruning import Curve, rungs, should_prune, yet_to_reach
from runner.search.journal import Journal, Trial
from runner.search.messages import Assignment, Link, Report, Unfinished
from runner.search.workload import Workload
from runner.store.bundle import WEIGHTS
from runner.store.checkpoints import Checkpoints, pack, unpack
from runner.store.cipher import WrongKeyError
from runner.store.claim import last_attempt
from runner.store.files import Store, seal, unseal
from runner.train.device import best_device, device_lost, out_of_memory
from runner.train.outcome import Epoch
from runner.train.stepper import Stepper

WEIGHTS_FORMAT = 1
_COPIES = ("", "-copy")  # so that one damaged file costs no training
_POLL_SECONDS = 0.03
_PATIENCE_SECONDS = 10.0  # with a rival that has not started, and may need this trial's room


class DeviceLostError(SpotswarmError):
    """CUDA has failed, and will do no more work in this process."""


def open_store(journal: Journal, keys: Mapping[str, str]) -> None:
    """Give a Ray worker, which may be on another machine, the variables that open a run's files."""
    os.environ.update(keys)
    if last_attempt(journal.run) < journal.attempt:
        raise StoreError(
            f"A node of the Ray cluster cannot see {journal.run.root}. Use a bucket as the store."
        )


def work_alone(workload: Workload, assignment: Assignment, link: Link) -> Trial | Unfinished:
    """Train a trial that has its process to itself, and then free its GPU memory."""
    end = work(workload, assignment, link, Stepper(best_device()))
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
    return end


def work(
    workload: Workload, assignment: Assignment, link: Link, stepper: Stepper
) -> Trial | Unfinished:
    """Train one trial, and record its end. Only a fault of the store or the device is raised."""
    trial, journal = assignment.trial, assignment.journal
    name = f"trials/{trial.name}"
    folder = journal.run / name
    # Do not prune a trial that finished once and is only retraining lost weights.
    prune = assignment.prune and not any(n.startswith("best-") for n in folder.list())
    report, scored = Report(), list[Epoch]()

    def on_fallback(reason: str) -> None:
        nonlocal report
        link.report(report := replace(report, fallback=reason))

    def on_epoch(epochs: Sequence[Epoch]) -> bool | None:
        nonlocal report
        scored[:], curve = epochs, tuple(epoch.objective for epoch in epochs)
        link.report(report := replace(report, curve=curve, steps=epochs[-1].step))
        judged = prune and len(curve) in rungs(workload.spec.epochs)
        if not judged or workload.spec.is_done(curve):
            return True
        return _survives(trial.number, curve, workload.spec.epochs, link)

    link.report(report)
    stepper.call(partial(torch.set_num_threads, assignment.threads))
    try:
        outcome = workload.train(
            trial.params,
            device=stepper,
            checkpoints=Checkpoints(folder / "checkpoints", journal.attempt),
            curves=journal.run / f"curves/{trial.number:05d}",
            on_epoch=on_epoch,
            on_fallback=on_fallback,
            on_log=link.log,
            should_stop=link.should_stop,
        )
    except (StoreError, WrongKeyError):
        raise
    except Exception as error:
        if out_of_memory(error):
            # torch's message goes on with advice; a MemoryError may quote a program's last lines.
            said = str(error) if isinstance(error, MemoryError) else str(error).partition("\n")[0]
            return Unfinished("out_of_memory", said)
        folder.write(f"error-{journal.attempt:04d}.txt", traceback.format_exc().encode())
        said = str(error) if type(error) is TrialError else f"{type(error).__name__}: {error}"
        if stepper.call(device_lost):
            raise DeviceLostError(
                f"The GPU failed ({said.splitlines()[0]}). Repeat the command; if it happens "
                "again, add train.engine=eager."
            ) from error
        # Later trials may have been measured against its scores, so those stay.
        trial = replace(trial, status="failed", error=said, epochs=tuple(map(asdict, scored)))
    else:
        if outcome.status == "interrupted":
            return Unfinished("interrupted")
        trial = replace(
            trial,
            status=outcome.status,
            objective=None if outcome.status == "diverged" else outcome.objective,
            epochs=tuple(asdict(epoch) for epoch in outcome.epochs),
            steps=outcome.steps,
            resumed_step=outcome.resumed_step,
            seconds=outcome.seconds,
            error=outcome.error,
        )
        if outcome.status == "done" and outcome.weights is not None:
            best = f"{name}/best-{journal.attempt:04d}"
            files = {WEIGHTS: pack(outcome.weights)}
            for copy in _COPIES:
                seal(journal.run / (best + copy), WEIGHTS_FORMAT, files)
            trial = replace(trial, weights=best)
    journal.write(trial)
    if trial.status != "failed":
        folder.delete("checkpoints")
    return trial


def _survives(number: int, curve: Curve, epochs: int, link: Link) -> bool | None:
    """Judge a trial at a rung against all with lower numbers, waiting for them if need be.

    None if it should pause instead.
    """
    give_way_at = time.monotonic() + _PATIENCE_SECONDS
    while True:
        rivals = [rival for other, rival in link.rivals().items() if other < number]
        if (verdict := should_prune(curve, rivals, epochs)) is not None:
            return not verdict
        if all(rival.state == "training" for rival in yet_to_reach(len(curve), rivals)):
            give_way_at = time.monotonic() + _PATIENCE_SECONDS
        if link.should_stop() or time.monotonic() > give_way_at:
            return None
        time.sleep(_POLL_SECONDS)


def read_weights(run: Store, trial: Trial) -> dict[str, torch.Tensor] | None:
    """The weights of a finished trial's best epoch; None if they are lost or damaged."""
    for copy in _COPIES if trial.weights else ():
        with suppress(DamagedError):
            if files := unseal(run / f"{trial.weights}{copy}", WEIGHTS_FORMAT):
                return unpack(files[WEIGHTS])
    return None
