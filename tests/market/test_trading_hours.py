from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from runner.errors import InputError
from runner.ingest.load import load_bars
from runner.market.dataset import make_dataset
from runner.market.environment import TradingEnvironment
from runner.market.profit import net_profit, sides_traded
from runner.market.sample import generate_bars
from runner.market.spec import DatasetSpec, TradingSpec
from runner.market.trading_hours import TradingHours
from tests.learning import CPU, small_bars

CME, CHICAGO = "17:00-16:00", "America/Chicago"
FLAT = TradingHours.of(TradingSpec(flat_at_close=True), CME)
DAYTIME = TradingHours.of(TradingSpec("08:30-15:00"), CME)


def may_trade(hours, *times, interval_s=60, zone=CHICAGO):
    stamps = pd.DatetimeIndex(times, tz=zone).as_unit("ns").asi8
    return hours.tradable(stamps, interval_s, zone).tolist()


@pytest.mark.parametrize("day", ["2025-01-08", "2025-07-09"])
def test_every_order_is_filled_within_the_hours_in_winter_and_summer(day):
    times = (f"{day} {time}" for time in ("08:29", "08:30", "14:57", "14:58", "20:00"))
    assert may_trade(DAYTIME, *times) == [False, True, True, False, False]


def test_hours_may_span_midnight_and_with_it_the_break():
    times = [f"2025-01-08 {time}" for time in ("13:00", "15:58", "23:59", "01:57", "01:58")]
    holding = TradingHours.of(TradingSpec("14:00-02:00"), CME)
    closing = TradingHours.of(TradingSpec("14:00-02:00", flat_at_close=True), CME)
    assert may_trade(holding, *times) == [False, True, True, True, False]
    assert may_trade(closing, *times) == [False, False, True, True, False]


def test_the_close_leaves_five_minutes_or_two_longer_bars():
    times = [f"2025-01-08 {time}" for time in ("15:15", "15:30", "15:54", "15:55", "17:00")]
    assert may_trade(FLAT, *times) == [True, True, True, False, True]
    assert may_trade(FLAT, *times[:2], interval_s=900) == [True, False]


@pytest.mark.parametrize(
    "day",
    [
        *("2025-01-20", "2025-02-17", "2025-05-26", "2025-06-19", "2025-07-03", "2025-07-04"),
        *("2025-09-01", "2025-11-27", "2025-11-28", "2025-12-24", "2021-07-05", "2027-06-18"),
    ],
)
def test_a_holiday_closes_at_noon(day):
    times = [f"{day} {time}" for time in ("11:54", "11:55", "14:00", "17:00")]
    assert may_trade(FLAT, *times) == [True, False, False, True]
    assert may_trade(DAYTIME, *times) == [True, False, False, False]
    assert may_trade(FLAT, *times, zone="Europe/Berlin") == [True] * 4


@pytest.mark.parametrize(
    ("zone", "session"),
    [
        *(("US/Central", CME), ("CST6CDT", CME), ("America/New_York", "18:00-17:00")),
        *(("America/Los_Angeles", "15:00-14:00"), ("UTC", "23:00-22:00")),
        *(("Europe/Berlin", "00:00-23:00"), ("Asia/Tokyo", "08:00-07:00")),
    ],
)
def test_the_same_session_on_another_clock_has_the_same_early_closes(zone, session):
    stamps = pd.date_range("2025-11-20", "2026-01-25", freq="5min", tz="UTC").as_unit("ns").asi8
    other = TradingHours.of(TradingSpec(flat_at_close=True), session)
    assert (other.tradable(stamps, 300, zone) == FLAT.tradable(stamps, 300, CHICAGO)).all()


def test_a_day_session_in_new_york_ends_early_too():
    day = TradingHours.of(TradingSpec(flat_at_close=True), "09:30-16:00")
    times = ("2025-11-28 12:54", "2025-11-28 12:55", "2025-12-01 12:55")
    assert may_trade(day, *times, zone="America/New_York") == [True, False, True]


def test_the_calendar_knows_a_day_of_mourning_and_the_earlier_pauses_of_the_past():
    times = ("2025-01-09 08:09", "2025-01-09 08:10", "2013-01-21 10:24", "2013-01-21 10:25")
    assert may_trade(FLAT, *times) == [True, False, True, False]


