"""Clean bars of one instrument: what reading produces and all later steps start from."""

import hashlib
import json
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
PRICES = ("open", "high", "low", "close")
SCHEMA = pa.schema(
    [("timestamp", pa.timestamp("ns", "UTC"))]
    + [(name, pa.float64()) for name in (*PRICES, "volume")]
)
NO_VALUE = 9.2e18  # Databento writes the largest int64 where there is no value
FORMAT = 1
METADATA_KEY = b"spotswarm"
_ATTRS_KEY = "spotswarm"  # in a pandas frame's `attrs`


@dataclass(frozen=True)
class Terms:
    """What one contract is worth and costs to trade."""

    tick_size: float
    point_value: float
    fee_usd: float
    slippage_ticks: float
    exchange_zone: str

    @property
    def side_usd(self) -> float:
        """Fee and slippage for buying or selling one contract."""
        return self.fee_usd + self.slippage_ticks * self.tick_size * self.point_value


@dataclass(frozen=True)
class Bars:
    # SCHEMA, oldest first, with unique stamps of each bar's start and prices as traded. The user's
    # own columns follow, with NaN where they have no value.
    table: pa.Table
    interval_s: float
    terms: Terms
    instrument: str | None = None  # such as "ES"; None where nothing names it
    rolls: tuple[int, ...] = ()  # the first stamp of each later contract, in nanoseconds
    rows: int = 0  # data rows in the files, before cleaning
    warnings: tuple[str, ...] = ()
    synthetic: bool = False
    instrument_from_name: bool = False  # only a file's name gives it, so it must set no terms
    pool: tuple["Bars", ...] = ()  # other markets or earlier years, to train on as well

    def __len__(self) -> int:
        return int(self.table.num_rows)

    @property
    def own_columns(self) -> list[str]:
        return list(self.table.column_names[len(SCHEMA) :])

    def stamps(self) -> NDArray[np.int64]:
        """Nanoseconds since 1970."""
        return np.asarray(self.table["timestamp"].cast(pa.int64()))

    def row_after(self, moment: str) -> int:
        """The first row that is later than a time from `iso`, which leaves out fractions."""
        return int(np.searchsorted(self.stamps(), from_iso(moment) + 10**9))

    def column(self, name: str) -> Floats:
        return np.asarray(self.table[name])

    def starts_contract(self) -> Mask:
        """True where the bar before is of another contract, so that no return may span the two."""
        contract = np.searchsorted(np.array(self.rolls, np.int64), self.stamps(), side="right")
        return np.not_equal(np.diff(contract, prepend=-1), 0)

    def digest(self) -> str:
        """SHA-256 of all that a result depends on. How the bars were saved plays no part."""
        facts = [self.interval_s, asdict(self.terms), self.instrument, self.rolls, self.synthetic]
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
        digest.update(self.stamps().tobytes())
        for name in SCHEMA.names[1:]:
            digest.update(self.column(name).tobytes())
        for name in self.own_columns:
            digest.update(name.encode() + self.column(name).tobytes())
        return digest.hexdigest()

    def to_table(self) -> pa.Table:
        """The table with the other fields in its metadata. Slices, Parquet and pandas keep them."""
        facts = {
            f.name: getattr(self, f.name) for f in fields(self) if f.name not in ("table", "pool")
        }
        facts |= {"terms": asdict(self.terms), "format": FORMAT, "span": _span(self.table)}
        # `to_pandas` makes these the frame's `attrs`, which pandas also keeps through `resample`.
        attrs = {_ATTRS_KEY: json.dumps(facts | {"interval_s": None})}
        pandas = {"index_columns": [], "columns": [], "attributes": attrs}
        metadata = {METADATA_KEY: json.dumps(facts), b"pandas": json.dumps(pandas)}
        return self.table.replace_schema_metadata(metadata)

    def to_parquet(self) -> bytes:
        sink = pa.BufferOutputStream()
        pq.write_table(self.to_table(), sink, compression="zstd")
        return bytes(sink.getvalue())

    @classmethod
    def from_parquet(cls, data: bytes) -> "Bars":
        """The inverse of `to_parquet`."""
        table = pq.ParquetFile(pa.BufferReader(data)).read()
        return cls(table.replace_schema_metadata(None), **facts_of(table))


def facts_of(table: pa.Table) -> dict[str, Any]:
    """The fields that `Bars.to_table` put in the metadata; empty for any other table."""
    facts = {key: value for key, value in _saved(table).items() if key not in ("format", "span")}
    if not facts:
        return {}
    tuples = {key: tuple(facts[key]) for key in ("rolls", "warnings")}
    return facts | tuples | {"terms": Terms(**facts["terms"])}


def is_clean(table: pa.Table) -> bool:
    """Whether a table holds bars from `Bars.to_table`, or some of them.

    Metadata outlives an edit, so stamps that were moved or added beyond the saved ones rule it out.
    """
    if not (saved := _saved(table)) or not {*SCHEMA.names} <= {*table.column_names}:
        return False
    if not getattr(table["timestamp"].type, "tz", None):
        return False
    first, last = span = _span(table)
    saved_first, saved_last = saved.get("span", span)
    return first is not None and bool(saved_first <= first and last <= saved_last)


def _saved(table: pa.Table) -> dict[str, Any]:
    attrs = (table.schema.pandas_metadata or {}).get("attributes", {})
    text = (table.schema.metadata or {}).get(METADATA_KEY) or attrs.get(_ATTRS_KEY, "{}")
    return dict(json.loads(text))


def _span(table: pa.Table) -> list[int | None]:
    """The earliest and the latest stamp."""
    stamps = table["timestamp"].cast(SCHEMA[0].type).cast(pa.int64())
    return list(pc.min_max(stamps).as_py().values())


def iso(stamp_ns: int) -> str:
    """A stamp as ISO 8601 in UTC, to the second."""
    return f"{np.datetime64(int(stamp_ns), 'ns').astype('datetime64[s]')}Z"


def from_iso(moment: str) -> int:
    return int(np.datetime64(moment.removesuffix("Z"), "ns").astype(np.int64))
