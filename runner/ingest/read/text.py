"""Reads delimited text. Arrow splits the rows, and this module handles the lines it rejects."""

import io
import re
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv
from charset_normalizer import from_bytes

from runner.errors import InputError
from runner.ingest.read.columns import Sample
from runner.ingest.read.dialect import Text, count_numbers, has_date, open_text
from runner.ingest.read.headings import count_prices, heading
from runner.ingest.read.layout import Batch, Layout, Sheet, find_layout
from runner.ingest.read.limits import damaged, empty
from runner.ingest.read.numbers import cast, is_text, matches
from runner.ingest.read.spelling import shape_of
from runner.market.bars import PRICES

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_STAMPS = (pa.int64(), pa.timestamp("ns", "+00:00"), pa.timestamp("ns"))
_MOST_ODD_LINES = 100_000
_LONGEST_FOOTER = 2**16  # bytes
_MOST_TOTALS = 5  # sum, mean and so on; more are rows that have lost their dates
_SMALL = 2**24  # bytes, up to which rows may be parsed before they are counted
_EXCERPT = 2**15  # bytes
_FEW_ROWS = "most of its lines are not rows"
_NAME_ENCODING = "name its encoding, as in dataset.encoding=cp1252"


def read_text(name: str, data: bytes, batch: Batch) -> Sheet:
    if batch.sheets and (sheet := _read_like(batch.sheets[-1], name, data)):
        batch.budget.take(name, rows=sheet.rows)
        return sheet.with_value("symbol", sheet.layout.label)
    data = _to_utf8(name, data, batch.spec.encoding)
    if not data or data.isspace():
        raise empty(name, "no text")
    batch.budget.take(name, rows=data.count(b"\n"))
    text = open_text(name, data)
    sample = Sample(name, text.names, text.columns, encoding_guessed=batch.spec.encoding is None)
    layout = find_layout(sample, batch.spec, batch.findings)
    end = _footer_start(text, layout)
    table, odd = _split(text, layout, end)
    table, torn, worded = _sort_out(text, layout, table, odd)
    if text.separator == "," and b'"' not in data and batch.spec.decimal != "comma":
        table = _typed(table)
    others = (*range(text.first_row), *worded, *range(end, len(text.lines)))
    return Sheet(
        name,
        f"text, parted by {_SEPARATORS[text.separator]}",
        table,
        layout,
        separator=text.separator,
        torn=torn,
        skipped=[(n + 1, text.lines[n]) for n in others if n != text.header and any(text.cells(n))],
        unfinished=end if end == len(text.lines) and not data.endswith(b"\n") else None,
    ).with_value("symbol", text.label or layout.label)


def _read_like(last: Sheet, name: str, data: bytes) -> Sheet | None:
    """Read a file that has the header of the `last`, and in every row cells of the same types.

    To find a layout and to look for odd lines takes longer than to parse a day's bars.
    """
    layout, schema = last.layout, last.cells.schema
    if not (layout.header and last.separator == "," and len(data) < _SMALL):
        return None
    header = ",".join(layout.header).encode()
    framed = data.startswith((header + b"\n", header + b"\r\n")) and data.endswith(b"\n")
    typed = not any(is_text(last.cells[role]) for role in ("timestamp", "close"))
    if not (framed and typed and data.isascii()) or b'"' in data or b"\0" in data:
        return None
    try:
        cells = _parse(data[data.index(b"\n") + 1 :], ",", len(layout.header), layout, schema)
    except pa.ArrowInvalid:
        return None
    table = pa.table(cells | {"line": np.arange(len(cells["close"]), dtype=np.int32) + 2})
    return Sheet(name, "text, parted by commas", table, layout, separator=",")


def _parse(
    rows: bytes | memoryview,
    separator: str,
    width: int,
    layout: Layout,
    schema: pa.Schema,
    on_odd: Callable[[pacsv.InvalidRow], str] | None = None,
) -> dict[str, pa.ChunkedArray]:
    """The cells of each role, with the type that the schema gives it."""
    kinds = {str(n): schema.field(role).type for role, n in layout.places.items()}
    table = pacsv.read_csv(
        pa.BufferReader(rows),
        # Without threads, rows are numbered.
        pacsv.ReadOptions(column_names=[*map(str, range(width))], use_threads=False),
        pacsv.ParseOptions(
            delimiter=separator, ignore_empty_lines=False, invalid_row_handler=on_odd
        ),
        pacsv.ConvertOptions(column_types=kinds, include_columns=list(kinds), null_values=[]),
    )
    return {role: table[str(n)] for role, n in layout.places.items()}


def _to_utf8(name: str, data: bytes, encoding: str | None) -> bytes:
    """Decode a file, with line feeds as its line ends and without the marks that editors add."""
    if encoding is None and (guess := from_bytes(_excerpt(data)).best()):
        encoding = guess.encoding
    try:
        if encoding is not None and "\0" not in (text := data.decode(encoding)):
            text = io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
            return text.replace("\ufeff", "").removesuffix("\x1a").encode()
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{name}, line {line:,}, has bytes that are not {encoding} text.\n"
            f"If the file is damaged, export it again. Otherwise {_NAME_ENCODING}."
        ) from None
    raise InputError(
        f"{name} is truncated or damaged, or is not a Parquet, Feather, DBN or CSV file: it "
        "has zero bytes or others that text never has.\nExport it again, in such a format. "
        f"If it is text, {_NAME_ENCODING}."
    )


