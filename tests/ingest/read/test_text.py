import pytest

from runner.errors import InputError
from tests.ingest.exports import HEADER, as_csv, make_bars, save
from tests.ingest.reading import read, said, values

BARS = make_bars()


def with_line(number, text):
    lines = as_csv(BARS).splitlines()
    lines[number - 1] = text(lines[number - 1])
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("number", [2, 60, 121])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda line: line.replace(",", ",about ", 1), "no number; the first is 'about "),
        (lambda line: line.replace(",", "", 1), "too few or too many cells"),
        (lambda line: line + ",7", "too few or too many cells"),
        (lambda line: line.replace("-03-", "-33-"), "without a readable time"),
        (lambda line: line.partition(",")[0] + ",,,,,", "with no prices"),
    ],
)
def test_a_damaged_row_is_dropped_with_its_line(tmp_path, number, change, message):
    path = save(tmp_path, with_line(number, change))
    got = read(path)
    assert values(got) == values(BARS[: number - 2] + BARS[number - 1 :])
    assert got.rows == len(BARS)
    assert message in said(got) and f"line {number}" in said(got)


def test_files_joined_end_to_end(tmp_path):
    got = read(save(tmp_path, as_csv(BARS[:50]) + "\n" + as_csv(BARS[50:]) + "Total,1,2,3,4,5\n"))
    assert (values(got), got.rows) == (values(BARS), len(BARS))
    assert "Skipped 2 lines" in said(got)
    other = as_csv(BARS[50:]).replace(HEADER, "timestamp,close,high,low,open,volume")
    with pytest.raises(InputError, match="line 52, is a header with the columns in another order"):
        read(save(tmp_path, as_csv(BARS[:50]) + other))


def test_an_open_quote_does_not_swallow_rows(tmp_path):
    with pytest.raises(InputError, match="line 30, has a quotation mark"):
        read(save(tmp_path, with_line(30, lambda line: line.replace(",", ',"', 1))))


def test_a_note_that_spans_lines(tmp_path):
    lines = [f"{line}," for line in with_line(90, lambda line: "?" + line).splitlines()]
    lines[0] += "note"
    lines[20] += '"news,\n\nsee ""calendar"""'
    got = read(save(tmp_path, "\n".join(lines)))
    assert values(got) == values(BARS[:88] + BARS[89:])
    assert "line 92" in said(got)


def test_a_stray_separator_at_the_end_of_some_rows(tmp_path):
    assert values(read(save(tmp_path, with_line(30, lambda line: line + ",,")))) == values(BARS)


@pytest.mark.parametrize("kept", [2, 15, 30, -3])
def test_a_last_row_cut_short_is_a_truncated_file(tmp_path, kept):
    lines = ["time,open,high,low,close"] + [
        f"{bar.at},{bar.prices(spell='{:.0f}'.format)}" for bar in BARS
    ]
    path = save(tmp_path, "\n".join([*lines[:-1], lines[-1][:kept]]))
    with pytest.raises(InputError, match="truncated"):
        read(path)
    assert len(read(path, bad_rows="drop")) == len(BARS) - 1


def test_a_mark_that_could_part_thousands(tmp_path):
    bars = make_bars(price=39_000, tick=1)
    rows = [f"{b.at};{b.prices('ohlc', ';', '{:,.0f}'.format)}".replace(",", ".") for b in bars]
    path = save(tmp_path, "\n".join(rows))
    with pytest.raises(InputError, match=r"dataset\.decimal=comma for thousands"):
        read(path)
    assert values(read(path, decimal="comma")) == values(bars, volume=False)
    assert read(path, decimal="point").column("close")[0] == bars[0].c / 1000


