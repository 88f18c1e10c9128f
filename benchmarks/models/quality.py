"""python -m benchmarks.models.quality planted|real [mamba2] [tft] [dqn] [ppo]

How well the default settings learn, judged on the test part through the finished predictor.
`planted` gives each seed's profit as a share of momentum's, on generated bars with an edge.
`real` gives pinball loss as a share of EWMA's, on the files in ../shared/data/bars.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import yaml

from benchmarks.presets import preset
from runner.ingest.load import load_bars
from runner.judge.baselines import ewma, momentum
from runner.kinds.network.predictor import NetworkPredictor
from runner.market.bars import Bars
from runner.market.dataset import Dataset, make_dataset
from runner.market.profit import net_profit, pinball
from runner.market.sample import generate_bars
from runner.market.spec import DatasetSpec
from runner.models.registry import BUILT_IN
from runner.train.loop import train
from runner.train.spec import TrainSpec

ROOT = Path(__file__).parents[2]
REAL = ROOT.parent / "shared" / "data" / "bars"
FILES = {"nq": "NQ_1m_180d", "es": "ES_1m_79d", "zn": "ZN_1m_53d", "6e": "6E_1m_39d"}


def fit(name: str, dataset: Dataset, seed: int) -> tuple[NetworkPredictor, float]:
    """The predictor and its validation objective."""
    model, began = preset(name), time.process_time()
    outcome = train(
        model, model.params, dataset, TrainSpec(), seed=seed, device=torch.device("cpu")
    )
    spent = time.process_time() - began
    print(f"{name}: {len(outcome.epochs)} epochs in {spent:.0f} CPU seconds", file=sys.stderr)
    predictor = NetworkPredictor.assemble(model, model.params, [outcome.weights], dataset)
    return predictor.choose_rule(dataset, rivals=len(outcome.epochs)), outcome.objective


def predict(predictor: NetworkPredictor, bars: Bars, rows: range) -> pa.Table:
    return predictor.predict(bars.to_table()[rows.start - predictor.bars_needed + 1 : rows.stop])


def planted(name: str) -> list[float]:
    shares = []
    for seed in range(5):
        bars = generate_bars(60_000, seed, edge=0.3)
        dataset = make_dataset(bars, horizon=5)
        rows = dataset.splits.test
        positions = predict(fit(name, dataset, seed)[0], bars, rows)["position"]
        ours = net_profit(dataset, rows, positions).sum()
        shares.append(round(ours / net_profit(dataset, rows, momentum(dataset, rows)).sum(), 2))
    return shares


def real(name: str, instrument: str) -> dict[str, float]:
    terms = yaml.safe_load((ROOT / "conf" / "dataset" / f"{instrument}.yaml").read_text())
    bars = load_bars(DatasetSpec(**terms, path=str(REAL / f"{FILES[instrument]}.parquet")))
    dataset = make_dataset(bars, horizon=5)
    predictor, objective = fit(name, dataset, seed=0)
    rows, validation = dataset.splits.test, dataset.splits.validation

    def baseline(part: range) -> float:
        return pinball(ewma(dataset, part), dataset.outcomes(part)).mean()

    quantiles = np.column_stack(
        predict(predictor, bars, rows).select(["q10", "q50", "q90"]).columns
    )
    figures = {
        "validation": objective / baseline(validation),
        "test": pinball(quantiles, dataset.outcomes(rows)).mean() / baseline(rows),
    }
    if int8 := json.loads(predictor.to_files()["model.json"])["int8"]:
        figures["int8_size"] = int8["bytes_after"] / int8["bytes_before"]
        figures["int8_pinball"] = int8["pinball_after"] / int8["pinball_before"]
    return {key: round(float(value), 4) for key, value in figures.items()}


def main(kind: str = "planted", *names: str) -> None:
    if kind not in ("planted", "real") or not set(names) <= set(BUILT_IN):
        sys.exit(__doc__)
    if kind == "real" and not REAL.is_dir():
        sys.exit(f"The real bars are not in {REAL}.")
    torch.set_num_threads(1)
    results = {}
    for name in names or (BUILT_IN if kind == "planted" else ("mamba2", "tft")):
        results[name] = planted(name) if kind == "planted" else {d: real(name, d) for d in FILES}
        print(name, json.dumps(results[name]), flush=True)
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
