from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from runner.errors import InputError
from runner.market.clock import from_wall, to_wall
from tests.ingest.exports import HEADER, as_csv, as_parquet, as_table, make_bars, save
from tests.ingest.reading import read, said, values

NEW_YORK = ZoneInfo("America/New_York")


def written(bars, spelling, zone=UTC):
    lines = (f"{b.at.astimezone(zone):{spelling}},{b.prices()},{b.v}\n" for b in bars)
    return "".join([HEADER + "\n", *lines])


def from_day(*day, **options):
    return make_bars(start=datetime(*day, tzinfo=UTC), **options)


def test_day_or_month_first_is_asked_when_no_date_settles_it(tmp_path):
    bars = from_day(2024, 3, 4, minutes=30)
    path = save(tmp_path, written(bars, "%m/%d/%Y %H:%M"))
    with pytest.raises(InputError, match=r"(?s)'03/04/2024' .*line 2.*date_order=dmy or .*=mdy"):
        read(path)
    assert values(read(path, date_order="mdy")) == values(bars)
    assert read(path, date_order="dmy").stamps()[0] == values(from_day(2024, 4, 3))[0][0]


def test_the_last_file_of_a_folder_can_settle_it(tmp_path):
    days = [from_day(2024, 3, day) for day in (11, 12, 13)]
    for number, bars in enumerate(days):
        save(tmp_path, written(bars, "%d/%m/%Y %H:%M"), f"{number}.csv")
    assert values(read(tmp_path)) == values([bar for bars in days for bar in bars])


def test_dotted_dates_are_day_first_and_that_is_said(tmp_path):
    bars = from_day(2024, 3, 4)
    got = read(save(tmp_path, written(bars, "%d.%m.%Y %H:%M")))
    assert values(got) == values(bars)
    assert "date_order=mdy" in said(got)


def test_dates_of_both_orders_are_refused(tmp_path):
    text = written(from_day(2024, 3, 14), "%d/%m/%Y %H:%M")
    with pytest.raises(InputError, match=r"goes against dataset\.date_order=mdy"):
        read(save(tmp_path, text), date_order="mdy")
    with pytest.raises(InputError, match="goes against the other dates"):
        read(save(tmp_path, text + written(from_day(2024, 3, 15), "%m/%d/%Y %H:%M")))


def test_two_digit_years_go_where_the_days_stay_together(tmp_path):
    bars = from_day(2024, 3, 14, minutes=60)
    for spelling in ("%y%m%d %H%M", "%d/%m/%y %H:%M", "%y-%m-%d %H:%M"):
        assert values(read(save(tmp_path, written(bars, spelling)))) == values(bars)


def test_an_offset_is_not_taken_for_seconds(tmp_path):
    bars = make_bars()
    text = written(bars, "%m/%d/%Y %H:%M-04:00", NEW_YORK)
    assert values(read(save(tmp_path, text))) == values(bars)


@pytest.mark.parametrize("spelling", ["%m/%d %H:%M", "%d-%b %H:%M:%S", "%M:%S.0"])
def test_an_hour_is_not_taken_for_a_missing_year(tmp_path, spelling):
    text = written(from_day(2024, 3, 14, minutes=60), spelling)
    with pytest.raises(InputError, match=r"readable time|no column of dates"):
        read(save(tmp_path, text), timezone="UTC")


def test_stamps_without_a_zone(tmp_path):
    bars = make_bars()
    path = save(tmp_path, written(bars, "%F %T", NEW_YORK))
    assert "read as UTC" in said(read(path))
    for zone in ("America/New_York", "UTC-4", "-04:00"):
        got = read(path, timezone=zone)
        assert values(got) == values(bars)
        assert "UTC" not in said(got)


def test_a_zone_in_the_stamps_wins_over_the_config(tmp_path):
    bars = make_bars()
    got = read(save(tmp_path, as_csv(bars)), timezone="Asia/Tokyo")
    assert values(got) == values(bars)
    assert "unused" in said(got)


def test_an_abbreviation_with_several_meanings_needs_the_config(tmp_path):
    bars = make_bars()
    path = save(tmp_path, written(bars, "%F %T %Z", ZoneInfo("Asia/Kolkata")))
    with pytest.raises(InputError, match="'IST'"):
        read(path)
    assert values(read(path, timezone="Asia/Kolkata")) == values(bars)


@pytest.mark.parametrize("minutes", [5, 60])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("day", [(2024, 11, 3), (2024, 3, 10)])
def test_the_order_of_rows_settles_a_clock_change(tmp_path, day, order, minutes):
    bars = from_day(*day, minutes=minutes)
    path = save(tmp_path, written(bars[::order], "%F %T", NEW_YORK))
    assert values(read(path, timezone=NEW_YORK.key)) == values(bars)


