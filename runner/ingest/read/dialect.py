"""How a text file is written: its separator, its header, and where its rows begin."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

import numpy as np

from runner.errors import InputError
from runner.ingest.read.headings import count_prices, heading
from runner.ingest.read.limits import EXPORT, damaged, empty
from runner.ingest.read.numbers import is_number
from runner.ingest.read.spelling import shape_of
from runner.market.bars import PRICES
from runner.wording import quoted

_WINDOW = 2**17  # bytes searched for a header
_SAMPLE = 80
_WIDEST = 2000


class Lines:
    """The lines of a text that ends with a line feed. Each is decoded when it is asked for."""

    def __init__(self, data: bytes) -> None:
        self.data, self._codes = data, np.frombuffer(data, np.uint8)
        self.starts = np.append(0, np.flatnonzero(self._codes == ord("\n")) + 1)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, n: int) -> str:
        start, end = self.starts[n : n + 2].tolist()
        return self.data[start : end - 1][:100_000].decode(errors="replace")

    def spread(self, count: int) -> list[str]:
        """Up to `count` lines from all parts of the text."""
        return [self[n] for n in range(0, len(self), len(self) // count + 1)]

    def open_quotes(self) -> np.ndarray:
        """The lines that have an odd number of quotation marks."""
        return np.flatnonzero(np.logical_xor.reduceat(self._codes == ord('"'), self.starts[:-1]))


@dataclass(frozen=True)
class Text:
    """A file of delimited text. Its lines are counted from 0."""

    name: str
    lines: Lines
    separator: str
    names: list[str]  # of the columns; empty strings without a header
    columns: list[list[str]]  # the cells of some rows
    filled: int  # columns up to the last that is not blank
    header: int | None
    first_row: int
    label: str | None  # the symbol in a header row of tickers

    def cells(self, line: int) -> list[str]:
        return _cells(self.lines[line], self.separator)


def _cells(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return list(map(str.strip, line.split(separator)))
    reader = csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)
    return list(map(str.strip, next(reader)))


def count_numbers(cells: list[str]) -> int:
    """Count the cells that hold numbers, stopping at the four that a row of prices needs."""
    # From the end, since a stamp usually comes first and is the slowest cell to rule out.
    return len(list(islice(filter(is_number, reversed(cells[:_WIDEST])), 4)))


def has_date(cells: list[str]) -> bool:
    return any(len(cell) > 7 and shape_of(cell) in ("stamp", "date") for cell in cells[:60])


def _find_separator(data: bytes) -> tuple[Lines, str]:
    """Find the separator that yields the most rows of numbers, and tidy the text for Arrow."""
    text = Lines(data)
    # The rows may lie only at the start, above a flood of blank ones.
    lines = [text[n] for n in range(len(text))[:16:3]] + text.spread(8)
    lines = [line for line in lines if line.strip()]

    def score(separator: str) -> tuple[int, int]:
        rows = [line.split() if separator == " " else _cells(line, separator) for line in lines]
        return sum(count_numbers(row) >= 4 for row in rows), sum(len(row) > 1 for row in rows)

    # Spaces are tried last, since they also separate thousands, and dates from times.
    scores = {s: score(s) for s in "\t;|," if s in "".join(lines)}
    separator = max(scores, key=scores.__getitem__, default=" ")
    priced, parted = scores.get(separator, (0, 0))
    if priced == 0:
        if sum(bool(re.fullmatch(r'".*[,;\t].*"', line)) for line in lines) > parted:
            # A spreadsheet held each line in one cell, and saved it in quotes.
            return _find_separator(re.sub(rb'(?m)^"(.*)"$', rb"\1", data).replace(b'""', b'"'))
        if score(" ")[0] > len(lines) / 2:
            separator = " "
    if separator == " " and score(" ")[0]:
        text = Lines(re.sub(rb"(?m)^ | $| (?=[AaPp][Mm]\b)", b"", re.sub(rb"[ \t]+", b" ", data)))
    elif b'"' in data and b' "' in data[:_WINDOW]:
        text = Lines(re.sub(b'(%b) +(?=")' % re.escape(separator.encode()), rb"\1", data))
    if b'"' in data and len(text.open_quotes()):
        text = Lines(_with_notes_on_one_line(text.data, separator))
    return text, separator


def _with_notes_on_one_line(data: bytes, separator: str) -> bytes:
    """Join quoted cells that span lines, and add blank lines to keep the line numbers right."""

    def joined(record: re.Match[bytes]) -> bytes:
        lines = record[0].split(b"\n")
        if len(lines) == 1 or len(lines) > 50:
            return record[0]
        texts = (line.decode().replace('"', "") for line in lines)
        rows = sum(count_numbers(_cells(text, separator)) >= 4 for text in texts)
        return record[0] if rows > 1 else b" ".join(lines) + b"\n" * (len(lines) - 1)

    return re.sub(rb'(?m)^(?:[^"\n]++|"[^"]{0,5000}+")++$', joined, data)


def open_text(name: str, data: bytes) -> Text:
    """Find a text file's separator, header and first row, and take a sample of its rows."""
    text, separator = _find_separator(data if data.endswith(b"\n") else data + b"\n")
    rows, header = _find_header(text, separator)
    below = 0 if header is None else header + 1
    sample = [cells for cells in rows[below:] if count_numbers(cells) >= 4]
    if len(sample) < 10:
        spread = [_cells(line, separator) for line in text.spread(30)]
        sample += [cells for cells in spread if count_numbers(cells) >= 4 and cells not in rows]
    sample = sample or [cells for cells in rows[below:] if count_numbers(cells) or has_date(cells)]
    if not sample and header is not None:
        raise empty(name, "a header but no rows")
    if not sample:
        raise InputError(f"{name} holds no rows of bars. It begins {quoted(text[0])}.\n{EXPORT}")
    widths = Counter(map(len, sample))
    width = widths.most_common(1)[0][0]
    if header is not None and widths[len(rows[header])]:
        width = len(rows[header])
    if width > _WIDEST:
        raise InputError(f"{name} has {width:,} columns; the limit is {_WIDEST:,}.")
    sample = [cells for cells in sample if len(cells) == width]
    columns = list(map(list, zip(*sample, strict=True)))
    start = next((n for n in range(below, len(rows)) if _is_row(rows[n], sample[0])), below)
    like = [n for n in range(start) if len(rows[n]) == width and any(rows[n])]
    if header is None or (count_prices(rows[header]) < 2 and header not in like):
        header = max(like, default=None)
    filled = max(n + 1 for n, cells in enumerate(columns) if any(cells))
    names = [""] * width if header is None else _aligned(name, rows[header], sample, filled)
    names, label = _with_tickers(names, [rows[n] for n in like if n != header])
    return Text(name, text, separator, names, columns, filled, header, start, label)


