"""What some hours a month cost on a rented, a reserved or a bought card. Pure."""

from dataclasses import dataclass

MONTH_HOURS = 730


@dataclass(frozen=True)
class CostModel:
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


@dataclass(frozen=True)
class CostProjection:
    hours: float  # a month
    rent: CostModel
    others: dict[str, CostModel]
    notes: dict[str, str]  # where each figure comes from

    @property
    def month_usd(self) -> float:
        return self.rent.month_usd(self.hours)


def rented(usd_per_hour: float) -> CostModel:
    return CostModel(0.0, usd_per_hour)


def reserved(usd_per_hour: float) -> CostModel:
    return CostModel(usd_per_hour * MONTH_HOURS, 0.0)


def bought(card_usd: float, watts: float, usd_per_kwh: float, years: float) -> CostModel:
    return CostModel(card_usd / (years * 12), watts / 1000 * usd_per_kwh)