def test_a_repeated_hour_without_a_zone_names_the_fix(tmp_path):
    path = save(tmp_path, written(from_day(2024, 11, 3, minutes=5), "%F %T", NEW_YORK))
    with pytest.raises(InputError, match=r"clocks went back.*dataset\.timezone"):
        read(path)


def test_an_hour_that_came_twice_and_is_there_once(tmp_path):
    bars = from_day(2024, 11, 3, 6, minutes=5)  # from the second 01:00
    path, zone = save(tmp_path, written(bars, "%F %T", NEW_YORK)), NEW_YORK.key
    with pytest.raises(InputError, match=r"(?s)01:00:00 .*came twice.*dataset\.clock_change"):
        read(path, timezone=zone)
    assert values(read(path, timezone=zone, clock_change="later")) == values(bars)
    assert values(read(path, timezone=zone, clock_change="drop")) == values(bars[12:])
    assert read(path, timezone=zone, clock_change="earlier").stamps()[0] == (bars[0].s - 3600) * 1e9


def test_an_hour_that_never_came(tmp_path):
    path = save(tmp_path, written(from_day(2024, 3, 10, minutes=5), "%F %T"))
    with pytest.raises(InputError, match=r"02:00:00 .*never came"):
        read(path, timezone=NEW_YORK.key)


@pytest.mark.parametrize("late", [timedelta(minutes=5), timedelta(minutes=5, milliseconds=-1)])
def test_stamps_that_mark_the_close(tmp_path, late):
    bars = make_bars(minutes=5)
    lines = "".join(f"{b.at + late},{b.prices()},{b.v}\n" for b in bars)
    assert values(read(save(tmp_path, lines), stamps="close")) == values(bars)


def test_typed_columns_of_every_kind(tmp_path):
    bars = make_bars(price=1.08, tick=0.00005)
    table = as_table(bars)
    stamps, rest = table["timestamp"], table.drop_columns("timestamp")
    naive = stamps.cast(pa.timestamp("ms"))
    seconds = pa.array([bar.s for bar in bars])
    since_midnight = pa.array([timedelta(seconds=bar.s % 86_400) for bar in bars])
    narrow = pa.schema([(name, pa.float32()) for name in rest.column_names])
    for times in (
        {"__index_level_0__": stamps.cast(pa.timestamp("s", "Asia/Tokyo"))},
        {"date": naive.cast(pa.date32()), "time": naive.cast(pa.time32("ms"))},
        {"date": naive.cast(pa.date32()), "time": since_midnight},
        {"date": pa.array([20240313] * 120), "time": [int(f"{b.at:%H%M}") for b in bars]},
        {"ts": seconds.cast(pa.float64())},
        {"when": stamps.cast(pa.string()).dictionary_encode()},
    ):
        for prices in (
            rest,
            rest.cast(narrow),
            rest.cast(pa.schema((n, pa.string()) for n in narrow.names)),
        ):
            saved = pa.table({name: prices[name] for name in prices.column_names} | times)
            assert values(read(save(tmp_path, as_parquet(saved)))) == values(bars), saved.schema


@pytest.mark.parametrize("name", ["America/Chicago", "Australia/Lord_Howe", "Asia/Kolkata"])
def test_the_wall_clock_agrees_with_zoneinfo(name):
    zone, seconds = ZoneInfo(name), np.arange(1_700_000_000, 1_735_000_000, 1801)
    offsets = [
        datetime.fromtimestamp(s, zone).utcoffset().total_seconds() for s in seconds.tolist()
    ]
    stamps, wall = seconds * 10**9, (seconds + np.array(offsets, np.int64)) * 10**9
    assert (to_wall(stamps, zone) == wall).all()
    before, after = from_wall(wall, zone)
    assert ((before == stamps) | (after == stamps)).all()
    assert (before != after).sum() <= 4


def test_a_date_with_an_offset_keeps_its_day_beside_a_clock(tmp_path):
    bars, berlin = make_bars(), ZoneInfo("Europe/Berlin")
    text = written(bars, "%Y-%m-%d 00:00:00+01:00,%H:%M", berlin).replace("timestamp", "date,time")
    assert values(read(save(tmp_path, text), timezone="Europe/Berlin")) == values(bars)


def test_the_year_may_come_before_a_named_month(tmp_path):
    bars = make_bars()
    assert values(read(save(tmp_path, written(bars, "%d-%b-%y %H:%M")))) == values(bars)
    path = save(tmp_path, written(bars, "%y-%b-%d %H:%M"))
    assert values(read(path, date_order="ymd")) == values(bars)


def test_est_is_taken_at_its_word_and_says_so(tmp_path):
    bars = from_day(2024, 7, 17, 14)
    got = read(save(tmp_path, written(bars, "%Y-%m-%d %H:%M", ZoneInfo("EST"))), timezone="EST")
    assert values(got) == values(bars) and "dataset.timezone=America/New_York" in said(got)
