"""The backtest earns what the predictions earn, and those are what a live program would get."""

from dataclasses import asdict, replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import runner
from runner.ingest.frames import as_path
from runner.ingest.load import load_bars
from runner.judge.replay import Replay
from runner.kinds.network.export import cores
from runner.kinds.network.predictor import NetworkPredictor
from runner.kinds.portable import check
from runner.kinds.portable.model import build_model
from runner.market.environment import TradingEnvironment
from runner.market.profit import net_profit
from runner.market.spec import DatasetSpec, TradingSpec
from runner.market.trading_hours import TradingHours
from runner.train.rule import Rule
from tests.drive import ONCE, TOY, spotswarm
from tests.learning import CPU, run, small, small_market

POINT_USD, SIDE_USD = 50, 15
# CME's session on each clock, in winter.
SESSIONS = {
    "America/Chicago": "17:00-16:00",
    "US/Central": "17:00-16:00",
    "America/New_York": "18:00-17:00",
    "Europe/Berlin": "00:00-23:00",
    "Asia/Tokyo": "08:00-07:00",
    "UTC": "23:00-22:00",
}


def random_market(random, minutes=5, start=None, count=2000):
    """Bars with breaks, halts of up to five hours, and rolls. Prices jump over every pause."""
    # These weeks hold early closes, changes of the clock and roll seasons.
    start = start or random.choice(["2024-11-21", "2025-01-06", "2025-03-05", "2025-06-12"])
    times = pd.date_range(start, periods=count, freq=f"{minutes}min", tz="America/Chicago")
    session = times + pd.Timedelta(hours=7)
    kept = (session.day_of_week < 5) & (session.hour < 23) & (random.random(len(times)) > 0.03)
    for first in random.integers(len(times), size=12):
        kept[first : first + random.integers(1, 60)] = False
    times = times[kept]
    contract = np.searchsorted(np.sort(random.integers(500, len(times), 2)), range(len(times)))
    paused = np.append(False, np.diff(times) > pd.Timedelta(minutes=minutes))
    leaps = random.integers(-12, 13, len(times)) * paused + 240 * np.diff(contract, prepend=0)
    moves = random.integers(-8, 9, len(times))
    close = 5000 + np.cumsum(leaps + moves) / 4
    opened = close - moves / 4
    prices = {"open": opened, "high": np.maximum(opened, close) + 0.25}
    prices |= {"low": np.minimum(opened, close) - 0.25, "close": close}
    others = {"volume": random.integers(1, 900, len(times))}
    others["symbol"] = np.array(["ESH6", "ESM6", "ESU6"])[contract]
    return pd.DataFrame({"timestamp": times.tz_convert("UTC"), **prices, **others})


def account(frame, positions):
    """Dollars from a broker's books: each order is filled at the next open, ending flat."""
    bars, cash, held = list(frame.itertuples()), 0.0, 0

    def trade(to, price):
        nonlocal cash, held
        cash -= (to - held) * price * POINT_USD + abs(to - held) * SIDE_USD
        held = to

    for row, wanted in [*positions.items(), (max(positions) + 1, 0)]:
        if bars[row + 1].symbol != bars[row].symbol:
            trade(0, bars[row].close)
        trade(wanted, bars[row + 1].open)
    return cash


@cache
def trading(name):
    """A barely trained model that is in the market most of the time."""
    model = small(name)
    fitted = NetworkPredictor.assemble(model, model.params, [run(model).weights], small_market())
    fitted.facts["rule"] = None if name == "ppo" else asdict(Rule(0.0, 0.0))
    return fitted


