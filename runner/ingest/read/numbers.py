"""Parses prices, volumes and own columns, in the number format of any locale."""

import math
import re
import unicodedata
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from runner.errors import InputError
from runner.ingest.findings import Findings
from runner.ingest.rows import Where
from runner.market.bars import NO_VALUE, Floats, Mask
from runner.wording import quoted

# Each pattern here is also valid for Arrow's regular expressions.
MISSING = (
    r"(?i)^(|-+|\.|\?|nat|#?n/?a|<na>|null|none|nil|\\n"
    r"|[+-]?(nan(\(ind\))?|inf(inity)?|∞|1[.,]#(inf|ind|qnan)0*)"  # with the spellings of Windows
    r"|#(div/0|num|value)!)$"  # a spreadsheet's formula without a result
)
_ORNAMENT = "[$€£¥₹ \u00a0\u202f\u2009'\u2019]|^USD|USD$"
_SUFFIXES = {"[kK]": "e3", "[mM]": "e6", "[bB]": "e9"}
_SHAPE = (  # {0} separates thousands (or lakhs), and {1} marks decimals
    r"^[+-]?((\d+|[1-9]\d{{0,2}}({0}\d{{2,3}})*{0}\d{{3}})({1}\d*)?|{1}\d+)"
    r"([eE][+-]?\d+|[kKmMbB])?$"
)
_WRITTEN = {"point": _SHAPE.format(",", r"\."), "comma": _SHAPE.format(r"\.", ",")}
# Treasuries: 112'275 is 112 and 27.5 thirty-seconds. The third digit counts eighths, skipping 4.
_THIRTY_SECONDS = (
    r"^(?P<whole>[6-9]\d|1\d\d)['^ :-](?P<ticks>[0-2]\d|3[01])"
    r"(?P<part>[0-35-8+]?|\.\d+)(?:/32)?$"
)
_EIGHTHS = {"": 0.0, "+": 0.5} | {digit: n / 8 for n, digit in enumerate("01235678")}
_SAMPLE = 2000


def is_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """Cast a column, but try its first cell before that, since a cast that fails is slow."""
    column[:1].cast(kind)
    return column.cast(kind)


def matches(column: pa.ChunkedArray, pattern: str) -> Mask:
    found = pc.match_substring_regex(column, pattern)
    return np.asarray(found.fill_null(False) if found.null_count else found)


@lru_cache(maxsize=2**14)
def rough_number(cell: str) -> float:
    """A cell's value, or NaN: good enough to tell columns apart before the locale is known."""
    try:
        return float(cell)
    except ValueError:
        pass
    if len(cell) > 40:
        return np.nan
    if re.match(_THIRTY_SECONDS, cell):
        return _from_thirty_seconds(cell)
    cell = re.sub(_ORNAMENT, "", cell)
    for mark, group in (("comma", "."), ("point", ",")):
        if re.match(_WRITTEN[mark], cell):
            return float(cell.replace(group, "").replace(",", ".").rstrip("kKmMbB"))
    return np.nan


@lru_cache(maxsize=2**14)
def is_number(cell: str) -> bool:
    return math.isfinite(rough_number(cell))


