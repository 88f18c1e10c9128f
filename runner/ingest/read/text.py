"""Reads delimited text. Arrow splits the rows, and this module handles the lines it rejects."""

import io
import re
import string

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv
from charset_normalizer import from_bytes

from runner.errors import InputError
from runner.ingest.read.columns import Sample
from runner.ingest.read.dialect import Text, count_numbers, has_date, open_like, open_text
from runner.ingest.read.headings import count_prices, heading
from runner.ingest.read.layout import Batch, Layout, Sheet, find_layout
from runner.ingest.read.limits import damaged, empty
from runner.ingest.read.numbers import matches
from runner.ingest.read.spelling import shape_of
from runner.market.bars import PRICES

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_MOST_ODD_LINES = 100_000
_LONGEST_FOOTER = 2**16  # bytes
_MOST_TOTALS = 5  # sum, mean and so on; more are rows that have lost their dates
_EXCERPT = 2**15  # bytes
_FEW_ROWS = "most of its lines are not rows"
_NAME_ENCODING = "name its encoding, as in dataset.encoding=cp1252"


def read_text(name: str, data: bytes, batch: Batch) -> Sheet:
    data = _to_utf8(name, data, batch.spec.encoding)
    if not data or data.isspace():
        raise empty(name, "no text")
    batch.budget.take(name, rows=int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))))
    text, layout = _open(name, data, batch)
    end = _footer_start(text, layout)
    table, odd = _split(text, layout, end)
    table, torn, worded = _sort_out(text, layout, table, odd)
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


def _open(name: str, data: bytes, batch: Batch) -> tuple[Text, Layout]:
    # Finding a layout takes longer than parsing a day's bars, so the last file's is tried first.
    if batch.sheets and (last := batch.sheets[-1]).separator and last.layout.header:
        text = open_like(name, data, last.separator, last.layout.header)
        if text and has_date(text.columns[last.layout.places[last.layout.row_role]]):
            return text, last.layout
    text = open_text(name, data)
    sample = Sample(name, text.names, text.columns, encoding_guessed=batch.spec.encoding is None)
    return text, find_layout(sample, batch.spec, batch.findings)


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
    used = {str(n): pa.string() for n in layout.places.values()}
    try:
        found = pacsv.read_csv(
            pa.BufferReader(memoryview(data)[starts[first] : starts[end]]),
            # Without threads, rows are numbered.
            pacsv.ReadOptions(column_names=[*map(str, range(len(text.names)))], use_threads=False),
            pacsv.ParseOptions(
                delimiter=text.separator, ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            pacsv.ConvertOptions(column_types=used, include_columns=list(used), check_utf8=False),
        )
    except pa.ArrowException as error:
        raise damaged(text.name, _FEW_ROWS if len(odd) > _MOST_ODD_LINES else error) from error
    if len(found) + len(odd) != end - first:  # an open quotation mark swallows the rows after it
        line = next((n for n in text.lines.open_quotes() if n >= first), first) + 1
        raise InputError(
            f"{text.name}, line {line:,}, has a quotation mark that is not closed on that line.\n"
            "Close or remove it."
        )
    cells = {role: found[str(n)] for role, n in layout.places.items()}
    if not data.isascii() or any(space in data for space in b" \t\f\v"):
        cells = {role: pc.utf8_trim_whitespace(column) for role, column in cells.items()}
    lines = np.delete(np.arange(1, end + 1, dtype=np.int32), odd)[first:]
    table, times = pa.table(cells | {"line": lines}), cells[layout.row_role]
    if all(edge and edge[0] in string.digits for edge in pc.min_max(times).as_py().values()):
        return table, odd  # every row's time begins with a digit
    # Blank rows, and the repeated headers of files that were joined end to end, have no digits.
    digits = matches(times, r"\d") | matches(cells["open"], r"\d") | matches(cells["close"], r"\d")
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
