"""The one training loop. Killed at any moment, it carries on from its last checkpoint."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import torch

from runner.market.dataset import Dataset
from runner.space import Point
from runner.store.checkpoints import Checkpoints
from runner.store.files import Store
from runner.train.outcome import Epoch, Outcome, Status
from runner.train.spec import ModelSpec, TrainSpec
from runner.train.stepper import Stepper
from runner.train.trainer import CHECKPOINT_EPOCHS, Trainer


def train(
    model: ModelSpec,
    params: Point,
    dataset: Dataset,
    spec: TrainSpec,
    *,
    seed: int,
    device: torch.device | Stepper,
    checkpoints: Checkpoints | None = None,
    curves: Store | None = None,
    on_epoch: Callable[[Sequence[Epoch]], bool | None] = lambda epochs: True,
    on_fallback: Callable[[str], None] = lambda reason: None,
    should_stop: Callable[[], bool] = lambda: False,
    keep_last: bool = False,
) -> Outcome:
    """Train one trial, alone on a device or beside the others of a shared stepper.

    `on_epoch` prunes the trial by returning False. With None it pauses the trial, and is asked
    again on resuming. `should_stop` pauses it too. `on_fallback` hears why it cannot use graphs.
    The outcome has the weights of the best epoch, or with `keep_last` of the last one.
    """
    stepper = device if isinstance(device, Stepper) else Stepper(device)
    drawn = 0  # epochs already in the curves

    def status_after_epoch() -> Status | None:
        wanted = on_epoch(tuple(trainer.epochs))
        if spec.is_done([epoch.objective for epoch in trainer.epochs]):
            return "done"
        return "interrupted" if wanted is None else None if wanted else "pruned"

    def draw() -> None:
        nonlocal drawn
        if curves is not None and drawn < len(trainer.epochs):
            from runner.train.curves import write_curves

            write_curves(curves, params, trainer.epochs, drawn)
            drawn = len(trainer.epochs)

    def save() -> None:
        if checkpoints is not None:
            checkpoint = trainer.checkpoint()  # first, since it may take epochs back
            draw()
            checkpoints.save(trainer.steps, *checkpoint)

    def fall_back(reason: str) -> None:
        """Discard the checkpoints and curves of the steps that the trainer has taken back."""
        nonlocal drawn
        if checkpoints is not None:
            checkpoints.discard_after(trainer.steps)
        if curves is not None and drawn > len(trainer.epochs):
            for name in curves.list():
                curves.delete(name)
            drawn = 0
        on_fallback(reason)

    with stepper.lane() as lane:
        trainer = Trainer(model, params, dataset, spec, seed, lane, fall_back, keep_last)
        try:
            trainer.start(checkpoints.latest() if checkpoints else None)
            resumed_step, drawn = trainer.steps, len(trainer.epochs)
            status = status_after_epoch() if trainer.between_epochs else None
            save_at = time.monotonic() + spec.checkpoint_seconds
            while status is None:
                pause = trainer.advance(should_stop, save_at)
                due = time.monotonic() >= save_at
                if pause == "epoch":
                    status = status_after_epoch()
                    due = due or len(trainer.epochs) % CHECKPOINT_EPOCHS == 0
                elif pause != "checkpoint":
                    status = pause
                if status == "interrupted" or (due and status is None):
                    save()
                    save_at = time.monotonic() + spec.checkpoint_seconds
            draw()
        finally:
            with suppress(RuntimeError):  # a device that has failed must not hide the first error
                trainer.close()

    scored = bool(trainer.epochs) and status != "diverged"
    objective = min(epoch.objective for epoch in trainer.epochs) if scored else None
    weights, epochs = trainer.best if scored else None, tuple(trainer.epochs)
    return Outcome(status, objective, weights, epochs, trainer.steps, resumed_step, trainer.seconds)
