import random
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from runner.errors import InputError
from runner.ingest.symbols import parse_symbol
from runner.market.features import log_returns
from tests.ingest.exports import Bar, as_csv, as_dbn, ids_of, make_bars, save, shifted
from tests.ingest.reading import read, said, values

MONDAY = datetime(2024, 6, 10, tzinfo=UTC)
PATH = make_bars(4 * 48, MONDAY, minutes=30)
PREMIUM = {"ESM4": 0, "ESU4": 60, "ESZ4": 120}


def parent_export(volumes):
    """Four days of each month, with the given volume a bar on each day, and a busy spread."""
    rows = []
    for n, bar in enumerate(PATH):
        for symbol, daily in volumes.items():
            if daily[n // 48]:
                rows += shifted([bar], PREMIUM[symbol], v=daily[n // 48], symbol=symbol)
        rows.append(Bar(bar.at, 60.0, 60.05, 59.95, 60.0, 9999, "ESM4-ESU4"))
        if n % 20 == 0:
            rows.append(Bar(bar.at, -0.5, 0.0, -0.5, 0.0, 3, "ES:BF M4-U4-Z4"))
            rows.append(Bar(bar.at, 7.0, 7.0, 7.0, 7.0, 1, "UD:1V: GN 2510861"))
    return rows


def followed(bars):
    """The contract of each day."""
    premium = {value: symbol for symbol, value in PREMIUM.items()}
    return [premium[close - bar.c] for close, bar in zip(bars.column("close"), PATH, strict=True)][
        ::48
    ]


def only_ids(rows):
    ids = ids_of(rows)
    lines = (
        f"{b.s * 10**9},{ids[b.symbol]},{b.prices(spell=lambda p: str(round(p * 1e9)))},{b.v}\n"
        for b in rows
    )
    return "".join(["ts_event,instrument_id,open,high,low,close,volume\n", *lines])


@pytest.mark.parametrize("write", [as_csv, as_dbn, only_ids])
@pytest.mark.parametrize(
    ("volumes", "expected"),
    [
        # The new month leads on the second day, which shows only when that day is over.
        ({"ESM4": [9, 4, 3, 1], "ESU4": [2, 6, 8, 9], "ESZ4": [1] * 4}, "MMUU"),
        ({"ESM4": [9, 4, 9, 9], "ESU4": [2, 6, 1, 1]}, "MMUU"),  # never back
        ({"ESM4": [9, 9, 9, 1], "ESU4": [2, 2, 2, 99]}, "MMMM"),
        ({"ESM4": [9, 9, 0, 0], "ESU4": [2, 2, 2, 2], "ESZ4": [1] * 4}, "MMUU"),  # expired
        ({"ESM4": [1] * 4, "ESU4": [99] * 4}, "UUUU"),  # the roll was before the file
    ],
)
def test_the_front_month_follows_past_volume(tmp_path, write, volumes, expected):
    bars = read(save(tmp_path, write(parent_export(volumes))))
    assert "".join(symbol[2] for symbol in followed(bars)) == expected
    assert bars.rolls == ((PATH[96].s * 10**9,) if "MU" in expected else ())
    assert "of spreads" in said(bars) and "unmarked" not in said(bars)
    assert np.abs(log_returns(bars)).max() < 5 / 5000  # the roll is 60 points


@pytest.mark.parametrize("seed", range(10))
def test_later_volume_never_changes_earlier_bars(tmp_path, seed):
    rng = random.Random(seed)
    rows = parent_export({symbol: [rng.randint(1, 99) for _ in range(4)] for symbol in PREMIUM})
    cut = rng.randrange(10, len(PATH))
    other = [replace(b, v=rng.randint(1, 9999)) if b.at >= PATH[cut].at else b for b in rows]
    one, two = (read(save(tmp_path, as_csv(each))) for each in (rows, other))
    assert values(one)[:cut] == values(two)[:cut]
    months = [PREMIUM[symbol] for symbol in followed(two)]
    assert months == sorted(months)


def test_a_file_for_each_contract(tmp_path):
    rows = parent_export({"ESM4": [9, 4, 3, 0], "ESU4": [2, 6, 8, 9]})
    for symbol, name in (("ESM4", "ES 06-24.Last.txt"), ("ESU4", "ES_U24_1min.csv")):
        save(tmp_path, as_csv([replace(b, symbol="") for b in rows if b.symbol == symbol]), name)
    assert followed(read(tmp_path)) == ["ESM4", "ESM4", "ESU4", "ESU4"]


def test_a_continuous_symbol_rolls_where_its_id_changes(tmp_path):
    rows = shifted(PATH[:70], 0, symbol="ESM4") + shifted(PATH[70:], 60, symbol="ESU4")
    lines = only_ids(rows).splitlines()
    text = "\n".join([f"{lines[0]},symbol", *(f"{line},ES.v.0" for line in lines[1:])])
    bars = read(save(tmp_path, text))
    assert (values(bars), bars.rolls, bars.instrument) == (
        values(rows),
        (PATH[70].s * 10**9,),
        "ES",
    )


def test_one_digit_years_across_a_decade(tmp_path):
    days = make_bars(4, datetime(2019, 12, 11, tzinfo=UTC), minutes=1440)
    rows = shifted(days, 0, symbol="ESZ9", v=5) + shifted(days, 9, symbol="ESH0", v=7)
    assert values(read(save(tmp_path, as_csv(rows)))) == values(rows[:1] + rows[5:])


def test_products_need_a_choice(tmp_path):
    es, nq = make_bars(symbol="ESM4"), make_bars(price=18_000, symbol="NQM4")
    path = save(tmp_path, as_csv(es + nq))
    with pytest.raises(InputError, match=r"(?s)2 products: ES and NQ.*dataset\.symbol=ES"):
        read(path)
    for keys in ({"name": "nq"}, {"symbol": "nq"}, {"symbol": "NQM24"}, {"symbol": "NQ.FUT"}):
        bars = read(path, **keys)
        assert (values(bars), bars.instrument, bars.terms.point_value) == (values(nq), "NQ", 20)
    with pytest.raises(InputError, match="holds ES and NQ, and not ZN"):
        read(path, name="zn")


def test_the_micro_is_another_product(tmp_path):
    path = save(tmp_path, as_csv(make_bars(symbol="MESM4")))
    with pytest.raises(InputError, match="holds MES, and not ES"):
        read(path, name="es")
    assert "on the terms of dataset=es" in said(read(path, name="es", symbol="MES"))


@pytest.mark.parametrize("price", [110, 2000])
def test_a_cheaper_product_does_not_pass_for_a_spread(tmp_path, price):
    cheap = make_bars(price=price, symbol="ZNM4")
    rows = make_bars(symbol="ESM4") + cheap
    path = save(tmp_path, only_ids(rows))
    with pytest.raises(InputError, match="ids seem to be of several products"):
        read(path)
    assert values(read(path, symbol=str(ids_of(rows)["ZNM4"]))) == values(cheap)


def test_spreads_alone_and_two_continuous_series_are_refused(tmp_path):
    with pytest.raises(InputError, match="only spreads"):
        read(save(tmp_path, as_csv(make_bars(symbol="ESM4-ESU4"))))
    path = save(tmp_path, as_csv(make_bars(symbol="ES.c.0") + make_bars(symbol="ES.c.1")))
    with pytest.raises(InputError, match="2 series"):
        read(path, name="es")
    assert len(read(path, symbol="ES.c.1")) == 120


def test_a_longer_bar_never_holds_two_contracts(tmp_path):
    path = save(tmp_path, as_csv(PATH[:101] + shifted(PATH[101:], 60)))
    bars = read(path, rolls=("2024-06-12",), resample="1h")
    assert bars.rolls == (PATH[100].s * 10**9,)
    assert (bars.column("high") - bars.column("low")).max() < 10
    assert "1 row that would share a longer bar" in said(bars)


@pytest.mark.parametrize(
    ("root", "month", "spread", "symbols"),
    [
        (
            "ES",
            12,
            False,
            "ESZ4,esz24,ESZ2024,/ESZ24,ES 12-24,ES DEC24,F.US.EPZ24,ESZ24-CME,ESZ4 Index",
        ),
        ("ES", 0, False, "ES,ES.FUT,ES.v.0,CME_MINI:ES1!,ES=F,@ES,@ES#C,ES1 Index"),
        ("ES", 0, True, "ESZ4-ESH5,ESZ4 C5000,ES:BF Z4-H5-M5"),
        ("6E", 3, False, "6EH5,E6H25,CON.F.US.EU6.H25"),
        ("ZN", 6, False, "ZNM5,TYM5 Comdty"),
        ("MNQ", 6, False, "MNQM5"),
        ("BTC-USD", 0, False, "BTC-USD"),
    ],
)
def test_symbols(root, month, spread, symbols):
    for symbol in map(parse_symbol, symbols.split(",")):
        assert (symbol.root, symbol.month, symbol.spread) == (root, month, spread)
