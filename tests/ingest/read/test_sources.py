import gzip
from dataclasses import replace

import databento_dbn as dbn
import pyarrow as pa
import pytest

from runner.errors import InputError
from runner.ingest.load import load_bars
from runner.ingest.read import limits
from runner.market.spec import DatasetSpec
from runner.store.files import Store
from tests.ingest.exports import as_csv, as_dbn, as_feather, as_parquet, as_table, make_bars, save
from tests.ingest.packers import PACKERS, zipped
from tests.ingest.reading import read, said, values

BARS = make_bars()


@pytest.mark.parametrize(
    "name", ["my bars (1).csv", "été.CSV", "[2024].csv", "~", "~draft.csv", "a*b"]
)
def test_names_work_as_typed(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    save(tmp_path, as_csv(BARS), name)
    save(tmp_path, as_csv(make_bars(seed=1)), "2.csv")  # which "[2024].csv" matches as a pattern
    assert values(read(name)) == values(BARS)


def test_home_and_a_glob_under_a_folder_with_brackets(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    save(tmp_path, as_csv(BARS[:70]), "old [x]/a.csv")
    save(tmp_path, as_csv(BARS[70:]), "old [x]/b.csv")
    assert values(read("~/old [x]/*.csv")) == values(BARS)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("none.csv", "no file or folder"),
        ("*.csv", "No file matches"),
        (".", "holds no Parquet"),
        ("x" * 999, "no file"),
    ],
)
def test_nothing_to_read(tmp_path, path, message):
    with pytest.raises(InputError, match=message):
        read(f"{tmp_path}/{path}")


def test_a_folder_of_overlapping_files_in_any_formats(tmp_path):
    save(tmp_path, as_parquet(as_table(BARS[:50])), "2024/a.parquet")
    save(tmp_path, gzip.compress(as_csv(BARS[40:90]).encode()), "b.csv.gz")
    save(tmp_path, as_dbn(BARS[80:]), "c.dbn")
    save(tmp_path, as_dbn([]), "holiday.dbn")
    for other in ("manifest.json", "symbology.csv", "README.txt", ".DS_Store"):
        save(tmp_path, "no bars", other)
    for path in (tmp_path, tmp_path / "*"):
        got = read(path)
        assert (values(got), got.rows) == (values(BARS), 140)
        assert "20 rows as exact duplicates" in said(got) and "1 empty file" in said(got)


def test_conflicting_files_are_refused(tmp_path):
    changed = replace(BARS[59], v=BARS[59].v + 1)
    save(tmp_path, as_csv(BARS[:60]), "a.csv")
    save(tmp_path, as_csv([changed, *BARS[60:]]), "b.csv")
    with pytest.raises(InputError, match=r"conflicting.*volume.*a\.csv, line 61.*b\.csv, line 2"):
        read(tmp_path)
    assert values(read(tmp_path, conflicts="first")) == values(BARS)
    assert values(read(tmp_path, conflicts="last"))[59] == values([changed])[0]


def test_files_of_two_bar_lengths_are_refused(tmp_path):
    save(tmp_path, as_csv(BARS), "a.csv")
    save(tmp_path, as_csv(make_bars(minutes=5)[60:]), "b.csv")
    with pytest.raises(InputError, match=r"1 minute, and .*b\.csv has bars of 5 minutes"):
        read(tmp_path)


@pytest.mark.parametrize(
    "name", ["ES.FUT.csv", "es_1m.csv", "CME_MINI_ES1!, 1.csv", "ESM24.txt", "ES/1.csv"]
)
def test_an_instrument_is_found_by_name(tmp_path, name):
    folder = tmp_path / "es futures"
    save(folder, as_csv(BARS), name)
    for other in ("MES_1m.csv", "futures.csv", "prices.csv", "NQ_vs_ES.csv", "6E.FUT.csv"):
        save(folder, as_csv(make_bars(seed=1)), other)
    got = load_bars(DatasetSpec(name="es", dir=str(folder)))
    assert (values(got), got.instrument) == (values(BARS), "ES")
    with pytest.raises(InputError, match="has ZN in its name"):
        load_bars(DatasetSpec(name="zn", dir=str(folder)))


