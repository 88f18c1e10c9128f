"""Bars made up for the tests, and the ways in which they get saved."""

import io
import random
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import databento_dbn as dbn
import pyarrow as pa
import pyarrow.parquet as pq

START = datetime(2024, 3, 13, 14, 30, tzinfo=UTC)  # a Wednesday, past the twelfth
HEADER = "timestamp,open,high,low,close,volume"


@dataclass(frozen=True)
class Bar:
    at: datetime
    o: float
    h: float
    lo: float
    c: float
    v: float
    symbol: str = ""

    @property
    def s(self):
        return int(self.at.timestamp())

    def prices(self, order="ohlc", between=",", spell=repr):
        values = {"o": self.o, "h": self.h, "l": self.lo, "c": self.c}
        return between.join(spell(values[letter]) for letter in order)

    def line(self):
        return f"{self.at:%Y-%m-%dT%H:%M:%S}Z,{self.prices()},{self.v}"


def make_bars(count=120, start=START, minutes=1, price=5000.0, tick=0.25, seed=0, symbol=""):
    rng, bars, close = random.Random(seed), [], round(price / tick)
    for n in range(count):
        opened = close + rng.choice((-1, 0, 0, 0, 1))
        close = opened + rng.randint(-6, 6)
        high, low = max(opened, close) + rng.randint(0, 3), min(opened, close) - rng.randint(0, 3)
        prices = (round(ticks * tick, 9) for ticks in (opened, high, low, close))
        bars.append(
            Bar(start + timedelta(minutes=n * minutes), *prices, rng.randint(1, 3000), symbol)
        )
    return bars


def shifted(bars, by, **changes):
    return [replace(b, o=b.o + by, h=b.h + by, lo=b.lo + by, c=b.c + by, **changes) for b in bars]


def as_csv(bars):
    if any(bar.symbol for bar in bars):
        return "".join([f"{HEADER},symbol\n", *(f"{bar.line()},{bar.symbol}\n" for bar in bars)])
    return "".join([f"{HEADER}\n", *(f"{bar.line()}\n" for bar in bars)])


def as_table(bars):
    columns = zip(*((b.at, b.o, b.h, b.lo, b.c, b.v) for b in bars), strict=True)
    return pa.table([pa.array(column) for column in columns], names=HEADER.split(","))


def as_parquet(table, **options):
    sink = io.BytesIO()
    pq.write_table(table, sink, **options)
    return sink.getvalue()


def as_feather(table, compression="lz4"):
    sink = io.BytesIO()
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_file(sink, table.schema, options=options) as writer:
        writer.write(table)
    return sink.getvalue()


@dataclass(frozen=True)
class _Interval:
    start_date: object
    end_date: object
    symbol: str


@dataclass(frozen=True)
class _Mapping:
    raw_symbol: str
    intervals: list


def ids_of(bars):
    """Numbers that, like the exchange's, say nothing of the order of expiry."""
    symbols = sorted({bar.symbol for bar in bars}, key=lambda symbol: symbol[::-1])
    return {symbol: 4000 + 7 * n for n, symbol in enumerate(symbols)}


def as_dbn(bars, schema=dbn.Schema.OHLCV_1M, between=b""):
    ids = ids_of(bars)
    days = (START.date() - timedelta(999), START.date() + timedelta(999))
    about = dbn.Metadata(
        dataset="GLBX.MDP3",
        start=0,
        stype_in=dbn.SType.PARENT,
        stype_out=dbn.SType.INSTRUMENT_ID,
        schema=schema,
        mappings=[_Mapping(s, [_Interval(*days, str(n))]) for s, n in ids.items() if s],
    )
    records = (
        dbn.OHLCVMsg(
            33, 1, ids[b.symbol], b.s * 10**9, *(round(p * 1e9) for p in (b.o, b.h, b.lo, b.c)), b.v
        )
        for b in bars
    )
    return bytes(about.encode()) + between.join(map(bytes, records))


def save(folder, content, name="bars.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
