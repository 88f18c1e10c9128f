"""What a search has asked for and finished: one immutable file per event, as buckets cannot append.

An event's name is `<trial>-<asked|ended>-<attempt>.json`, and each holds the whole trial.
"""

import logging
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal

from runner.errors import InputError
from runner.space import Point
from runner.store.files import DamagedError, Store
from runner.train.spec import ModelSpec

FORMAT = 1
_EVENT = re.compile(r"(\d+)-(asked|ended)-\d+\.json")
_WARM_POINTS = 3
log = logging.getLogger(__name__)

Status = Literal["asked", "done", "pruned", "diverged", "failed", "too_large"]


@dataclass(frozen=True)
class Trial:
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
        self._folder.write_record(name, FORMAT, asdict(trial))

    def read(self) -> dict[int, Trial]:
        """Each trial by number, as its latest whole event has it."""
        names = [name for name in self._folder.list() if _EVENT.fullmatch(name)]
        trials: dict[int, Trial] = {}
        for name in reversed(names):  # "ended" sorts after "asked"
            number = int(name.partition("-")[0])
            if number not in trials and (trial := self._read(name)):
                trials[number] = trial
        return dict(sorted(trials.items()))

    def reopen(self, number: int) -> None:
        """Forget how a trial ended, so that it runs again."""
        for name in self._folder.list():
            if name.startswith(f"{number:05d}-ended-"):
                self._folder.delete(name)

    @property
    def _folder(self) -> Store:
        return self.run / "journal"

    def _read(self, name: str) -> Trial | None:
        try:
            body = self._folder.read_record(name, FORMAT)
        except DamagedError as error:
            log.warning("%s Carrying on without it.", error)
            return None
        return None if body is None else Trial(**body | {"epochs": tuple(body["epochs"])})


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    """The trials that trained to their end, best first."""
    done = [trial for trial in trials if trial.status == "done"]
    return sorted(done, key=lambda trial: (trial.objective, trial.number))


def best_points(run: Store, model: ModelSpec) -> tuple[Point, ...]:
    """An earlier run's best settings, for a search of `model` to start from."""
    best = ranked(Journal(run).read().values())[:_WARM_POINTS]
    if not best:
        raise InputError(f"{run.root} has no finished trial to start from. Check the id and store.")
    if best[0].params.keys() != model.params.keys():
        raise InputError(f"{run.root} tuned another model. Start from a run of {model.name}.")
    inside = ({k: t.params[k] for k, d in model.space.items() if t.params[k] in d} for t in best)
    return tuple(inside)