def test_prices_in_hundredths(tmp_path):
    lines = [f"{b.at},{b.prices(spell=lambda p: str(round(p * 100)))},{b.v}\n" for b in BARS]
    path = save(tmp_path, "".join(lines))
    assert "dataset.price_scale=0.01" in said(read(path, name="es"))
    assert values(read(path, name="es", price_scale=0.01)) == values(BARS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf\r\n \n", "is empty"),
        (HEADER.encode() + b"\n", "a header but no rows"),
        (b"Access denied\n", "no rows of bars. It begins 'Access denied"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b'{"results": []}', "JSON"),
        (b"version https://git-lfs", "Git LFS"),
        (bytes(range(256)), "not a Parquet, Feather, DBN or CSV file"),
        (as_csv(BARS).encode() + b"\0" * 512, "zero bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_hold_no_bars(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(save(tmp_path, content))


def test_plain_volumes_do_not_make_decimals_of_grouped_prices(tmp_path):
    bars = make_bars(price=39_000, tick=1)

    def saved(between, spell):
        cells = ([str(b.at), b.prices("ohlc", between, spell), str(b.v)] for b in bars)
        return save(tmp_path, "\n".join(map(between.join, cells)))

    path = saved(",", '"{:,.0f}"'.format)
    with pytest.raises(InputError, match=r"dataset\.decimal=point for thousands"):
        read(path)
    assert values(read(path, decimal="point")) == values(bars)
    assert "dataset.decimal=point" in said(read(saved("\t", "{:,.0f}".format)))
    assert "decimal" not in said(read(saved(";", "{:,.0f}".format)))  # as gas is priced in Europe


CHINESE = as_csv(BARS).replace(HEADER, "日期,开盘,最高,最低,收盘,成交量")


@pytest.mark.parametrize("codec", ["gbk", "UTF-8", "utf-16", "utf-16-be", "utf-32"])
def test_a_named_encoding_gives_the_headings_and_the_same_bars(tmp_path, codec):
    got = read(save(tmp_path, CHINESE.encode(codec)), encoding=codec)
    assert got.digest() == read(save(tmp_path, as_csv(BARS))).digest()
    assert "No header" not in said(got)


def test_headings_that_may_be_garbled_point_to_the_encoding(tmp_path):
    path = save(tmp_path, as_csv(BARS).replace(HEADER, "тт,ää,öö,üü,éé,ññ"))
    assert "set dataset.encoding" in said(read(path))
    assert "dataset.encoding" not in said(read(path, encoding="utf-8"))


@pytest.mark.parametrize("codec", ["utf-9", "base64", "undefined", ""])
def test_a_name_that_is_no_text_codec_is_refused(codec):
    with pytest.raises(InputError, match=f"dataset.encoding={codec} is not possible.*cp1252"):
        read("bars.csv", encoding=codec)


def test_bytes_that_do_not_decode_are_refused_with_their_line(tmp_path):
    path = save(tmp_path, with_line(30, lambda line: line + "é").encode("cp1252"))
    with pytest.raises(InputError, match=r"line 30, .* not utf-8 text.\n.*dataset.encoding="):
        read(path, encoding="utf-8")
    with pytest.raises(InputError, match=r"zero bytes.*\n.*dataset.encoding="):
        read(save(tmp_path, as_csv(BARS).encode("utf-16-le")), encoding="utf-8")


@pytest.mark.parametrize("codec", ["utf-8", "cp1252", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("noted", [range(3000, 3001), range(1, 5001)])
def test_a_large_file_is_decoded_wherever_its_accents_are(tmp_path, codec, noted):
    bars = make_bars(5000)
    lines = as_csv(bars).splitlines()
    text = "".join(f"{line},{'férié' if n in noted else 'note'}\n" for n, line in enumerate(lines))
    assert values(read(save(tmp_path, text.encode(codec)))) == values(bars)


@pytest.mark.filterwarnings("error")
def test_an_infinite_cell_in_an_unused_column_gives_no_warning_from_numpy(tmp_path):
    header, *lines = as_csv(BARS).splitlines()
    rows = (f"{line},{'inf' if n == 7 else 1.5}" for n, line in enumerate(lines))
    assert values(read(save(tmp_path, "\n".join([f"{header},ratio", *rows])))) == values(BARS)
