"""The `costs` config keys. Imports nothing heavy."""

import math
from dataclasses import dataclass

from runner.errors import require


@dataclass(frozen=True)
class CostsSpec:
    month_hours: float | None = None  # None: what serve.cron comes to
    usd_per_hour: float | None = None  # None: the card's cheapest offer, or what has been paid
    reserved_usd_per_hour: float | None = None  # paid for every hour of the month
    card_usd: float | None = None
    watts: float | None = None
    usd_per_kwh: float = 0.12
    years: float = 3.0  # for which a bought card lasts

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if key in ("usd_per_hour", "reserved_usd_per_hour", "years"):
                require(value is None or 0 < value < math.inf, f"costs.{key}", value, "above 0")
            else:
                require(value is None or 0 <= value < math.inf, f"costs.{key}", value, "0 or more")
