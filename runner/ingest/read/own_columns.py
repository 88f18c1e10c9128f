"""The columns that `dataset.features` and `dataset.target` name."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from runner.errors import InputError
from runner.ingest.read.columns import Sample
from runner.ingest.read.numbers import MISSING, Floats, is_text, matches, read_numbers
from runner.market.bars import NO_VALUE
from runner.market.spec import DatasetSpec
from runner.wording import quoted

OWN = "own:"  # with its name, a column's role in a layout


def place_own_columns(sample: Sample, spec: DatasetSpec) -> dict[str, int]:
    """Each one's place, by its role. Case counts only where it tells two columns apart."""
    places = {}
    for name in spec.own_columns:
        alike = [n for n, each in enumerate(sample.names) if each.casefold() == name.casefold()]
        found = [n for n in alike if sample.names[n] == name] or alike
        if len(found) != 1:
            key = "dataset.target" if name == spec.target else "dataset.features"
            count = f"{len(found)} columns" if found else "no column"
            raise InputError(
                f"{sample.file} has {count} named {quoted(name)}, which {key} asks for. "
                f"{sample.described}\nCorrect the name, or export the bars with that column."
            )
        places[OWN + name] = found[0]
    return places


def read_own_column(
    name: str, cells: pa.ChunkedArray, mark: str, where: Callable[[int], str]
) -> Floats:
    """NaN where a cell is empty or infinite. True and false count as 1 and 0."""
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
