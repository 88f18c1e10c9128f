"""How a text file is written: its separator, its header, and where its rows are."""

import csv
import math
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from runner.errors import InputError
from runner.ingest.read.headings import heading
from runner.ingest.read.limits import EmptyFileError, damaged
from runner.ingest.read.numbers import rough_number
from runner.ingest.read.spelling import shape_of
from runner.market.bars import PRICES
from runner.wording import quoted

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_WINDOW = 2**17  # bytes searched for a header at the start, or a footer at the end
_SAMPLE = 80
_WIDEST = 2000


@dataclass(frozen=True)
class Dialect:
    separator: str
    names: list[str]  # of the columns; empty strings without a header
    sample: list[list[str]]  # some rows, each as long as `names`
    above: int  # lines before the first row
    titles: list[tuple[int, str]]  # those of them that are neither blank nor the header
    label: str | None  # the symbol in a header row of tickers


def cells_of(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    reader = csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(reader)]


def count_numbers(cells: list[str]) -> int:
    """Count the cells that hold numbers, stopping at the four that a row of prices needs."""
    numbers = (cell for cell in cells[:_WIDEST] if math.isfinite(rough_number(cell)))
    return len(list(islice(numbers, 4)))


def has_date(cells: list[str]) -> bool:
    return any(len(cell) > 7 and shape_of(cell) in ("stamp", "date") for cell in cells[:60])


def _count_prices(cells: list[str]) -> int:
    return len({heading(cell).role for cell in cells[:_WIDEST]} & set(PRICES))


