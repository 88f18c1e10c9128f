"""Layouts of real exports that a reader can get wrong without a word."""

import datetime as dt
import io
import json
import os
import random
import zipfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from runner.errors import InputError
from tests.drive import spotswarm
from tests.ingest.reading import read, said

SAMPLES = Path(__file__).with_name("misread")
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
HEADER = "time,open,high,low,close,volume"


def walk(stamps, price=5000, seed=7):
    """Rows of a driftless walk, each opening at the close before it."""
    rng, rows = random.Random(seed), []
    for stamp in stamps:
        opened, price = price, price + round(rng.gauss(0, 8))
        high, low = max(opened, price) + rng.randint(0, 4), min(opened, price) - rng.randint(0, 4)
        rows.append([stamp, opened, high, low, price, rng.randint(200, 900)])
    return rows


def minutes(count, start=dt.datetime(2025, 3, 10, 13), step=1):  # noqa: DTZ001
    return [start + dt.timedelta(minutes=n * step) for n in range(count)]


def saved(path, rows, header=HEADER):
    lines = [header] * bool(header) + [",".join(map(str, row)) for row in rows]
    Path(path).write_text("\n".join(lines) + "\n")
    return path


def column(rows, place):
    return [row[place] for row in rows]


@pytest.mark.parametrize("name", EXPECTED)
def test_each_sample_gives_its_right_values(name):
    expected = dict(EXPECTED[name])
    overrides, _ = expected.pop("overrides"), expected.pop("behaviour")
    answer = spotswarm("task=inspect", f"dataset.path={SAMPLES / name}", *overrides, "output=json")
    if name == "trade_date_night.csv":
        assert answer.code == 2 and "trading-day dates" in answer.err
    else:
        assert {key: answer.record[key] for key in expected} == expected


def sessions(days, misdated):
    """A night from 21:00, and then a day from 09:00."""
    dates = np.busday_offset("2021-01-04", range(days + 1)).astype("datetime64[m]").tolist()
    return [
        stamp
        for before, day in pairwise(dates)
        for stamp in (
            *minutes(8, (day if misdated else before).replace(hour=21), 15),
            *minutes(15, day.replace(hour=9), 15),
        )
    ]


@pytest.mark.parametrize("order", [list, reversed, sorted])
def test_nights_with_trading_day_dates_are_refused_in_any_order(order, folder):
    with pytest.raises(InputError, match="trading-day dates"):
        read(saved("nights.csv", order(walk(sessions(60, misdated=True)))))
    assert len(read(saved("nights.csv", order(walk(sessions(60, misdated=False)))))) == 60 * 23


@pytest.mark.parametrize("seed", range(30))
def test_true_gaps_between_sessions_are_no_fault(seed, folder):
    rows, rng, gap = walk(sessions(40, misdated=False), seed=seed), random.Random(seed), 0
    for row in rows:
        gap += round(rng.gauss(0, 20 * seed**0.5)) * (row[0].minute == 0 and row[0].hour in (9, 21))
        row[1:5] = [price + gap for price in row[1:5]]
    assert len(read(saved("gaps.csv", rows))) == len(rows)


@pytest.mark.parametrize("seed", range(30))
def test_rows_that_are_only_out_of_order_are_sorted(seed, folder):
    rows, rng = walk(minutes(400), seed=seed), random.Random(seed)
    a, b = sorted(rng.sample(range(1, 399), 2))
    mixed = [rng.sample(rows, 400), rows[:a] + rows[b:] + rows[a:b], rows[:b] + rows[a:]][seed % 3]
    assert read(saved("mixed.csv", mixed)).column("close").tolist() == column(rows, 4)


@pytest.mark.parametrize(
    ("header", "study"),
    [
        ("Open,High,Low,Close", lambda o, h, lo, c: (0, 9, -4, 3)),
        ("Open,High,Low,Close", lambda o, h, lo, c: (o, h, lo, (o + h + lo + c) / 4)),
        ("Close", lambda o, h, lo, c: (o,)),
    ],
)
def test_a_study_does_not_supply_the_close(header, study, folder):
    rows = walk(minutes(50))
    with_study = [[*row, *study(*row[1:5])] for row in rows]
    bars = read(saved("s.csv", with_study, f"Time,Open,High,Low,Last,Volume,{header}"))
    assert bars.column("close").tolist() == column(rows, 4)


@pytest.mark.parametrize("header", ["time,open,high,low,close,volume,lots", ""])
@pytest.mark.parametrize("multiplier", [0.001, 0.2, 300])
def test_turnover_is_not_taken_for_volume(multiplier, header, folder):
    rows = walk(minutes(80))
    both = [[*r[:5], round(multiplier * r[5] * (r[2] + r[3]) / 2, 2), r[5]] for r in rows]
    bars = read(saved("money.csv", both, header))
    assert bars.column("volume").tolist() == column(rows, 5) and "worth in money" in said(bars)


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize("alone", [False, True])
def test_a_running_total_is_not_taken_for_volume(alone, order, folder):
    rows = walk(minutes(120))
    totals = np.cumsum(np.reshape(column(rows, 5), (3, 40)), axis=1).ravel()
    both = [
        [*row[:5], total, *row[5:] * (not alone)] for row, total in zip(rows, totals, strict=True)
    ]
    path = saved("total.csv", order(both), HEADER + ",lots" * (not alone))
    assert read(path).column("volume").tolist() == column(rows, 5)
    assert read(path, columns="volume=volume").column("volume").tolist() == totals.tolist()


