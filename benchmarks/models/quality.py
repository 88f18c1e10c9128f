"""python -m benchmarks.models.quality [mamba2] [tft] [dqn] [ppo]

How well the default settings learn, judged on the test part through the finished predictor: each
seed's profit as a share of momentum's, on generated bars with an edge.
"""

import json
import sys
import time

import pyarrow as pa
import torch

from benchmarks.presets import preset
from runner.judge.baselines import momentum
from runner.kinds.network.predictor import NetworkPredictor
from runner.market.bars import Bars
from runner.market.dataset import Dataset, make_dataset
from runner.market.profit import net_profit
from runner.market.sample import generate_bars
from runner.models.registry import BUILT_IN
from runner.train.loop import train
from runner.train.spec import TrainSpec


def fit(name: str, dataset: Dataset, seed: int) -> NetworkPredictor:
    model, began = preset(name), time.process_time()
    outcome = train(
        model, model.params, dataset, TrainSpec(), seed=seed, device=torch.device("cpu")
    )
    spent = time.process_time() - began
    print(f"{name}: {len(outcome.epochs)} epochs in {spent:.0f} CPU seconds", file=sys.stderr)
    predictor = NetworkPredictor.assemble(model, model.params, [outcome.weights], dataset)
    return predictor.choose_rule(dataset, rivals=len(outcome.epochs))


def predict(predictor: NetworkPredictor, bars: Bars, rows: range) -> pa.Table:
    return predictor.predict(bars.to_table()[rows.start - predictor.bars_needed + 1 : rows.stop])


def planted(name: str) -> list[float]:
    shares = []
    for seed in range(5):
        bars = generate_bars(60_000, seed, edge=0.3)
        dataset = make_dataset(bars, horizon=5)
        rows = dataset.splits.test
        positions = predict(fit(name, dataset, seed), bars, rows)["position"]
        ours = net_profit(dataset, rows, positions).sum()
        shares.append(round(ours / net_profit(dataset, rows, momentum(dataset, rows)).sum(), 2))
    return shares


def main(*names: str) -> None:
    if not set(names) <= set(BUILT_IN):
        sys.exit(__doc__)
    torch.set_num_threads(1)
    print(json.dumps({name: planted(name) for name in names or BUILT_IN}))


if __name__ == "__main__":
    main(*sys.argv[1:])
