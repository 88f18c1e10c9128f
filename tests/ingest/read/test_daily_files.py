"""A folder of like files, which share a layout, and one file among them that differs."""

from dataclasses import replace

import pytest

from runner.errors import InputError
from tests.ingest.exports import HEADER, as_csv, make_bars, save
from tests.ingest.reading import read, said, values

BARS = make_bars(200)
DAYS = [BARS[n : n + 40] for n in range(0, 200, 40)]


def databento(bars, spell="{:.9f}".format):
    rows = (f"{b.at:%FT%T}.000000000Z,33,1,7,{b.prices(spell=spell)},{b.v},ESM4\n" for b in bars)
    header = "ts_event,rtype,publisher_id,instrument_id,open,high,low,close,volume,symbol\n"
    return header + "".join(rows)


def folder_with(folder, number, text, write=databento):
    for n, day in enumerate(DAYS):
        save(folder, text(day) if n == number else write(day), f"{n}.csv")
    return folder


OTHER_FORMS = {
    "columns": lambda day: as_csv([replace(bar, symbol="ESM4") for bar in day]),
    "order": lambda day: databento([replace(b, o=b.c, c=b.o) for b in day]).replace(
        "open,high,low,close", "close,high,low,open"
    ),
    "separator": lambda day: databento(day).replace(",", ";"),
    "billionths": lambda day: databento(day, lambda price: str(round(price * 1e9))),
    "thousands": lambda day: databento(day, '"{:,.2f}"'.format),
    "line ends": lambda day: databento(day).replace("\n", "\r\n"),
    "blank line": lambda day: databento(day).replace("ESM4\n", "ESM4\n\n", 1),
    "padding": lambda day: databento(day).replace(",", ", "),
    "title and totals": lambda day: f"Prices\n{databento(day)}Total,,,,1,2,3,4,5,\n",
    "other stamps": lambda day: databento(day).replace("2024-03-13T", "13 Mar 2024 "),
}


@pytest.mark.parametrize("number", [0, 2])
@pytest.mark.parametrize("form", OTHER_FORMS)
def test_one_file_in_another_form_gives_the_same_bars(tmp_path, form, number):
    assert values(read(folder_with(tmp_path, number, OTHER_FORMS[form]))) == values(BARS)


@pytest.mark.parametrize("line", [2, 20])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",7,", ",7,x", "no number"),
        ("-03-", "-33-", "readable time"),
        ("2024", "1824", "1824-03-13"),
        (",33", "", "too few"),
    ],
)
def test_a_bad_row_in_one_file_is_named(tmp_path, line, old, new, message):
    lines = databento(DAYS[2]).splitlines(keepends=True)
    lines[line - 1] = lines[line - 1].replace(old, new)
    got = read(folder_with(tmp_path, 2, lambda _: "".join(lines)))
    assert values(got) == values(BARS[: 78 + line] + BARS[79 + line :])
    assert message in said(got) and f"2.csv, line {line}" in said(got)
    with pytest.raises(InputError, match=rf"1 row of 200 .*{message}"):
        read(tmp_path, bad_rows="refuse")


def test_a_holiday_has_only_the_header(tmp_path):
    got = read(folder_with(tmp_path, 2, lambda _: databento([])))
    assert values(got) == values(BARS[:80] + BARS[120:]) and "1 empty file" in said(got)


def test_a_file_that_is_cut_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"2\.csv is truncated"):
        read(folder_with(tmp_path, 2, lambda day: databento(day)[:-30]))


def test_the_values_of_each_file_decide_where_a_header_leaves_a_choice(tmp_path):
    def write(day, cells=lambda bar: f"{bar.v},7"):
        return f"{HEADER},lots\n" + "".join(f"{b.at},{b.prices()},{cells(b)}\n" for b in day)

    folder_with(tmp_path, 2, lambda day: write(day, lambda b: f"{b.v * b.c},{b.v}"), write)
    assert values(read(tmp_path)) == values(BARS)


def test_one_file_shows_for_all_that_points_part_thousands(tmp_path):
    bars = make_bars(price=39_000, tick=1)
    bars = [replace(bar, v=7) for bar in bars[:60]] + bars[60:]
    spell = "{:_.0f}".format
    rows = [f"{b.at},{b.prices(spell=spell)},{spell(b.v)}\n".replace("_", ".") for b in bars]
    for name, part in (("a.csv", rows[:60]), ("b.csv", rows[60:])):
        save(tmp_path, "".join([f"{HEADER}\n", *part]), name)
    assert values(read(tmp_path)) == values(bars)
