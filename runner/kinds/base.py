"""What a kind of model does at each step, from a job's config to its export.

Every command imports the kinds, so a kind imports torch and the like only inside its methods.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from runner.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

    from runner.cloud.pricing.work import WorkEstimate
    from runner.job import Job
    from runner.market.bars import Bars
    from runner.market.dataset import Dataset
    from runner.predict.predictor import Predictor
    from runner.result import Exported, Result, ScoreKind, Showing
    from runner.search.search import SearchResult
    from runner.search.workload import Workload
    from runner.store.files import Store
    from runner.train.spec import ModelSpec

W = TypeVar("W", bound="Workload")
P = TypeVar("P", bound="Predictor")
ShouldStop = Callable[[], bool]


@dataclass(frozen=True)
class Finished:
    """The best trial, made into a bundle's files and tried on the test part."""

    # `model.json` with its `ModelFacts`, and `weights.safetensors` or a tree's listing.
    # The store checks and cleans up no other names.
    files: dict[str, bytes]
    predictions: pa.Table | None  # for the test part; None if the model gives no positions
    trained_rows: int  # how many of the bars it may have trained on
    predictor: Predictor
    variable_weights: dict[str, float] | None = None
    withheld: Showing | None = None  # as in `Result`
    remarks: tuple[str, ...] = ()  # the same
    input_effects: dict[str, float] | None = None  # the same


class Kind(ABC, Generic[W, P]):
    """The methods stand in the order in which they are called. Some have a default."""

    has_export = True  # whether a promoted model should have one

    @abstractmethod
    def checked(self, job: Job, among_others: bool) -> Job:
        """Refuse a config that this kind cannot run. Called as each job is composed.

        `among_others`, keys that are meant for the command's other models are set aside instead.
        """

    @abstractmethod
    def pinned(self, job: Job) -> ModelSpec:
        """The job's model, with the checksum of any files that its config only points to."""

    @abstractmethod
    def identity(self, job: Job) -> dict[str, Any]:
        """What counts in a run's id, besides the model's name and settings: a version, or files."""

    def preflight(self, job: Job) -> None:
        """Try on this machine what could fail on a rented one. Called before money is spent."""

    @abstractmethod
    def estimate(
        self, job: Job, bars: Bars, work: WorkEstimate, past: Sequence[Result]
    ) -> WorkEstimate:
        """Give `work` a trial's speed, as `work` or `program_seconds`, unless it has `hours`.

        `past` has the store's results, oldest first.
        """

    def stage(self, job: Job, workdir: Path) -> None:
        """Put the model's files into the folder that a rented machine starts from."""

    def unstage(self, model: ModelSpec, workdir: Path) -> ModelSpec:
        """On that machine: the model, pointing to the files that `stage` has sent."""
        return model

    @abstractmethod
    def score_kind(self, job: Job) -> ScoreKind:
        """What the objectives of its trials are."""

    @abstractmethod
    def workload(
        self, job: Job, bars: Bars, dataset: Dataset, is_new: bool, should_stop: ShouldStop
    ) -> W:
        """What the search trains. A run `is_new` until it has begun a trial."""

    @abstractmethod
    def finish(
        self, job: Job, bars: Bars, dataset: Dataset, workload: W, found: SearchResult
    ) -> Finished:
        """Called after the search. It refuses a model whose predictions use later bars."""

    def register(self, job: Job, facts: Mapping[str, Any]) -> None:
        """Make the job's own code known, since bundles hold none. Called before `load`."""

    @abstractmethod
    def load(self, files: Mapping[str, bytes], folder: Store, store: Store) -> P:
        """The model in the verified files of the bundle at `folder`. Its run may be in `store`."""

    @abstractmethod
    def refit(
        self,
        job: Job,
        judged: P,
        files: Mapping[str, bytes],
        bars: Bars,
        folder: Store,
        should_stop: ShouldStop,
    ) -> None:
        """Train a loaded model's settings on all `bars`, and write `folder`/bundle.

        That holds the new model, and what `facts.refit_files` makes of the judged `files`.
        """

    @abstractmethod
    def export(self, model: P, bars: Bars | None) -> Exported:
        """A loaded model as the files in `bundle.EXPORTED`, checked also on `bars`."""


def without_pool(job: Job, among_others: bool, reason: str) -> Job:
    """For `checked`, where a job cannot use `dataset.pool` for this reason."""
    if job.dataset.pool and not among_others:
        raise InputError(f"{job.model.name} cannot use dataset.pool: {reason}. Leave it out.")
    return replace(job, dataset=replace(job.dataset, pool=()))
