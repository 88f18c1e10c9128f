"""The projection of task=costs: which hours and prices it takes, and how it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table

from runner.cloud.market import survey
from runner.errors import InputError
from runner.job import Job
from runner.ledger.projection import MONTH_HOURS, Way, bought, rented, reserved, runs_a_month
from runner.ledger.records import Launch

HINT = (
    "For a projection, give the hours and a card or its price, as in:\n"
    "spotswarm task=costs costs.month_hours=10 gpu=rtx4090"
)
_RTX_4090 = (1600.0, 450.0)  # about its list price, and its watts
_RECENT_LAUNCHES = 4


@dataclass(frozen=True)
class Outlook:
    hours: float  # a month
    rent: Way
    others: dict[str, Way]
    notes: dict[str, str]  # where each figure comes from

    @classmethod
    def of(cls, jobs: Sequence[Job], launches: Sequence[Launch]) -> "Outlook | None":
        """None if neither the config nor the ledger gives the hours and their price."""
        done = [launch for launch in launches if launch.outcome == "done" and launch.rented_hours]
        recent = done[-_RECENT_LAUNCHES:]
        hours, price = _hours(jobs, recent), _price(jobs[0], recent)
        if hours is None or price is None:
            return None
        notes = {"Hours": hours[1], "Rent": price[1]}
        others: dict[str, Way] = {}
        for name, (way, note) in {"reserve": _reserving(jobs[0]), "buy": _buying(jobs[0])}.items():
            # More hours than a month has take several cards, which neither figure is for.
            if way and hours[0] > MONTH_HOURS:
                way, note = None, f"Not compared: one card has only {MONTH_HOURS} hours a month."
            notes[name.title()] = note
            others |= {name: way} if way else {}
        return cls(hours[0], rented(price[0]), others, notes)

    @property
    def month_usd(self) -> float:
        return self.rent.month_usd(self.hours)

    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"month_hours": self.hours, "usd_per_hour": self.rent.usd_per_hour}
        fields |= self._sums(self.rent) | {"reserve": None, "buy": None}
        for name, way in self.others.items():
            even = way.break_even_hours(self.rent.usd_per_hour)
            fields[name] = self._sums(way) | {"break_even_hours": even}
        if "buy" in self.others:
            fields["buy"]["electricity_month_usd"] = self._electricity_usd()
        return fields

    def view(self) -> RenderableType:
        table = Table(box=None, pad_edge=False)
        table.add_column(f"{round(self.hours, 2):,g} hours a month")
        for title in ("a month", "a year", "beats renting above"):
            table.add_column(title, justify="right", min_width=9, no_wrap=True)
        table.add_row("rent", *map(dollars, self._sums(self.rent).values()))
        for name, way in self.others.items():
            even = way.break_even_hours(self.rent.usd_per_hour)
            when = "never" if even is None else f"{even:,.0f} hours a month"
            table.add_row(name, *map(dollars, self._sums(way).values()), when)
        if "buy" in self.others:
            usd = self._electricity_usd()
            table.add_row("  of it, electricity", dollars(usd), dollars(12 * usd))
        notes = Table.grid(padding=(0, 2))
        for name, note in self.notes.items():
            notes.add_row(name, note)
        return Group(table, "", notes)

    def _sums(self, way: Way) -> dict[str, float]:
        usd = way.month_usd(self.hours)
        return {"month_usd": round(usd, 6), "year_usd": round(12 * usd, 6)}

    def _electricity_usd(self) -> float:
        return round(self.others["buy"].usd_per_hour * self.hours, 6)


def dollars(usd: float) -> str:
    """In cents, unless that would show a cost as nothing."""
    return f"${usd:.4f}" if 0.00005 <= usd < 0.01 else f"${usd:,.2f}"


def _hours(jobs: Sequence[Job], recent: Sequence[Launch]) -> tuple[float, str] | None:
    costs, cron = jobs[0].costs, jobs[0].serve.cron
    if costs.month_hours is not None:
        return costs.month_hours, "From costs.month_hours."
    if cron is None:
        return None
    if all(job.plan.hours for job in jobs):
        each, source = sum(job.plan.hours or 0 for job in jobs), "from plan.hours"
    elif recent:
        each, source = sum(e.rented_hours for e in recent) / len(recent), _as_in(recent)
    else:
        return None
    runs = runs_a_month(cron)
    text = f"{runs:,.2f} runs a month ({cron}) of {each:,.2f} hours each, {source}."
    return runs * each, text


def _price(job: Job, recent: Sequence[Launch]) -> tuple[float, str] | None:
    if usd := job.costs.usd_per_hour:
        return usd, f"${usd:g} an hour, from costs.usd_per_hour."
    if job.gpu.name != "local":
        market = survey(job.gpu, job.provider, job.plan.prices)
        if not market.offers:
            raise InputError(
                f"No offer for gpu={job.gpu.name} matches in {market.about}. "
                "Give its price with costs.usd_per_hour."
            )
        offer = min(market.offers, key=lambda offer: offer.usd_per_hour)
        return offer.usd_per_hour, (
            f"${offer.usd_per_hour:g} an hour for {offer.label}, the lowest in {market.about}. "
            "Start-up and storage come on top."
        )
    if recent:
        usd = sum(e.cost_usd for e in recent) / sum(e.rented_hours for e in recent)
        return usd, f"{dollars(usd)} an hour in all, {_as_in(recent)}."
    return None


def _as_in(recent: Sequence[Launch]) -> str:
    several = f"{len(recent)} finished launches"
    return f"as in the last {several if len(recent) > 1 else 'finished launch'}"


def _reserving(job: Job) -> tuple[Way | None, str]:
    if usd := job.costs.reserved_usd_per_hour:
        return reserved(usd), f"${usd:g} an hour, paid for all {MONTH_HOURS} hours of a month."
    return None, "To compare, give your provider's costs.reserved_usd_per_hour."


def _buying(job: Job) -> tuple[Way | None, str]:
    costs, gpu = job.costs, job.gpu
    usd, watts, card = costs.card_usd, costs.watts, "A card"
    if gpu.name in ("local", "rtx4090") and gpu.count * gpu.nodes == 1:
        card = "An RTX 4090" if usd is None and watts is None else card
        usd = _RTX_4090[0] if usd is None else usd
        watts = _RTX_4090[1] if watts is None else watts
    if usd is None or watts is None:
        return None, "To compare, give costs.card_usd and costs.watts."
    return bought(usd, watts, costs.usd_per_kwh, costs.years), (
        f"{card} for {dollars(usd)} that lasts {costs.years:g} years, and draws {watts:g} W at "
        f"${costs.usd_per_kwh:g} a kWh while it trains."
    )
