"""One trial, from its assignment to its line in the journal. Runs here or in a Ray worker."""

import gc
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

import torch

from runner.data.market import Prepared
from runner.search.journal import Journal, Trial
from runner.search.pruning import hopeless
from runner.search.schedule import Assignment, Setback
from runner.store.bundle import WEIGHTS
from runner.store.checkpoints import Checkpoints, pack, unpack
from runner.store.cipher import WrongKeyError
from runner.store.files import DamagedError, Store, StoreError, sha256, to_json
from runner.store.sealed import seal, unseal
from runner.train.device import best_device
from runner.train.loop import train
from runner.train.outcome import Epoch
from runner.train.spec import ModelSpec, TrainSpec

WEIGHTS_FORMAT = 1
_COPIES = ("", "-copy")  # so that one damaged file costs no training


@dataclass(frozen=True)
class Brief:
    """What all trials of one attempt at a run have in common."""

    model: ModelSpec
    train: TrainSpec
    seed: int
    journal: Journal
    threads: int


@dataclass(frozen=True)
class Unfinished:
    setback: Setback
    error: str = ""


def work(
    brief: Brief,
    prepared: Prepared,
    assignment: Assignment,
    on_epoch: Callable[[int, float], None],
    interrupted: Callable[[], bool],
) -> Trial | Unfinished:
    """Train one trial, and record its end. Only a fault of the store is raised."""
    trial, journal = assignment.trial, brief.journal
    # If its journal entry is lost, a number can get other settings, which these files do not fit.
    name = f"trials/{trial.number:05d}-{sha256(to_json(trial.params))[:8]}"
    folder = journal.run / name
    # One that has been to its end before, and lost its weights, must not lose its place as well.
    rivals = () if any(n.startswith("best-") for n in folder.list()) else assignment.rivals

    def carry_on(epochs: Sequence[Epoch]) -> bool:
        curve = [epoch.objective for epoch in epochs]
        on_epoch(len(curve), min(curve))
        return not hopeless(curve, rivals, brief.train.epochs)

    torch.set_num_threads(brief.threads)
    try:
        outcome = train(
            brief.model,
            trial.params,
            prepared,
            brief.train,
            seed=brief.seed,  # the same for all, so that trials differ by their settings alone
            device=best_device(),
            checkpoints=Checkpoints(folder / "checkpoints", journal.attempt),
            curves=journal.run / f"curves/{trial.number:05d}",
            on_epoch=carry_on,
            interrupted=interrupted,
        )
    except (StoreError, WrongKeyError):
        raise
    except Exception as error:
        if _out_of_memory(error):
            return Unfinished("out_of_memory", str(error).partition("\n")[0])
        folder.write(f"error-{journal.attempt:04d}.txt", traceback.format_exc().encode())
        trial = replace(trial, status="failed", error=f"{type(error).__name__}: {error}")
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


def free_device() -> None:
    """Give the last trial's memory back to the card, for its neighbours and its successor."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


def read_weights(run: Store, trial: Trial) -> dict[str, torch.Tensor] | None:
    """The weights of a finished trial's best epoch; None if they are lost or damaged."""
    for copy in _COPIES if trial.weights else ():
        with suppress(DamagedError):
            if files := unseal(run / f"{trial.weights}{copy}", WEIGHTS_FORMAT):
                return unpack(files[WEIGHTS])
    return None


def _out_of_memory(error: Exception) -> bool:
    # Only CUDA's own allocator has a class for it; the CPU's, cuBLAS and MPS just say so.
    words = ("out of memory", "can't allocate memory", "_ALLOC_FAILED")
    said = isinstance(error, RuntimeError) and any(word in str(error) for word in words)
    return said or isinstance(error, torch.OutOfMemoryError | MemoryError)
