"""One attempt at a program's trial: it reads the scores, and saves the folder as it goes."""

import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor

from runner.errors import TrialError
from runner.kinds.program.files import Files, read_folder
from runner.kinds.program.process import how_it_ended
from runner.kinds.program.program import Started
from runner.kinds.program.scores import EXAMPLE, Curve
from runner.store.checkpoints import Checkpoints
from runner.train.outcome import Epoch, Outcome, Status
from runner.wording import quoted

POLL_SECONDS = 0.02
_STOP_SECONDS = 20.0  # that a program has to save, after SIGTERM
_WRITE_SECONDS = 30.0  # that a checkpoint waits for a file to be closed
_NOTICE_SECONDS = 2.0  # A machine that shuts down may signal the program before it signals us.


class Attempt:
    def __init__(
        self, checkpoints: Checkpoints, checkpoint_seconds: float, hang_seconds: float
    ) -> None:
        self._checkpoints, self._every, self._hang = checkpoints, checkpoint_seconds, hang_seconds
        tensors, state = checkpoints.latest() or ({}, {"epochs": [], "seconds": 0.0, "saves": 0})
        self.saved = to_files(tensors)
        self._curve = Curve([Epoch(**epoch) for epoch in state["epochs"]])
        self._resumed, self._judged = len(self._curve.epochs), 0
        self._began = time.monotonic() - state["seconds"]
        self._saves: int = state["saves"]  # they number the checkpoints, since epochs may repeat

    def follow(
        self,
        started: Started,
        on_epoch: Callable[[Sequence[Epoch]], bool | None],
        should_stop: Callable[[], bool],
    ) -> Outcome:
        """Until the program ends, is pruned, or has been stopped with its work saved."""
        process, curve = started.process, self._curve
        status = self._watch(started, on_epoch, should_stop)
        if status == "interrupted" and (process.exit_code or 0) >= 0:
            self._stop(started)
        process.kill()  # its children too, before the folder is read
        epochs = tuple(curve.epochs[: self._judged])
        scored = bool(epochs) and status != "diverged"
        return Outcome(
            status,
            min(epoch.objective for epoch in epochs) if scored else None,
            to_tensors(read_folder(started.folder)) if status == "done" else None,
            epochs,
            len(epochs),
            self._resumed,
            time.monotonic() - self._began,
            f"Its score was no number.{process.last_lines()}" if status == "diverged" else None,
        )

    def _watch(
        self,
        started: Started,
        on_epoch: Callable[[Sequence[Epoch]], bool | None],
        should_stop: Callable[[], bool],
    ) -> Status:
        process, curve = started.process, self._curve
        heard = time.monotonic()
        save_at, unsaved = heard + self._every, False
        while True:
            code = process.exit_code  # first, so that all its lines are read after it
            if scored := curve.read(process.lines()):
                unsaved = True
            # Also the epochs from before a resume: a stop may have come before their turn.
            self._judged = min(self._judged, len(curve.epochs))
            while self._judged < len(curve.epochs):
                self._judged += 1
                if not (wanted := on_epoch(tuple(curve.epochs[: self._judged]))):
                    return "interrupted" if wanted is None else "pruned"
                scored = True
            if curve.diverged:
                return "diverged"
            if curve.unreadable:
                raise TrialError(
                    f"The score {quoted(curve.unreadable)} is not JSON such as {EXAMPLE}."
                    + process.last_lines()
                )
            if should_stop():
                return "interrupted"
            if code is not None:
                return self._ended(started, code, should_stop)
            now = time.monotonic()
            heard = now if scored else heard
            if now > heard + self._hang:
                raise TrialError(
                    f"The program hung: it reported no score for {self._hang:g} s. If its epochs "
                    "take longer, raise model.hang_seconds, and see that it flushes its output."
                    + process.last_lines()
                )
            if unsaved and now >= save_at and self._save(started, now > save_at + _WRITE_SECONDS):
                save_at, unsaved = time.monotonic() + self._every, False
            save_at = save_at if unsaved else max(save_at, now)
            time.sleep(POLL_SECONDS)

    def _ended(self, started: Started, code: int, should_stop: Callable[[], bool]) -> Status:
        lines = started.process.last_lines()
        if code in (-signal.SIGTERM, -signal.SIGHUP, -signal.SIGKILL, 128 + signal.SIGTERM):
            time.sleep(_NOTICE_SECONDS)
            if should_stop():
                return "interrupted"
        if code == -signal.SIGKILL or (code and "out of memory" in lines.lower()):
            raise MemoryError(f"The program {how_it_ended(code)}, perhaps out of memory.{lines}")
        if code:
            raise TrialError(f"The program {how_it_ended(code)}.{lines}")
        if not self._curve.epochs:
            raise TrialError(
                f"The program ended with no score. It must print lines such as {EXAMPLE}.{lines}"
            )
        return "done"

    def _stop(self, started: Started) -> None:
        """Ask it to save. If it dies in the middle of a write, the checkpoint before stands."""
        process = started.process
        deadline = time.monotonic() + _STOP_SECONDS
        # A program without a handler would die at once, so its folder is saved beforehand.
        while not self._save(started, force=False) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        process.ask_to_stop()
        deadline = time.monotonic() + _STOP_SECONDS
        while process.exit_code is None and time.monotonic() < deadline:
            self._curve.read(process.lines())
            time.sleep(POLL_SECONDS)
        if (code := process.exit_code) is not None and code >= 0:
            self._save(started, force=True)

    def _save(self, started: Started, force: bool) -> bool:
        """False if a file is being written."""
        process, curve = started.process, self._curve
        with process.paused():
            if not force and process.is_writing(started.folder):
                return False
            curve.read(process.lines())
            files = read_folder(started.folder)
        if not curve.diverged:
            epochs = [asdict(epoch) for epoch in curve.epochs]
            self._saves += 1
            seconds = time.monotonic() - self._began
            state = {"epochs": epochs, "seconds": seconds, "saves": self._saves}
            self._checkpoints.save(self._saves, to_tensors(files), state)
        return True


def to_tensors(files: Mapping[str, bytes]) -> dict[str, Tensor]:
    """The store keeps checkpoints and weights as tensors, so each file becomes one of bytes."""
    return {name: torch.tensor(np.frombuffer(data, np.uint8)) for name, data in files.items()}


def to_files(tensors: Mapping[str, Tensor]) -> Files:
    return {name: tensor.numpy().tobytes() for name, tensor in tensors.items()}
