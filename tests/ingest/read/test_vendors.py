"""Layouts modelled on vendors' exports. No rule in the reader names a vendor."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from runner.errors import InputError
from tests.ingest.exports import make_bars, save
from tests.ingest.reading import read, said, values

NEW_YORK = ZoneInfo("America/New_York")
MINUTE = timedelta(minutes=1)


def ny(bar):
    return bar.at.astimezone(NEW_YORK)


def comma(price):
    return repr(price).replace(".", ",")


def grouped(between, mark):
    return lambda price: f"{price:,.2f}".translate({ord(","): between, ord("."): mark})


FRENCH = grouped("\u202f", ",")


def serial(bar):
    return bar.s / 86_400 + 25_569


# The lines above the rows, and how a row is written.
LAYOUTS = {
    "interactive brokers": (
        ",date,open,high,low,close,volume,average,barCount",
        lambda n, b: f"{n},{ny(b):%Y%m%d %H:%M:%S} US/Eastern,{b.prices()},{b.v}.0,{b.c},7",
    ),
    "interactive brokers, older": (
        "Date,Open,High,Low,Close,Volume,WAP,Count",
        lambda n, b: f"{b.at:%Y%m%d  %H:%M:%S},{b.prices()},{b.v},{b.c},7",
    ),
    "kibot": ("", lambda n, b: f"{b.at:%m/%d/%Y,%H:%M},{b.prices()},{b.v}"),
    "polygon flat file": (
        "ticker,volume,open,close,high,low,window_start,transactions",
        lambda n, b: f"SPY,{b.v},{b.prices('ochl')},{b.s * 10**9},12",
    ),
    "polygon aggregates": (
        "T,v,vw,o,c,h,l,t,n",
        lambda n, b: f"SPY,{b.v},{b.c},{b.prices('ochl')},{b.s * 1000},12",
    ),
    "alpaca": (
        "symbol,timestamp,open,high,low,close,volume,trade_count,vwap",
        lambda n, b: f"SPY,{b.at},{b.prices()},{b.v},9,{b.c}",
    ),
    "alpha vantage": (
        "date,1. open,2. high,3. low,4. close,5. volume",
        lambda n, b: f"{b.at:%Y-%m-%d %H:%M:%S},{b.prices()},{b.v}",
    ),
    "metatrader 4": ("", lambda n, b: f"{b.at:%Y.%m.%d,%H:%M},{b.prices()},{b.v}"),
    "metatrader, from python": (
        "time,open,high,low,close,tick_volume,spread,real_volume",
        lambda n, b: f"{b.s},{b.prices()},{b.v},3,0",
    ),
    "stooq": (
        "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>,<OPENINT>",
        lambda n, b: f"ES.F,1,{b.at:%Y%m%d,%H%M%S},{b.prices()},{b.v},0",
    ),
    "stooq, in polish": (
        "Data,Czas,Otwarcie,Najwyższy,Najniższy,Zamknięcie,Wolumen",
        lambda n, b: f"{b.at:%Y-%m-%d,%H:%M:%S},{b.prices()},{b.v}",
    ),
    "metastock, without a header": (
        "",
        lambda n, b: f"ES,1,{b.at:%Y%m%d},{int(f'{b.at:%H%M%S}')},{b.prices()},{b.v},0",
    ),
    "nasdaq": (
        "Date,Close/Last,Volume,Open,High,Low",
        lambda n, b: f"{b.at:%m/%d/%Y %H:%M},${b.c},{b.v},${b.o},${b.h},${b.lo}",
    ),
    "yahoo, copied from the page": (
        "Date\tOpen\tHigh\tLow\tClose*\tAdj Close**\tVolume",
        lambda n, b: "\t".join(
            [
                f"{b.at:%b %d, %Y %I:%M %p}",
                b.prices("ohlc", "\t", grouped(",", ".")),
                "9",
                f"{b.v:,}",
            ]
        ),
    ),
    "quantmod": (
        '"Index","SPY.Open","SPY.High","SPY.Low","SPY.Close","SPY.Volume","SPY.Adjusted"',
        lambda n, b: f"{b.at:%Y-%m-%d %H:%M:%S},{b.prices()},{b.v},1",
    ),
    "r, with row names": (
        '"Open" "High" "Low" "Close" "Volume"',
        lambda n, b: f'"{b.at:%Y-%m-%d %H:%M:%S}" {b.prices(between=" ")} {b.v}',
    ),
    "kraken": ("", lambda n, b: f"{b.s},{b.prices()},{b.v},14"),
    "kraken, with vwap": ("", lambda n, b: f"{b.s},{b.prices()},{(b.h + b.lo) / 2},{b.v},14"),
    "coinbase": ("", lambda n, b: f"{b.s},{b.prices('lhoc')},{b.v}"),
    "bitfinex": ("0,1,2,3,4,5", lambda n, b: f"{b.s * 1000},{b.prices('ochl')},{b.v}"),
    "binance, changing unit": (
        "",
        lambda n, b: (
            f"{b.s * (10**3 if n < 50 else 10**6)},{b.prices()},{b.v},{b.s * 1000 + 59_999},"
            f"{b.v * b.c},88,1,2,0"
        ),
    ),
    "crypto, volume in two currencies": (
        "unix,date,symbol,open,high,low,close,Volume USD,Volume BTC",
        lambda n, b: f"{b.s},{ny(b):%Y-%m-%d %H:%M},BTC/USD,{b.prices()},{b.v * b.c},{b.v}",
    ),
    "cqg": ("", lambda n, b: f"F.US.EPM24 {b.at:%Y%m%d %H%M} {b.prices(between=' ')} {b.v}"),
    "rithmic": (
        "Bar Ending Time,Open,High,Low,Close,Bid Volume,Ask Volume",
        lambda n, b: (
            f"{b.at + MINUTE:%m/%d/%Y %I:%M:%S %p},{b.prices()},{b.v // 3},{b.v - b.v // 3}"
        ),
    ),
    "iqfeed": (
        "TimeStamp,High,Low,Open,Close,TotalVolume,PeriodVolume,NumberOfTrades",
        lambda n, b: f"{b.at:%Y-%m-%d %H:%M:%S},{b.prices('hloc')},{9000 * n + 1},{b.v},0,",
    ),
    "dukascopy, local time": (
        "Local time,Open,High,Low,Close,Volume",
        lambda n, b: f"{ny(b):%d.%m.%Y %H:%M:%S}.000 GMT{ny(b):%z},{b.prices()},{b.v}",
    ),
    "bid and ask": (
        "DateTime,AskOpen,AskHigh,AskLow,AskClose,BidOpen,BidHigh,BidLow,BidClose,Volume",
        lambda n, b: f"{b.at:%m/%d/%Y %H:%M:%S}.000,9,9,9,9,{b.prices()},{b.v}",
    ),
    "bloomberg": (
        "Security,ESM4 Index\nPeriod,1\n\nDates,PX_OPEN,PX_HIGH,PX_LOW,PX_LAST,PX_VOLUME",
        lambda n, b: f"{b.at:%d-%b-%y %H:%M},{b.prices()},{b.v}",
    ),
    "zone in the heading": (
        "Date,Time (ET),Open Price,High Price,Low Price,Last Price,Open Interest,Total Volume",
        lambda n, b: f"{ny(b):%Y-%m-%d,%H:%M},{b.prices()},5,{b.v}",
    ),
    "excel, german": (
        "sep=;\nDatum;Uhrzeit;Eröffnung;Hoch;Tief;Schluss;Volumen",
        lambda n, b: f"{b.at:%d.%m.%Y;%H:%M};{b.prices('ohlc', ';', grouped('.', ','))};{b.v}",
    ),
    "excel, french": (
        "Date;Ouverture;Plus haut;Plus bas;Clôture;Volume",
        lambda n, b: f"{b.at:%d} mars {b.at:%Y %Hh%M};{b.prices('ohlc', ';', FRENCH)};{b.v}",
    ),
    "excel, swiss": (
        "Zeit;Open;High;Low;Close;Volume",
        lambda n, b: f"{b.at:%d.%m.%y %H:%M};{b.prices('ohlc', ';', grouped(chr(39), '.'))};{b.v}",
    ),
    "excel, chinese": (
        "时间,开盘价,收盘价,最高价,最低价,成交量",
        lambda n, b: f"{b.at:%Y}年{b.at.month}月{b.at.day}日 {b.at:%H:%M},{b.prices('ochl')},{b.v}",
    ),
    "excel, a language that we do not know": (
        "Päivä;Avaus;Ylin;Alin;Päätös;Vaihto",
        lambda n, b: f"{b.at:%d.%m.%Y %H.%M};{b.prices('ohlc', ';', comma)};{b.v}",
    ),
    "excel, serial days": (
        "Date;Open;High;Low;Close;Volume",
        lambda n, b: f"{comma(round(serial(b), 5))};{b.prices('ohlc', ';', comma)};{b.v}",
    ),
    "excel, serial day and time": (
        "Date,Time,Open,High,Low,Close,Volume",
        lambda n, b: f"{int(serial(b))},{serial(b) % 1:.9f},{b.prices()},{b.v}",
    ),
    "excel, a date and a time that both have both": (
        "Date,Time,Open,High,Low,Close,Volume",
        lambda n, b: f"{b.at:%Y-%m-%d} 00:00:00,1899-12-30 {b.at:%H:%M:%S},{b.prices()},{b.v}",
    ),
    "excel, each line in one cell": (
        '"time,open,high,low,close,volume"',
        lambda n, b: f'"{b.line()}"',
    ),
    "aligned with spaces": (
        "timestamp            open   high   low   close   volume",
        lambda n, b: f"  {b.at:%Y-%m-%d %H:%M:%S}   {b.prices(between='   ')}  {b.v:6}",
    ),
    "markdown": (
        "```\n| time | open | high | low | close | volume |\n|---|---|---|---|---|---|",
        lambda n, b: f"| {b.at:%a %b %d %H:%M:%S %Y} | {b.prices(between=' | ')} | {b.v} |",
    ),
    "mail dates": (
        "time;open;high;low;close;volume",
        lambda n, b: f"{b.at:%a, %d %b %Y %H:%M:%S} GMT;{b.prices(between=';')};{b.v}",
    ),
    "a clock that could be a date": (
        "Time,Date,Open,High,Low,Close,Volume",
        lambda n, b: f"{b.at:%H%M%S}000,{b.at:%d %b %Y},{b.prices()},{b.v}",
    ),
    "a word that could be a zone": (
        "Date et heure,Open,High,Low,Close,Volume",
        lambda n, b: f"{b.at:%F %T},{b.prices()},{b.v}",
    ),
    "excel, seconds with thousands": (
        "time;open;high;low;close;volume",
        lambda n, b: f"{b.s:,};{b.prices(between=';')};{b.v:,}",
    ),
    "dotnet ticks": (
        "Time,Prev Close,Open,High,Low,Close,Total Traded Quantity",
        lambda n, b: f"{(b.s + 62_135_596_800) * 10**7},1,{b.prices()},{b.v}",
    ),
    "digits only": ("", lambda n, b: f"{b.at:%Y%m%d%H%M},{b.prices()},{b.v}"),
    "columns reversed, without a header": ("", lambda n, b: f"{b.v},{b.prices('clho')},{b.at}"),
    "a row number first, without a header": ("", lambda n, b: f"{n},{b.at},{b.prices()},{b.v}"),
    "billionths": (
        "time,open,high,low,close,volume",
        lambda n, b: f"{b.s}.0,{b.prices(spell=lambda p: str(round(p * 1e9)))},{b.v}",
    ),
}


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("vendor", LAYOUTS)
def test_each_layout_gives_the_same_bars(tmp_path, vendor, newest_first):
    header, row = LAYOUTS[vendor]
    bars = make_bars(start=datetime(2024, 3, 13, 23, 0, tzinfo=UTC))
    lines = [row(n, bar) for n, bar in enumerate(bars[::-1] if newest_first else bars)]
    got = read(save(tmp_path, "\n".join(filter(None, [header, *lines])) + "\n"))
    assert values(got) == values(bars)
    assert (got.rows, got.interval_s) == (len(bars), 60)


@pytest.mark.parametrize("spelling", ["{}'{:02}{}", "{}-{:02}{}", "{}^{:02}{}"])
def test_treasuries_in_thirty_seconds(tmp_path, spelling):
    def spell(price):
        return spelling.format(int(price), int(price % 1 * 32), 5 if price * 32 % 1 else 0)

    bars = make_bars(price=110.5, tick=1 / 64)
    lines = [f"{b.at},{b.prices(spell=spell)},{b.v}\n" for b in bars]
    assert values(read(save(tmp_path, "".join(lines)), name="zn")) == values(bars)


@pytest.mark.parametrize("tickers_first", [False, True])
def test_products_side_by_side_need_a_choice(tmp_path, tickers_first):
    es, nq = make_bars(), make_bars(price=18_000, seed=1)
    head = ["Price,Close,High,Low,Open,Volume" + ",Close,High,Low,Open,Volume"]
    head.insert(not tickers_first, "Ticker" + ",ES=F" * 5 + ",NQ=F" * 5)
    lines = [
        f"{a.at},{a.prices('chlo')},{a.v},{b.prices('chlo')},{b.v}"
        for a, b in zip(es, nq, strict=True)
    ]
    path = save(tmp_path, "\n".join([*head, "Datetime" + "," * 10, *lines]))
    with pytest.raises(InputError, match=r"2 products side by side: ES=F and NQ=F"):
        read(path)
    assert values(read(path, symbol="NQ")) == values(nq)
    assert values(read(path, name="es")) == values(es)


def test_a_guess_at_the_columns_is_said_and_can_be_overruled(tmp_path):
    bars = make_bars()
    path = save(tmp_path, "".join(f"{b.at},{b.prices()},7{n},{b.v}\n" for n, b in enumerate(bars)))
    assert "as timestamp,open,high,low,close,volume." in said(read(path))
    assert values(read(path, columns="timestamp,open,high,low,close,-,volume")) == values(bars)


def test_one_column_can_be_chosen_by_name(tmp_path):
    bars = make_bars()
    lines = [f"{b.at},{b.prices('ohl')},{b.o},{b.c},{b.v}\n" for b in bars]
    path = save(tmp_path, "".join(["time,open,high,low,last,Settle,volume\n", *lines]))
    assert values(read(path, columns="close=settle")) == values(bars)
    with pytest.raises(InputError, match="lacks the column"):
        read(path, columns="close=final")


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("time,price,size", lambda b: f"{b.at},{b.c},{b.v}", "trades or quotes, not bars"),
        ("date,close", lambda b: f"{b.at},{b.c}", "no column for open, high and low"),
        ("time,open,high,close,volume", lambda b: f"{b.at},{b.prices('ohc')},{b.v}", "for low"),
        (
            "open,high,low,close,volume",
            lambda b: f"{b.prices()},{45_000 + b.v}",
            "no column of dates",
        ),
        ("time,open,high,low,close", lambda b: f"{b.at:%H:%M},{b.prices()}", "no column of dates"),
        ("time,open,high,low,close", lambda b: f"{b.at},{b.prices('olhc')}", "high below the low"),
        ("time,open,high,low,close", lambda b: f"{b.at},{b.prices(spell=comma)}", "5 columns"),
        ("time,open,high,low,close", lambda b: f"week {b.v},{b.prices()}", "readable time"),
    ],
)
def test_what_is_not_bars_is_refused(tmp_path, header, row, message):
    path = save(tmp_path, "\n".join([header, *map(row, make_bars())]) + "\n")
    with pytest.raises(InputError, match=message):
        read(path)
