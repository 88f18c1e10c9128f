"""Rolls in a series that does not name its contracts."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow.parquet as pq
import pytest

from runner.errors import InputError
from runner.ingest.jumps import likely_rolls
from runner.market.bars import PRICES, iso
from runner.market.clock import MINUTE
from runner.market.features import log_returns
from runner.market.positions import fills
from tests.ingest.exports import as_csv, make_bars, save, shifted
from tests.ingest.reading import read, said

PATH = make_bars(400, datetime(2024, 6, 11, 22, tzinfo=UTC))
ROLLED, ROLL = PATH[:240] + shifted(PATH[240:], 60), PATH[240].s * 10**9


def test_no_return_and_no_profit_spans_a_likely_roll(tmp_path):
    bars = read(save(tmp_path, as_csv(ROLLED)), name="es")
    assert bars.rolls == (ROLL,) and "at 2024-06-12T02:00:00Z" in said(bars)
    assert np.abs(log_returns(bars)).max() < 5 / 5000 and np.abs(fills(bars)[0]).max() < 5 * 50


@pytest.mark.parametrize("when", ["2024-06-12", "2024-06-12T02:00", "2024-06-11T20:59:30-05:00"])
def test_a_roll_can_be_marked(tmp_path, when):
    bars = read(save(tmp_path, as_csv(ROLLED)), rolls=("2023-12-08", when, "2024-09-13"))
    assert bars.rolls == (ROLL,) and "unmarked" not in said(bars)
    assert "do not reach across 2023-12-08 and 2024-09-13" in said(bars)


def test_dataset_rolls_overrides_the_likely_ones(tmp_path):
    path, other = save(tmp_path, as_csv(ROLLED)), PATH[60].s * 10**9
    real = read(path, rolls=("none",))
    assert real.rolls == () and "roll" not in said(real)
    misplaced = read(path, rolls=(iso(other),))
    assert misplaced.rolls == (other,) and f"at {iso(ROLL)}" in said(misplaced)
    stale = read(path, rolls=("2024-03-12",))
    assert stale.rolls == () and "set dataset.rolls=[2024-06-12T02:00Z]" in said(stale)
    assert read(path, rolls=("2024-03-12", "auto")).rolls == (ROLL,)
    with pytest.raises(InputError, match="none alone"):
        read(path, rolls=("none", "2024-06-12"))


def test_clean_bars_keep_the_rolls_that_they_were_saved_with(tmp_path):
    real = read(save(tmp_path, as_csv(ROLLED)), rolls=("none",))
    (tmp_path / "clean.parquet").write_bytes(real.to_parquet())
    assert read(tmp_path / "clean.parquet").digest() == real.digest()
    (tmp_path / "guessed.parquet").write_bytes(read(save(tmp_path, as_csv(ROLLED))).to_parquet())
    assert read(tmp_path / "guessed.parquet", rolls=("none",)).digest() == real.digest()


@pytest.mark.parametrize(
    ("last", "hours", "price", "rolls"),
    [
        ("2024-06-14T20:59", 49, 5000, True),
        ("2024-06-17T20:59", 1, 5000, True),
        ("2024-06-21T13:29", 56.5, 5000, True),  # the old contract was followed until it expired
        ("2024-06-21T20:59", 49, 5000, False),  # this bar is after the expiry
        ("2024-06-17T14:59", 1, 5000, False),  # a halt within the day
        ("2024-07-12T20:59", 49, 5000, False),
        ("2024-05-24T20:59", 49, 110, True),  # Treasuries roll before their last month
        ("2024-05-31T20:59", 49, 110, False),  # and before their first notice day
        ("2024-03-15T20:59", 49, 1.1, True),  # currencies expired on the 18th, indices on the 15th
    ],
)
def test_a_leap_over_a_pause_is_a_roll_only_in_season(tmp_path, last, hours, price, rolls):
    last, tick = datetime.fromisoformat(last + "Z"), price / 20_000
    old = make_bars(120, last - timedelta(minutes=119), price=price, tick=tick)
    new = make_bars(120, last + timedelta(hours=hours, minutes=1), price=price * 1.02, tick=tick)
    assert read(save(tmp_path, as_csv(old + new))).rolls == (new[0].s * 10**9,) * rolls


def test_spikes_and_bounces_are_no_rolls_and_a_spike_hides_none(tmp_path):
    def moved(rows):
        bars = [shifted([bar], 100 * (n in rows))[0] for n, bar in enumerate(ROLLED)]
        return read(save(tmp_path, as_csv(bars))).rolls

    assert moved({200}) == (ROLL,)
    assert moved({n for n in range(100) if n % 20 < 2}) == (ROLL,)


def test_a_leap_into_a_wide_bar_is_news(tmp_path):
    wide = replace(ROLLED[240], h=ROLLED[240].h + 40)
    assert read(save(tmp_path, as_csv([*ROLLED[:240], wide, *ROLLED[241:]]))).rolls == ()


def test_a_roll_on_the_newest_bar_is_not_dropped_as_a_spike(tmp_path):
    bars = read(save(tmp_path, as_csv(ROLLED[:241])), spikes="drop")
    assert len(bars) == 241 and bars.rolls == (ROLL,)


def test_a_live_frame_has_the_rolls_of_the_whole_file():
    """Leaps of all sizes near the threshold, in a market whose volatility keeps changing."""
    random, count = np.random.default_rng(0), 3000
    noise = np.exp(np.sin(np.arange(count) / 150))
    leaps = random.normal(0, 15, count) * (np.arange(count) % 70 == 69)
    moves = random.normal(0, noise)
    close = 5000 + np.cumsum(leaps + moves)
    opened = close - moves
    prices = np.array([opened, np.maximum(opened, close), np.minimum(opened, close), close])
    stamps = ROLL + MINUTE * np.arange(count)
    whole = likely_rolls(stamps, list(prices), MINUTE)
    assert 5 < len(whole) < np.count_nonzero(abs(leaps) > 5)
    for end in range(420, count, 35):  # every other frame ends on a leap
        live = likely_rolls(stamps[end - 383 : end], list(prices[:, end - 383 : end]), MINUTE)
        seen = range(stamps[end - 255], stamps[end - 1] + 1)  # by the last bar's features
        assert [at for at in live if at in seen] == [at for at in whole if at in seen]


def test_four_years_of_nq_without_their_symbols(shared_data):
    table = pq.read_table(shared_data / "more-bars" / "NQ_1m_4y.parquet").to_pandas()
    stamps = table.timestamp.dt.as_unit("ns").astype("int64").to_numpy()
    found = likely_rolls(stamps, [table[name].to_numpy() for name in PRICES], MINUTE)
    rolls = (table.symbol != table.symbol.shift()) & (table.index > 0)
    large = set(stamps[rolls & ((table.open / table.close.shift() - 1).abs() > 0.001)].tolist())
    assert len(large) == 10 and large <= set(found) and len(found) <= 12
