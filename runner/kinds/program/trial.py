"""One attempt at a program's trial: it reads the scores, and saves the outputs as it goes."""

import signal
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.errors import DamagedError, TrialError
from runner.kinds.program.arguments import places
from runner.kinds.program.outputs import Outputs, declared
from runner.kinds.program.process import POLL_SECONDS, Process, how_it_ended
from runner.kinds.program.scores import Curve, no_score
from runner.search.algorithms.pruning import rungs
from runner.store.checkpoints import Checkpoints
from runner.store.claim import last_attempt
from runner.store.files import Store, sha256
from runner.store.results import FAILED
from runner.store.tree import FOLDER, LISTING, TREE, Entry, Tree
from runner.train.outcome import Epoch, Outcome, Status
from runner.train.spec import ModelSpec, TrainSpec
from runner.wording import listed

STRAYS = "/strays"  # beside the listing: what the program wrote elsewhere, a name on each line
_STOP_SECONDS = 20.0  # how long a program may take to save after SIGTERM
_WRITE_SECONDS = 30.0  # how long a checkpoint waits for a file to be closed
_NOTICE_SECONDS = 2.0  # A machine that shuts down may signal the program before it signals us.
_REST = 30  # times as long as a checkpoint or a report took, before the next one


@dataclass
class Attempt:
    model: ModelSpec
    spec: TrainSpec
    needs_score: bool
    checkpoints: Checkpoints  # in the folder of a trial or of a refit
    on_epoch: Callable[[Sequence[Epoch]], bool | None]
    should_stop: Callable[[], bool]

    def __post_init__(self) -> None:
        place = self.checkpoints.folder
        self.folder = Store(place.parent.root, place.scope)
        in_trials = self.folder.parent.name == "trials"
        run = self.folder.parent.parent if in_trials else self.folder.parent
        self._run = Store(run.root, place.scope)
        self._objects = f"{'trials/' * in_trials}{self.folder.name}/objects"
        self._claimed = self._run if in_trials else self.folder
        self.name = f"{run.name}-{self.folder.name}"  # the same on every machine
        self.saved, state = self._latest()
        self._trees = [self.saved] if self.saved else []  # of the checkpoints that may be needed
        self._curve = Curve(self.model, [Epoch(**epoch) for epoch in state["epochs"]])
        self._resumed, self._judged, self._report_at = len(self._curve.epochs), 0, 0.0
        self._saved_epochs = self._resumed
        self._began = time.monotonic() - state["seconds"]
        self._saves: int = state["saves"]  # they number the checkpoints, since epochs may repeat

    def follow(self, process: Process, outputs: Outputs) -> Outcome:
        """Follow the program until it ends, is pruned, or is stopped with its work saved."""
        self._process, self._outputs, weights, error = process, outputs, None, None
        try:
            status = self._watch()
            if status == "interrupted" and (process.exit_code or 0) >= 0:
                self._stop()
            process.kill()
            if status == "done":
                weights = self._result()
        except TrialError as failure:
            process.kill()
            raise TrialError(f"{failure}{self._keep_failed()}") from None
        if status == "diverged":
            error = f"Its score was no number.{process.last_lines()}{self._keep_failed()}"
        if status == "pruned":
            self._trees = []
            self._remove_objects()
        epochs = tuple(self._curve.epochs[: self._judged if status == "pruned" else None])
        objective = min((epoch.objective for epoch in epochs), default=None)
        took = time.monotonic() - self._began
        return Outcome(status, objective, weights, epochs, len(epochs), self._resumed, took, error)

    def _latest(self) -> tuple[Tree | None, dict[str, Any]]:
        """The newest checkpoint whose files are all there."""
        while latest := self.checkpoints.latest():
            try:
                (tree := tree_of(latest[0], self._run, self._objects)).verify(fetching=True)
                return declared(tree, self.model), latest[1]
            except DamagedError:
                self.checkpoints.folder.delete(self.checkpoints.folder.list()[-1])
        return None, {"epochs": [], "seconds": 0.0, "saves": 0}

    def _watch(self) -> Status:
        process, curve, heard = self._process, self._curve, time.monotonic()
        save_at = heard + self.spec.checkpoint_seconds
        while True:
            code = process.exit_code  # first, so that all its lines are read after it
            scored, judged = self._curve.read(process.lines()), self._judged
            if not (wanted := self._report(at_once=code is not None)):
                return "interrupted" if wanted is None else "pruned"
            if curve.diverged:
                return "diverged"
            if curve.unreadable:
                raise TrialError(curve.unreadable + process.last_lines())
            if self.should_stop():
                return "interrupted"
            if code is not None:
                return self._ended(code)
            now, is_mute = time.monotonic(), not (self.needs_score or curve.epochs)
            heard = now if scored or self._judged > judged else heard
            self._require_alive(process.idle_seconds if is_mute else now - heard, is_mute)
            if now >= save_at and self._save(force=now > save_at + _WRITE_SECONDS):
                took = time.monotonic() - now
                save_at = now + took + max(self.spec.checkpoint_seconds, _REST * took)
            time.sleep(POLL_SECONDS)

    def _report(self, at_once: bool) -> bool | None:
        """Report at each rung, and otherwise only the latest curve, which may be very long.

        Epochs from before a resume are reported too, since a stop may have come first.
        """
        epochs, began = self._curve.epochs, time.monotonic()
        self._judged = min(self._judged, len(epochs))
        latest = [len(epochs)] * (at_once or began >= self._report_at)
        for count in (*rungs(self.spec.epochs), *latest):
            if self._judged < count <= len(epochs):
                self._judged, cpu = count, time.thread_time()
                if not (wanted := self.on_epoch(tuple(epochs[:count]))):
                    return wanted
                self._report_at = time.monotonic() + _REST * (time.thread_time() - cpu)
        return True

    def _require_alive(self, silence: float, is_mute: bool) -> None:
        if silence > (most := self.model.hang_seconds):
            said = f"It {'did nothing' if is_mute else 'gave no score'} for {most:g} s"
            hint = f" {no_score(self.model)}" * (self.needs_score and not self._curve.epochs)
            raise TrialError(
                f"The program hung. {said}. If its epochs take longer, raise model.hang_seconds, "
                f"and see that it flushes its output.{hint}{self._process.last_lines()}"
            )

    def _ended(self, code: int) -> Status:
        lines = self._process.last_lines()
        if code in (-signal.SIGTERM, -signal.SIGHUP, -signal.SIGKILL, 128 + signal.SIGTERM):
            time.sleep(_NOTICE_SECONDS)
            if self.should_stop():
                return "interrupted"
        if code == -signal.SIGKILL or (code and "out of memory" in lines.lower()):
            said = f"The program {how_it_ended(code)}, perhaps out of memory."
            raise MemoryError(f"{said}{lines}{self._keep_failed()}")
        if code:
            raise TrialError(f"The program {how_it_ended(code)}.{lines}")
        if self.needs_score and not self._curve.epochs:
            raise TrialError(f"The program ended with no score. {no_score(self.model)}{lines}")
        return "done"

    def _result(self) -> dict[str, Tensor]:
        """Store what it has left. A program that was given no place may have only its scores."""
        model, snapshot, strays = self.model, self._outputs.snapshot(), self._outputs.strays()
        has_place = model.outputs or "dir" in places(model.command)
        if not snapshot.new and (has_place or strays or not self._curve.epochs):
            wrote = f" It wrote only {listed(strays, longest=200)}." * bool(strays)
            raise TrialError(
                f"The program ended without any output.{wrote} Name the model's files under "
                f"outputs in {model.name}.yaml, or have it write to {{dir}}."
                f"{self._process.last_lines()}"
            )
        tree = self._outputs.store(snapshot, self._run, self._objects)
        self._checkpoint([tree])  # in case we are killed before the trial's end is recorded
        names = "\n".join(strays).encode(errors="replace")
        return {TREE: as_tensor(tree.listing()), STRAYS: as_tensor(names)}

    def _keep_failed(self) -> str:
        """Keep all that a failed trial wrote, and say where."""
        tree = self._outputs.store(self._outputs.snapshot(strays=True), self._run, self._objects)
        if not tree.files:
            return ""
        self.folder.delete(FAILED)
        tree.copy_to(self.folder / FAILED, linking=True)
        (self.folder / FAILED).write(LISTING, tree.listing())
        self._trees = [*self._trees[-2:], tree]
        self._remove_objects()
        place = f"{self._run.name}/{self._objects.removesuffix('objects')}{FAILED}"
        return f"\nWhat it wrote is in the store, under {place}."

    def _stop(self) -> None:
        """Ask the program to save and exit. If it dies mid-write, the last checkpoint is kept."""
        deadline = time.monotonic() + _STOP_SECONDS
        # A program without a handler would die at once, so its files are saved beforehand.
        while not self._save(force=False) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        self._process.signal_group(signal.SIGTERM)
        code = self._process.wait(_STOP_SECONDS, self._curve.read)
        if code is not None and code >= 0:
            self._save(force=True)

    def _save(self, force: bool) -> bool:
        """Checkpoint the program's files. Unless forced, return False while one is written."""
        process, outputs = self._process, self._outputs
        with tempfile.TemporaryDirectory(dir=process.scratch) as aside:
            with process.paused():
                if not force and process.half_written() & {*outputs.paths().values()}:
                    return False
                self._curve.read(process.lines())
                snapshot = outputs.snapshot(Path(aside))
            if not self._curve.diverged:
                tree = outputs.store(snapshot, self._run, self._objects)
                is_new = tree.files and tree not in self._trees[-1:]
                if is_new or len(self._curve.epochs) != self._saved_epochs:
                    self._checkpoint([*self._trees[-2:], tree])
        return True

    def _checkpoint(self, trees: list[Tree]) -> None:
        """Save the last of the `trees`. The others are those of earlier checkpoints."""
        self._saves, self._trees = self._saves + 1, trees
        self._saved_epochs = len(self._curve.epochs)
        epochs = [asdict(epoch) for epoch in self._curve.epochs]
        state = {"epochs": epochs, "seconds": time.monotonic() - self._began, "saves": self._saves}
        self.checkpoints.save(self._saves, {TREE: as_tensor(trees[-1].listing())}, state)
        self._remove_objects()

    def _remove_objects(self) -> None:
        """Remove those that no checkpoint needs, unless a later attempt has taken the run over."""
        objects = self._run / self._objects
        if last_attempt(self._claimed) > self.checkpoints.attempt:
            return
        for name in {*objects.list()}.difference(*(tree.files.values() for tree in self._trees)):
            objects.delete(name)


def as_tensor(data: bytes) -> Tensor:
    """The store keeps checkpoints and weights as tensors, and so a tree's listing too."""
    return torch.tensor(np.frombuffer(data, np.uint8))


def tree_of(tensors: Mapping[str, Tensor], run: Store, objects: str) -> Tree:
    """The tree that the tensors list. In the first format, they are the files themselves."""
    if TREE in tensors:
        return Tree.read(tensors[TREE].numpy().tobytes(), run)
    entries: dict[str, Entry] = {}
    for name, data in ((name, tensor.numpy().tobytes()) for name, tensor in tensors.items()):
        entry: Entry = {"sha256": sha256(data), "executable": False, "mtime_ns": time.time_ns()}
        entries[str(Path(FOLDER, name))] = {} if name.endswith("/") else entry
        (run / objects).write(sha256(data), data)
    return Tree.read(Tree(entries, objects).listing(), run)
