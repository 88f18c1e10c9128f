"""From a `dataset` config to clean bars."""

import os
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from runner.data.bars import SCHEMA, Bars, facts_of
from runner.data.read.sources import Source, find_sources
from runner.data.sample import TERMS, generate_bars
from runner.data.spec import DatasetSpec
from runner.errors import InputError


def load_bars(spec: DatasetSpec) -> Bars:
    if spec.name == "sample":
        return generate_bars()
    tables = [_read(source) for source in find_sources(spec)]
    table = pa.concat_tables(tables).sort_by("timestamp").combine_chunks()
    given = {k: v for k in vars(TERMS) if (v := getattr(spec, k)) is not None}
    facts = facts_of(tables[0])
    steps = np.diff(np.asarray(table["timestamp"].cast(pa.int64())))
    return Bars(
        table.replace_schema_metadata(None),
        float(np.median(steps)) / 1e9 if len(steps) else 60.0,
        replace(TERMS, **given),
        facts.get("instrument") if spec.name == "file" else spec.name.upper(),
        facts.get("rolls", ()),
        len(table),
        synthetic=facts.get("synthetic", False),
    )


def read_bars(
    path: str | os.PathLike[str], *, timezone: str | None = None, symbol: str | None = None
) -> pa.Table:
    spec = DatasetSpec(path=os.fspath(path), timezone=timezone, symbol=symbol)
    return load_bars(spec).to_table()


def _read(source: Source) -> pa.Table:
    if source.size == 0:
        raise InputError(f"{source.name} is empty. Export the bars again.")
    try:
        table = pq.ParquetFile(pa.BufferReader(source.read())).read()
        schema = SCHEMA.with_metadata(table.schema.metadata or {})
        return table.select(SCHEMA.names).cast(schema)
    except (pa.ArrowException, OSError, KeyError) as error:
        raise InputError(
            f"{source.name} is truncated or damaged: {error}\nCopy or export it again."
        ) from error
