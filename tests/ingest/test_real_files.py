"""Vendors' own files, against the answers that come with them."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest

from runner.errors import InputError
from runner.ingest.findings import Findings
from runner.ingest.read.files import read_sheets
from runner.ingest.read.parse import parse_rows
from runner.ingest.rows import usual_step
from runner.market.bars import PRICES, iso
from runner.market.spec import DatasetSpec
from tests.ingest.reading import read, said


def stamp(text):
    moment = datetime.fromisoformat(text)
    return int((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()) * 10**9


def check_before_cleaning(path, answers):
    spec, findings = DatasetSpec(path=str(path)), Findings()
    sheets = read_sheets(spec, findings)
    rows = parse_rows(sheets, spec, findings)
    opened, high, low, close = (rows.values[price] for price in PRICES)
    assert sheets[0].rows == len(rows) == answers["bars"]
    assert (close[0], close[-1]) == (answers["first_close"], answers["last_close"])
    assert (rows.stamps[0] < rows.stamps[-1]) == (answers["order"] == "oldest first")
    for end, at in (("earliest", rows.stamps.min()), ("latest", rows.stamps.max())):
        assert at == stamp(answers[end]["ts"])
        assert answers[end]["close"] in close[rows.stamps == at]
    assert usual_step(np.sort(rows.stamps)) == answers["interval_s"] * 1e9
    assert len(rows) - len(set(rows.stamps)) == answers["repeated_timestamps"]
    wrong = (np.maximum(opened, close) > high) | (np.minimum(opened, close) < low)
    assert wrong.sum() == answers["ohlc_violations"]
    assert np.nansum(rows.values["volume"]) == pytest.approx(answers["volume_sum"] or 0, rel=1e-12)
    for symbol, its in answers.get("symbols", {}).items():
        own = (rows.symbols or rows.ids).among([symbol])
        assert (own.sum(), rows.values["volume"][own].sum()) == (its["bars"], its["volume"])
        assert list(close[own][[0, -1]]) == [its["first_close"], its["last_close"]]
        assert [iso(at) for at in rows.stamps[own][[0, -1]]] == [its["first_ts"], its["last_ts"]]


def test_every_format_is_read_as_expected(shared_data, subtests):
    folder = shared_data / "formats"
    files = [each for each in json.loads((folder / "expected.json").read_text()) if each["bars"]]
    assert len(files) >= 29
    for answers in files:
        with subtests.test(answers["file"]):
            check_before_cleaning(folder / answers["file"], answers)
            if "symbols" not in answers:
                assert len(read(folder / answers["file"])) == answers["bars"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("databento_ohlcv-1d_empty.dbn.zst", "is empty"),
        ("databento_trades_not_bars.dbn.zst", "trades records, not bars"),
        ("databento_es_nq_2024-07-01.ohlcv-1m.dbn.zst", "2 products: ES and NQ"),
    ],
)
def test_files_that_need_a_word(shared_data, name, message):
    with pytest.raises(InputError, match=message):
        read(shared_data / "formats" / name)


def test_five_encodings_give_identical_bars(shared_data):
    found = [read(p, name="nq") for p in (shared_data / "formats").glob("databento_NQ.FUT_roll*")]
    assert len(found) == 5 and len({bars.digest() for bars in found}) == 1
    assert [iso(roll) for roll in found[0].rolls] == ["2024-09-17T00:00:00Z"]


def test_all_contracts_give_the_front_month_series(shared_data):
    bars = read(shared_data / "more-bars" / "NQ.FUT_1m_180d_all_contracts.parquet", name="nq")
    assert [iso(roll)[:10] for roll in bars.rolls] == ["2024-06-18", "2024-09-17"]
    unmarked = shared_data / "bars" / "NQ_1m_180d.parquet"
    assert read(unmarked, name="nq").digest() == bars.digest()
    assert read(unmarked, name="nq", rolls=("2024-06-18", "2024-09-17")).digest() == bars.digest()


def test_only_real_rolls_are_suspected(shared_data):
    es = read(shared_data / "bars" / "ES_1m_79d.parquet", name="es")
    assert [iso(roll) for roll in es.rolls] == ["2026-03-15T22:00:00Z"]
    for file in ("bars/ZN_1m_53d", "bars/6E_1m_39d", "more-bars/ES_5m_180d"):
        text = said(read(shared_data / f"{file}.parquet"))
        assert "roll" not in text and "spike" not in text
