from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from runner.errors import InputError
from runner.market.bars import PRICES
from runner.market.dataset import leads_of, make_dataset
from runner.market.features import BUILT_IN, FeatureSet
from runner.market.formulas import WINDOW
from runner.market.sample import generate_bars
from runner.market.splits import bars_needed, split
from tests.learning import ROLL, edit, rolled, small_bars, small_market

BARS = small_bars()


both_sets = pytest.mark.parametrize(
    "chosen", [BUILT_IN, FeatureSet(is_full=False)], ids=["full", "basic"]
)


@both_sets
def test_a_row_needs_exactly_its_window(chosen):
    dataset = make_dataset(BARS, 5, chosen)

    def last_row(count):
        recent = replace(BARS, table=BARS.table[2500 - count : 2500])
        return chosen.make(recent, dataset.scaler).values[-1]

    np.testing.assert_allclose(last_row(WINDOW), dataset.features.values[2499], rtol=0, atol=1e-9)
    assert not np.allclose(last_row(WINDOW - 2), dataset.features.values[2499], rtol=0, atol=1e-9)


@both_sets
def test_later_bars_change_nothing_that_training_sees(chosen):
    ours = make_dataset(BARS, 5, chosen)
    first = ours.splits.validation.start
    other = generate_bars(len(BARS), seed=9).table[first:]
    changed = replace(BARS, table=pa.concat_tables([BARS.table[:first], other]))
    theirs = make_dataset(changed, 5, chosen)
    assert (ours.scaler, ours.multiples) == (theirs.scaler, theirs.multiples)
    assert np.array_equal(ours.features.values[:first], theirs.features.values[:first])
    end = ours.splits.train.stop
    assert np.array_equal(ours.targets[:end], theirs.targets[:end])
    assert np.array_equal(ours.moves_usd[:end], theirs.moves_usd[:end])
    assert ours.targets[end, -1] != theirs.targets[end, -1]


@pytest.mark.parametrize("first", [600, 1380, 6899, 6901, 9000])
def test_a_later_bar_changes_no_earlier_feature_even_within_the_training_part(first):
    bars = generate_bars(15_000)
    other = generate_bars(len(bars), seed=9).table[first:]
    changed = replace(bars, table=pa.concat_tables([bars.table[:first], other]))
    ours, theirs = (make_dataset(each, 5).features for each in (bars, changed))
    assert np.array_equal(ours.values[:first], theirs.values[:first])
    assert np.array_equal(ours.unit[:first], theirs.unit[:first])
    assert not np.array_equal(ours.values[first], theirs.values[first])


def planted(count, scale_of):
    """Bars of one size but for `scale_of(Chicago time)`, from January on."""
    bars = generate_bars(count)
    time = bars.table["timestamp"].to_pandas().dt.tz_convert("America/Chicago").dt
    close = 5000 * np.exp(
        np.cumsum(np.random.default_rng(0).normal(size=count) * 2e-4 * scale_of(time))
    )
    opened = np.append(close[0], close[:-1])
    ends = {"high": np.maximum(opened, close), "low": np.minimum(opened, close)}
    return edit(bars, open=opened, close=close, **ends), time


def test_a_busy_half_hour_is_foreseen_also_after_the_clock_has_changed():
    bars, time = planted(1380 * 55, lambda t: np.where((t.hour == 8) & (t.minute >= 30), 3, 1))
    dataset = make_dataset(bars, 5)
    is_summer = time.tz_convert("UTC").dt.hour - time.hour == 5
    assert not is_summer[: dataset.splits.train.stop].any()

    def unit_at(hour, minute):
        rows = is_summer & (time.hour == hour) & (time.minute == minute)
        return dataset.features.unit[rows].mean()

    assert unit_at(8, 29) > 2 * unit_at(7, 29)


def test_a_forecast_over_the_weekend_is_as_wide_as_its_jumps():
    bars, time = planted(
        1380 * 55,
        lambda t: np.where((t.day_of_week == 6) & (t.hour == 17) & (t.minute == 0), 30, 1),
    )
    unit, late = make_dataset(bars, 5).features.unit, np.arange(len(bars)) > 1380 * 40
    friday, thursday = (
        unit[late & (time.day_of_week == day) & (time.hour == 15) & (time.minute == 57)].mean()
        for day in (4, 3)
    )
    assert 3 < friday / thursday < 20


@pytest.mark.parametrize("seconds", [0.5, 15, 420, 3600, 4 * 3600, 7 * 86_400])
def test_any_bar_length_gives_features_that_are_seldom_cut_off(seconds):
    stamps = BARS.stamps()[0] + np.arange(len(BARS)) * round(seconds * 10**9)
    features = make_dataset(replace(edit(BARS, timestamp=stamps), interval_s=seconds), 5).features
    assert (np.abs(features.values[WINDOW:, BUILT_IN.signed :]) < 5).mean(0).min() > 0.99
    assert 0.5 < np.median(features.unit / features.volatility) < 2


def test_an_epoch_and_its_validation_stop_growing_with_the_bars():
    years = replace(small_market(), splits=split(5_000_000, 5))
    scored = np.flatnonzero(years.scored())
    assert years.epoch_bars == 2**18 and 2**15 < len(scored) <= 2**16
    assert scored[0] == 0 and scored[-1] > 0.99 * len(years.splits.validation)
    assert small_market().scored().all()


def test_no_return_or_profit_spans_a_roll():
    level, jumped = small_market(), make_dataset(rolled(replace(BARS, rolls=()), ROLL, 1.05), 5)
    np.testing.assert_allclose(jumped.targets, level.targets, atol=1e-9)
    np.testing.assert_allclose(jumped.features.volatility, level.features.volatility, rtol=1e-5)
    assert abs(jumped.moves_usd).max() <= 1.051 * abs(level.moves_usd).max()


def test_features_are_free_of_scale():
    scaled = edit(BARS, **{name: BARS.column(name) * 8 for name in (*PRICES, "volume")})
    values = make_dataset(scaled, 5).features.values
    np.testing.assert_allclose(values, small_market().features.values, atol=1e-4)


@both_sets
def test_a_mirrored_market_negates_the_signed_features_only(chosen):
    # Prices that lie on no grid, since no tick would fit both markets.
    noise = 1 + 1e-4 * np.random.default_rng(0).random(len(BARS))
    bars = edit(BARS, **{name: BARS.column(name) * noise for name in PRICES})
    high, low = 1 / bars.column("low"), 1 / bars.column("high")
    ends = {name: 1 / bars.column(name) for name in ("open", "close")}
    mirrored = make_dataset(edit(bars, high=high, low=low, **ends), 5, chosen).features.values
    signs = np.where(np.arange(len(chosen)) < chosen.signed, -1, 1)
    kept = ~np.isin(chosen.names, ["tick", "bounce"])
    expected = make_dataset(bars, 5, chosen).features.values * signs
    assert (mirrored * expected)[:, : chosen.signed].min() >= -1e-6
    np.testing.assert_allclose(mirrored[:, kept], expected[:, kept], atol=3e-3)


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
