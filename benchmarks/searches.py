"""Real Mamba-2 searches, through the product's own search, for the benchmarks that need them."""

import argparse
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from runner.config.composer import Composer
from runner.ingest.load import load_bars
from runner.job import Job
from runner.market.dataset import Dataset, make_dataset
from runner.search.journal import Journal, Trial
from runner.search.monitor import Progress
from runner.search.search import search
from runner.search.workers import Workers
from runner.store.claim import claimed
from runner.store.files import Store
from runner.train.workload import NetworkWorkload

NQ = Path(__file__).parents[2] / "shared/data/bars/NQ_1m_180d.parquet"
# Short trials, so that hundreds of them fit in minutes on two cores.
EFFORT = ("search.trials=30", "search.threads=1", "train.epochs=20", "train.steps_per_epoch=8")
DAYS = 45


@dataclass(frozen=True)
class Searched:
    trials: list[Trial]
    best: float
    seconds: float  # from the start of the first trial to the end of the last
    with_workers_start: float  # the same, from before Ray starts the workers' processes

    @property
    def steps(self) -> int:
        return sum(trial.steps for trial in self.trials)


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--bars", type=Path, default=NQ, help="a file of one-minute NQ bars")
    parser.add_argument("--seeds", type=int, default=5)
    return parser


def job_of(*overrides: str) -> Job:
    (job,) = Composer().jobs(["model=mamba2", "dataset=nq", *EFFORT, *overrides])
    return job


def dataset_from(file: Path) -> Dataset:
    if not file.exists():
        sys.exit(f"{file} is not here. Name a file of one-minute NQ bars with --bars.")
    spec = job_of(f"dataset.path={file}", f"dataset.last_days={DAYS}").dataset
    return make_dataset(load_bars(spec), spec.horizon)


def run_search(job: Job, dataset: Dataset, workers: Workers) -> Searched:
    ends: dict[int, float] = {}
    asked: list[float] = []

    def watch(progress: Progress) -> None:
        asked.append(time.monotonic())
        for trial in progress.ended:
            ends.setdefault(trial.number, time.monotonic())

    with tempfile.TemporaryDirectory() as folder, claimed(Store.at(folder)) as claim:
        journal = Journal(Store.at(folder), claim.attempt)
        workload = NetworkWorkload(job.model, dataset, job.train, job.seed)
        found = search(workload, job.search, journal, workers, watch, lambda: False)
    first, last = min(ends[t.number] - t.seconds for t in found.trials), max(ends.values())
    assert found.best.objective is not None
    return Searched(found.trials, found.best.objective, last - first, last - asked[0])