@pytest.mark.parametrize(
    "names",
    [("rb2503", "rb2506"), ("KEH25", "KEM25"), ("w_2025-03", "w_2025-06"), ("W MAR25", "W JUN25")],
)
def test_a_file_for_each_contract_rolls_under_any_name(names, folder):
    stamps = minutes(6 * 24, step=60)
    near, far = walk(stamps), walk(stamps, price=5100)
    for row in far:
        row[5] = 10 if row[0].day < 13 else 10_000 + row[5]
    for name, rows in zip(names, (near, far), strict=True):
        saved(f"{name}.csv", rows)
    bars = read(folder)
    assert np.array(bars.rolls, "datetime64[ns]").tolist() == [1741910400 * 10**9]  # on the 14th
    assert bars.column("close")[[0, -1]].tolist() == [near[0][4], far[-1][4]]


def test_a_file_for_each_month_of_one_series_does_not_roll(folder):
    rows = walk(minutes(70 * 4, step=360))
    for month in (3, 4, 5):
        saved(f"w_2025{month:02}.csv", [row for row in rows if month - 1 <= row[0].month <= month])
    bars = read(folder)
    assert bars.rolls == () and len(bars) == len(rows)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("split", [False, True])
def test_a_workbook_gives_the_bars_of_the_same_text(split, folder):
    rows = [[r[0], *(p / 8 for p in r[1:5]), r[5]] for r in walk(minutes(1500))]
    cells = [[r[0].date(), r[0].time(), *r[1:]] for r in rows] if split else rows
    header = ["date"] * split + HEADER.split(",")
    bars = read(workbook("b.xlsx", notes=[["From a vendor"]], bars=[header, *cells]))
    assert bars.digest() == read(saved("b.csv", rows)).digest() and "'notes'" in said(bars)
    assert "Passed over 1 spreadsheet" in said(read(folder))


def test_a_workbook_that_is_ambiguous_or_damaged_is_refused(folder):
    cells = [HEADER.split(","), *walk(minutes(9))]
    with pytest.raises(InputError, match="several sheets: 'ES' and 'NQ'"):
        read(workbook("b.xlsx", ES=cells, NQ=cells))
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "<")
    Path("b.xlsx").write_bytes(data.getvalue())
    with pytest.raises(InputError, match="damaged"):
        read("b.xlsx")


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("time,price,volume", "{t:%Y-%m-%d %H:%M:%S.%f},{p},3"),
        ("", "{t:%Y%m%d %H%M%S %f}0;{p};{p};{q};1"),
        ("", "{t:%m/%d/%Y,%H:%M:%S},{p},{p},{q},2"),
        (HEADER, "{t:%Y-%m-%d %H:%M:%S},{p},{p},{p},{p},1"),
        (HEADER, "{t:%Y-%m-%d %H:%M:%S.%f},0,{q},{p},{p},1"),
    ],
)
def test_ticks_are_refused_as_ticks(header, line, folder):
    rng, (moment,), lines = random.Random(0), minutes(1), []
    for _ in range(200):
        moment += dt.timedelta(milliseconds=rng.randint(1, 1500))
        price = 5000 + rng.randint(0, 8) / 4
        lines.append([line.format(t=moment, p=price, q=price + 0.25)])
    with pytest.raises(InputError, match="holds ticks"):
        read(saved("ticks.csv", lines, header))


def test_inspect_says_which_columns_it_ignored(folder):
    saved("b.csv", [[*row, 1, 2] for row in walk(minutes(9))], HEADER + ",vwap,ofi")
    inspect = ("task=inspect", "dataset.path=b.csv")
    assert spotswarm(*inspect, "output=json").record["files"][0]["ignored"] == ["vwap", "ofi"]
    assert "vwap and ofi" in spotswarm(*inspect).out


def test_a_name_that_is_not_utf8_is_read_through_a_pattern(folder):
    name = saved(os.fsdecode(b"caf\xe9.csv"), walk(minutes(9)))
    answer = spotswarm("task=inspect", f"dataset.path={name}")
    assert answer.code == 2 and "Rename the file, or put *" in answer.err
    for path in ("caf*.csv", "."):
        assert spotswarm("task=inspect", f"dataset.path={path}", "output=json").record["bars"] == 9


@pytest.mark.parametrize("task", ["inspect", "plan", "run"])
def test_a_constant_price_is_refused_at_once(task, folder):
    saved("still.csv", [[stamp, 5, 5, 5, 5, 1] for stamp in minutes(3000)])
    answer = spotswarm(f"task={task}", "dataset.path=still.csv", "plan.hours=1")
    assert answer.code == 2 and "never moves" in answer.err


def test_rolls_that_the_user_has_set_are_no_warning(folder):
    bars = read(saved("b.csv", walk(minutes(9))), rolls=("2025-03-10T13:05",))
    assert len(bars.rolls) == 1 and "rolls" not in said(bars)
