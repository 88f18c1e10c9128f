"""A run: a job with its bars, and the id under which the store keeps all that it knows."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from runner.data.bars import Bars
from runner.data.splits import split
from runner.errors import InputError
from runner.job import Job
from runner.search.journal import Journal, ranked
from runner.space import Point
from runner.store.files import Store, sha256, to_json
from runner.store.results import finished
from runner.train.source import source_digest
from runner.train.spec import ModelSpec

# Raise this whenever the same settings and bars would train to another result.
RESULTS_VERSION = 1
_WARM_POINTS = 3


@dataclass(frozen=True)
class Run:
    job: Job
    bars: Bars
    id: str

    @classmethod
    def of(cls, job: Job, bars: Bars) -> "Run":
        """Refuses bars that are too short, and turns a warm start into its points."""
        split(len(bars), job.dataset.horizon)
        if job.search.warm_start:
            earlier = best_points(Store.at(job.store) / job.search.warm_start, job.model)
            search = replace(job.search, warm_start=None, points=job.search.points + earlier)
            job = replace(job, search=search)
        return cls(job, bars, "r" + sha256(to_json(_deciding(job, bars)))[:11])

    @property
    def label(self) -> str:
        return self.job.label

    @property
    def folder(self) -> Store:
        return run_folder(self.job.store, self.id)

    def is_finished(self) -> bool:
        """Whether the store has its result, with all its trials and a whole bundle."""
        return finished(self.folder, self.job.search.count) is not None


def run_folder(store: str, run_id: str) -> Store:
    """A run's place in the store, with its own key where files are encrypted."""
    return (Store.at(store) / run_id).private(run_id)


def _deciding(job: Job, bars: Bars) -> dict[str, Any]:
    """What decides a run's result: not where or how it executes, nor how many trials it has."""
    model, search, train = job.model, job.search, job.train
    space = {name: asdict(dimension) for name, dimension in model.space.items()}
    return {
        "version": RESULTS_VERSION,
        "model": [model.name, model.params, source_digest(model)],
        "search": search.name != "none" and [search.name, space, search.prune, search.points],
        "train": [train.epochs, train.steps_per_epoch, train.patience],
        "bars": [bars.digest(), job.dataset.horizon],
        "seed": job.seed,
    }


def best_points(run: Store, model: ModelSpec) -> tuple[Point, ...]:
    """An earlier run's best settings, for a search of `model` to start from."""
    best = ranked(Journal(run).read().values())[:_WARM_POINTS]
    if not best:
        raise InputError(f"{run.root} has no finished trial to start from. Check the id and store.")
    if best[0].params.keys() != model.params.keys():
        raise InputError(f"{run.root} tuned another model. Start from a run of {model.name}.")
    inside = ({k: t.params[k] for k, d in model.space.items() if t.params[k] in d} for t in best)
    return tuple(inside)
