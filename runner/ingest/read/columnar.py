"""Reads Parquet and Feather files."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from runner.errors import InputError
from runner.ingest.findings import Findings
from runner.ingest.read.columns import Sample
from runner.ingest.read.layout import Batch, Sheet, find_layout
from runner.ingest.read.limits import ReadBudget, check_ratio, damaged, empty
from runner.ingest.read.numbers import is_text
from runner.ingest.symbols import wanted_root
from runner.market.bars import facts_of, is_clean
from runner.market.spec import DatasetSpec
from runner.wording import quoted

_BROKEN = (pa.ArrowException, OSError, ValueError)
_FRAMES = (0xFD2FB528, 0x184D2204)  # how a zstd and an LZ4 frame begin
_SAMPLE = 100
_LONGEST_CELL = 200
# NautilusTrader saves numbers as little-endian integers in bytes, as Arrow holds its decimals.
_NAUTILUS = {pa.binary(8): pa.decimal64(18, 9), pa.binary(16): pa.decimal128(38, 16)}


def read_columnar(name: str, data: bytes, batch: Batch) -> Sheet:
    kind = "Parquet" if data.startswith(b"PAR1") else "Feather"
    if data.startswith((b"PAR1", b"ARROW1")) and not data.endswith((b"PAR1", b"ARROW1")):
        raise damaged(name, f"it begins as {kind}, but its end is missing")
    try:
        table = (_parquet if kind == "Parquet" else _feather)(name, data, batch.budget)
        if len(table) == 0:
            raise empty(name, "columns but no rows")
        return _sheet(name, kind, table, batch.spec, batch.findings)
    except _BROKEN as error:
        raise damaged(name, error) from error


def _sheet(name: str, kind: str, table: pa.Table, spec: DatasetSpec, findings: Findings) -> Sheet:
    facts = _facts(name, table)
    label = facts.get("instrument")
    if facts.get("synthetic") or (facts.get("instrument_from_name") and not wanted_root(spec)):
        label = None
    if b"price_precision" in (about := table.schema.metadata or {}):
        table = pa.table(list(map(_as_decimals, table.columns)), table.column_names)
        label = about.get(b"instrument_id", b"").decode(errors="replace").rpartition(".")[0]
    if facts.get("clean"):
        spec = replace(spec, columns=None)
    table = table.select([n for n, c in enumerate(table.columns) if not _has_long_cells(c)])
    cells = [as_text(column[:_SAMPLE]) for column in table.columns]
    layout = find_layout(Sample(name, table.column_names, cells), spec, findings)
    chosen = {}
    for role, n in layout.places.items():
        try:
            chosen[role] = plain_cells(table[n], role)
        except pa.ArrowException as error:
            raise InputError(
                f"The column {quoted(table.column_names[n])} of {name} holds raw bytes or lists.\n"
                "Save prices and volumes as numbers, and times as timestamps or text."
            ) from error
    sheet = Sheet(name, kind, pa.table(chosen), layout, facts=facts)
    return sheet.with_value("symbol", label or layout.label)


def _as_decimals(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = _NAUTILUS.get(column.type)
    return pa.chunked_array([chunk.view(kind) for chunk in column.chunks]) if kind else column


def _parquet(name: str, data: bytes, budget: ReadBudget) -> pa.Table:
    file = pq.ParquetFile(pa.BufferReader(data))
    about = file.metadata
    groups = [about.row_group(n) for n in range(about.num_row_groups)]
    budget.take(name, rows=max(about.num_rows, sum(group.num_rows for group in groups)))
    flat = [field for field in file.schema_arrow if not pa.types.is_nested(field.type)]
    size = sum(group.total_byte_size for group in groups)
    check_ratio(name, len(data), size)
    # A run of one value takes no room in the file, but does in memory.
    width = sum(-(-f.type.bit_width // 8) if _is_fixed(f.type) else 4 for f in flat)
    budget.take(name, size=max(size, about.num_rows * width))
    # As dictionaries, a long text that is repeated a million times is held once.
    texts = [field.name for field in flat if not _is_fixed(field.type)]
    file = pq.ParquetFile(
        pa.BufferReader(data), read_dictionary=texts, page_checksum_verification=True
    )
    table = file.read([field.name for field in flat], use_threads=False)
    table.validate(full=True)
    return table


def _is_fixed(kind: pa.DataType) -> bool:
    try:
        return bool(kind.bit_width)
    except ValueError:
        return False


def _feather(name: str, data: bytes, budget: ReadBudget) -> pa.Table:
    # Arrow cannot tell the size without unpacking, but each packed buffer follows its length.
    words = np.frombuffer(data, "<i8", len(data) // 8)
    lengths = words[:-1][np.isin(words[1:].view("<u4")[::2], _FRAMES)]
    size = int(lengths[(lengths > 0) & (lengths < 2**44)].sum())
    check_ratio(name, len(data), size)
    budget.take(name, size=size)
    opener = pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream
    table = opener(data).read_all()
    budget.take(name, rows=len(table))
    table.validate(full=True)
    # Polars writes its categories as views of text, which few of Arrow's functions take.
    for n, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type) and pa.types.is_string_view(field.type.value_type):
            plain = table[n].cast(pa.dictionary(pa.int32(), pa.string()))
            table = table.set_column(n, field.name, plain)
    return table


def as_text(column: pa.ChunkedArray) -> list[str]:
    suffix = "Z" if getattr(column.type, "tz", None) else ""
    if suffix or pa.types.is_duration(column.type):  # a zone's name needs the system's zone files
        column = column.cast(pa.int64()).cast(pa.timestamp(column.type.unit))
    try:
        cells = column.cast(pa.string()).to_pylist()
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return [""] * len(column)
    return [cell[:_LONGEST_CELL].strip() + suffix if cell else "" for cell in cells]


def _has_long_cells(column: pa.ChunkedArray) -> bool:
    """Whether a dictionary column has texts too long for bars, which could fill the memory."""
    if not pa.types.is_dictionary(column.type) or _is_fixed(column.type.value_type):
        return False
    lengths = (pc.max(pc.binary_length(chunk.dictionary)).as_py() for chunk in column.chunks)
    return any((length or 0) > _LONGEST_CELL for length in lengths)


def plain_cells(column: pa.ChunkedArray, role: str = "") -> pa.ChunkedArray:
    """Convert a column of any Arrow type to numbers, times or trimmed text."""
    if pa.types.is_dictionary(column.type):
        if role == "symbol":
            return column.cast(pa.dictionary(pa.int32(), pa.string()))
        column = column.cast(column.type.value_type)
    kind = column.type
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    timed = pa.types.is_temporal(kind) and role in ("timestamp", "time", "id")
    if not is_text(column) and (numeric or timed):
        return column
    return pc.utf8_trim_whitespace(column.cast(pa.string()))


def _facts(name: str, table: pa.Table) -> dict[str, Any]:
    try:
        facts = facts_of(table)
        if facts:
            facts["rolls"] = np.array(facts["rolls"], np.int64).tolist()
            facts["instrument"] = facts["instrument"] and str(facts["instrument"])
            facts["clean"] = is_clean(table)
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise damaged(name, "the rolls and labels saved with it cannot be read") from error
    return facts
