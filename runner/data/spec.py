"""The `dataset` config group. Imports nothing heavy, so that a bad value is refused at once."""

import math
from dataclasses import dataclass
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from runner.errors import require


@dataclass(frozen=True)
class DatasetSpec:
    name: str = "file"
    path: str | None = None
    dir: str = "data"
    timezone: str | None = None  # of stamps that carry no zone
    symbol: str | None = None
    horizon: int = 5  # bars ahead that the forecasters look
    # Contract terms. Where one is None, `load_bars` assumes a value and says so.
    tick_size: float | None = None
    point_value: float | None = None
    fee_usd: float | None = None  # per contract and side
    slippage_ticks: float = 1.0  # per side
    exchange_zone: str = "America/Chicago"

    def __post_init__(self) -> None:
        require(1 <= self.horizon <= 1000, "dataset.horizon", self.horizon, "1 to 1000 bars")
        for key in ("tick_size", "point_value"):
            value = getattr(self, key)
            require(value is None or 0 < value < math.inf, f"dataset.{key}", value, "above 0")
        for key in ("fee_usd", "slippage_ticks"):
            value = getattr(self, key)
            require(value is None or 0 <= value < math.inf, f"dataset.{key}", value, "0 or more")
        for key in ("timezone", "exchange_zone"):
            zone = getattr(self, key)
            rule = "a zone such as UTC or America/Chicago"
            require(zone is None or _is_zone(zone), f"dataset.{key}", zone, rule)


def _is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return False
    return True
