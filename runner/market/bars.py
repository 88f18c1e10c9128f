"""Clean bars of one instrument: what reading produces and all later steps start from."""

import hashlib
import json
from dataclasses import asdict, dataclass, fields, replace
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
SUSPECT = "may hold the future"  # marks a warning, also in stored files, so it must not change
FORMAT = 1
METADATA_KEY = b"spotswarm"
_POOL_KEY = b"spotswarm.pool"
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
    name: str = ""  # of a pooled market, for people to read

    def __len__(self) -> int:
        return int(self.table.num_rows)

    @property
    def own_columns(self) -> list[str]:
        return list(self.table.column_names[len(SCHEMA) :])

    @property
    def suspects(self) -> list[str]:
        """A warning for each own column that foretells too well."""
        return [warning for warning in self.warnings if SUSPECT in warning]

    def stamps(self) -> NDArray[np.int64]:
        """Nanoseconds since 1970."""
        return np.asarray(self.table["timestamp"].cast(pa.int64()))

    def row_after(self, moment: str) -> int:
        """The first row that is later than a time from `iso`, which leaves out fractions."""
        return int(np.searchsorted(self.stamps(), from_iso(moment) + 10**9))

    def column(self, name: str) -> Floats:
        return np.asarray(self.table[name])

    def until(self, stamp: int) -> "Bars":
        """Without the bars and the rolls that are later than `stamp`."""
        table = self.table.slice(0, np.searchsorted(self.stamps(), stamp, side="right"))
        return replace(self, table=table, rolls=tuple(roll for roll in self.rolls if roll <= stamp))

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
        for market in self.pool:
            if earlier := market.until(self.stamps()[-1]):  # no later bar is ever trained on
                digest.update(earlier.digest().encode())
        return digest.hexdigest()

    def to_table(self) -> pa.Table:
        """The table with the other fields in its metadata. Slices, Parquet and pandas keep them."""
        facts = self._facts() | {"format": FORMAT, "span": _span(self.table)}
        # `to_pandas` makes these the frame's `attrs`, which pandas also keeps through `resample`.
        attrs = {_ATTRS_KEY: json.dumps(facts | {"interval_s": None})}
        pandas = {"index_columns": [], "columns": [], "attributes": attrs}
        metadata = {METADATA_KEY: json.dumps(facts), b"pandas": json.dumps(pandas)}
        return self.table.replace_schema_metadata(metadata)

    def to_parquet(self) -> bytes:
        """The rows of a pool follow the market's own, and only `from_parquet` tells them apart."""
        table, sink = self.to_table(), pa.BufferOutputStream()
        if self.pool:
            markets = [[len(each), each._facts() | {"name": each.name}] for each in self.pool]
            metadata = table.schema.metadata | {_POOL_KEY: json.dumps(markets)}
            tables = [table, *(each.table for each in self.pool)]
            table = pa.concat_tables(tables).replace_schema_metadata(metadata)
        pq.write_table(table, sink, compression="zstd")
        return bytes(sink.getvalue())

    @classmethod
    def from_parquet(cls, data: bytes) -> "Bars":
        """The inverse of `to_parquet`."""
        saved = pq.ParquetFile(pa.BufferReader(data)).read()
        table, pool = saved.replace_schema_metadata(None), list[Bars]()
        for count, facts in json.loads((saved.schema.metadata or {}).get(_POOL_KEY, "[]"))[::-1]:
            pool.insert(0, cls(table.slice(len(table) - count), **_as_fields(facts)))
            table = table.slice(0, len(table) - count)
        return cls(table, **facts_of(saved), pool=tuple(pool))

    def _facts(self) -> dict[str, Any]:
        names = (each.name for each in fields(self) if each.name not in ("table", "pool", "name"))
        return {name: getattr(self, name) for name in names} | {"terms": asdict(self.terms)}


def facts_of(table: pa.Table) -> dict[str, Any]:
    """The fields that `Bars.to_table` put in the metadata; empty for any other table."""
    facts = {key: value for key, value in _saved(table).items() if key not in ("format", "span")}
    return facts and _as_fields(facts)


def _as_fields(facts: dict[str, Any]) -> dict[str, Any]:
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
