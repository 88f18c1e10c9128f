"""From a Parquet file to features against plain pandas, and daily CSV files against pyarrow.

    ./just bench data [FILE.parquet ... | daily]

Without files it generates 180 days of one-minute bars, as one series and as an export of all
contracts, and ten times as many of each. It then generates fifteen years of Databento's daily CSV
files, and a tenth of them; `daily` does that alone. Times are CPU seconds, the least of interleaved
rounds.
"""

import json
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from runner.ingest.load import load_bars
from runner.market import features
from runner.market.formulas import WINDOW
from runner.market.sample import generate_bars
from runner.market.spec import DatasetSpec
from runner.market.splits import split

BARS = 128 * 1380  # the sessions in 180 days
DAYS = 4640  # the days with trading in fifteen years
ROUNDS, DAILY_ROUNDS = 7, 3
PRICES = ["open", "high", "low", "close"]
ZONE = "America/Chicago"


def clean_bars(path):
    return load_bars(DatasetSpec(path=str(path), tick_size=0.25, point_value=50, fee_usd=2.5))


def ours(path):
    bars = clean_bars(path)
    return features.FeatureSet(is_full=False).fit(bars, split(len(bars), 5).train, 5)[0].values


def plain_pandas(path):
    return pandas_features(pandas_bars(path)).to_numpy(np.float32)


def pandas_bars(path):
    bars = pd.read_parquet(path)
    bars = bars.set_index("timestamp") if "timestamp" in bars else bars
    if "symbol" in bars:
        bars = bars[~bars.symbol.str.contains("-")]
    bars = bars[np.isfinite(bars[PRICES]).all(axis=1) & (bars.low > 0) & (bars.high >= bars.low)]
    bars = bars.sort_index(kind="stable")
    if "symbol" in bars:
        days = bars.index.floor("D")
        leaders = bars.groupby([days, "symbol"]).volume.sum().unstack().idxmax(axis=1)
        front = leaders.shift().fillna(leaders).reindex(days)
        bars = bars[bars.symbol.to_numpy() == front.to_numpy()]
    bars = bars[~bars.index.duplicated()]
    steps = bars.index.to_series().diff()
    usual_range = (bars.high - bars.low).median()
    bars.attrs["gaps"] = int((steps > steps.mode()[0]).sum())
    bars.attrs["spikes"] = int((bars.close.diff().abs() > 40 * usual_range).sum())
    bars.attrs["leaps"] = int(((bars.open - bars.close.shift()).abs() > 8 * usual_range).sum())
    return bars


def pandas_features(bars):
    def recent(series, half_life):
        """pandas' own one-pass mean, less the part that is older than our window."""
        mean = series.ewm(halflife=half_life, adjust=False).mean()
        old = 0.5 ** ((WINDOW - 1) / half_life)
        return (mean - old * mean.shift(WINDOW - 1, fill_value=0)) / (1 - old)

    before = bars.close.shift()
    if "symbol" in bars:
        before = before.where(bars.symbol == bars.symbol.shift())
    returns = np.log(bars.close / before.fillna(bars.open))
    rows = split(len(bars), 5).train
    train = slice(rows.start, rows.stop)
    squares = returns**2
    floor = 0.05**2 * squares.iloc[train].mean()
    volatility = np.sqrt(recent(squares, 10) + floor)
    slower = np.sqrt(recent(squares, 40) + floor)
    moves, span = returns / volatility, np.log(bars.high / bars.low)
    slowest = squares.rolling(WINDOW - 1, min_periods=1).mean()
    volume = bars.volume.astype(float)
    usual = recent(volume, 40)
    local = bars.index.tz_convert(ZONE)
    angle = 2 * np.pi * (local.hour * 60 + local.minute).to_numpy() / 1440
    signed = pd.DataFrame(
        {"return": moves}
        | {f"trend_{n}": recent(returns, n) / slower for n in (4, 16, 64)}
        | {"close_in_range": np.log(bars.close**2 / (bars.high * bars.low)) / volatility}
    )
    unsigned = pd.DataFrame(
        {
            "range": np.log(span / volatility + 0.25),
            "range_3": np.log(recent(span, 3) / volatility + 0.25),
            "volatility_40": np.log(slower / volatility),
            "volatility_256": np.log(np.sqrt(slowest + floor) / volatility),
            "tick": np.log(0.25 / bars.close / volatility),
            "volume": np.log(volume / usual + 0.1),
            "volume_8": np.log(recent(volume, 8) / usual + 0.1),
        }
    )
    waves = {f"{f.__name__}_{n}": f(n * angle) for f in (np.sin, np.cos) for n in (1, 48)}
    parts = [
        signed / np.sqrt((signed.iloc[train] ** 2).mean()),
        (unsigned - unsigned.iloc[train].mean()) / unsigned.iloc[train].std(),
        pd.DataFrame(waves, index=bars.index),
    ]
    return pd.concat(parts, axis=1).clip(-5, 5)


