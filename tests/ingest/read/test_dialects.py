"""Random bars, written in random dialects, come back the same; damaged, they fail cleanly."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from runner.errors import InputError
from tests.ingest.exports import as_csv, as_dbn, as_feather, as_parquet, as_table, make_bars, save
from tests.ingest.packers import PACKERS
from tests.ingest.reading import read, values

NAMES = [
    ["timestamp", "open", "high", "low", "close", "volume"],
    ["Date", "Open", "High", "Low", "Last", "Vol"],
    ["<DATETIME>", "<OPEN>", "<HIGH>", "<LOW>", "<CLOSE>", "<VOL>"],
    ["t", "o", "h", "l", "c", "v"],
    ["bar_time", "open_price", "HighPrice", "low price", "PX_CLOSE", "Total Volume"],
    ["Fecha", "Apertura", "Máximo", "Mínimo", "Cierre", "Volumen"],
]
DATES = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y"]
DATES += ["%d-%m-%Y", "%m/%d/%y", "%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%d%b%Y", "%A, %d %B %Y"]
CLOCKS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%H%M%S", "%H%M"]
MARKETS = [(5000, 0.25, 2), (110, 1 / 64, 6), (1.08, 0.00005, 5), (39_000, 1, 0), (151, 0.001, 4)]


def random_time(rng):
    """How to write a moment as one cell or two, and the config that goes with it."""
    kind = rng.choice(["epoch", "offset", "local", "local", "apart", "apart"])
    if kind == "epoch":
        unit = rng.choice([1, 10**3, 10**6, 10**9])
        return lambda at: [str(int(at.timestamp()) * unit)], {}
    zone = ZoneInfo(rng.choice(["UTC", "America/Chicago", "Asia/Kolkata"]))
    if kind == "offset":
        return lambda at: [at.astimezone(zone).isoformat()], {}
    parts = [rng.choice(DATES), rng.choice(CLOCKS)]
    parts = parts if kind == "apart" else [" ".join(parts)]
    keys = {"timezone": zone.key} if zone.key != "UTC" else {}
    return lambda at: [at.astimezone(zone).strftime(part) for part in parts], keys


def random_export(rng):
    price, tick, digits = rng.choice(MARKETS)
    start = datetime(
        rng.randint(2009, 2026), rng.choice([1, 2, 5, 8, 12]), rng.randint(14, 25), tzinfo=UTC
    )
    start += timedelta(minutes=rng.randrange(1440))
    bars = make_bars(rng.randint(60, 160), start, rng.choice([1, 5, 60]), price, tick, rng.random())
    separator = rng.choice(",;\t|")
    group, mark = rng.choice([("", "."), ("", "."), (",", "."), ("", ","), (".", ","), (" ", ",")])
    marks = {ord(","): group, ord("."): mark}
    write_time, keys = random_time(rng)
    has_volume, has_header, quote_all = rng.random() < 0.85, rng.random() < 0.8, rng.random() < 0.2
    rows = [
        [
            *write_time(bar.at),
            *(f"{p:,.{digits}f}".translate(marks) for p in (bar.o, bar.h, bar.lo, bar.c)),
            *[f"{bar.v:,}".translate(marks)] * has_volume,
        ]
        for bar in bars
    ]
    if digits == 0 and group in (",", ".") and not has_volume:  # 39,001 alone could be either
        keys = keys | {"decimal": "point" if mark == "." else "comma"}
    rows = rows[:: rng.choice([1, -1])]
    if has_header:
        names = rng.choice(NAMES)[: 5 + has_volume]
        names = ["Date", "Time", *names[1:]] if len(rows[0]) > len(names) else names
        case = rng.choice([str, str, str.upper, str.lower])
        rows = [[*row, "x"] for row in rows]
        rows.insert(0, [*map(case, names), "note"])
        order = rng.sample(range(len(rows[0])), len(rows[0]))
        rows = [[row[n] for n in order] for row in rows]
        if rng.random() < 0.2:
            rows.insert(1, ["(unit)"] * len(order))
    between = separator + " " * (rng.random() < 0.15)
    lines = [
        between.join(f'"{c}"' if quote_all or separator in c else c for c in row) for row in rows
    ]
    for _ in range(rng.choice([0, 0, 3])):
        lines.insert(
            rng.randrange(len(lines)), rng.choice(["", "  ", separator * (len(rows[0]) - 1)])
        )
    title = rng.choice(
        [[], [], ["Intraday prices, 1 minute", ""], ["# Exported: 2024-01-05 10:00"]]
    )
    footer = rng.choice([[], [], ["Downloaded at 05-29-2026 04:17pm"], ["", f"{len(bars)} rows"]])
    end = rng.choice(["\n", "\r\n", "\r"])
    text = end.join(title + lines + footer) + rng.choice([end, ""])
    data = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"]))
    pack = rng.choice([bytes] * 7 + list(PACKERS.values()))
    return pack(data), keys, values(bars, has_volume)


@pytest.mark.parametrize("block", range(5))
def test_random_dialects_give_the_same_bars(tmp_path, block):
    for seed in range(block, 300, 5):
        data, keys, expected = random_export(random.Random(seed))
        got = read(save(tmp_path, data), **keys)
        assert (values(got), got.rows) == (expected, len(expected)), f"seed {seed}"


def sound_files():
    bars = make_bars(symbol="ESM4")
    text = as_csv(bars).encode()
    files = {"csv": text, "utf-16": text.decode().encode("utf-16"), "dbn": as_dbn(bars)}
    files |= {"parquet": as_parquet(as_table(bars)), "feather": as_feather(as_table(bars))}
    return files | {name: pack(text) for name, pack in PACKERS.items()}


def damage(rng, data):
    at, size = rng.randrange(len(data)), rng.choice([1, 1, 4, 50])
    at = rng.choice([at, at, at % 200, len(data) - 1 - at % 200])
    junk = rng.choice(
        [rng.randbytes(size), b"\0" * size, b"\xff" * size, b'"', b"\n", b",", b"9" * 30]
    )
    return rng.choice(
        [
            data[:at],
            data[at:],
            data[:at] + junk + data[at + len(junk) :],
            data[:at] + junk + data[at:],
        ]
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", sound_files())
def test_damage_gives_an_input_error_or_sound_bars(tmp_path, kind, capfd):
    data, refusals = sound_files()[kind], []
    for seed in range(60):
        try:
            got = values(read(save(tmp_path, damage(random.Random(seed), data))))
        except InputError as error:
            refusals.append(str(error))
            continue
        assert [bar[0] for bar in got] == sorted({bar[0] for bar in got}), f"seed {seed}"
        assert all(
            0 < lo <= min(o, c) <= max(o, c) <= h < 1e19 and v >= 0 for _, o, h, lo, c, v in got
        )
    assert len(refusals) >= 10 and max(text.count("\n") for text in refusals) <= 2
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", sound_files())
def test_each_format_is_read_whole_and_refused_when_cut(tmp_path, kind):
    data = sound_files()[kind]
    assert values(read(save(tmp_path, data, "no-suffix"))) == values(make_bars())
    with pytest.raises(InputError, match="truncated"):
        read(save(tmp_path, data[:-31]))


@pytest.mark.parametrize("seed", [252, 493, 675, 1354, 2330, 941, 1170, 2485, 2578, 2784])
def test_a_wrong_guess_of_the_encoding_gives_the_right_bars_or_names_the_key(tmp_path, seed):
    data, keys, expected = random_export(random.Random(seed))
    try:
        found = values(read(save(tmp_path, data), **keys))
    except InputError as error:
        found = str(error)
    assert found == expected or "dataset.encoding" in found