def test_good_friday_closes_in_the_morning_and_an_ordinary_friday_does_not():
    times = ("2026-04-03 08:09", "2026-04-03 08:10", "2026-04-10 12:00", "1999-01-05 12:00")
    assert may_trade(FLAT, *times) == [True, False, True, True]


@pytest.mark.parametrize("name", ["es", "nq", "zn", "6e"])
def test_the_clock_alone_is_flat_before_every_break_of_real_bars(shared_data, name):
    bars = load_bars(DatasetSpec(name=name, dir=str(shared_data / "bars")))
    last = np.flatnonzero(np.diff(bars.stamps()) > 20 * 60e9)
    tradable = FLAT.tradable(bars.stamps(), 60, CHICAGO)
    FLAT.require_fit(bars)
    assert len(last) > 25 and tradable.mean() > 0.98
    assert not tradable[last].any() and not tradable[last - 1].any()


def test_the_clock_is_flat_before_every_early_close_of_four_years(shared_data):
    file = shared_data / "more-bars" / "NQ_1m_4y.parquet"
    times = pd.read_parquet(file, columns=["timestamp"]).timestamp.dt.tz_convert(CHICAGO)
    early = times[(times.diff(-1) < pd.Timedelta(hours=-1)) & (times.dt.hour < 15)]
    assert len(early) == 35
    assert not any(may_trade(FLAT, *early, *(early - pd.Timedelta(minutes=1))))


def test_a_position_is_held_over_a_halt_that_no_calendar_knows():
    bars, halt = replace(small_bars(), rolls=()), 700
    halted = replace(bars, table=bars.table.take(np.r_[0:halt, halt + 90 : len(bars)]))
    rows, long = range(halt - 5, halt + 5), np.ones(10)
    dataset, opens = make_dataset(halted, 5).under(FLAT), halted.column("open")
    gain = 50 * (opens[halt + 6] - opens[halt - 4])
    assert opens[halt] != halted.column("close")[halt - 1]
    assert net_profit(dataset, rows, long).sum() == pytest.approx(gain - 30)
    assert sides_traded(dataset, rows, long).sum() == 2


def test_an_agent_is_rewarded_as_the_backtest_pays_and_learns_of_its_own_actions():
    dataset = make_dataset(small_bars(), 5).under(DAYTIME)
    rows = dataset.splits.train
    wanted = torch.randint(3, (len(rows),), generator=torch.Generator().manual_seed(0))
    environment, zero = TradingEnvironment(dataset, rows, CPU), torch.zeros(1, dtype=torch.int64)
    played = environment.play_from(lambda step, _: wanted[step : step + 1], zero, zero, len(rows))
    held, closed = played.observations[1:, 0, -1], ~dataset.features.tradable[rows]
    assert played.actions[:, 0].equal(wanted) and held.any() and not held[closed].any()
    usd = played.rewards[:, 0].numpy() * environment.reward_usd
    assert usd == pytest.approx(net_profit(dataset, rows, wanted.numpy() - 1), abs=1e-3)
    # Episodes begin within the hours, so that no training is spent on the night.
    always_long = environment.play(lambda _, seen: torch.full((len(seen),), 2), 50, 1)
    assert always_long.observations[1, :, -1].all()


def test_hours_that_cannot_work_name_the_fix():
    with pytest.raises(InputError, match=r"dataset\.hours=17:00-16:00"):
        TradingHours.of(TradingSpec(flat_at_close=True), None)
    with pytest.raises(InputError, match=r"trading\.hours=9-17 .* an open and a close"):
        TradingSpec("9-17")
    with pytest.raises(InputError, match=r"trading\.hours=16:10-16:50"):
        TradingHours.of(TradingSpec("16:10-16:50"), CME).require_fit(small_bars())


def test_a_file_of_day_sessions_must_say_when_those_end():
    bars = generate_bars(9000)
    minute = (np.arange(len(bars)) % 1380 + 17 * 60) % 1440
    days = replace(bars, table=bars.table.filter((minute >= 510) & (minute < 900)))
    with pytest.raises(InputError, match=r"dataset\.hours=08:30-15:00"):
        FLAT.require_fit(days)
    DAYTIME.require_fit(days)
    TradingHours.of(TradingSpec(flat_at_close=True), "08:30-15:00").require_fit(days)
