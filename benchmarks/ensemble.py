"""A default search with an ensemble of five, on each real file, beside the two best baselines.

Each figure is pinball loss ÷ that of EWMA volatility. Arguments are added to the command, such as
model=tft. That takes hours on two cores, so give a store= to let it resume.
"""

import json
import sys
import tempfile

import runner
from benchmarks.forecasts import SHARED
from runner.ingest.load import load_bars
from runner.judge.baselines import FORECASTS
from runner.market.dataset import dataset_for
from runner.market.profit import pinball
from runner.predict.predictor import predict_rows, quantiles_of

REAL, FILES = SHARED / "bars", ("nq", "es", "zn", "6e")
RIVALS = ("linear", "trees")


def measure(instrument, overrides):
    job = ("model=mamba2", f"dataset={instrument}", f"dataset.dir={REAL}", "search.ensemble=5")
    result = runner.run(*job, "search.parallel=2", "output=json", *overrides)
    bars = load_bars(result.job.dataset)
    dataset = dataset_for(bars, result.job.dataset)
    rows, test = dataset.splits.validation, result.test

    def loss(forecasts):
        return pinball(forecasts, dataset.outcomes(rows)).mean()

    validation = {name: loss(FORECASTS[name](dataset, rows)) for name in ("ewma", *RIVALS)}
    validation["best trial"] = result.record["ensemble"][0]
    validation["ensemble"] = loss(quantiles_of(predict_rows(result.model, bars, rows)))
    tested = {name: test["baselines"][name] for name in ("ewma", *RIVALS)}
    return {
        "validation": relative(validation),
        "test": relative(tested | {"ensemble": test["pinball"]}),
        "p_values": {name: round(test["p_values"][name], 3) for name in RIVALS},
        "beats_both": all(test["pinball"] < tested[name] for name in RIVALS),
        "verdict": result.verdict,
        "net_pnl_usd": test["net_pnl_usd"],
    }


def relative(losses):
    return {k: round(float(v / losses["ewma"]), 4) for k, v in losses.items() if k != "ewma"}


if __name__ == "__main__":
    if not REAL.is_dir():
        sys.exit(f"The real bars are not in {REAL}.")
    with tempfile.TemporaryDirectory() as scratch:
        print(
            json.dumps({each: measure(each, [f"store={scratch}", *sys.argv[1:]]) for each in FILES})
        )
