"""What some hours a month cost on a rented, a reserved or a bought card. Pure."""

from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile

from cronsim import CronSim

MONTH_HOURS = 730
_CYCLE_YEARS = 28  # after which dates and weekdays repeat


@dataclass(frozen=True)
class Way:
    """One way to have a card."""

    fixed_usd: float  # a month, however little it is used
    usd_per_hour: float

    def month_usd(self, hours: float) -> float:
        return self.fixed_usd + self.usd_per_hour * hours

    def break_even_hours(self, rent_usd_per_hour: float) -> float | None:
        """The hours a month above which this beats renting; None if no month is so long."""
        gain = rent_usd_per_hour - self.usd_per_hour
        if gain <= 0 or self.fixed_usd / gain > MONTH_HOURS:
            return None
        return self.fixed_usd / gain


def rented(usd_per_hour: float) -> Way:
    return Way(0.0, usd_per_hour)


def reserved(usd_per_hour: float) -> Way:
    return Way(usd_per_hour * MONTH_HOURS, 0.0)


def bought(card_usd: float, watts: float, usd_per_kwh: float, years: float) -> Way:
    return Way(card_usd / (years * 12), watts / 1000 * usd_per_kwh)


def runs_a_month(cron: str) -> float:
    """On average, so that a projection does not depend on the day on which it is made."""
    start = datetime(2000, 12, 31, 23, 59, tzinfo=UTC)
    days = CronSim(" ".join(["0", "0", *cron.split()[2:]]), start)
    count = sum(1 for _ in takewhile(lambda day: day.year <= start.year + _CYCLE_YEARS, days))
    times = CronSim(cron, start)
    return count * len(times.hours) * len(times.minutes) / (_CYCLE_YEARS * 12)
