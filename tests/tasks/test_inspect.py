import json

import pytest

from runner.cli import main
from runner.market.sample import generate_bars
from tests.ingest.exports import as_csv, as_parquet, make_bars, save


def inspect(capsys, *overrides):
    code = main(["task=inspect", *overrides])
    return code, *capsys.readouterr()


def test_a_file_too_short_to_train_on(tmp_path, capsys):
    bars = make_bars(20)
    path = save(tmp_path, as_csv(bars + bars[-1:] * 2), "my [bold]bars (1).csv")
    code, out, _ = inspect(capsys, f"dataset.path={path}", "output=json")
    fields = json.loads(out)
    assert (code, fields["rows"], fields["bars"], fields["interval_s"]) == (0, 22, 20, 60)
    assert (fields["first"], fields["last"]) == ("2024-03-13T14:30:00Z", "2024-03-13T14:49:00Z")
    assert (fields["first_close"], fields["last_close"]) == (bars[0].c, bars[-1].c)
    assert (fields["rolls"], fields["splits"]) == ([], None)
    assert fields["warnings"][0] == "Dropped 2 rows as exact duplicates."


def test_the_summary_fits_80_columns(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)
    save(tmp_path, as_parquet(generate_bars(4000).table), "data/ES [red].parquet")
    code, out, _ = inspect(capsys, "dataset=es", "dataset.rolls=[2025-01-07T12:00Z]")
    assert code == 0 and max(map(len, out.splitlines())) <= 80
    for text in (
        "ES [red].parquet",
        "4,000 of ES",
        "2025-01-07 12:00 UTC",
        "$15.00 a side",
        "595 bars",
    ):
        assert text in out


def test_the_sample_says_what_it_is(capsys):
    assert "synthetic" in inspect(capsys)[1]


@pytest.mark.parametrize("content", [b"", b"PAR1 and no more", b"\x1f\x8b\x08 cut", b"\0\1\2" * 99])
def test_a_damaged_file_exits_with_2(tmp_path, capsys, content):
    path = save(tmp_path, content)
    code, out, err = inspect(capsys, f"dataset.path={path}", "output=json")
    assert (code, out) == (2, "")
    assert str(path) in err and "Traceback" not in err