def test_files_named_after_two_products_are_not_joined(tmp_path):
    save(tmp_path, as_csv(BARS[:60]), "ES_1m.csv")
    save(tmp_path, as_csv(BARS[60:]), "NQ_1m.csv")
    with pytest.raises(InputError, match="2 products: ES and NQ"):
        read(tmp_path)
    assert values(read(tmp_path, name="nq")) == values(BARS[60:])
    assert "its name says NQ" in said(read(tmp_path / "NQ_1m.csv", name="es"))


def test_a_bucket(bucket):
    store = Store.at(bucket)
    store.write("bars/ES day 1.parquet", as_parquet(as_table(BARS[:60])))
    store.write("bars/ES day 2.csv.gz", gzip.compress(as_csv(BARS[60:]).encode()))
    store.write("bars/manifest.json", b"{}")
    assert values(read(f"{bucket}/bars/ES day 1.parquet")) == values(BARS[:60])
    assert values(read(f"{bucket}/bars/*.gz")) == values(BARS[60:])
    assert values(read(f"{bucket}/bars/")) == values(BARS)
    assert values(load_bars(DatasetSpec(name="es", dir=bucket))) == values(BARS)
    with pytest.raises(InputError, match="no file or folder"):
        read(f"{bucket}/other.parquet")


def test_dbn_that_is_empty_or_not_bars(tmp_path):
    with pytest.raises(InputError, match="header but no bars"):
        read(save(tmp_path, as_dbn([])))
    with pytest.raises(InputError, match="trades records, not bars"):
        read(save(tmp_path, as_dbn([], dbn.Schema.TRADES)))


def test_dbn_recorded_live_has_heartbeats(tmp_path):
    data = as_dbn(BARS, between=bytes(dbn.SystemMsg(1, "Heartbeat")))
    assert values(read(save(tmp_path, data))) == values(BARS)


def test_a_broken_spreadsheet_is_refused(tmp_path):
    with pytest.raises(InputError, match="truncated or damaged"):
        read(save(tmp_path, zipped(b"<workbook/>", "xl/workbook.xml")))


@pytest.mark.parametrize("packer", ["gzip", "zstd", "xz", "zip"])
def test_a_small_file_that_unpacks_to_a_huge_one(tmp_path, packer):
    piece = b"0" * 2**22
    # Streams may follow one another, so 4 GiB cost no more to make than 4 MiB.
    data = zipped(piece * 10) if packer == "zip" else PACKERS[packer](piece) * 1024
    with pytest.raises(InputError, match="unpacks to over 200 times"):
        read(save(tmp_path, data))


def test_columnar_files_that_unpack_to_huge_ones(tmp_path):
    zeros = pa.table({"close": pa.repeat(0.0, 5_000_000)})
    with pytest.raises(InputError, match="unpacks to over 200 times"):
        read(save(tmp_path, as_feather(zeros, "zstd")))
    many = pa.table({"close": pa.nulls(limits.MAX_ROWS + 1)})
    with pytest.raises(InputError, match="limit of 20,000,000 rows"):
        read(save(tmp_path, as_parquet(many)))


def test_a_file_past_the_limit_is_not_opened(tmp_path):
    with (tmp_path / "bars.csv").open("wb") as file:
        file.truncate(limits.MAX_BYTES + 1)  # sparse, so it takes no room
    with pytest.raises(InputError, match="limit of 2 GiB"):
        read(tmp_path)


@pytest.mark.parametrize("write", [as_csv, as_dbn, lambda bars: as_feather(as_table(bars))])
def test_the_limit_on_rows_covers_all_files_together(tmp_path, monkeypatch, write):
    monkeypatch.setattr(limits, "MAX_ROWS", 100)
    assert len(read(save(tmp_path, write(BARS[:60]), "a.csv"))) == 60
    save(tmp_path, write(BARS[60:]), "b.csv")
    with pytest.raises(InputError, match="limit of 100 rows"):
        read(tmp_path)
