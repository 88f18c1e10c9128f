"""What a search has asked for and finished: one immutable file per event, as buckets cannot append.

An event's name is `<trial>-<asked|ended>-<attempt>.json`, and each holds the whole trial. A second
copy lies in `copies/`, so that one damaged file costs no training.
"""

import logging
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal

from runner.errors import DamagedError
from runner.space import Point
from runner.store.files import Store, sha256, to_json

FORMAT = 1
_EVENT = re.compile(r"(\d+)-(asked|ended)-\d+\.json")
log = logging.getLogger(__name__)

Status = Literal["asked", "done", "pruned", "diverged", "failed", "too_large"]


@dataclass(frozen=True)
class Trial:
    """One set of settings, and what came of it so far."""

    number: int
    params: Point
    status: Status = "asked"
    objective: float | None = None  # the best validation score; lower is better
    epochs: tuple[dict[str, Any], ...] = ()
    steps: int = 0
    resumed_step: int = 0  # where its last attempt began
    seconds: float = 0.0
    weights: str | None = None  # its sealed folder, relative to the run's
    error: str | None = None

    @property
    def name(self) -> str:
        """Its folder's name. The hash is there since a lost entry's number can get new settings."""
        return f"{self.number:05d}-{sha256(to_json(self.params))[:8]}"

    @property
    def ended(self) -> bool:
        return self.status != "asked"

    @property
    def curve(self) -> tuple[float, ...]:
        """The validation score after each epoch."""
        return tuple(epoch["objective"] for epoch in self.epochs)


@dataclass(frozen=True)
class Journal:
    run: Store
    attempt: int = 0

    def write(self, trial: Trial) -> None:
        event = "ended" if trial.ended else "asked"
        name = f"{trial.number:05d}-{event}-{self.attempt:04d}.json"
        for folder in self._folders:
            folder.write_record(name, FORMAT, asdict(trial))

    def read(self) -> dict[int, Trial]:
        """Each trial by number, as its latest whole event has it."""
        trials: dict[int, Trial] = {}
        for name in reversed(self._events()):  # "ended" sorts after "asked"
            number = int(name.partition("-")[0])
            copies = (_whole(folder, name) for folder in self._folders)
            if number not in trials and (body := next(filter(None, copies), None)):
                trials[number] = Trial(**body | {"epochs": tuple(body["epochs"])})
        return dict(sorted(trials.items()))

    def repair(self) -> None:
        """Give every event its two whole copies again. Call it only with the run claimed."""
        for name in self._events():
            bodies = {folder: _whole(folder, name) for folder in self._folders}
            if body := next(filter(None, bodies.values()), None):
                for folder in (folder for folder, own in bodies.items() if not own):
                    if folder.read_as_stored(name) is not None:
                        log.warning("%s/%s was damaged, and is restored.", folder.root, name)
                    folder.write_record(name, FORMAT, body)
            else:
                first = self._folders[0].root
                log.warning("%s/%s and its copy are damaged. Carrying on without.", first, name)
                self._delete(name)

    def reopen(self, number: int) -> None:
        """Forget how a trial ended, so that it runs again."""
        for name in self._events():
            if name.startswith(f"{number:05d}-ended-"):
                self._delete(name)

    @property
    def _folders(self) -> tuple[Store, Store]:
        return self.run / "journal", self.run / "journal/copies"

    def _events(self) -> list[str]:
        names = {name for folder in self._folders for name in folder.list()}
        return sorted(filter(_EVENT.fullmatch, names))

    def _delete(self, name: str) -> None:
        for folder in self._folders:
            folder.delete(name)


def _whole(folder: Store, name: str) -> Any:
    try:
        return folder.read_record(name, FORMAT)
    except DamagedError:
        return None


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    """The trials that trained to their end, best first."""
    done = [trial for trial in trials if trial.status == "done"]
    return sorted(done, key=lambda trial: (trial.objective, trial.number))
