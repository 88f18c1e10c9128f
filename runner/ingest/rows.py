"""Rows as the files give them: parsed, but not yet checked, sorted or rolled."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from runner.ingest.findings import Findings
from runner.market.bars import Floats, Mask
from runner.market.clock import SECOND, Stamps

Where = Callable[[int], str]  # gives a row's file and line


@dataclass(frozen=True)
class Labels:
    """A column of few distinct texts. The empty text stands for none."""

    names: list[str]
    codes: NDArray[np.int32]

    def __getitem__(self, rows: Any) -> Any:
        return Labels(self.names, self.codes[rows])

    def present(self) -> list[str]:
        return sorted({self.names[n] for n in np.flatnonzero(np.bincount(self.codes))} - {""})

    def among(self, names: list[str]) -> Mask:
        wanted = set(names)
        return np.array([name in wanted for name in self.names])[self.codes]


@dataclass
class Origins:
    """Where each row came from, for messages."""

    files: list[str] = field(default_factory=list)
    starts: list[int] = field(default_factory=lambda: [0])  # of each file's rows, and their end
    lines: list[NDArray[np.int64] | None] = field(default_factory=list)
    unreadable: dict[int, str] = field(default_factory=dict)  # some prices that are no numbers

    def add(self, file: str, cells: pa.Table) -> None:
        self.files.append(file)
        self.starts.append(self.starts[-1] + len(cells))
        self.lines.append(np.asarray(cells["line"]) if "line" in cells.schema.names else None)

    def file_of(self, origin: NDArray[np.int64] | int) -> Any:
        return np.searchsorted(self.starts, origin, side="right") - 1

    def where(self, origin: int) -> str:
        file = int(self.file_of(origin))
        row, lines = origin - self.starts[file], self.lines[file]
        place = f"row {row + 1:,}" if lines is None else f"line {lines[row]:,}"
        return f"{self.files[file]}, {place}"


@dataclass(frozen=True)
class Rows:
    stamps: Stamps
    values: dict[str, Floats]  # by column; NaN where there is none
    origin: NDArray[np.int64]
    origins: Origins
    unreadable: Mask  # a price is there, but is no number
    symbols: Labels | None = None
    ids: Labels | None = None
    contract: NDArray[np.int32] | None = None  # a number for each contract, once they are known

    def __len__(self) -> int:
        return len(self.stamps)

    def where(self, row: int | np.integer[Any]) -> str:
        return self.origins.where(int(self.origin[row]))

    def symbol_names(self) -> list[str]:
        return self.symbols.present() if self.symbols else []

    def drop(self, rows: Mask, what: str, findings: Findings) -> "Rows":
        """Remove these rows, and count them in the findings as rows `what`."""
        findings.dropped(int(rows.sum()), what)
        return self.take(~rows)

    def take(self, rows: Mask | NDArray[np.int64]) -> "Rows":
        if rows.dtype == bool and rows.all():
            return self
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        taken: dict[str, Any] = {
            k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray | Labels)
        }
        return replace(self, values={k: v[rows] for k, v in self.values.items()}, **taken)


def usual_step(stamps: Stamps) -> int | None:
    """The length of a bar in nanoseconds, from sorted stamps; None if there is only one."""
    steps = np.diff(stamps)
    steps = steps[steps > 0]
    if len(steps) == 0:
        return None
    if 2 * np.count_nonzero(steps == (least := steps.min())) > len(steps):
        return int(least)
    # A feed's stamps may be some milliseconds off.
    steps = np.where(steps > SECOND // 2, (steps + SECOND // 2) // SECOND * SECOND, steps)
    lengths, counts = np.unique(steps, return_counts=True)
    commonest = lengths[counts.argmax()]
    # In a thin market, most steps skip a bar or two.
    return int(lengths[(commonest % lengths == 0) & (counts * 3 >= counts.max())][0])
