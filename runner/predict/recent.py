"""Checks that a table holds bars which a trained model can predict on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from runner.errors import InputError
from runner.ingest.read.columnar import plain_cells
from runner.ingest.read.numbers import read_own_column
from runner.market.bars import SCHEMA, Bars, Terms, facts_of, iso
from runner.market.features import require_filled
from runner.result import ModelFacts
from runner.wording import quoted

_READ = "Read the file with runner.read_bars."


def accept(table: pa.Table, model: ModelFacts, own: Sequence[str], fewest: int) -> Bars:
    """Check a table, and return it as bars with the model's terms. Rolls come from its metadata."""
    if not isinstance(table, pa.Table):
        raise InputError(
            f"Bars must be a pyarrow.Table, or a frame of pandas or polars, not a "
            f"{type(table).__name__}. {_READ}"
        )
    facts, interval_s, instrument = facts_of(table), model["interval_s"], model["instrument"]
    terms = Terms(**model["terms"])
    named = facts.get("instrument")
    if named and instrument and named.upper() != instrument.upper():
        raise InputError(
            f"These are bars of {named}, and the model was trained on {instrument}. "
            f"Give it bars of {instrument}, or train a model on {named}."
        )
    bars = Bars(_columns(table), interval_s, terms, instrument, facts.get("rolls", ()))
    gaps = np.diff(bars.stamps())
    if (gaps <= 0).any():
        at = iso(bars.stamps()[(gaps <= 0).argmax() + 1])
        raise InputError(
            f"The stamps must rise, and {at} is no later than the one before it. "
            f"Sort the bars and drop repeats. {_READ}"
        )
    found = facts.get("interval_s") or _interval(gaps / 1e9, interval_s)
    if found != interval_s:
        raise InputError(
            f"These bars are {found:g} s apart, and the model was trained on bars of "
            f"{interval_s:g} s. Give it bars of that interval, or train a model on these."
        )
    if len(bars) < fewest:
        raise InputError(
            f"There are too few bars: {len(bars):,}, and a prediction needs the last {fewest:,}. "
            "Give a longer period."
        )
    volume = bars.column("volume")
    if not (valid := np.isfinite(volume) & (volume >= 0)).all():
        at = iso(bars.stamps()[valid.argmin()])
        raise InputError(f"The volume at {at} is negative or not a number. {_READ}")
    columns = bars.table
    for name in own:
        columns = columns.append_column(name, pa.array(_own_column(table, name)))
    return replace(bars, table=columns)


def _own_column(table: pa.Table, name: str) -> NDArray[np.float64]:
    if name not in table.column_names:
        raise InputError(
            f"The bars lack the column {quoted(name)}, which the model has learnt from. Read them "
            "with runner.read_bars(path, features=model.own_features)."
        )
    values = read_own_column(name, plain_cells(table[name]), "point", lambda n: f"row {n + 1:,}")
    require_filled(name, values, "bars")
    return values


def _columns(table: pa.Table) -> pa.Table:
    if missing := [name for name in SCHEMA.names if name not in table.column_names]:
        raise InputError(f"The bars lack the columns {', '.join(missing)}. {_READ}")
    kind = table["timestamp"].type
    if not pa.types.is_timestamp(kind) or kind.tz is None:
        raise InputError(f"The timestamp column holds {kind}, not times with a zone. {_READ}")
    if holed := [name for name in SCHEMA.names if table[name].null_count]:
        raise InputError(f"The bars have empty values in {', '.join(holed)}. {_READ}")
    try:
        return table.select(SCHEMA.names).cast(SCHEMA)
    except pa.ArrowException as error:
        raise InputError(f"Prices and volume must be numbers: {error}. {_READ}") from error


def _interval(gaps_s: NDArray[np.float64], expected: float) -> float:
    # In a thin market most gaps are longer than a bar, but the shortest is still one bar.
    if not len(gaps_s) or gaps_s.min() == expected:
        return expected
    lengths, counts = np.unique(gaps_s, return_counts=True)
    return float(lengths[counts.argmax()])