@pytest.mark.parametrize("seed", range(24))
def test_the_backtest_equals_the_positions_priced_by_a_broker(seed):
    random = np.random.default_rng(seed)
    zone, read_in = (str(each) for each in random.choice(list(SESSIONS), 2))
    opens, length = random.integers(24), random.integers(6, 23)
    span = f"{opens}:{random.choice(['00', '30'])}-{(opens + length) % 24}:00"
    keys = TradingSpec(span if seed % 4 > 1 else None, flat_at_close=seed % 4 in (1, 2))
    minutes = int(random.choice([5, 15]))
    frame = random_market(random, minutes)
    with as_path(frame) as path:
        bars = load_bars(DatasetSpec("es", path, exchange_zone=read_in, fee_usd=2.5))
    model = trading("ppo" if seed < 20 else "mamba2").under(TradingHours.of(keys, SESSIONS[zone]))
    model.facts |= {"interval_s": 60.0 * minutes, "instrument": "ES"}
    model.facts["terms"] = model.facts["terms"] | {"exchange_zone": zone}

    replay = Replay.of(model, bars, 0)
    rows = replay.judged.rows
    predicted = model.predict(bars.to_table())["position"].to_pylist()[: len(rows)]
    assert len(bars) == len(frame) and np.count_nonzero(predicted) > 100
    earned = pytest.approx(account(frame, dict(zip(rows, predicted, strict=True))), abs=0.5)
    assert net_profit(replay.dataset, rows, predicted).sum() == earned
    assert replay.trades()["net_usd"].to_numpy().sum() == earned
    assert replay.daily(0)["net_usd"].to_numpy().sum() == earned

    # An agent that takes these positions in training is paid the same.
    environment, zero = TradingEnvironment(replay.dataset, rows, CPU), torch.tensor([0])
    actions = torch.tensor(predicted)[:, None] + 1
    played = environment.play_from(lambda step, _: actions[step], zero, zero, len(rows))
    assert played.rewards.double().sum().item() * environment.reward_usd == earned

    # No position owes anything to the bars after it, not even the last one before a halt.
    halts = np.flatnonzero(np.diff(bars.stamps()) > 3600e9)
    for row in halts[(halts >= rows.start) & (halts < rows.stop)][:4].tolist():
        live = bars.to_table().slice(row + 1 - model.bars_needed, model.bars_needed)
        assert model.predict(live)["position"].to_pylist() == [predicted[row - rows.start]]
    caught = any(predicted[row - 1 - rows.start] for row in halts if row - 1 in rows)
    if caught and model.hours.session:
        assert "held over" in replay.warnings[-1]


@pytest.mark.filterwarnings("ignore:Found")
@pytest.mark.parametrize("rolls", ["auto", "none", "[]"])  # the first release stored the last
def test_live_bars_without_contract_names_are_read_as_in_training(folder, rolls):
    frame = random_market(np.random.default_rng(1), start="2025-01-06", count=3400)
    roll = int(np.flatnonzero(frame.symbol != frame.symbol[0])[0])
    frame = frame.drop(columns="symbol")
    frame.to_parquet("bars.parquet")
    frame.to_csv("later.csv", index=False)
    job = (*TOY, "dataset=es", "dataset.path=bars.parquet", f"dataset.rolls={rolls}", *ONCE)
    record = spotswarm(*job, "output=json").record
    model = runner.load(record["bundle"])
    trained_on = load_bars(DatasetSpec("es", "bars.parquet", rolls=(rolls,) * (rolls != "[]")))
    assert trained_on.starts_contract()[roll] == (rolls == "auto")
    expected = model.predict(trained_on.to_table()).to_pandas().set_index("timestamp")

    for end in (roll + 1, roll + 20):
        live = frame[end - model.bars_needed : end]
        for given in (live, pa.table(live)):
            found = model.predict(given).to_pandas().set_index("timestamp")
            pd.testing.assert_frame_equal(found, expected.loc[found.index])
    later = (f"run={record['run_id']}", "dataset.path=later.csv")
    assert spotswarm(*TOY, "task=predict", *later).code == 0
    assert pd.read_parquet("predictions.parquet").q90.tolist() == expected.q90.tolist()


def test_the_export_is_flat_before_an_early_close_on_another_clock():
    with as_path(random_market(np.random.default_rng(0), start="2024-11-21", count=2600)) as path:
        bars = load_bars(DatasetSpec("es", path))
    model = trading("ppo").under(TradingHours(session=SESSIONS["Asia/Tokyo"]))
    model.facts |= {"interval_s": 300.0, "instrument": "ES"}
    model.facts["terms"] = model.facts["terms"] | {"exchange_zone": "Asia/Tokyo"}
    noon, needed = bars.row_after("2024-11-28T17:59:00Z"), model.bars_needed  # of Thanksgiving
    bars = replace(bars, table=bars.table.slice(noon - 19 - needed, needed + 99))
    held = model.predict(bars.to_table())["position"].to_pylist()
    assert any(held[:18]) and not any(held[18:50]) and any(held[50:])
    exported = check.onnx_runtime(build_model(model, {}, cores(model)[-1]).SerializeToString())
    assert check.compare(model, exported, bars).same_positions == len(held)
