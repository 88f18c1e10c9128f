from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from runner.errors import InputError
from runner.market.bars import PRICES
from runner.market.dataset import leads_of, make_dataset
from runner.market.features import BUILT_IN, NAMES, SIGNED
from runner.market.formulas import WINDOW
from runner.market.sample import generate_bars
from runner.market.splits import bars_needed, split
from tests.learning import ROLL, edit, rolled, small_bars, small_market

BARS = small_bars()


def test_a_row_needs_exactly_its_window():
    dataset = small_market()

    def last_row(count):
        recent = replace(BARS, table=BARS.table[2000 - count : 2000])
        return BUILT_IN.make(recent, dataset.scaler).values[-1]

    assert np.array_equal(last_row(WINDOW), dataset.features.values[1999])
    assert not np.array_equal(last_row(WINDOW - 2), dataset.features.values[1999])


def test_later_bars_change_nothing_that_training_sees():
    ours = small_market()
    first = ours.splits.validation.start
    other = generate_bars(len(BARS), seed=9).table[first:]
    theirs = make_dataset(replace(BARS, table=pa.concat_tables([BARS.table[:first], other])), 5)
    assert (ours.scaler, ours.multiples) == (theirs.scaler, theirs.multiples)
    assert np.array_equal(ours.features.values[:first], theirs.features.values[:first])
    end = ours.splits.train.stop
    assert np.array_equal(ours.targets[:end], theirs.targets[:end])
    assert np.array_equal(ours.moves_usd[:end], theirs.moves_usd[:end])
    assert ours.targets[end, -1] != theirs.targets[end, -1]


def test_no_return_or_profit_spans_a_roll():
    level, jumped = small_market(), make_dataset(rolled(replace(BARS, rolls=()), ROLL, 1.05), 5)
    np.testing.assert_allclose(jumped.targets, level.targets, atol=1e-9)
    np.testing.assert_allclose(jumped.features.volatility, level.features.volatility, rtol=1e-5)
    assert abs(jumped.moves_usd).max() <= 1.051 * abs(level.moves_usd).max()


def test_features_are_free_of_scale():
    scaled = edit(BARS, **{name: BARS.column(name) * 8 for name in (*PRICES, "volume")})
    values = make_dataset(scaled, 5).features.values
    np.testing.assert_allclose(values, small_market().features.values, atol=1e-4)


def test_a_mirrored_market_negates_the_signed_features_only():
    high, low = 1 / BARS.column("low"), 1 / BARS.column("high")
    ends = {name: 1 / BARS.column(name) for name in ("open", "close")}
    mirrored = make_dataset(edit(BARS, high=high, low=low, **ends), 5).features.values
    signs = np.array([-1 if name in SIGNED else 1 for name in NAMES])
    kept = np.array(NAMES) != "tick"
    expected = small_market().features.values * signs
    np.testing.assert_allclose(mirrored[:, kept], expected[:, kept], atol=1e-4)


def test_the_clock_follows_the_exchange_across_daylight_saving():
    clock = make_dataset(generate_bars(1380 * 50), 5).features.clock  # from January to mid-March
    np.testing.assert_allclose(clock[::1380], 17 / 24)


def test_targets_are_log_returns_at_each_lead():
    close, targets = BARS.column("close"), make_dataset(BARS, 12).targets
    assert leads_of(12) == (3, 5, 8, 10, 12) and leads_of(2) == (1, 2)
    expected = np.log(close[700 + np.array(leads_of(12))] / close[700])
    np.testing.assert_allclose(targets[700], expected, atol=1e-9)


def test_daily_bars_without_volume_and_with_a_flat_stretch_are_usable():
    still = (np.arange(len(BARS)) // 600) == 1
    prices = {name: np.where(still, 5000.0, BARS.column(name)) for name in PRICES}
    days = np.arange(len(BARS)) * 86_400 * 10**9
    odd = edit(BARS, timestamp=days, volume=np.zeros(len(BARS)), **prices)
    features = make_dataset(replace(odd, interval_s=86_400.0), 5).features
    assert np.isfinite(features.values).all() and features.volatility.min() > 0


def test_prices_below_zero_and_prices_that_never_move_are_refused():
    with pytest.raises(InputError, match="The low at 2025-01-05T23:00:00Z is -"):
        make_dataset(edit(BARS, low=-BARS.column("low")), 5)
    with pytest.raises(InputError, match="never moves"):
        make_dataset(edit(BARS, **dict.fromkeys(PRICES, np.ones(len(BARS)))), 5)


@pytest.mark.parametrize("horizon", [1, 5, 1000])
def test_parts_are_purged_and_too_few_bars_are_refused(horizon):
    splits = split(bars_needed(horizon), horizon)
    assert splits.train[-1] + max(horizon, 2) < splits.validation.start
    assert splits.validation[-1] + max(horizon, 2) < splits.test.start
    assert min(map(len, (splits.train, splits.validation, splits.test))) >= 200
    with pytest.raises(InputError, match="too short"):
        split(bars_needed(horizon) - 1, horizon)
