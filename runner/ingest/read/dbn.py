"""Reads Databento's DBN files."""

from collections import defaultdict
from typing import Any

import databento_dbn as dbn
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from runner.errors import InputError
from runner.ingest.read.layout import Layout, Sheet
from runner.ingest.read.limits import ReadBudget, damaged, empty
from runner.market.bars import PRICES
from runner.market.clock import DAY, epoch_day

_FIELDS = [("length", "u1"), ("rtype", "u1"), ("publisher_id", "<u2"), ("instrument_id", "<u4")]
_FIELDS += [("ts_event", "<u8"), *((price, "<i8") for price in PRICES), ("volume", "<u8")]
_SECONDS = {32: 1.0, 33: 60.0, 34: 3600.0, 35: 86_400.0, 36: 86_400.0}  # by record type
_NAMES = {"timestamp": "ts_event", "id": "instrument_id"} | {c: c for c in (*PRICES, "volume")}
_CHUNK = 2**20
Spans = dict[int, list[tuple[int, int, str]]]  # id: first day, day after the last, symbol


def read_dbn(name: str, data: bytes, budget: ReadBudget) -> Sheet:
    start = 8 + int.from_bytes(data[4:8], "little")
    if len(data) < start:
        raise damaged(name, "it ends within its DBN header")
    try:
        about = dbn.Metadata.decode(data[:start])
        if about.schema is not None and not str(about.schema).startswith("ohlcv"):
            raise InputError(
                f"{name} holds Databento's {about.schema} records, not bars.\n"
                "Export the schema ohlcv-1m."
            )
        spans = _spans(about)
        budget.take(name, rows=(len(data) - start) // np.dtype(_FIELDS).itemsize)
        records = _uniform(data, start, about.ts_out)
        if records is None:
            records = _mixed(name, data, spans)
    except (dbn.DBNError, ValueError, OverflowError) as error:
        raise damaged(name, error) from error
    if len(records) == 0:
        raise empty(name, "a DBN header but no bars for its symbols and period")
    if len(lengths := {_SECONDS.get(kind) for kind in np.unique(records["rtype"])}) > 1:
        raise InputError(f"{name} mixes bars of several lengths. Export one schema: ohlcv-1m.")
    cells = {role: np.ascontiguousarray(records[field]) for role, field in _NAMES.items()}
    table = pa.table(cells | ({"symbol": _symbols(records, spans)} if spans else {}))
    names = {role: _NAMES.get(role, role) for role in table.column_names}
    return Sheet(name, "DBN", table, Layout({}, names, fixed_point=True), interval_s=lengths.pop())


def _spans(about: dbn.Metadata) -> Spans:
    spans: Spans = defaultdict(list)
    for symbol, intervals in about.mappings.items():
        for interval in intervals:
            first, end = epoch_day(interval["start_date"]), epoch_day(interval["end_date"])
            if interval["symbol"].isdigit():
                spans[int(interval["symbol"])].append((first, end, symbol))
            elif symbol.isdigit() and interval["symbol"]:
                spans[int(symbol)].append((first, end, interval["symbol"]))
    return spans


def _uniform(data: bytes, start: int, ts_out: bool) -> NDArray[Any] | None:
    """View a historical file as an array of bars. None if it holds other records too."""
    kind = np.dtype(_FIELDS + [("ts_out", "<u8")] * ts_out)
    if (len(data) - start) % kind.itemsize:
        return None
    records = np.frombuffer(data, kind, offset=start)
    alike = (records["length"] == kind.itemsize // 4) & np.isin(records["rtype"], list(_SECONDS))
    return records if alike.all() else None


def _mixed(name: str, data: bytes, spans: Spans) -> NDArray[Any]:
    """Decode a recorded live stream, and add its symbol mappings to `spans`."""
    decoder, parts = dbn.DBNDecoder(), []
    for start in range(0, len(data), _CHUNK):
        decoder.write(data[start : start + _CHUNK])
        bars = []
        for record in decoder.decode():
            if isinstance(record, dbn.OHLCVMsg):
                bars.append(bytes(record)[: np.dtype(_FIELDS).itemsize])
            elif isinstance(record, dbn.SymbolMappingMsg):
                spans[record.instrument_id].append((0, 10**6, record.stype_out_symbol))
            elif not isinstance(record, dbn.Metadata | dbn.SystemMsg | dbn.ErrorMsg):
                raise InputError(
                    f"{name} holds records that are not bars, or is damaged.\n"
                    "Export the schema ohlcv-1m alone."
                )
        parts.append(b"".join(bars))
    if decoder.buffer():
        raise damaged(name, "it ends within a record")
    return np.frombuffer(b"".join(parts), np.dtype(_FIELDS))


def _symbols(records: NDArray[Any], spans: Spans) -> pa.Array:
    """Look up each record's symbol by its id and its day, since ids are reused."""
    days = (records["ts_event"] // DAY).astype(np.int64)
    pairs, place = np.unique(
        records["instrument_id"].astype(np.int64) << 20 | days, return_inverse=True
    )
    symbols = []
    for pair in pairs.tolist():
        known, day = spans.get(pair >> 20, []), pair & (2**20 - 1)
        current = (symbol for first, end, symbol in known if first <= day < end)
        symbols.append(next(current, known[-1][2] if known else None))
    return pa.array(symbols, pa.string()).dictionary_encode().take(place)
