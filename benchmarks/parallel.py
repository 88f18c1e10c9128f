"""What running two trials at a time gains, and what stopping hopeless trials saves.

speedup: thirty trials one at a time ÷ the same two at a time, at one thread each, summed over
several rounds. speedup_with_start includes the start of the workers.
ceiling: the same ratio for bare processes that train such trials with no Ray and no store.
of_ceiling: speedup ÷ ceiling. busy: the share of their time that two workers spend within trials.
order: the swarm's time with early stopping, two at a time, if no trial ever waited for the logical
order ÷ its real time. Both train the same trials to the same epochs.
pruning: steps with early stopping ÷ steps without, for the same trials.
gain_kept: how much of the way from the full search's median trial to its best is still made.
Run it on an idle machine.
"""

import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from statistics import fmean, median
from unittest.mock import patch

import torch

from benchmarks.searches import Searched, arguments, dataset_from, job_of, run_search
from runner.job import Job
from runner.market.dataset import Dataset
from runner.search.algorithms.pruning import Rival
from runner.search.schedule import Schedule
from runner.search.workers import Workers
from runner.space import Point
from runner.train.loop import train

_BARE_TRIALS = 4


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=["speedup", "order", "pruning"])
    parser.add_argument("--rounds", type=int, default=3, help="pairs of searches for the speed-up")
    args = parser.parse_args()
    dataset, figures = dataset_from(args.bars), {}
    with Workers() as workers:
        if args.only in (None, "speedup"):
            figures |= speedup(dataset, workers, args.rounds)
        if args.only in (None, "order"):
            figures |= order(dataset, workers, args.seeds)
        if args.only in (None, "pruning"):
            figures |= pruning(dataset, workers, args.seeds)
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}))


def speedup(dataset: Dataset, workers: Workers, rounds: int) -> dict[str, float]:
    same = ("search=random", "search.prune=false")
    job = job_of(*same)
    searches: dict[int, list[Searched]] = {1: [], 2: []}
    bare: dict[int, float] = {1: 0.0, 2: 0.0}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:

        def train_bare(processes: int, params: Point) -> float:
            futures = [pool.submit(_bare, job, dataset, params) for _ in range(processes)]
            return fmean(future.result() for future in futures)

        train_bare(2, job.model.params)  # both processes import and warm up
        for number in range(rounds):
            # A shared machine's speed drifts, so the two sides take turns to go first.
            sides = (1, 2) if number % 2 else (2, 1)
            for side in sides:
                done = run_search(job_of(*same, f"search.parallel={side}"), dataset, workers)
                searches[side].append(done)
            one, two = searches[1][-1], searches[2][-1]
            if [t.objective for t in one.trials] != [t.objective for t in two.trials]:
                raise SystemExit("The two searches did not train the same trials.")
            print(f"{one.seconds:.1f} s one at a time, and {two.seconds:.1f} s two", flush=True)
            for trial, side in product(one.trials[:_BARE_TRIALS], sides):
                bare[side] += train_bare(side, trial.params)
    trials = {side: sum(each.seconds for each in done) for side, done in searches.items()}
    whole = {side: sum(each.with_workers_start for each in done) for side, done in searches.items()}
    gain, ceiling = trials[1] / trials[2], 2 * bare[1] / bare[2]
    training = sum(trial.seconds for each in searches[2] for trial in each.trials)
    return {
        "speedup": gain,
        "speedup_with_start": whole[1] / whole[2],
        "ceiling": ceiling,
        "of_ceiling": gain / ceiling,
        "busy": training / (2 * trials[2]),
    }


def _bare(job: Job, dataset: Dataset, params: Point) -> float:
    torch.set_num_threads(1)
    began = time.monotonic()
    train(job.model, params, dataset, job.train, seed=job.seed, device=torch.device("cpu"))
    return time.monotonic() - began


def order(dataset: Dataset, workers: Workers, seeds: int) -> dict[str, float]:
    pairs = []
    for seed in range(seeds):
        job = job_of(f"seed={seed}", "search.parallel=2")
        ordered = run_search(job, dataset, workers)
        # With every trial and every score known beforehand, there is nothing to wait for.
        points = tuple(trial.params for trial in ordered.trials)
        scores = {trial.number: Rival(trial.curve, "ended") for trial in ordered.trials}
        with patch.object(Schedule, "rivals", return_value=scores):
            free = run_search(
                replace(job, search=replace(job.search, points=points)), dataset, workers
            )
        if [t.curve for t in free.trials] != [t.curve for t in ordered.trials]:
            raise SystemExit("The two searches did not train the same trials.")
        pairs.append((free.seconds, ordered.seconds))
        print(
            f"seed {seed}: {ordered.seconds:.1f} s in order, {free.seconds:.1f} s without",
            flush=True,
        )
    return {"order": sum(free for free, _ in pairs) / sum(ordered for _, ordered in pairs)}


def pruning(dataset: Dataset, workers: Workers, seeds: int) -> dict[str, float]:
    steps, kept = [], []
    for seed in range(seeds):
        full, pruned = (
            run_search(job_of("search=random", f"seed={seed}", prune), dataset, workers)
            for prune in ("search.prune=false", "search.prune=true")
        )
        middle = median(trial.objective for trial in full.trials if trial.objective is not None)
        steps.append(pruned.steps / full.steps)
        kept.append((middle - pruned.best) / (middle - full.best))
        print(f"seed {seed}: {steps[-1]:.2f} of the steps, {kept[-1]:.2f} of the gain", flush=True)
    return {"pruning": fmean(steps), "gain_kept": fmean(kept)}


if __name__ == "__main__":
    main()
