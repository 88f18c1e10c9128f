"""How many kinds of leaky column the check refuses or names, and how many honest ones.

A leaky kind counts as found only if that is so on each of the four real files, and an honest one
as accused if it is so on any. `accused_generated` is the share of honest columns on generated bars.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import leak_columns
from runner.ingest.leaks import Clue, find_leaks
from runner.ingest.load import load_bars
from runner.ingest.rows import Origins, Rows
from runner.market.bars import Bars
from runner.market.sample import generate_bars
from runner.market.spec import DatasetSpec

REAL = Path(__file__).resolve().parents[2] / "shared/data/bars"
SETS = {
    "first": (leak_columns.LEAKY, leak_columns.HONEST),
    "later": (leak_columns.LATER_LEAKY, leak_columns.LATER_HONEST),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", type=Path, default=REAL, help="the folder of real bars")
    parser.add_argument("--sets", nargs="*", choices=SETS, default=list(SETS))
    parser.add_argument("--markets", type=int, default=20, help="generated ones")
    args = parser.parse_args()
    if not (files := sorted(args.real.glob("*.parquet"))):
        parser.error(f"{args.real} holds no Parquet files")
    real = {f.name[:2]: load_bars(DatasetSpec(f.name[:2].lower(), path=str(f))) for f in files}
    figures, all_honest = {}, {}
    for name in args.sets:
        leaky, honest = SETS[name]
        named = named_in(real, leaky | honest)
        figures[name] = {
            "leaky": len(leaky),
            "found": sum(len(named[kind]) == len(real) for kind in leaky),
            "found_by_file": {file: sum(file in named[kind] for kind in leaky) for file in real},
            "honest": len(honest),
            "accused": sum(bool(named[kind]) for kind in honest),
        }
        all_honest |= honest
    if args.markets:
        figures["accused_generated"] = accused_generated(all_honest, args.markets)
    print(json.dumps(figures))


def clues(bars: Bars, kinds: dict) -> dict[str, Clue]:
    frame = bars.table.to_pandas()
    values = {name: bars.column(name) for name in frame.columns[1:]}
    names = {f"own{number}": kind for number, kind in enumerate(kinds)}
    values |= {name: np.asarray(kinds[kind](frame), float) for name, kind in names.items()}
    rows = Rows(bars.stamps(), values, np.arange(len(bars)), Origins(), np.zeros(len(bars), bool))
    spec = DatasetSpec(path="bars.parquet", features=tuple(names))
    return {names[name]: clue for name, clue in find_leaks(rows, list(bars.rolls), spec)}


def named_in(real: dict[str, Bars], kinds: dict) -> dict[str, dict[str, str]]:
    """For each kind, the files on which it is refused or named."""
    named = {kind: {} for kind in kinds}
    for file, bars in real.items():
        began = time.process_time()
        for kind, clue in clues(bars, kinds).items():
            named[kind][file] = "refused" if clue.plain else "named"
        seconds = (time.process_time() - began) / len(kinds)
        print(f"{file}: {len(bars):,} bars, {seconds:.2f} s a column", flush=True)
    print(pd.DataFrame(named, list(real)).T.fillna("-").to_string(), flush=True)
    return named


def accused_generated(honest: dict, markets: int) -> float:
    """On markets of 3,000 to 30,000 bars, of which every other one has a planted drift of 0.2."""
    accused = 0
    for seed, count in enumerate(np.geomspace(3000, 30_000, markets).astype(int)):
        for kind, clue in clues(generate_bars(count, seed, 0.2 * (seed % 2)), honest).items():
            print(f"market {seed}, {kind}: {clue.text}", flush=True)
            accused += 1
    return accused / markets / len(honest)


if __name__ == "__main__":
    main()