def write_series(path, count):
    generate_bars(count).table.to_pandas().to_parquet(path)


def write_all_contracts(path, count):
    """The front month, a thin next month and a thinner spread, with a roll every quarter."""
    front = generate_bars(count).table.to_pandas().set_index("timestamp").rename_axis("ts_event")
    quarter = (front.index.year * 4 + front.index.quarter - 1).to_numpy()
    names = pd.Series({q: f"ES{'HMUZ'[q % 4]}{q // 4 % 10}" for q in range(8000, 8400)})
    near, far = names[quarter].to_numpy(), names[quarter + 1].to_numpy()
    back = front.assign(volume=front.volume // 50, symbol=far)
    back[PRICES] += 50
    spread = front.assign(**dict.fromkeys(PRICES, 50.0), volume=1.0, symbol=near + "-" + far)
    rows = pd.concat([front.assign(symbol=near), back.iloc[::3], spread.iloc[::7]])
    # The old month trades on for some days, so that volume decides the roll, and not expiry.
    ending = front.index.quarter != (front.index - pd.Timedelta(days=5)).quarter
    old = front.assign(volume=1.0, symbol=names[quarter - 1].to_numpy())[
        ending & (quarter > quarter[0])
    ]
    pd.concat([rows, old]).sort_index(kind="stable").to_parquet(path)


def write_daily_files(folder, days):
    """A parent symbol as Databento delivers it: a file a day, with months and spreads."""
    front = generate_bars(days * 1380 * 5 // 6).table.to_pandas().set_index("timestamp")
    front.index -= pd.Timedelta(weeks=15 * 52)
    folder.mkdir()
    for _, quarter in front.groupby(front.index.year * 4 + front.index.quarter):
        number = quarter.index[0].year * 4 + quarter.index[0].quarter - 1
        near, far = (f"ES{'HMUZ'[q % 4]}{q // 4 % 10}" for q in (number, number + 1))
        back = quarter.assign(volume=quarter.volume // 50 + 1, symbol=far, id=number + 1)
        back[PRICES] += 50
        spread = quarter.assign(**dict.fromkeys(PRICES, 50.0), volume=1, symbol=f"{near}-{far}")
        parts = [quarter.assign(symbol=near, id=number), back.iloc[::7]]
        rows = pd.concat([*parts, spread.assign(id=number + 42_000_000).iloc[::20]])
        rows = rows.sort_index(kind="stable")
        stamps = np.datetime_as_string(rows.index.tz_localize(None), "ns", "UTC")
        table = pa.table(
            {"ts_event": stamps, "rtype": [33] * len(rows), "publisher_id": [1] * len(rows)}
            | {"instrument_id": rows.id}
            | {price: pa.array(rows[price]).cast(pa.decimal128(18, 9)) for price in PRICES}
            | {"volume": rows.volume.astype(int), "symbol": rows.symbol}
        )
        plain = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
        for day, places in rows.groupby(rows.index.floor("D")).indices.items():
            file = folder / f"glbx-mdp3-{day:%Y%m%d}.ohlcv-1m.csv"
            pyarrow.csv.write_csv(table.take(places), file, plain)


def plain_pyarrow(folder):
    """Parse the files into typed columns, and do nothing else."""
    options = pyarrow.csv.ReadOptions(use_threads=False)
    return [pyarrow.csv.read_csv(file, options) for file in sorted(folder.iterdir())]


def least_seconds(runs):
    seconds = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, (work, path) in runs.items():
            start = time.process_time()
            work(path)
            seconds[name].append(time.process_time() - start)
    return {name: min(each) for name, each in seconds.items()}


def in_fresh_process(work, path):
    """The CPU seconds and the peak GB of work that finds no memory left over from other work."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(seconds_and_peak, work, path).result()


def seconds_and_peak(work, path):
    start = time.process_time()
    work(path)
    return time.process_time() - start, peak_gb()


def peak_gb():
    status = Path("/proc/self/status")
    if status.exists():  # there, the portable figure below includes the parent's peak
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def measure(name, path, larger=None):
    got, expected = (work(path)[2 * WINDOW :] for work in (ours, plain_pandas))
    if got.shape != expected.shape or np.abs(got - expected).max() > 0.01:
        sys.exit(f"{name}: the two ways give different features, so their times do not compare.")
    runs = {"ours": (ours, path), "pandas": (plain_pandas, path)}
    seconds = least_seconds(runs | ({"ten times the rows": (ours, larger)} if larger else {}))
    print(f"{name}: " + ", ".join(f"{key} {value:.3f} s" for key, value in seconds.items()))
    ratios = {f"{name}_time_vs_pandas": seconds["ours"] / seconds["pandas"]}
    if larger:
        ratios[f"{name}_10x_time"] = seconds["ten times the rows"] / seconds["ours"]
        ratios[f"{name}_10x_peak_gb"] = in_fresh_process(ours, larger)[1]
    return ratios


def measure_daily_files(whole, tenth):
    runs = {"ours": (clean_bars, whole), "pyarrow": (plain_pyarrow, whole)}
    runs["a tenth"] = (clean_bars, tenth)
    rounds = [{name: in_fresh_process(*runs[name]) for name in runs} for _ in range(DAILY_ROUNDS)]
    seconds = {name: min(each[name][0] for each in rounds) for name in runs}
    sizes = [file.stat().st_size for file in whole.iterdir()]
    times = ", ".join(f"{key} {value:.2f} s" for key, value in seconds.items())
    print(f"{len(sizes):,} daily files of {sum(sizes) / 1e6:.0f} MB: {times}")
    return {
        "daily_time_vs_pyarrow": seconds["ours"] / seconds["pyarrow"],
        "daily_time_per_bar_vs_a_tenth": seconds["ours"] / seconds["a tenth"] / 10,
        "daily_peak_gb": rounds[0]["ours"][1],
    }


def main(files):
    ratios = {}
    for file in [] if files == ["daily"] else files:
        ratios |= measure(Path(file).stem, file)
    writers = {} if files else {"series": write_series, "all_contracts": write_all_contracts}
    for name, write in writers.items():
        with tempfile.TemporaryDirectory() as folder:
            path, larger = Path(folder, "180.parquet"), Path(folder, "1800.parquet")
            write(path, BARS)
            write(larger, 10 * BARS)
            ratios |= measure(name, path, larger)
    if files in ([], ["daily"]):
        with tempfile.TemporaryDirectory() as folder:
            whole, tenth = Path(folder, "whole"), Path(folder, "tenth")
            write_daily_files(whole, DAYS)
            write_daily_files(tenth, DAYS // 10)
            ratios |= measure_daily_files(whole, tenth)
    print(json.dumps({key: round(value, 2) for key, value in ratios.items()}))


if __name__ == "__main__":
    main(sys.argv[1:])
