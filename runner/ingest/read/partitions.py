"""What `key=value` folders say of the files in them, as Spark, DuckDB and pandas partition a table.

Those tools leave a partition's column out of its files, so the folder alone gives its value.
"""

import re
from urllib.parse import unquote

from runner.ingest.read.headings import heading
from runner.ingest.read.spelling import shape_of
from runner.ingest.symbols import parse_symbol

_EMPTY = ("__HIVE_DEFAULT_PARTITION__", "NULL")


def _partitions(path: str) -> dict[str, str]:
    pairs = re.findall(r"(?<![^/])(\w+)=([^/]+)(?=/)", path)
    return {key.lower(): unquote(value) for key, value in pairs if value not in _EMPTY}


def _values(path: str, role: str) -> list[str]:
    """The values of the keys that name this role, with the likeliest first."""
    found = _partitions(path)
    keys = [key for key in found if heading(key).role == role and heading(key).is_plain]
    return [found[key] for key in sorted(keys, key=lambda key: heading(key).rank)]


def folder_symbol(path: str) -> str | None:
    """The contract or else the product. Two folders may share it: root=ES/expiry=202503."""
    symbols = _values(path, "symbol")
    months = [value.replace("-", "") for value in symbols + _values(path, "id")]
    joined = [f"{root} {month}" for root in symbols for month in months if month != root]
    contracts = (symbol for symbol in symbols + joined if parse_symbol(symbol).month)
    return next(contracts, symbols[0] if symbols else None)


def folder_id(path: str) -> str | None:
    return next(iter(_values(path, "id")), None)


def folder_date(path: str) -> str | None:
    """The date in one folder, or in those of the year, the month and the day."""
    found = _partitions(path)
    if found.keys() >= {"year", "month", "day"}:
        return "{year}-{month}-{day}".format_map(found)
    values = [found[key] for key in found if heading(key).role == "time" or key == "ds"]
    return next((v for v in values[::-1] if len(v) > 7 and shape_of(v) in ("date", "stamp")), None)
