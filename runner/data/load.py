"""From a `dataset` config to clean bars."""

from dataclasses import replace

import pyarrow.parquet as pq

from runner.data.bars import SCHEMA, Bars
from runner.data.sample import TERMS, generate_bars
from runner.data.spec import DatasetSpec


def load_bars(spec: DatasetSpec) -> Bars:
    if spec.name == "sample":
        return generate_bars()
    table = pq.read_table(spec.path, columns=SCHEMA.names).cast(SCHEMA)
    given = {k: v for k in vars(TERMS) if (v := getattr(spec, k)) is not None}
    return Bars(table, 60.0, replace(TERMS, **given), spec.name.upper(), rows=len(table))