def _excerpt(data: bytes) -> bytes:
    """The part around the first byte beyond ASCII. Guessing from all of a large file is slow."""
    starts = range(0, len(data), _EXCERPT)
    start = next((n for n in starts if not data[n : n + _EXCERPT].isascii()), 0)
    # A character ends at every fourth byte that is a separator, a line end or zero.
    ends = (n for n in range(start + 2 * _EXCERPT, len(data), 4) if data[n - 1] < ord("0"))
    return data[start : next(ends, None)]


def _footer_start(text: Text, layout: Layout) -> int:
    """The index of the first of the lines of text or totals below the rows."""
    lines, totals, timed = text.lines, 0, layout.places[layout.row_role]
    for end in range(len(lines), text.first_row + 1, -1):
        line, cells = lines[end - 1], text.cells(end - 1)
        stamp = cells[timed] if timed < len(cells) else None
        if stamp and len(cells) == len(text.names) and stamp[0].isdigit():
            return end  # a row, even if its date cannot be read
        wordy = re.search(r"[^\W\d]{3}", line) and cells[0] != text.columns[0][0]
        is_row = stamp is not None and shape_of(stamp) and (len(cells) > 1 or not wordy)
        totals += count_numbers(cells) >= 4
        too_long = totals > _MOST_TOTALS or lines.starts[end] < len(lines.data) - _LONGEST_FOOTER
        if is_row or too_long or (re.search(r"\d", line) and not wordy and stamp != ""):
            return end
    return text.first_row + 1


def _split(text: Text, layout: Layout, end: int) -> tuple[pa.Table, list[int]]:
    """Return the regular rows with their `line` numbers, and the indices of the other lines."""
    odd: list[int] = []

    def set_aside(row: pacsv.InvalidRow) -> str:
        odd.append(text.first_row + row.number - 1)
        return "skip" if len(odd) <= _MOST_ODD_LINES else "error"

    data, starts, first = text.lines.data, text.lines.starts, text.first_row
    rows = memoryview(data)[starts[first] : starts[end]]
    schema = pa.schema(dict.fromkeys(layout.places, pa.string()))
    try:
        cells = _parse(rows, text.separator, len(text.names), layout, schema, set_aside)
    except pa.ArrowException as error:
        raise damaged(text.name, _FEW_ROWS if len(odd) > _MOST_ODD_LINES else error) from error
    if len(cells["close"]) + len(odd) != end - first:  # an open quote swallows the rows after it
        line = next((n for n in text.lines.open_quotes() if n >= first), first) + 1
        raise InputError(
            f"{text.name}, line {line:,}, has a quotation mark that is not closed on that line.\n"
            "Close or remove it."
        )
    cells = {role: pc.utf8_trim_whitespace(column) for role, column in cells.items()}
    lines = np.delete(np.arange(1, end + 1, dtype=np.int32), odd)[first:]
    table, times = pa.table(cells | {"line": lines}), cells[layout.row_role]
    # Blank rows, and the repeated headers of files that were joined end to end, have no digits.
    if (digits := matches(times, r"\d")).all():
        return table, odd
    digits = digits | matches(cells["open"], r"\d") | matches(cells["close"], r"\d")
    worded = lines[~digits & (matches(times, ".") | matches(cells["close"], "."))]
    if len(worded) > _MOST_ODD_LINES:
        raise damaged(text.name, _FEW_ROWS)
    return table.filter(digits), sorted(odd + (worded - 1).tolist())


def _sort_out(
    text: Text, layout: Layout, table: pa.Table, odd: list[int]
) -> tuple[pa.Table, list[int], list[int]]:
    """Add the odd lines that differ only in empty end cells. Return the torn rows and text too."""
    places, whole, torn, worded = layout.places, [], [], []
    least = max(text.filled, max(places.values()) + 1)
    for n in odd:
        cells, begins_row = text.cells(n), text.lines[n].lstrip('" ')[:1].isdigit()
        fits = len(cells) >= least and not any(cells[len(text.names) :])
        row = {role: cells[place] for role, place in places.items() if place < len(cells)}
        if fits and re.search(r"\d", row[layout.row_role] + row["open"] + row["close"]):
            whole.append(row | {"line": n + 1})
        elif not fits and (begins_row or has_date(cells) or count_numbers(cells) > 1):
            torn.append(n + 1)
        elif count_prices(cells) < 3 or all(heading(row.get(p, "")).role == p for p in PRICES):
            worded.append(n)
        else:
            raise InputError(
                f"{text.name}, line {n + 1:,}, is a header with the columns in another order.\n"
                "Split the file there, and give the folder of the parts."
            )
    if whole:
        table = pa.concat_tables([table, pa.Table.from_pylist(whole, table.schema)]).sort_by("line")
    return table, torn, worded


def _typed(table: pa.Table) -> pa.Table:
    """Parse the plain numbers and stamps at once, since text takes thrice the memory."""
    cells = dict(zip(table.schema.names, table.columns, strict=True))
    kinds = dict.fromkeys(PRICES, pa.float64()) | {"volume": pa.int64()}
    if matches(cells["close"][:1], r"^\d{1,3}\.\d{3}$").any():
        return table  # all files together have to show whether this point parts thousands
    with suppress(pa.ArrowInvalid):
        cells |= {role: cast(cells[role], kind) for role, kind in kinds.items() if role in cells}
    for kind in _STAMPS if "timestamp" in cells and "time" not in cells else ():
        with suppress(pa.ArrowInvalid):
            return pa.table(cells | {"timestamp": cast(cells["timestamp"], kind)})
    return pa.table(cells)
