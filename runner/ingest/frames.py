"""Bars from Python: a path, or a table of pandas, polars or pyarrow."""

import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from datetime import date, tzinfo
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from runner.errors import InputError
from runner.ingest.load import read_dataset
from runner.market.spec import DatasetSpec, split_list

FRAME = "your-frame.parquet"  # the name under which a frame is read


class Frame(Protocol):
    """A table of pandas, polars or pyarrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Source: TypeAlias = str | os.PathLike[str] | Frame


def read_bars(path: Source, **settings: Any) -> pa.Table:
    """Clean bars of one product from a file, a folder, a glob, a bucket URI or a frame.

    The table has `timestamp` (UTC, each bar's start), `open`, `high`, `low`, `close` and `volume`,
    with prices as traded, and then the columns of `features` and `target`. Its metadata holds the
    rolls and the instrument, and pandas keeps that in `attrs`. Each keyword does what the `dataset`
    key of its name does. What was dropped, mended or assumed is passed to `warnings.warn`, and what
    cannot be read raises `InputError`.
    """
    if unknown := settings.keys() - (known := [field.name for field in fields(DatasetSpec)]):
        raise TypeError(
            f"read_bars has no keyword {min(unknown)}. Choose from: {', '.join(known)}."
        )
    spec = DatasetSpec(**{k: _as_in_config(k, v) for k, v in settings.items() if v is not None})
    with as_path(path) as place:
        bars = read_dataset(replace(spec, path=place), for_trading=False).bars
    for text in bars.warnings:
        warnings.warn(text, stacklevel=2)
    return bars.to_table()


@contextmanager
def as_path(source: Source) -> Iterator[str]:
    """Yield the source's path. A frame is saved to a temporary file and read like any other."""
    if isinstance(source, str | os.PathLike):
        yield os.fspath(source)
        return
    if not is_frame(source):
        raise InputError(
            f"Bars must be a path, or a table of pandas, polars or pyarrow, not a "
            f"{type(source).__name__}."
        )
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, FRAME)
        try:
            pq.write_table(_to_arrow(source), file)
        except (pa.ArrowException, ValueError) as error:
            raise InputError(
                f"The frame cannot be read: {error}. Give each column its own name."
            ) from error
        yield str(file)


def _to_arrow(frame: Any) -> pa.Table:
    if hasattr(frame, "select_dtypes"):  # a column of pandas can hold what Arrow has no type for
        loose = frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"])
        texts = (n for n, cells in loose.items() if not isinstance(next(iter(cells), ""), bytes))
        frame = frame.astype(dict.fromkeys(texts, str))
    return frame if isinstance(frame, pa.Table) else pa.table(frame)


def is_frame(value: object) -> bool:
    return hasattr(value, "__arrow_c_stream__") and hasattr(value, "columns")


def _as_in_config(key: str, value: Any) -> Any:
    if key in ("features", "rolls"):
        each = split_list(value) if isinstance(value, str) else value
        return tuple(_as_in_config("", one) for one in ([each] if isinstance(each, date) else each))
    if isinstance(value, dict):
        return ",".join(f"{role}={name}" for role, name in value.items())
    if isinstance(value, tzinfo):
        return str(value)
    return value.isoformat() if isinstance(value, date) else value


def table_bytes(table: pa.Table, name: str) -> bytes:
    """A table as CSV or as Parquet, by the name of its file."""
    sink = pa.BufferOutputStream()
    (pyarrow.csv.write_csv if name.lower().endswith(".csv") else pq.write_table)(table, sink)
    return bytes(sink.getvalue())
