import math
import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from runner.errors import InputError
from runner.market.sample import generate_bars
from tests.ingest.exports import as_csv, as_parquet, make_bars, save, shifted
from tests.ingest.reading import read, said, values

BARS = make_bars()
CHICAGO = ZoneInfo("America/Chicago")


def with_bar(tmp_path, **changes):
    return save(tmp_path, as_csv([*BARS[:50], replace(BARS[50], **changes), *BARS[51:]]))


def test_clean_bars_get_no_warning(tmp_path):
    assert (
        read(
            save(tmp_path, as_csv(BARS)), name="es", tick_size=0.25, point_value=50, fee_usd=2
        ).warnings
        == ()
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"c": math.nan}, "missing or infinite"),
        ({"h": math.inf}, "missing or infinite"),
        ({"o": 2**63 - 1}, "missing or infinite"),
        ({"lo": 0}, "zero or less"),
        ({"h": BARS[50].lo - 1}, "high below the low"),
        ({"c": 50.0}, "far outside"),
    ],
)
def test_a_bad_row_is_dropped_or_refused(tmp_path, changes, message):
    path = with_bar(tmp_path, **changes)
    got = read(path)
    assert values(got) == values(BARS[:50] + BARS[51:])
    assert message in said(got) and "line 52" in said(got)
    with pytest.raises(InputError, match=message):
        read(path, bad_rows="refuse")


def test_many_bad_rows_are_refused_unless_allowed(tmp_path):
    rows = [replace(b, h=b.lo - 1) if n % 10 == 0 else b for n, b in enumerate(BARS)]
    with pytest.raises(InputError, match=r"(?s)12 rows of 120.*dataset\.bad_rows=drop"):
        read(save(tmp_path, as_csv(rows)))
    assert len(read(save(tmp_path, as_csv(rows)), bad_rows="drop")) == 108


def test_minutes_filled_with_nothing_are_no_fault(tmp_path):
    nothing = dict.fromkeys(("o", "h", "lo", "c"), math.nan)
    got = read(save(tmp_path, as_csv([replace(b, **nothing) for b in BARS[:100]] + BARS[100:])))
    assert values(got) == values(BARS[100:])
    assert "100 rows with no prices" in said(got)


def test_what_is_mended_is_said(tmp_path):
    got = read(with_bar(tmp_path, c=BARS[50].h + 1, v=-1))
    assert values(got)[50][2:] == (BARS[50].h + 1, BARS[50].lo, BARS[50].h + 1, 0)
    assert "1 row with the open or close outside" in said(got) and "negative volume" in said(got)


def test_shuffled_and_repeated_rows(tmp_path):
    got = read(save(tmp_path, as_csv(random.Random(0).sample(BARS + BARS[:7], 127))))
    assert values(got) == values(BARS)
    assert "7 rows as exact duplicates" in said(got) and "out of time order" in said(got)


@pytest.mark.parametrize("changes", [{"h": 5500.0}, dict.fromkeys(("o", "h", "lo", "c"), 500.0)])
def test_a_spike_is_reported_and_can_be_dropped(tmp_path, changes):
    path = with_bar(tmp_path, **changes)
    got = read(path)
    assert len(got) == 120 and "Kept 1 bar with a price spike" in said(got)
    assert "jumps" not in said(got)
    assert values(read(path, spikes="drop")) == values(BARS[:50] + BARS[51:])


def test_a_move_that_lasts_is_no_spike(tmp_path):
    fall = replace(BARS[50], lo=BARS[50].lo - 200, c=BARS[50].c - 200)
    assert "spike" not in said(
        read(save(tmp_path, as_csv([*BARS[:50], fall, *shifted(BARS[51:], -200)])))
    )


def test_a_change_of_scale_is_noticed(tmp_path):
    got = read(save(tmp_path, as_csv(BARS[:50] + shifted(BARS[50:], 13_000))))
    assert "two products or two scales" in said(got)


@pytest.mark.parametrize("name", ["es", "file"])
def test_gaps_leave_out_nights_and_weekends(tmp_path, name):
    table = generate_bars(12_000).table
    assert "gap" not in said(read(save(tmp_path, as_parquet(table)), name=name))
    holed = table.take(np.delete(np.arange(12_000), [7, *range(3000, 3090)]))
    got = read(save(tmp_path, as_parquet(holed)), name=name)
    assert "2 gaps with 91 bars missing" in said(got) and "longest is 90 minutes" in said(got)


def test_trading_hours_point_to_the_zone_or_the_stamps(tmp_path):
    week = make_bars(600, datetime(2024, 6, 9, 22, tzinfo=UTC), minutes=5)
    week = [bar for bar in week if bar.at.hour != 21]
    local = "".join(f"{b.at.astimezone(CHICAGO):%F %T},{b.prices()},{b.v}\n" for b in week)
    assert "fit with dataset.timezone=America/Chicago" in said(
        read(save(tmp_path, local), name="es")
    )
    late = as_csv([replace(bar, at=bar.at + timedelta(minutes=5)) for bar in week])
    assert "dataset.stamps=close" in said(read(save(tmp_path, late), name="es"))


def test_thin_bars_keep_their_length(tmp_path):
    thin = [bar for n, bar in enumerate(make_bars(300)) if n % 5 in (0, 2, 4)]
    assert read(save(tmp_path, as_csv(thin))).interval_s == 60


DAYS = make_bars(24 * 5, datetime(2024, 3, 11, tzinfo=UTC), minutes=60)


@pytest.mark.parametrize(
    ("keys", "kept"),
    [
        ({"start": "2024-03-12", "end": "2024-03-13"}, slice(24, 72)),
        ({"end": "2024-03-11T06:00"}, slice(6)),
        ({"start": "2024-03-12", "timezone": "America/Chicago"}, slice(29, None)),
        ({"last_days": 2}, slice(72, None)),
        ({"last_days": 1, "end": "2024-03-12"}, slice(24, 48)),
        ({"last_days": 36_500}, slice(None)),
    ],
)
def test_a_period(tmp_path, keys, kept):
    assert values(read(save(tmp_path, as_csv(DAYS)), **keys)) == values(DAYS[kept])


def test_a_period_without_bars(tmp_path):
    with pytest.raises(InputError, match="they run from 2024-03-11T00:00:00Z"):
        read(save(tmp_path, as_csv(DAYS)), start="2025-01-01")


def test_resampling(tmp_path):
    bars = BARS[2:50] + BARS[61:]
    groups = {}
    for bar in bars:
        groups.setdefault(bar.s // 300 * 300 * 10**9, []).append(bar)
    expected = [
        (at, g[0].o, max(b.h for b in g), min(b.lo for b in g), g[-1].c, sum(b.v for b in g))
        for at, g in groups.items()
    ]
    got = read(path := save(tmp_path, as_csv(bars)), resample="5m")
    assert (values(got), got.interval_s) == (expected, 300)
    with pytest.raises(InputError, match="multiple of the bars' length, which is 1 minute"):
        read(path, resample="90s")


def test_daily_bars_begin_with_the_session(tmp_path):
    got = read(save(tmp_path, as_parquet(generate_bars(1380 * 7).table)), name="es", resample="1d")
    starts = [at.astimezone(CHICAGO) for at in got.table["timestamp"].to_pylist()]
    assert [(at.weekday(), at.hour) for at in starts] == [
        (day, 17) for day in (6, 0, 1, 2, 3, 6, 0)
    ]