def find_separator(data: bytes) -> tuple[bytes, str]:
    """Find the separator that yields the most rows of numbers, and tidy the text for Arrow."""
    lines = [line for line in _probes(data) if line.strip()]
    lines = lines[:: len(lines) // 12 + 1]

    def score(separator: str) -> tuple[int, int]:
        rows = [line.split() if separator == " " else cells_of(line, separator) for line in lines]
        counts = [count_numbers(row) for row in rows]
        return sum(count >= 4 for count in counts), sum(len(row) > 1 for row in rows)

    # Spaces are tried last, since they also separate thousands, and dates from times.
    scores = {s: score(s) for s in "\t;|," if any(s in line for line in lines)}
    separator = max(scores, key=scores.__getitem__, default=" ")
    priced, parted = scores.get(separator, (0, 0))
    if priced == 0:
        if sum(bool(re.fullmatch(r'".*[,;\t].*"', line)) for line in lines) > parted:
            # A spreadsheet held each line in one cell, and saved it in quotes.
            return find_separator(re.sub(rb'(?m)^"(.*)"$', rb"\1", data).replace(b'""', b'"'))
        if score(" ")[0] > len(lines) / 2:
            separator = " "
    if separator == " " and score(" ")[0]:
        data = re.sub(rb"[ \t]+", b" ", data)
        data = re.sub(rb"(?m)^ | $| (?=[AaPp][Mm]\b)", b"", data)
    elif b' "' in data[:_WINDOW]:
        data = re.sub(re.escape(separator.encode()) + rb' +"', separator.encode() + b'"', data)
    return data, separator


def find_dialect(name: str, data: bytes, separator: str) -> Dialect:
    """Find a text file's header and titles, and take a sample of its rows."""
    lines = _head(data)
    rows, header = _find_header(lines, separator)
    below = 0 if header is None else header + 1
    sample = _sample_rows(data, separator, rows, below)
    if not sample:
        if header is not None:
            raise EmptyFileError(
                f"{name} is empty: it has a header but no rows. Export the bars again."
            )
        beginning = quoted(data[:200].decode(errors="replace"))
        raise InputError(
            f"{name} holds no rows of bars. It begins {beginning}.\n"
            "Export the bars as CSV, Parquet, Feather or DBN."
        )
    widths = Counter(map(len, sample))
    width = widths.most_common(1)[0][0]
    if header is not None and widths[len(rows[header])]:
        width = len(rows[header])
    if width > _WIDEST:
        raise InputError(f"{name} has {width:,} columns; the limit is {_WIDEST:,}.")
    sample = [cells for cells in sample if len(cells) == width]
    start = next((n for n in range(below, len(rows)) if _is_row(rows[n], sample[0])), below)
    if header is None or _count_prices(rows[header]) < 2:
        like = [n for n in range(start) if len(rows[n]) == width and any(rows[n])]
        header = header if header in like else like[-1] if like else None
    names = [""] * width if header is None else _aligned(name, rows[header], sample)
    others = [rows[n] for n in range(start) if n != header and len(rows[n]) == width]
    names, label = _with_tickers(names, others)
    titles = [(n + 1, lines[n]) for n in range(start) if n != header and any(rows[n])]
    return Dialect(separator, names, sample, start, titles, label)


def _find_header(lines: list[str], separator: str) -> tuple[list[list[str]], int | None]:
    """Split the first lines into cells, and return them with the index of the header line."""
    rows: list[list[str]] = []
    first = None
    for number, line in enumerate(lines):
        rows.append(cells := cells_of(line, separator))
        if count_numbers(cells) >= 4 and cells != [str(n) for n in range(len(cells))]:
            first = number
            break
    headers = [n for n, cells in enumerate(rows[:first]) if _count_prices(cells)]
    if first is not None:  # a title may hold numbers too
        rows += [cells_of(line, separator) for line in lines[first + 1 : first + _SAMPLE]]
        if not any(_count_prices(rows[n]) >= 3 for n in headers):
            later = range(first + 1, min(len(rows), first + 10))
            headers += [
                n for n in later if _count_prices(rows[n]) == 4 and not has_date(rows[first])
            ]
    return rows, max(reversed(headers), key=lambda n: _count_prices(rows[n]), default=None)


def _sample_rows(data: bytes, separator: str, rows: list[list[str]], below: int) -> list[list[str]]:
    sample = [cells for cells in rows[below:] if count_numbers(cells) >= 4]
    if len(sample) < 10:
        spread = [cells_of(line, separator) for line in _probes(data)[-30:]]
        sample += [cells for cells in spread if count_numbers(cells) >= 4 and cells not in rows]
    return sample or [cells for cells in rows[below:] if count_numbers(cells) or has_date(cells)]


def _head(data: bytes) -> list[str]:
    lines = data[:_WINDOW].decode(errors="replace").split("\n")
    return lines if len(data) <= _WINDOW else lines[:-1]


def _probes(data: bytes) -> list[str]:
    """Whole lines from the start, the middle and the end."""
    lines = _head(data)[:15]
    for at in (len(data) // 2, max(0, len(data) - 2**13)):
        lines += data[at : at + 2**13].decode(errors="replace").split("\n")[1:-1][:15]
    return lines


def _is_row(cells: list[str], model: list[str]) -> bool:
    """Whether a line is a row like `model`. Damaged rows count, so that they get reported."""
    if cells == [str(n) for n in range(len(cells))]:
        return False
    dated = next((n for n in range(len(model)) if has_date(model[n : n + 1])), 0)
    return count_numbers(cells) >= min(4, count_numbers(model)) > 0 or (
        has_date(cells[dated : dated + 1]) and (dated == 0 or len(cells) == len(model))
    )


def _aligned(name: str, names: list[str], sample: list[list[str]]) -> list[str]:
    width, row = len(sample[0]), sample[0]
    used = max(n + 1 for cells in sample for n, cell in enumerate(cells) if cell)
    while len(names) > width and not names[-1]:
        names = names[:-1]
    if len(names) == used - 1:
        timed = [n for n, cell in enumerate(names) if heading(cell).role == "time"]
        if not timed or (has_date(row[timed[0] + 1 :][:1]) and not has_date(row[timed[0] :][:1])):
            names = ["", *names]  # the index has no name
        elif len(timed) == 1 and re.match(r"\d\d?:\d\d", row[timed[0] + 1]):
            names = [*names[: timed[0] + 1], "", *names[timed[0] + 1 :]]  # one name, two cells
    if len(names) < used or (len(names) > width and _count_prices(names[width:])):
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
