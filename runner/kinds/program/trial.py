"""One attempt at a program's trial: it reads the scores, and saves the folder as it goes."""

import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.errors import TrialError
from runner.kinds.program.files import Files, read_folder
from runner.kinds.program.process import POLL_SECONDS, Process, how_it_ended
from runner.kinds.program.scores import EXAMPLE, Curve
from runner.store.checkpoints import Checkpoints
from runner.train.outcome import Epoch, Outcome, Status
from runner.wording import quoted

_STOP_SECONDS = 20.0  # how long a program may take to save after SIGTERM
_WRITE_SECONDS = 30.0  # how long a checkpoint waits for a file to be closed
_NOTICE_SECONDS = 2.0  # A machine that shuts down may signal the program before it signals us.


@dataclass
class Attempt:
    checkpoints: Checkpoints
    checkpoint_seconds: float
    hang_seconds: float
    on_epoch: Callable[[Sequence[Epoch]], bool | None]
    should_stop: Callable[[], bool]

    def __post_init__(self) -> None:
        fresh: dict[str, Any] = {"epochs": [], "seconds": 0.0, "saves": 0}
        tensors, state = self.checkpoints.latest() or ({}, fresh)
        self.saved = to_files(tensors)
        self._curve = Curve([Epoch(**epoch) for epoch in state["epochs"]])
        self._resumed, self._judged = len(self._curve.epochs), 0
        self._began = time.monotonic() - state["seconds"]
        self._saves: int = state["saves"]  # they number the checkpoints, since epochs may repeat

    def follow(self, process: Process) -> Outcome:
        """Follow the program until it ends, is pruned, or is stopped with its work saved."""
        status = self._watch(process)
        if status == "interrupted" and (process.exit_code or 0) >= 0:
            self._stop(process)
        process.kill()  # its children too, before the folder is read
        epochs = tuple(self._curve.epochs[: self._judged])
        scored = bool(epochs) and status != "diverged"
        return Outcome(
            status,
            min(epoch.objective for epoch in epochs) if scored else None,
            to_tensors(read_folder(process.folder)) if status == "done" else None,
            epochs,
            len(epochs),
            self._resumed,
            time.monotonic() - self._began,
            f"Its score was no number.{process.last_lines()}" if status == "diverged" else None,
        )

    def _watch(self, process: Process) -> Status:
        curve, heard = self._curve, time.monotonic()
        save_at, unsaved = heard + self.checkpoint_seconds, False
        while True:
            code = process.exit_code  # first, so that all its lines are read after it
            if scored := curve.read(process.lines()):
                unsaved = True
            # Epochs from before a resume are reported too, since a stop may have come first.
            self._judged = min(self._judged, len(curve.epochs))
            while self._judged < len(curve.epochs):
                self._judged += 1
                if not (wanted := self.on_epoch(tuple(curve.epochs[: self._judged]))):
                    return "interrupted" if wanted is None else "pruned"
                scored = True
            if curve.diverged:
                return "diverged"
            if curve.unreadable:
                raise TrialError(
                    f"The score {quoted(curve.unreadable)} is not JSON such as {EXAMPLE}."
                    + process.last_lines()
                )
            if self.should_stop():
                return "interrupted"
            if code is not None:
                return self._ended(process, code)
            now = time.monotonic()
            heard = now if scored else heard
            if now > heard + self.hang_seconds:
                raise TrialError(
                    f"The program hung: it reported no score for {self.hang_seconds:g} s. If its "
                    "epochs take longer, raise model.hang_seconds, and see that it flushes its "
                    f"output.{process.last_lines()}"
                )
            if unsaved and now >= save_at and self._save(process, now > save_at + _WRITE_SECONDS):
                save_at, unsaved = time.monotonic() + self.checkpoint_seconds, False
            save_at = save_at if unsaved else max(save_at, now)
            time.sleep(POLL_SECONDS)

    def _ended(self, process: Process, code: int) -> Status:
        lines = process.last_lines()
        if code in (-signal.SIGTERM, -signal.SIGHUP, -signal.SIGKILL, 128 + signal.SIGTERM):
            time.sleep(_NOTICE_SECONDS)
            if self.should_stop():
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

    def _stop(self, process: Process) -> None:
        """Ask the program to save and exit. If it dies mid-write, the last checkpoint is kept."""
        deadline = time.monotonic() + _STOP_SECONDS
        # A program without a handler would die at once, so its folder is saved beforehand.
        while not self._save(process, force=False) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        process.signal_group(signal.SIGTERM)
        code = process.wait(_STOP_SECONDS, self._curve.read)
        if code is not None and code >= 0:
            self._save(process, force=True)

    def _save(self, process: Process, force: bool) -> bool:
        """Checkpoint the program's folder. Unless forced, return False while a file is written."""
        with process.paused():
            if not force and process.is_writing():
                return False
            self._curve.read(process.lines())
            files = read_folder(process.folder)
        if not self._curve.diverged:
            epochs = [asdict(epoch) for epoch in self._curve.epochs]
            self._saves += 1
            seconds = time.monotonic() - self._began
            state = {"epochs": epochs, "seconds": seconds, "saves": self._saves}
            self.checkpoints.save(self._saves, to_tensors(files), state)
        return True


def to_tensors(files: Mapping[str, bytes]) -> dict[str, Tensor]:
    """The store keeps checkpoints and weights as tensors, so each file becomes a byte tensor."""
    return {name: torch.tensor(np.frombuffer(data, np.uint8)) for name, data in files.items()}


def to_files(tensors: Mapping[str, Tensor]) -> Files:
    return {name: tensor.numpy().tobytes() for name, tensor in tensors.items()}