def decimal_mark(
    prices: pa.Table, volumes: pa.Table, separator: str, name: str, findings: Findings
) -> str:
    """Whether decimals follow a "point" or a "comma". Alone, 1.234 and 1,234 do not tell."""
    prices, volumes = _texts(prices), _texts(volumes)
    # `take` would first join all the chunks, which doubles the text in memory.
    some = [prices[n] for n in range(0, len(prices), len(prices) // _SAMPLE + 1)]
    if mark := _vote(pa.array(some, pa.string())):
        return mark
    prices = prices.filter(pc.invert(pc.ascii_is_decimal(prices)))
    if mark := _vote(prices) or _vote(volumes):
        return mark
    prices, volumes = _bare(prices), _bare(pc.unique(volumes))
    marked = prices.filter(matches(prices, r"^-?\d+[.,]\d{3}$"))
    if len(marked) == 0:
        # Prices are whole, so the mark in a volume such as 1.234 matters alone.
        grouped = matches(volumes, r"^\d+\.\d{3}$").any() and matches(volumes, r"^\d{1,3}$").any()
        return "comma" if grouped and separator != "," else "point"
    example = marked[0].as_py()
    seen, other = ("point", "comma") if "." in example else ("comma", "point")
    # Volumes such as 1204 are only a hint: a spreadsheet may group its prices alone.
    plain = matches(volumes, r"^\d{4,}$").any()
    grouped = matches(volumes, rf"^\d+{re.escape(example[-4])}\d{{3}}$").any()
    if grouped and not plain and matches(volumes, r"^\d{1,3}$").any():
        return other  # volumes of 870 and 1,204: the mark separates thousands
    if (seen, separator) == ("point", ",") or (plain and (seen, separator) == ("comma", ";")):
        return seen
    if (plain and separator != ",") or (seen == "point" and separator != ";"):
        findings.assumed(
            f"Took the {seen} in prices such as {example} as a decimal {seen}. If it parts "
            f"thousands, set dataset.decimal={other}."
        )
        return seen
    raise InputError(
        f"{name} does not show whether the {seen} in prices such as {quoted(example)} marks "
        f"decimals or thousands.\nSet dataset.decimal={seen} for decimals, or "
        f"dataset.decimal={other} for thousands."
    )


def read_numbers(column: pa.ChunkedArray, mark: str, *, prices: bool = False) -> Floats:
    """Parse a column with this decimal mark. Cells that hold no number become NaN."""
    if pa.types.is_float32(column.type) or pa.types.is_decimal(column.type):
        # By way of the shortest text, so that 1.08 comes out as it does from any other file.
        column, mark = column.cast(pa.string()), "point"
    if not is_text(column) or mark == "point":
        try:
            return np.asarray(column.cast(pa.float64(), safe=False))
        except pa.ArrowInvalid:
            pass
    # Prices repeat a lot, so each spelling is read once.
    spellings = pc.unique(column)
    # Swiss thousands look like thirty-seconds, but soon show a number such as 112'490.
    fitting = matches(spellings, _THIRTY_SECONDS).sum()
    if prices and fitting >= max(1, 0.9 * matches(spellings, r"\d").sum()):
        values = np.array([_from_thirty_seconds(cell or "") for cell in spellings.to_pylist()])
    else:
        values = _spelt(spellings, mark)
    return values.take(np.asarray(pc.index_in(column, spellings)))


def read_own_column(name: str, cells: pa.ChunkedArray, mark: str, where: Where) -> Floats:
    """Parse a user's column. Empty and infinite cells become NaN, and true and false 1 and 0."""
    values = read_numbers(cells, mark)
    if is_text(cells) and len(rows := np.flatnonzero(np.isnan(values))):
        values, odd = values.copy(), cells.take(rows).fill_null("")
        true, false = (matches(odd, f"(?i)^{word}$") for word in ("true", "false"))
        values[rows[true]], values[rows[false]] = 1.0, 0.0
        if len(text := rows[~(true | false | matches(odd, MISSING))]):
            raise InputError(
                f"The column {quoted(name)} holds text, such as {quoted(cells[text[0]])} at "
                f"{where(text[0])}, and a model needs numbers.\nTurn it into numbers, leave it "
                "out, or check dataset.decimal."
            )
    return np.where(np.abs(values) < NO_VALUE, values, np.nan)


def _texts(table: pa.Table) -> pa.ChunkedArray:
    chunks = [chunk for column in table.columns if is_text(column) for chunk in column.chunks]
    return pa.chunked_array(chunks, pa.string())


def _vote(cells: pa.ChunkedArray) -> str | None:
    cells = _bare(cells)
    point, comma = (matches(cells, _WRITTEN[mark]).sum() for mark in ("point", "comma"))
    return None if point == comma else "point" if point > comma else "comma"


def _bare(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without currencies and spaces, and with an accountant's (1.5) or 1.5- written as -1.5."""
    cells = pc.replace_substring_regex(cells, _ORNAMENT, "")
    return pc.replace_substring_regex(cells, r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2")


def _spelt(cells: pa.Array, mark: str) -> Floats:
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        plain = (unicodedata.normalize("NFKC", cell or "") for cell in cells.to_pylist())
        cells = pa.array([cell.replace("\u2212", "-") for cell in plain], pa.string())
    cells = _bare(cells)
    cells = pc.if_else(pc.match_substring_regex(cells, _WRITTEN[mark]), cells, None)
    cells = pc.replace_substring(cells, "," if mark == "point" else ".", "")
    cells = pc.replace_substring(cells, ",", ".")
    for suffix, exponent in _SUFFIXES.items():
        cells = pc.replace_substring_regex(cells, suffix, exponent)
    return np.asarray(cells.cast(pa.float64()))


def _from_thirty_seconds(cell: str) -> float:
    if not (match := re.match(_THIRTY_SECONDS, cell)):
        return np.nan
    part = _EIGHTHS[match["part"]] if match["part"] in _EIGHTHS else float(match["part"])
    return int(match["whole"]) + (int(match["ticks"]) + part) / 32
