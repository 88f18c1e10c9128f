"""The cells of one file that matter, before any is interpreted."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from runner.data.read.layout import Layout
from runner.errors import InputError


class EmptyFileError(InputError):
    """The file is sound, but has no rows."""


@dataclass(frozen=True)
class Sheet:
    name: str
    format: str
    cells: pa.Table  # a column for each of the layout's roles
    layout: Layout
    label: str | None = None  # a symbol that the file gives outside its rows
    fixed_point: bool = False  # whole prices would be billionths, as Databento writes them
    interval_s: float | None = None  # where the format states it
    facts: dict[str, Any] = field(default_factory=dict)  # of a table that we saved ourselves
    # Text only.
    separator: str = ""
    lines: NDArray[np.int64] | None = None  # each row's line
    torn: tuple[int, ...] = ()  # the lines of rows that have too few or too many cells
    skipped: tuple[tuple[int, str], ...] = ()  # titles, footers and the like
    unfinished: bool = False  # the last row has no line end
    last_role: str | None = None  # of the last column
