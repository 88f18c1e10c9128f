import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import runner
from runner.errors import InputError
from runner.ingest.load import load_bars
from runner.market.bars import SCHEMA
from runner.market.sample import SYNTHETIC, generate_bars
from runner.market.spec import DatasetSpec
from tests.ingest.exports import as_csv, make_bars, save
from tests.ingest.reading import read, said, values
from tests.ingest.test_futures import parent_export

ROOT = Path(__file__).parents[2]


def test_read_bars_warns_and_its_table_can_be_read_again(tmp_path):
    path = save(tmp_path, as_csv(parent_export({"ESM4": [9, 4, 3, 1], "ESU4": [2, 6, 8, 9]})))
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        table = runner.read_bars(path)
    assert "of spreads" in str(caught[0].message) and caught[0].filename == __file__
    assert not any("tick_size" in str(warning.message) for warning in caught)
    assert table.schema.equals(SCHEMA)
    pq.write_table(table, tmp_path / "saved.parquet")
    first, again = read(path), read(tmp_path / "saved.parquet")
    assert len(again.rolls) == 1 and again.digest() == first.digest()
    pq.write_table(table.slice(100), tmp_path / "late.parquet")
    assert read(tmp_path / "late.parquet").rolls == ()
    with pytest.raises(InputError, match="holds ES, and not NQ"):
        read(tmp_path / "saved.parquet", name="nq")


def test_saved_generated_bars_stay_labelled(tmp_path):
    bars = generate_bars(500)
    path = save(tmp_path, bars.to_parquet())
    assert read(path).digest() == bars.digest()
    assert read(path, name="es").synthetic and SYNTHETIC in said(read(path, name="es"))


def test_the_sample_takes_the_keys_that_apply_to_it():
    assert load_bars(DatasetSpec(name="sample")).digest() == generate_bars().digest()
    bars = load_bars(DatasetSpec(name="sample", resample="5m", fee_usd=0.0, end="2025-01-06"))
    assert (len(bars), bars.interval_s, bars.terms.side_usd, bars.synthetic) == (
        288,
        300,
        12.5,
        True,
    )


@pytest.mark.parametrize(
    ("name", "tick", "dollars"),
    [("es", 0.25, 50), ("nq", 0.25, 20), ("6e", 0.00005, 125_000), ("zn", 1 / 64, 1000)],
)
def test_terms_come_with_the_dataset_or_the_symbol(tmp_path, name, tick, dollars):
    path = save(tmp_path, as_csv(make_bars(price=tick * 9000, tick=tick, symbol=f"{name}M4")))
    bars = read(path)
    assert (bars.terms.tick_size, bars.terms.point_value) == (tick, dollars)
    assert f"as for {name.upper()}" in said(bars)
    assert bars.terms == read(path, name=name).terms


def test_unknown_terms_are_assumed_and_said(tmp_path):
    path = save(tmp_path, as_csv(make_bars(price=70, tick=0.01)))
    assert "tick_size=0.01, dataset.point_value=1 and dataset.fee_usd=0.002" in said(read(path))
    assert read(path, point_value=1000.0, fee_usd=2.0).terms.side_usd == pytest.approx(12)
    assert "not multiples of the tick size" in said(read(path, name="es"))
    assert values(read(path)) == values(read(path, name="es"))


@pytest.mark.parametrize(
    "keys",
    [
        {"name": "sample", "path": "bars.csv"},
        {"path": " "},
        {"timezone": "Chicago"},
        {"timezone": "America"},
        {"exchange_zone": "UTC+2"},
        {"stamps": "end"},
        {"date_order": "us"},
        {"columns": "open,open"},
        {"columns": "when,open"},
        {"rolls": ("June",)},
        {"start": "01/02/2024"},
        {"start": "2024-02-01", "end": "2024-01-01"},
        {"start": "2024-02-01", "last_days": 5},
        {"last_days": 0},
        {"resample": "7m"},
        {"hours": "9-5"},
        {"price_scale": float("nan")},
    ],
    ids=str,
)
def test_impossible_values(keys):
    with pytest.raises(InputError, match=rf"dataset\.{list(keys)[-1]}"):
        DatasetSpec(**keys)


def test_reading_imports_nothing_heavy():
    code = (
        "import sys, runner.market.spec; assert 'numpy' not in sys.modules; "
        "import runner.ingest.load; "
        "print(*{'torch', 'ray', 'sky', 'hydra', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "\n"
