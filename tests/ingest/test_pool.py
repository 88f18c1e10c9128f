from dataclasses import replace

import pandas as pd
import pytest

from runner.errors import InputError
from runner.ingest.load import load_bars
from runner.ingest.pool import load_with_pool, pool_use
from runner.market.bars import Bars
from runner.market.sample import generate_bars
from runner.market.spec import DatasetSpec
from runner.store.files import Store


def write(path, seed, rows=slice(None), symbols=(), naive=False):
    """Some of 6,000 generated bars, as a vendor's file. Each symbol gets the next seed."""
    frames = []
    for number, symbol in enumerate(symbols or [None]):
        frame = generate_bars(6000, seed + number).table.to_pandas()[rows]
        if naive:
            frame["timestamp"] = frame.timestamp.dt.tz_convert("Asia/Tokyo").dt.tz_localize(None)
        frames.append(frame.assign(symbol=symbol) if symbol else frame)
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.concat(frames).to_parquet(path, index=False)


@pytest.fixture
def own(folder):
    write(folder / "own.parquet", 0)


def pooled(*pool, path="own.parquet", **keys):
    return load_with_pool(DatasetSpec(path=path, pool=pool, **keys))


def sizes(bars):
    return {market.name: len(market) for market in bars.pool}


def test_a_folder_holds_a_market_for_each_series_of_files(own, folder):
    for seed, name in enumerate(("6A_1m", "6B_1m", "HG_1m"), 1):
        write(folder / f"pool/{name}.parquet", seed)
    for day in range(3):
        rows = slice(2000 * day, 2000 * (day + 1))
        write(folder / f"pool/SI/2025010{day + 6}.parquet", 4, rows)
        write(folder / f"pool/PL-2025-01-{day + 9:02}.parquet", 5, rows)
    names = ("6A_1m", "6B_1m", "HG_1m", "SI/*", "pool/PL-2025-01-*")
    assert sizes(pooled("pool")) == {f"{name}.parquet": 6000 for name in names}
    assert sizes(pooled("pool/SI")) == {"SI": 6000}
    assert len(pooled("pool/6*").pool) == 2


def test_contracts_are_one_market_and_continuous_symbols_each_their_own(own, folder):
    write(folder / "pool/6N1!.parquet", 1)
    write(folder / "pool/6M1!.parquet", 2)
    write(folder / "pool/CLG25.parquet", 3, slice(3000))
    write(folder / "pool/CLH25.parquet", 3, slice(3000, None))
    assert sizes(pooled("pool")).keys() == {"6N1!.parquet", "6M1!.parquet", "pool/CL*.parquet"}


def test_a_folder_in_a_bucket_is_read_as_one_on_a_disk(own, folder, bucket):
    write(folder / "pool/HG.parquet", 1)
    write(folder / "pool/SI-2024.parquet", 2, slice(3000))
    write(folder / "pool/SI-2025.parquet", 2, slice(3000, None))
    for file in (folder / "pool").iterdir():
        Store.at(bucket).write(file.name, file.read_bytes())
    assert pooled(bucket).digest() == pooled("pool").digest() != pooled().digest()


def test_each_product_of_a_file_is_a_market(own, folder):
    write(folder / "all.parquet", 1, symbols=("CLH5", "GCJ5"))
    assert sizes(pooled("all.parquet")) == {"CL in all.parquet": 6000, "GC in all.parquet": 6000}
    assert [each.instrument for each in pooled("all.parquet#symbol=GC").pool] == ["GC"]
    bars = pooled("all.parquet", path="all.parquet", symbol="CL")
    assert sizes(bars) == {"CL in all.parquet": 0, "GC in all.parquet": 6000}


def test_neither_order_nor_names_nor_repeats_matter(own, folder):
    for name, seed in {"a": 1, "b": 2, "y": 2, "z": 1}.items():
        write(folder / f"{name}.parquet", seed)
    ways = ("ab", "ba", "yz", "abyz", "aab")
    digests = {pooled(*(f"{name}.parquet" for name in way)).digest() for way in ways}
    assert len(digests) == 1 and pooled("a.parquet").digest() not in digests


