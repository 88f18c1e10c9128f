"""An entry of `dataset.pool`: a place, and then any keys of its own, as in `old.csv#timezone=UTC`.

Imports nothing heavy, since every command composes its entries.
"""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote

from runner.errors import InputError
from runner.market.spec import DatasetSpec

JOBS = "jobs"  # alone, the command's other jobs; with keys, the whole dataset of one of them
WHERE = ("name", "path", "dir", "symbol")
# How files are written. A user's files tend to come from one platform, so the pool shares these.
OF_A_PLATFORM = (
    *("encoding", "timezone", "stamps", "date_order", "clock_change", "decimal", "columns"),
    *("bad_rows", "conflicts", "spikes", "exchange_zone"),
)
OF_A_PRODUCT = ("symbol", "price_scale", "tick_size", "rolls", "hours")
_TYPES: dict[str, Callable[[str], object]] = {
    "price_scale": float,
    "tick_size": float,
    "rolls": lambda text: tuple(text.split(",")),
}


def entry_for(other: DatasetSpec) -> str:
    """The entry that reads another job's files as that job does, whatever their period."""
    entry = JOBS
    for key in dict.fromkeys(WHERE + OF_A_PLATFORM + OF_A_PRODUCT):
        if (value := getattr(other, key)) != getattr(DatasetSpec, key):
            text = ",".join(value) if key == "rolls" else str(value)
            entry += f"#{key}={quote(text, safe='/:*,')}"
    return entry


def parse_entry(entry: str) -> tuple[str, dict[str, Any]]:
    """Its place, and the `dataset` keys that it sets. A key without a value has its default."""
    place, *parts = re.split(r"#(\w+)=", entry)
    if not place.strip():
        raise InputError("An entry names no file or folder.")
    keys, settings = OF_A_PLATFORM + OF_A_PRODUCT + WHERE * (place == JOBS), {}
    for key, text in zip(parts[::2], map(unquote, parts[1::2]), strict=True):
        if key not in keys:
            raise InputError(f"{place} takes no {key}. Choose from: {', '.join(keys)}.")
        try:
            settings[key] = _TYPES.get(key, str)(text) if text else getattr(DatasetSpec, key)
        except ValueError:
            raise InputError(f"{key}={text} must be a number.") from None
    return place, settings
