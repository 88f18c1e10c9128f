"""A sample of a file's columns, which is used to work out what each one holds."""

import re
from collections import Counter

import numpy as np

from runner.errors import InputError
from runner.ingest.read.headings import heading
from runner.ingest.read.numbers import MISSING, rough_number
from runner.ingest.read.spelling import Shape, shape_of
from runner.market.bars import Floats
from runner.wording import listed, quoted

Places = dict[str, int]  # for each role, such as "close", the index of its column
PLACE_THEM = "Say which is which, as in dataset.columns=date,time,open,high,low,close,volume."
_GARBLED = " If the names are garbled, set dataset.encoding, as in cp1252, gbk or utf-8."
_GROUPED = re.compile(r"\d{1,3}([.,]\d{3})+")


class Sample:
    """The names of a file's columns, which may be empty, and some of its cells as text."""

    def __init__(
        self, file: str, names: list[str], columns: list[list[str]], encoding_guessed: bool = False
    ) -> None:
        self.file, self.names, self.columns = file, names, columns
        self.headings = [heading(name) for name in names]
        # A wrong encoding shows only in the names, so each message about them ends with this.
        self.hint = _GARBLED if encoding_guessed and not "".join(names).isascii() else ""

    def named(self, role: str) -> list[int]:
        found = [n for n, each in enumerate(self.headings) if each.role == role]
        return sorted(found, key=lambda n: self.headings[n].rank)

    def title(self, place: int) -> str:
        return self.names[place] or f"column {place + 1}"

    def free(self, places: Places) -> list[int]:
        """The columns that have no role in `places`."""
        return [n for n in range(len(self.names)) if n not in places.values()]

    def others(self, places: Places) -> list[int]:
        """The columns that have no role in `places`, and are not blank."""
        return [n for n in self.free(places) if self.names[n] or any(self.columns[n])]

    def filled(self, place: int) -> list[str]:
        return [cell for cell in self.columns[place] if not re.match(MISSING, cell)]

    def is_clock(self, place: int) -> bool:
        if re.fullmatch(r"(?i)\W*(day|period|index|d|date)\W*", self.names[place]):
            return False
        cells = self.filled(place)[:20]
        fits = [c for c in cells if re.fullmatch(r"\d{1,6}|\d{9}", c) or shape_of(c) == "clock"]
        return len(fits) > len(cells) / 2

    def shape(self, place: int) -> Shape | None:
        cells = [cell for cell in self.columns[place] if cell]
        shapes = Counter(map(shape_of, cells[:3] + cells[3 :: len(cells) // 7 + 1]))
        if shapes[None] >= shapes.total() / 2:
            return None
        if shapes["clock"] and shapes["clock"] >= shapes["stamp"]:
            return "clock"  # 120000 might be a date, but not beside 093000
        return "stamp" if shapes["stamp"] else "date"

    def numbers(self, place: int) -> Floats:
        return _finite(self.columns[place])

    def readings(self, place: int) -> list[Floats]:
        """The column's numbers read each way: 13.202 as a decimal, and as 13202."""
        cells = self.columns[place]
        whole = [re.sub(r"\D", "", cell) if _GROUPED.fullmatch(cell) else cell for cell in cells]
        return [_finite(cells)] if whole == cells else [_finite(cells), _finite(whole)]

    def error(self, fault: str, fix: str) -> InputError:
        """An error that lists the columns, or the first row's cells if they have no names."""
        start = "Its columns are" if any(self.names) else "Its first row is"
        cells = self.names if any(self.names) else [cells[0] for cells in self.columns]
        shown = listed([*map(quoted, cells)], 12)
        return InputError(f"{self.file} {fault}. {start} {shown}.{self.hint}\n{fix}")


def _finite(cells: list[str]) -> Floats:
    values = np.fromiter(map(rough_number, cells), float)
    return np.where(np.abs(values) < 9e18, values, np.nan)
