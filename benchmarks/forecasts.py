"""How much a forecaster's default settings gain over EWMA volatility, on each real file.

Each figure is the percentage by which the test part's pinball loss is below EWMA's. Arguments are
added to each command, such as model=tft. A store= lets it resume, and markets=NQ,ES chooses some.
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean

import runner
from runner.ingest.load import load_bars
from runner.market.bars import iso
from runner.market.spec import DatasetSpec
from runner.market.splits import split

SHARED = Path(__file__).parents[2] / "shared/data"
FILES = {f.name[:2]: f for part in ("bars", "pool") for f in sorted(SHARED.glob(f"{part}/*"))}
YEARS = SHARED / "more-bars/NQ_1m_4y.parquet"


def gains(path, *overrides):
    test = runner.run(f"dataset.path={path}", "search=none", "output=json", *overrides).test
    losses = {name: test["baselines"][name] for name in ("linear", "trees")}
    losses["model"] = test["pinball"]
    return {name: 100 * (1 - loss / test["baselines"]["ewma"]) for name, loss in losses.items()}


def measure(market, overrides):
    """All other files are later than NQ's, so its pool is its own earlier years."""
    path, pool = FILES[market], YEARS if market == "NQ" else f"[{SHARED}/bars,{SHARED}/pool]"
    full = gains(path, *overrides)
    row = {"basic": gains(path, "dataset.feature_set=basic", *overrides)["model"]}
    row |= {
        "full": full["model"],
        "pooled": gains(path, f"dataset.pool={pool}", *overrides)["model"],
    }
    return row | {"linear": full["linear"], "trees": full["trees"]}


def over_years(overrides):
    """NQ's 180 days against its four years, with the same validation and test days."""
    bars = load_bars(DatasetSpec(path=str(FILES["NQ"])))
    parts, stamps = split(len(bars), 5), bars.stamps()
    days = [
        round((stamps[p[-1]] - stamps[p[0]]) / 86_400e9) for p in (parts.validation, parts.test)
    ]
    same = (f"dataset.validation_days={days[0]}", f"dataset.test_days={days[1]}", *overrides)
    return {
        "180 days": gains(YEARS, f"dataset.start={iso(stamps[0])}", *same),
        "four years": gains(YEARS, *same),
    }


def main(*overrides):
    if not FILES:
        sys.exit(f"The real bars are not in {SHARED}.")
    chosen = [word for word in overrides if word.startswith("markets=")]
    markets = chosen[0].removeprefix("markets=").split(",") if chosen else [*FILES]
    with tempfile.TemporaryDirectory() as scratch:
        overrides = [f"store={scratch}", *(word for word in overrides if word not in chosen)]
        rows = {market: measure(market, overrides) for market in markets}
        mean = {key: fmean(row[key] for row in rows.values()) for key in rows[markets[0]]}
        years = over_years(overrides) if "NQ" in markets else None
    print(json.dumps(rows | {"mean": mean, "NQ over years": years}))


if __name__ == "__main__":
    main(*sys.argv[1:])
