"""How often the verdict says `edge` where there is none, and where one is planted.

false_edge: the highest share over the strategies and test lengths, on driftless markets.
power: the share for 30-bar momentum after costs, on markets with the planted edge at 0.2.
trained_*: the share of models, trained with their defaults, on driftless bars and at 0.3.
"""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from runner.config.composer import Composer
from runner.judge.baselines import buy_and_hold, momentum
from runner.judge.scores import block_profits
from runner.judge.verdict import decide
from runner.market.dataset import Dataset, make_dataset
from runner.market.sample import generate_bars
from runner.market.splits import WARM_UP
from runner.models.registry import BUILT_IN
from runner.runs import Run
from runner.search.workers import Workers
from runner.store.results import finished
from runner.workflow import pipeline

DAYS = (6, 10, 27)
DAY = 23 * 60
PLANTED_BARS = 60_000


def slow_trend(dataset: Dataset, rows: range) -> ArrayLike:
    """The sign of the last 480 bars' return, looked at every 100 bars."""
    level = np.cumsum(dataset.returns)
    looked = rows.start + np.arange(len(rows)) // 100 * 100
    return np.sign(level[looked] - level[looked - 480])


def fade(dataset: Dataset, rows: range) -> ArrayLike:
    """Against momentum: many small gains and a few large losses, which t takes least well."""
    return -momentum(dataset, rows)


# Each with whether it pays costs. A fast strategy that does would never be seen to win.
STRATEGIES: dict[str, tuple[Callable[[Dataset, range], ArrayLike], bool]] = {
    "buy and hold": (buy_and_hold, True),
    "slow trend": (slow_trend, True),
    "slow trend, free": (slow_trend, False),
    "momentum, free": (momentum, False),
    "fade, free": (fade, False),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markets", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=2, help="for each trained model")
    args = parser.parse_args()
    figures = {"false_edge": false_edge(args.markets), "power": power(args.markets)}
    if args.seeds:
        figures["trained_driftless"] = trained(0.0, args.seeds)
        figures["trained_planted"] = trained(0.3, args.seeds)
    print(json.dumps(figures))


def has_edge(dataset: Dataset, rows: range, positions: ArrayLike) -> bool:
    profits = block_profits(dataset, rows, positions).tolist()
    return decide(profits, len(rows) // DAY, looks=1).verdict == "edge"


def false_edge(markets: int) -> float:
    edges: Counter[tuple[str, int]] = Counter()
    for seed in range(markets):
        paying = make_dataset(generate_bars(WARM_UP + max(DAYS) * DAY + 5, seed), 5)
        free = replace(paying, terms=replace(paying.terms, fee_usd=0, slippage_ticks=0))
        for days in DAYS:
            rows = range(WARM_UP, WARM_UP + days * DAY)
            for name, (strategy, pays) in STRATEGIES.items():
                dataset = paying if pays else free
                edges[name, days] += has_edge(dataset, rows, strategy(dataset, rows))
    for name in STRATEGIES:
        shares = "  ".join(f"{days} days {edges[name, days] / markets:.1%}" for days in DAYS)
        print(f"driftless, {name:<17} {shares}", flush=True)
    return max(edges.values()) / markets


def power(markets: int) -> float:
    edges = 0
    for seed in range(markets):
        dataset = make_dataset(generate_bars(PLANTED_BARS, seed, edge=0.2), 5)
        edges += has_edge(dataset, dataset.splits.test, momentum(dataset, dataset.splits.test))
    print(f"planted at 0.2, momentum after costs: {edges / markets:.1%}", flush=True)
    return edges / markets


def trained(edge: float, seeds: int) -> float:
    verdicts = []
    with tempfile.TemporaryDirectory() as store, Workers() as workers:
        sweep = [f"model={','.join(BUILT_IN)}", f"seed=range({seeds})", f"store={store}"]
        once = ["dataset=file", "search=none", "search.threads=1"]
        for job in Composer().jobs([*sweep, *once], multirun=True):
            run = Run.of(job, generate_bars(PLANTED_BARS, job.seed, edge))
            pipeline.execute(run, workers, lambda progress: None, lambda: False)
            result = finished(run.folder)
            assert result is not None
            verdicts.append(result["verdict"] == "edge")
            print(f"planted at {edge}, {job.model.name}: {result['verdict_text']}", flush=True)
    return sum(verdicts) / len(verdicts)


if __name__ == "__main__":
    main()
