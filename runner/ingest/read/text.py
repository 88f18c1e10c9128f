"""Reads delimited text. Arrow splits the rows, and this module handles the lines it rejects."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv
from charset_normalizer import from_bytes
from numpy.typing import NDArray

from runner.errors import InputError
from runner.ingest.findings import Findings
from runner.ingest.read.columns import Sample
from runner.ingest.read.dialect import (
    SEPARATORS,
    Dialect,
    cells_of,
    count_numbers,
    find_dialect,
    find_separator,
    has_date,
)
from runner.ingest.read.headings import heading
from runner.ingest.read.layout import Layout, Sheet, find_layout
from runner.ingest.read.limits import EmptyFileError, ReadBudget, damaged
from runner.ingest.read.numbers import matches
from runner.ingest.read.spelling import shape_of
from runner.market.bars import PRICES
from runner.market.spec import DatasetSpec

_MOST_ODD_LINES = 100_000
_LONGEST_FOOTER = 200
_MOST_TOTALS = 5  # sum, mean and so on; more are rows that have lost their dates
_EXCERPT = 2**15  # bytes
_NAME_ENCODING = "name its encoding, as in dataset.encoding=cp1252"
Lines = list[tuple[int, str]]


def read_text(
    name: str, data: bytes, spec: DatasetSpec, budget: ReadBudget, findings: Findings
) -> Sheet:
    data = _to_utf8(name, data, spec.encoding)
    if not data or data.isspace():
        raise EmptyFileError(f"{name} is empty. Export the bars again.")
    budget.take_rows(name, data.count(b"\n"))
    data, separator = find_separator(data)
    if b'"' in data:
        data = _with_notes_on_one_line(data, separator)
    dialect = find_dialect(name, data, separator)
    columns = [list(cells) for cells in zip(*dialect.sample, strict=True)]
    sample = Sample(name, dialect.names, columns, encoding_guessed=spec.encoding is None)
    layout = find_layout(sample, spec, findings)
    start = 0
    for _ in range(dialect.above):
        start = data.find(b"\n", start) + 1
    end, footer = _footer(data, start, dialect, layout)
    cells, lines, odd = _split(name, data, start, end, dialect, layout)
    sheet = Sheet(
        name,
        f"text, parted by {SEPARATORS[separator]}",
        cells,
        layout,
        dialect.label or layout.label,
        fixed_point="ts_event" in dialect.names,
        separator=separator,
        skipped=(*dialect.titles, *footer),
        unfinished=end == len(data) and not data.endswith(b"\n"),
        last_role={n: role for role, n in layout.places.items()}.get(len(dialect.names) - 1),
    )
    return _without_text_rows(_with_odd_lines(sheet, lines, odd, dialect), dialect)


def _to_utf8(name: str, data: bytes, encoding: str | None) -> bytes:
    """Decode a file, with line feeds as its line ends and without the marks that editors add."""
    if encoding is None and (guess := from_bytes(_excerpt(data)).best()):
        encoding = guess.encoding
    try:
        text = None if encoding is None else data.decode(encoding).encode()
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{name}, line {line:,}, has bytes that are not {encoding} text.\n"
            f"If the file is damaged, export it again. Otherwise {_NAME_ENCODING}."
        ) from None
    if text is None or b"\0" in text:
        raise InputError(
            f"{name} is truncated or damaged, or is not a Parquet, Feather, DBN or CSV file: it "
            "has zero bytes or others that text never has.\nExport it again, in such a format. "
            f"If it is text, {_NAME_ENCODING}."
        )
    text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return text.replace("\ufeff".encode(), b"").removesuffix(b"\x1a")


def _excerpt(data: bytes) -> bytes:
    """The part around the first byte beyond ASCII. Guessing from all of a large file is slow."""
    starts = range(0, len(data), _EXCERPT)
    start = next((n for n in starts if not data[n : n + _EXCERPT].isascii()), 0)
    # A character ends at every fourth byte that is a separator, a line end or zero.
    ends = (n for n in range(start + 2 * _EXCERPT, len(data), 4) if data[n - 1] < ord("0"))
    return data[start : next(ends, None)]


def _with_notes_on_one_line(data: bytes, separator: str) -> bytes:
    """Join quoted cells that span lines, and add blank lines to keep the line numbers right."""
    codes = np.frombuffer(data, np.uint8)
    starts = np.append(0, np.flatnonzero(codes == ord("\n")))
    if not np.logical_xor.reduceat(codes == ord('"'), starts).any():
        return data

    def joined(record: re.Match[bytes]) -> bytes:
        lines = record[0].split(b"\n")
        if len(lines) == 1 or len(lines) > 50:
            return record[0]
        texts = (line.decode().replace('"', "") for line in lines)
        rows = sum(count_numbers(cells_of(text, separator)) >= 4 for text in texts)
        return record[0] if rows > 1 else b" ".join(lines) + b"\n" * (len(lines) - 1)

    return re.sub(rb'(?m)^(?:[^"\n]++|"[^"]{0,5000}+")++$', joined, data)


def _footer(data: bytes, start: int, dialect: Dialect, layout: Layout) -> tuple[int, Lines]:
    """Return the offset at which the rows end, and the lines of text or totals below it."""
    end, number = len(data), data.count(b"\n") + (not data.endswith(b"\n"))
    footer: Lines = []
    totals = 0
    timed = layout.places[layout.row_role]
    while len(footer) < _LONGEST_FOOTER and number > dialect.above + 1:
        begin = max(data.rfind(b"\n", start, end - 1) + 1, start)
        line = data[begin : min(end, begin + 10_000)].decode(errors="replace").strip("\n")
        cells = cells_of(line, dialect.separator)
        stamp = cells[timed] if timed < len(cells) else None
        wordy = re.search(r"[^\W\d]{3}", line) and cells[0] != dialect.sample[0][0]
        is_row = stamp is not None and shape_of(stamp) and (len(cells) > 1 or not wordy)
        if is_row or (re.search(r"\d", line) and not wordy and stamp != ""):
            break
        if stamp and len(cells) == len(dialect.names) and stamp[0].isdigit():
            break  # a row whose date cannot be read
        totals += count_numbers(cells) >= 4
        if totals > _MOST_TOTALS:
            break
        if any(cells):
            footer.insert(0, (number, line))
        elif end < len(data) - 2**16:
            break  # Arrow is quicker at a flood of blank lines
        end, number = begin, number - 1
    return end, footer


def _split(
    name: str, data: bytes, start: int, end: int, dialect: Dialect, layout: Layout
) -> tuple[pa.Table, NDArray[np.int64], Lines]:
    odd: Lines = []

    def set_aside(row: pacsv.InvalidRow) -> str:
        odd.append((dialect.above + row.number, row.text))
        return "skip" if len(odd) <= _MOST_ODD_LINES else "error"

    names = [str(n) for n in range(len(dialect.names))]
    used = [names[n] for n in sorted(set(layout.places.values()))]
    try:
        table = pacsv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[start:end]),
            # Without threads, rows are numbered.
            pacsv.ReadOptions(column_names=names, use_threads=False),
            pacsv.ParseOptions(
                delimiter=dialect.separator, ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            pacsv.ConvertOptions(
                column_types=dict.fromkeys(used, pa.string()), include_columns=used
            ),
        )
    except pa.ArrowException as error:
        reason = "most of its lines are not rows" if len(odd) > _MOST_ODD_LINES else error
        raise damaged(name, reason) from error
    count = data.count(b"\n", start, end) + (data[end - 1 : end] != b"\n")
    if len(table) + len(odd) != count:
        # An open quotation mark swallows the rows after it.
        stray = re.compile(rb'(?m)^[^"\n]*("[^"\n]*"[^"\n]*)*"[^"\n]*$').search(data, start, end)
        line = data.count(b"\n", 0, stray.start() if stray else start) + 1
        raise InputError(
            f"{name}, line {line:,}, has a quotation mark that is not closed on that line.\n"
            "Close or remove it."
        )
    lines = np.arange(dialect.above + 1, dialect.above + 1 + count)
    lines = np.delete(lines, [number - dialect.above - 1 for number, _ in odd])
    cells = {role: pc.utf8_trim_whitespace(table[names[n]]) for role, n in layout.places.items()}
    return pa.table(cells), lines, odd


def _with_odd_lines(sheet: Sheet, lines: NDArray[np.int64], odd: Lines, dialect: Dialect) -> Sheet:
    """Sort the lines of another width into rows (only empty end cells differ), torn and text."""
    width, places = len(dialect.names), sheet.layout.places
    filled = max(n + 1 for row in dialect.sample for n, cell in enumerate(row) if cell)
    least = max(filled, max(places.values()) + 1)
    whole: dict[int, list[str]] = {}
    torn, skipped = [], []
    for number, line in odd:
        cells = cells_of(line, dialect.separator)
        if len(cells) >= least and not any(cells[width:]):
            whole[number] = cells
        elif has_date(cells) or count_numbers(cells) > 1 or line.lstrip('" ')[:1].isdigit():
            torn.append(number)
        elif any(cells):
            _refuse_other_header(sheet, number, dict(enumerate(cells)))
            skipped.append((number, line))
    table = sheet.cells
    if whole:
        more = {role: [cells[n] for cells in whole.values()] for role, n in places.items()}
        lines = np.concatenate([lines, list(whole)])
        order = np.argsort(lines)
        table = pa.concat_tables([table, pa.table(more, schema=table.schema)]).take(order)
        lines = lines[order]
    return replace(
        sheet, cells=table, lines=lines, torn=tuple(torn), skipped=(*sheet.skipped, *skipped)
    )


def _without_text_rows(sheet: Sheet, dialect: Dialect) -> Sheet:
    """Remove blank rows, and the repeated headers of files that were joined end to end."""
    assert sheet.lines is not None
    table, timed = sheet.cells, sheet.layout.row_role
    rows = np.flatnonzero(~matches(table["close"], r"\d"))
    for role in (timed, "open"):
        rows = rows[~matches(table[role].take(rows), r"\d")]
    if len(rows) == 0:
        return sheet
    worded = rows[matches(table["close"].take(rows), ".") | matches(table[timed].take(rows), ".")]
    if len(worded) > _MOST_ODD_LINES:
        raise damaged(sheet.name, "most of its lines are not rows")
    skipped = []
    for number, row in zip(
        sheet.lines[worded].tolist(), table.take(worded).to_pylist(), strict=True
    ):
        cells = {sheet.layout.places[role]: cell for role, cell in row.items()}
        _refuse_other_header(sheet, number, cells)
        skipped.append((number, dialect.separator.join(cells[n] for n in sorted(cells))))
    keep = np.ones(len(table), bool)
    keep[rows] = False
    return replace(
        sheet, cells=table.filter(keep), lines=sheet.lines[keep], skipped=(*sheet.skipped, *skipped)
    )


def _refuse_other_header(sheet: Sheet, line: int, cells: dict[int, str]) -> None:
    roles = {n: heading(cell).role for n, cell in cells.items()}
    if len(set(roles.values()) & set(PRICES)) >= 3 and any(
        roles.get(sheet.layout.places[price]) != price for price in PRICES
    ):
        raise InputError(
            f"{sheet.name}, line {line:,}, is a header with the columns in another order.\n"
            "Split the file there, and give the folder of the parts."
        )
