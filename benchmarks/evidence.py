"""What trading.require_evidence changes: the same weights, with and without it.

For each model, on generated markets with a planted drift, or on the half-years of a file of NQ:
traded: how many of the markets it trades on. usd: its test profit after costs, over all of them.
Further arguments are added to the command, such as search=pso for a whole search.
"""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from runner.config.composer import Composer
from runner.ingest.load import load_bars
from runner.job import Job
from runner.kinds import kind_of
from runner.market.bars import Bars
from runner.market.dataset import dataset_for
from runner.market.profit import net_profit
from runner.market.sample import generate_bars
from runner.search.journal import Journal
from runner.search.search import search
from runner.search.workers import Workers
from runner.store.claim import claimed
from runner.store.files import Store

_SIDES = {"with": True, "without": False}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default="mamba2,tft,dqn,ppo")
    parser.add_argument("--drift", type=float, default=0.0)
    parser.add_argument("--markets", type=int, default=20)
    parser.add_argument("--length", type=int, default=60_000, help="bars in a generated market")
    parser.add_argument("--bars", type=Path, help="NQ, in place of generated markets")
    args, words = parser.parse_known_args()
    words = [f"model={args.models}", "dataset=nq", "search=none", "search.threads=1", *words]
    jobs = Composer().jobs(words, multirun=True)
    markets = (generate_bars(args.length, seed, args.drift) for seed in range(args.markets))
    figures = {job.model.name: Counter[str]() for job in jobs}
    with Workers() as workers:
        for number, bars in enumerate(half_years(jobs[0], args.bars) if args.bars else markets):
            for job in jobs:
                found = both_ways(replace(job, seed=number), bars, workers)
                print(f"market {number}, {job.model.name}: {found}", flush=True)
                figures[job.model.name].update(found)
    print(json.dumps(figures))


def half_years(job: Job, file: Path) -> Iterator[Bars]:
    spec = replace(job.dataset, path=str(file))
    days = load_bars(spec).stamps().astype("datetime64[ns]").astype("datetime64[D]")
    for before in reversed(range(int((days[-1] - days[0]).astype(int) + 1) // 182)):
        yield load_bars(replace(spec, end=str(days[-1] - 182 * before), last_days=182))


def both_ways(job: Job, bars: Bars, workers: Workers) -> dict[str, int]:
    kind, dataset = kind_of(job.model), dataset_for(bars, job.dataset, job.search.metric)
    workload = kind.workload(job, bars, dataset, True, lambda: False)
    with tempfile.TemporaryDirectory() as folder, claimed(Store.at(folder)) as claim:
        journal = Journal(Store.at(folder), claim.attempt)
        found = search(workload, job.search, journal, workers, lambda _: None, lambda: False)
    figures = {}
    for side, required in _SIDES.items():
        chosen = replace(job, trading=replace(job.trading, require_evidence=required))
        finished = kind.finish(chosen, bars, dataset, workload, found)
        assert finished.predictor and finished.predictions
        profit = net_profit(dataset, dataset.splits.test, finished.predictions["position"]).sum()
        figures[f"traded_{side}"] = int(not finished.predictor.stays_flat)
        figures[f"usd_{side}"] = round(profit)
    return figures


if __name__ == "__main__":
    main()
