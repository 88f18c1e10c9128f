"""Clean bars stay the same bars through pandas and Parquet."""

from dataclasses import replace
from datetime import timedelta

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spotswarm
from runner.errors import InputError
from runner.ingest.frames import as_path
from runner.market.bars import facts_of
from tests.drive import ONCE
from tests.ingest.exports import as_csv, make_bars, save, shifted
from tests.ingest.reading import read, said, values

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MINUTE = timedelta(minutes=1)


def rolling(count=600, named=True):
    """Bars that jump by 60 points at their middle."""
    bars = make_bars(count, symbol="ESH4" * named)
    return bars[: count // 2] + shifted(bars[count // 2 :], 60, symbol="ESM4" * named)


def closing(bars):
    return [replace(bar, at=bar.at + MINUTE) for bar in bars]


def _through_arrow(table, path):
    pq.write_table(table, path)
    return path


def _through_pandas(table, path):
    table.to_pandas().set_index("timestamp").to_parquet(path)
    return path


def _through_feather(table, path):
    table.to_pandas().to_feather(path)
    return path


def _through_partitions(table, path):
    frame = table.to_pandas()
    frame.assign(part=frame.index // 50).to_parquet(path, partition_cols="part")
    return path


TRIPS = {
    "arrow": _through_arrow,
    "frame": lambda table, _: table.to_pandas(),
    "edited": lambda table, _: table.to_pandas().assign(note="a").dropna().iloc[::-1],
    "and back": lambda table, _: pa.Table.from_pandas(table.to_pandas()),
    "pandas": _through_pandas,
    "arrow, then pandas": lambda table, path: pd.read_parquet(_through_arrow(table, path)),
    "pandas twice": lambda table, path: pd.read_parquet(_through_pandas(table, path)),
    "feather": _through_feather,
    "partitions": _through_partitions,
}
FILES = {
    "contracts": (as_csv(rolling()), {}),
    "no contracts": (as_csv(rolling(named=False)), {}),
    "set": (as_csv(rolling(named=False)), {"rolls": ("2024-03-13T19:30",), "resample": "1h"}),
    "closes": (as_csv(closing(rolling())), {"stamps": "close", "resample": "5m"}),
    "scaled": (as_csv(rolling()), {"price_scale": 0.01, "name": "es"}),
    "columns": (as_csv(rolling()).replace("close", "x", 1), {"columns": "close=x"}),
    "one contract": (as_csv(rolling()), {"symbol": "ESM4"}),
}


def read_again(source, **keys):
    with as_path(source) as path:
        return read(path, **keys)


@pytest.mark.parametrize("kind", FILES)
def test_the_same_keys_give_the_same_bars_after_any_trip(tmp_path, kind):
    text, keys = FILES[kind]
    path = save(tmp_path, text, "ES_1m.csv")  # its name sets no terms, before or after
    clean, first = spotswarm.read_bars(path, **keys), read(path, **keys)
    for number, (name, trip) in enumerate(TRIPS.items()):
        again = read_again(trip(clean, tmp_path / f"{number}.parquet"), **keys)
        assert again.digest() == first.digest(), name


@pytest.mark.parametrize("trip", TRIPS)
def test_rolls_and_the_product_need_no_keys_again(tmp_path, trip):
    bars = rolling()
    clean = spotswarm.read_bars(save(tmp_path, as_csv(closing(bars))), stamps="close")
    again = read_again(TRIPS[trip](clean, tmp_path / "saved.parquet"))
    assert values(again) == values(bars)
    assert (again.instrument, again.rolls) == ("ES", (bars[300].s * 10**9,))


def test_clean_bars_are_not_searched_for_rolls(tmp_path):
    bars = [replace(bar, symbol="ESM4") for bar in rolling()]  # the jump is within one contract
    frame = spotswarm.read_bars(save(tmp_path, as_csv(bars))).to_pandas()
    assert read_again(frame).rolls == ()
    frame.attrs = {}
    assert "likely unmarked roll" in said(read_again(frame))


def test_a_frame_whose_stamps_were_changed_is_not_taken_for_clean(tmp_path):
    path = save(tmp_path, as_csv(rolling()))
    frame = spotswarm.read_bars(path).to_pandas()
    moved = frame.assign(timestamp=frame.timestamp + MINUTE)
    assert read_again(moved, stamps="close").digest() == read(path).digest()
    assert "dataset.stamps=close is unused" in said(read_again(frame, stamps="close"))
    longer = frame.set_index("timestamp").resample("5min").last()
    assert longer.attrs and read_again(longer).interval_s == 300
    assert facts_of(pa.table(longer))["interval_s"] is None


def test_a_product_from_a_files_name_is_still_checked(tmp_path):
    frame = spotswarm.read_bars(save(tmp_path, as_csv(make_bars()), "NQ.csv")).to_pandas()
    assert facts_of(spotswarm.read_bars(frame))["instrument"] == "NQ"
    with pytest.raises(InputError, match="holds NQ, and not ES"):
        read_again(frame, name="es")


@pytest.mark.usefixtures("folder")
def test_a_trip_keeps_the_run_and_its_predictions(tmp_path):
    bars = rolling(2400)
    path = save(tmp_path, as_csv(closing(bars)))
    clean = spotswarm.read_bars(path, stamps="close")
    first, again = (
        spotswarm.run("model=tft dataset.stamps=close", *ONCE, bars=given)
        for given in (path, clean.to_pandas())
    )
    assert again.run_id == first.run_id
    part = clean.slice(800, 700)
    predicted = first.model.predict(part.to_pandas())
    assert predicted == first.model.predict(part) == first.model.predict(pa.table(part.to_pandas()))
    assert predicted["timestamp"][-1].as_py() == bars[1499].at

    history = spotswarm.read_bars(save(tmp_path, as_csv(bars[:700]), "history.csv"))
    grown = pa.concat_tables([history, clean.slice(700)])  # it keeps the history's metadata
    assert not first.model.bars_from(history).rolls
    assert first.model.bars_from(grown).rolls == first.model.bars_from(clean).rolls != ()