def _find_header(text: Lines, separator: str) -> tuple[list[list[str]], int | None]:
    """Split the first lines into cells, and return them with the index of the header line."""
    lines = (_cells(text[n], separator) for n in range(text.starts[:-1].searchsorted(_WINDOW)))
    rows: list[list[str]] = []
    headers: list[int] = []
    for number, cells in enumerate(lines):
        rows.append(cells)
        if count_numbers(cells) >= 4 and not _is_numbering(cells):
            rows += islice(lines, _SAMPLE - 1)
            if not any(count_prices(rows[n]) >= 3 for n in headers) and not has_date(cells):
                later = range(number + 1, len(rows))[:9]  # a title may hold numbers too
                headers += [n for n in later if count_prices(rows[n]) == 4]
            break
        if count_prices(cells):
            headers.append(number)
    return rows, max(reversed(headers), key=lambda n: count_prices(rows[n]), default=None)


def _is_numbering(cells: list[str]) -> bool:
    """Whether a line is 0,1,2 and so on, which pandas writes above columns that have no names."""
    return all(cell == str(n) for n, cell in enumerate(cells))


def _is_row(cells: list[str], model: list[str]) -> bool:
    """Whether a line is a row like `model`. Damaged rows count, so that they get reported."""
    if count_numbers(cells) >= min(4, count_numbers(model)) > 0:
        return not _is_numbering(cells)
    dated = next((n for n in range(len(model)) if has_date(model[n : n + 1])), 0)
    return has_date(cells[dated : dated + 1]) and (dated == 0 or len(cells) == len(model))


def _aligned(name: str, names: list[str], sample: list[list[str]], filled: int) -> list[str]:
    """Fit a header to rows that have more or fewer cells."""
    width, row = len(sample[0]), sample[0]
    while len(names) > width and not names[-1]:
        names = names[:-1]
    if len(names) == filled - 1:
        timed = [n for n, cell in enumerate(names) if heading(cell).role == "time"]
        if not timed or (has_date(row[timed[0] + 1 :][:1]) and not has_date(row[timed[0] :][:1])):
            names = ["", *names]  # the index has no name
        elif len(timed) == 1 and re.match(r"\d\d?:\d\d", row[timed[0] + 1]):
            names = [*names[: timed[0] + 1], "", *names[timed[0] + 1 :]]  # one name, two cells
    if len(names) < filled or count_prices(names[width:]):
        if len(names) > width and len(sample) == 1:
            raise damaged(name, "its only row is cut short")
        raise InputError(
            f"The header of {name} has {len(names)} columns, and its rows have {width}.\n"
            "If numbers hold the separator, export again with another one, or with quotes."
        )
    return (names + [""] * width)[:width]


def _with_tickers(names: list[str], others: list[list[str]]) -> tuple[list[str], str | None]:
    """Return the column names and the file's symbol, using a second header row of tickers."""
    prices = [n for n, name in enumerate(names) if heading(name).role in PRICES and n > 0]
    repeated = len({names[n] for n in prices}) <= len(prices) - 4
    for cells in others:
        filled = list(cells)
        for n in range(2, len(filled)):  # a merged cell has its text in its first column
            filled[n] = filled[n] or filled[n - 1]
        tickers = {filled[n] for n in prices}
        if repeated and len(tickers) > 1:
            both = (f"{a} {b}" for a, b in zip(names[1:], filled[1:], strict=True))
            return [names[0], *both], None
        titles = {cell for cell in cells if cell.lower() in ("ticker", "symbol", "symbols")}
        if titles and len(tickers := tickers - titles) == 1:
            return names, tickers.pop() or None
    return names, None
