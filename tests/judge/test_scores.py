from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from runner.judge.baselines import ewma
from runner.judge.scores import forecasting, trading
from runner.market.dataset import make_dataset
from runner.market.sample import generate_bars


def by_hand(bars, rows, positions):
    """An account, kept order by order in decimals: its value after each row, and its sides."""
    opens, closes = ([Decimal(str(p)) for p in bars.column(name)] for name in ("open", "close"))
    point, side = Decimal(50), Decimal(15)
    cash, held, sides, values = Decimal(0), 0, 0, []

    def trade_to(wanted, price):
        nonlocal cash, held, sides
        cash -= (wanted - held) * price * point + abs(wanted - held) * side
        held, sides = wanted, sides + abs(wanted - held)

    for row, wanted in zip(rows, positions.tolist(), strict=True):
        trade_to(wanted, opens[row + 1])
        if int(bars.stamps()[row + 2]) in bars.rolls:
            trade_to(0, closes[row + 1])
        if row == rows[-1]:
            trade_to(0, opens[row + 2])
        values.append(cash + held * opens[row + 2] * point)
    return values, sides


@pytest.mark.known_failure("AI4Finance-Foundation/FinRL 938")
def test_the_backtest_equals_an_account_kept_by_hand_across_gaps_and_a_roll():
    bars, rng = generate_bars(4000), np.random.default_rng(1)
    jumps = np.cumsum(rng.integers(-2, 3, 4000)) / 4 + 200 * (np.arange(4000) >= 3700)
    prices = {name: bars.column(name) + jumps for name in ("open", "high", "low", "close")}
    table = pa.table({name: prices.get(name, bars.table[name]) for name in bars.table.column_names})
    bars = replace(bars, table=table, rolls=(int(bars.stamps()[3700]),))
    dataset = make_dataset(bars, 5)
    rows = dataset.splits.test
    positions = np.repeat(rng.integers(-1, 2, len(rows)), 3)[: len(rows)]
    positions[3690 - rows.start : 3710 - rows.start] = 1

    values, sides = by_hand(bars, rows, positions)
    scores = trading(dataset, rows, positions)
    assert (scores["net_pnl_usd"], scores["sides"]) == (float(values[-1]), sides)
    assert scores["break_even_usd"] == pytest.approx(15 + float(values[-1]) / sides)
    drawdown = max(max([0, *values[: at + 1]]) - value for at, value in enumerate(values))
    assert scores["max_drawdown_usd"] == pytest.approx(float(drawdown), abs=15)  # the roll's exit


def test_the_sharpe_ratio_is_yearly():
    dataset = make_dataset(generate_bars(1380 * 50), 5)
    rows = range(600, 600 + 120 * 500)
    gains = np.random.default_rng(0).normal(1, 20, len(dataset))
    free = replace(dataset.terms, fee_usd=0, slippage_ticks=0)
    scores = trading(replace(dataset, moves_usd=gains, terms=free), rows, np.ones(len(rows)))
    true = np.sqrt(1380 * 261) / 20
    low, high = scores["sharpe_interval"]
    assert low < true < high and high - low == pytest.approx(2 * 1.96 * true * 20 / 245, rel=0.05)


def test_forecasts_are_scored_against_each_baseline():
    dataset = make_dataset(generate_bars(40_000), 5)
    rows = dataset.splits.test
    same = forecasting(dataset, rows, ewma(dataset, rows))
    assert same["pinball"] == same["baselines"]["ewma"] and same["p_values"]["ewma"] == 0.5
    assert same["p_values"]["unconditional"] < 0.025
    assert same["coverage"]["model"] == pytest.approx([0.1, 0.5, 0.9], abs=0.04)
    wide = forecasting(dataset, rows, 2 * ewma(dataset, rows))
    assert wide["p_values"]["ewma"] > 0.975 and wide["coverage"]["model"][0] < 0.03