def test_files_of_one_market_that_overlap_give_each_bar_once(own, folder):
    write(folder / "old.parquet", 1, slice(4000))
    write(folder / "new.parquet", 1, slice(2500, None))
    assert sizes(pooled("new.parquet", "old.parquet")) == {"old.parquet": 4000, "new.parquet": 2000}


@pytest.mark.parametrize("entry", ["own.parquet", "copy.parquet"])
@pytest.mark.parametrize("period", [{"last_days": 3}, {"start": "2025-01-07"}])
def test_of_the_market_itself_only_earlier_bars_are_pooled(own, folder, entry, period):
    write(folder / "copy.parquet", 0)
    bars = pooled(entry, **period)
    (earlier,) = bars.pool
    assert [*earlier.stamps(), *bars.stamps()] == [*generate_bars(6000).stamps()] and earlier


def test_the_markets_own_keys_reach_its_own_file_and_no_other(own, folder):
    write(folder / "other.parquet", 1)
    keys = {"name": "es", "tick_size": 0.125, "price_scale": 0.5, "rolls": ("2025-01-06T09:00",)}
    bars = pooled("other.parquet", "own.parquet", start="2025-01-07", end="2025-01-09", **keys)
    pool = {market.name: market for market in bars.pool}
    assert pool["other.parquet"].digest() == load_bars(DatasetSpec(path="other.parquet")).digest()
    earlier = pool["own.parquet"]
    assert (earlier.terms.tick_size, earlier.instrument, len(earlier.rolls)) == (0.125, "ES", 1)


def test_the_pool_shares_the_platforms_clock_unless_an_entry_has_its_own(own, folder):
    write(folder / "tokyo.parquet", 1, naive=True)
    first = generate_bars(10).stamps()[0]
    assert pooled("tokyo.parquet", timezone="Asia/Tokyo").pool[0].stamps()[0] == first
    assert pooled("tokyo.parquet#timezone=Asia/Tokyo").pool[0].stamps()[0] == first


def test_finer_bars_are_resampled_and_coarser_ones_refused(own, folder):
    write(folder / "fine.parquet", 1)
    write(folder / "coarse.parquet", 2, slice(None, None, 5))
    (market,) = pooled("fine.parquet", resample="2m").pool
    assert market.digest() == load_bars(DatasetSpec(path="fine.parquet", resample="2m")).digest()
    with pytest.raises(InputError, match="5 minutes cannot be made 1 minute long"):
        pooled("coarse.parquet")
    assert not pooled("jobs#path=coarse.parquet").pool  # another job need not suit this one


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("gone", "(?s)no file or folder gone.*Check dataset.pool"),
        ("own.parquet#horizon=3", "takes no horizon"),
        ("own.parquet#tick_size=wide", "must be a number"),
        ("", "names no file"),
    ],
)
def test_a_bad_entry_is_named(own, entry, said):
    with pytest.raises(InputError, match=said):
        pooled(entry)


def test_a_market_is_used_up_to_the_last_bar_of_training(own, folder):
    write(folder / "whole.parquet", 1)
    write(folder / "late.parquet", 2, slice(4000, None))
    bars = pooled("whole.parquet", "late.parquet")
    used = {each["name"]: each["bars"] for each in pool_use(bars, DatasetSpec())}
    assert used == {"late.parquet": 0, "whole.parquet": 6000 * 70 // 100 - 5}


def test_saved_bars_keep_their_pool(own, folder):
    write(folder / "a.parquet", 1, slice(3000))
    write(folder / "b.parquet", 2)
    bars = pooled("a.parquet", "b.parquet", "own.parquet")
    assert Bars.from_parquet(bars.to_parquet()) == bars != replace(bars, pool=bars.pool[::-1])
