"""Drifting stamps, partitioned folders, prices as bytes, and cells that hold infinity."""

import json
import shutil
from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from runner.errors import InputError
from runner.ingest.frames import read_bars
from tests.drive import spotswarm
from tests.ingest.exports import HEADER, as_csv, as_parquet, as_table, make_bars, save, shifted
from tests.ingest.reading import read, said, values
from tests.ingest.test_futures import parent_export

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")
BARS = make_bars(300)
DRIFTS = {  # seconds by which the nth stamp is off
    "early": lambda n: -(n // 60) / 1000,
    "late": lambda n: n / 10**5,
    "steady": lambda n: -0.003,
    "jitter": lambda n: (n * 7919 % 1800 - 900) / 1000,
    "whole seconds": lambda n: -(n // 100),
}


def off(bars, drift):
    return [replace(b, at=b.at + timedelta(seconds=drift(n))) for n, b in enumerate(bars)]


@pytest.mark.parametrize("drift", DRIFTS)
def test_stamps_just_off_the_minute_are_that_minute(tmp_path, drift):
    right, bars = read(save(tmp_path, as_csv(BARS)), resample="5m"), off(BARS, DRIFTS[drift])
    stamps = (str, lambda at: at.timestamp(), lambda at: at.timestamp() / 86_400 + 25_569)
    texts = ([HEADER, *(f"{stamp(b.at)},{b.prices()},{b.v}" for b in bars), ""] for stamp in stamps)
    for content in (as_parquet(as_table(bars)), *map("\n".join, texts)):
        assert values(read(save(tmp_path, content), resample="5m")) == values(right)
    assert "off the minute" in said(read(save(tmp_path, as_parquet(as_table(bars)))))


def test_stamps_that_mean_what_they_say_are_not_rounded(tmp_path):
    def stamps(bars):
        return read(save(tmp_path, as_parquet(as_table(bars)))).stamps()

    seconds = make_bars(300, minutes=1 / 60)
    assert values(seconds)[-1][0] == stamps(off(seconds, DRIFTS["early"]))[-1]
    assert set(np.diff(stamps(seconds[:4]))) == {10**9}
    assert set(np.diff(stamps(make_bars(300, minutes=1 / 240)))) == {250 * 10**6}
    assert set(stamps(off(BARS, lambda _: 59.999)) % (60 * 10**9)) == {59_999 * 10**6}


def partitioned(folder, bars, place, columns, suffix):
    """Save each bar in the folder that `place` names, with these `columns` before its prices."""
    for name in dict.fromkeys(map(place, bars)):
        own = [bar for bar in bars if place(bar) == name]
        frame = as_table(own).to_pandas().drop(columns="timestamp")
        for title, cell in columns.items():
            frame.insert(0, title, list(map(cell, own)))
        file = save(folder, "", f"{name}/part-0.{suffix}")
        (frame.to_csv if suffix == "csv" else frame.to_parquet)(file, index=False)
    return folder


STAMP, SYMBOL = {"timestamp": lambda b: b.at}, {"symbol": lambda b: b.symbol}
CLOCK = {"time": lambda b: b.at.time()}
MONTHS = {"ESM4": "202406", "ESU4": "202409"}
PARTITIONS = {
    "contract": (lambda b: f"symbol={b.symbol}", STAMP),
    "escaped": (lambda b: f"Ticker=ES%20{MONTHS[b.symbol][4:]}-24", STAMP),
    "product and contract": (lambda b: f"product=ES/contract={b.symbol}", STAMP),
    "product and month": (lambda b: f"root=ES/contract={b.symbol[2:]}", STAMP),
    "product and expiry": (lambda b: f"symbol=ES/expiry={MONTHS[b.symbol]}", STAMP),
    "product and id": (lambda b: f"symbol=ES/instrument_id={ord(b.symbol[2])}", STAMP),
    "product outside": (lambda b: "symbol=ES", STAMP | SYMBOL),
    "product inside": (lambda b: f"contract={b.symbol}", STAMP | {"symbol": lambda b: "ES"}),
    "date": (lambda b: f"date={b.at:%F}", CLOCK | SYMBOL),
    "date and contract": (lambda b: f"dt={b.at:%Y%m%d}/symbol={b.symbol}", CLOCK),
    "year to day": (lambda b: f"year=2024/month={b.at.month}/day={b.at.day}", CLOCK | SYMBOL),
    "date of the export": (lambda b: "date=2030-01-01", STAMP | SYMBOL),
}


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("kind", PARTITIONS)
def test_a_key_value_folder_counts_as_a_column(tmp_path, kind, suffix):
    bars = parent_export({"ESM4": [9, 4, 3, 1], "ESU4": [2, 6, 8, 9]})
    bars = [bar for bar in bars if bar.symbol in MONTHS]
    whole = read(save(tmp_path, as_csv(bars)))
    folder = partitioned(tmp_path / "lake", bars, *PARTITIONS[kind], suffix)
    assert len(whole.rolls) == 1 and read(folder).digest() == whole.digest()
    assert read(shutil.make_archive(str(folder), "zip", folder)).digest() == whole.digest()


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_daily_bars_may_have_no_column_of_times(tmp_path, suffix):
    bars = make_bars(8, BARS[0].at.replace(hour=0, minute=0), minutes=1440)
    folder = partitioned(tmp_path, bars, lambda b: f"date={b.at:%F}", {}, suffix)
    assert values(read(folder)) == values(bars)


def test_products_in_folders_are_kept_apart(tmp_path):
    bars = {name: shifted(BARS, n, symbol=name) for n, name in enumerate(("ES", "NQ", "HG"))}
    every = [bar for own in bars.values() for bar in own]
    partitioned(tmp_path, every, lambda b: f"product={b.symbol}", STAMP, "parquet")
    with pytest.raises(InputError, match="3 products: ES, HG and NQ"):
        read(tmp_path)
    for name, own in bars.items():
        found = read(tmp_path, symbol=name)
        assert (found.instrument, values(found)) == (name, values(own))
    with pytest.raises(InputError, match="holds NQ, and not ES"):
        read(tmp_path / "product=NQ", name="es")


def in_bytes(spell, kind):
    table = as_table(BARS)
    numbers = {n: pa.array(map(spell, table[n].to_pylist()), kind) for n in table.column_names[1:]}
    return pa.table({"ts_event": table["timestamp"]} | numbers)


@pytest.mark.parametrize(("width", "digits"), [(8, 9), (16, 16)])
def test_nautilus_prices_are_read_and_other_bytes_are_named(tmp_path, width, digits):
    def spell(value):
        return (round(value * 100) * 10 ** (digits - 2)).to_bytes(width, "little")

    table = in_bytes(spell, pa.binary(width))
    about = {"price_precision": "2", "instrument_id": "ESM4.SIM"}
    bars = read(save(tmp_path, as_parquet(table.replace_schema_metadata(about))))
    assert (bars.instrument, values(bars)) == ("ES", values(BARS))
    for source in (save(tmp_path, as_parquet(table)), table.to_pandas()):
        with pytest.raises(InputError, match=r"(?s)holds raw bytes.*as numbers"):
            read_bars(source)


def test_bytes_that_spell_numbers_are_numbers(tmp_path):
    table = in_bytes(lambda value: str(value).encode(), pa.binary())
    assert values(read(save(tmp_path, as_parquet(table)))) == values(BARS)
    assert read_bars(table.to_pandas())["close"].to_pylist() == [bar.c for bar in BARS]


@pytest.mark.parametrize(
    "word", ["inf", "-Inf", "Infinity", "-∞", "1.#INF", "-nan(ind)", "#DIV/0!", "1e999", "1e300"]
)
def test_infinity_is_an_empty_cell_in_any_column(tmp_path, word):
    def saved(cell):
        rows = [[*bar.line().split(","), str(n % 7), str(n % 5)] for n, bar in enumerate(BARS)]
        for row, column in ((3, 4), (5, 5), (6, 5), (7, 6), (8, 6), (9, 7), (10, 7)):
            rows[row][column] = cell
        lines = [f"{HEADER},mine,other", *map(",".join, rows), ""]
        return read(save(tmp_path, "\n".join(lines)), features=("mine",), encoding="utf-8")

    found, empty = saved(word), saved("")
    assert (found.digest(), found.warnings) == (empty.digest(), empty.warnings)
    assert np.isnan(found.column("mine")).sum() == 2 and len(found) == len(BARS) - 1


def test_accountants_negative_numbers(tmp_path):
    cells = {"(1.5)": -1.5, "2.25-": -2.25, '"($1,200.50)"': -1200.5, "3": 3}
    rows = (f"{bar.line()},{cell}\n" for bar, cell in zip(BARS, cells, strict=False))
    bars = read(save(tmp_path, "".join([f"{HEADER},mine\n", *rows])), features=("mine",))
    assert bars.column("mine").tolist() == [*cells.values()]


def test_the_categories_of_polars(tmp_path):
    frame = pl.from_arrow(as_table(BARS)).with_columns(symbol=pl.lit("ESM4"))
    frame.cast(pl.String).cast(pl.Categorical).write_ipc(tmp_path / "bars.arrow")
    bars = read(tmp_path / "bars.arrow")
    assert (bars.instrument, values(bars)) == ("ES", values(BARS))


def test_the_reported_files(shared_data, subtests):
    folder = shared_data / "reported"
    keys = ("rows", "bars", "first", "last", "first_close", "last_close", "volume", "rolls")
    keys += ("instrument", "own_columns")
    cases = json.loads((folder / "expected.json").read_text())
    for name, wanted in ((name, case) for name, case in cases.items() if "bars" in case):
        with subtests.test(name):
            found = spotswarm(*wanted["overrides"], f"dataset.path={folder / name}", "output=json")
            assert all(found.record[key] == wanted[key] for key in keys if key in wanted)
    closes = read(folder / "excel_stamp_drift.xlsx", resample="5m").column("close")
    assert closes.sum() == cases["excel_stamp_drift.xlsx"]["sum_of_closes"]
