"""Spending and its projection, as tables and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from operator import attrgetter
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Column, Table

from runner.cloud.pricing.cost_projection import CostModel, CostProjection
from runner.cloud.pricing.savings import Savings
from runner.ledger.records import CostRow, MonthBudget

HINT = (
    "For a projection, give the hours and a card or its price, as in:\n"
    "spotswarm task=costs costs.month_hours=10 gpu=rtx4090"
)


def cents(usd: float) -> str:
    """Dollars to the cent, or to four decimals for a cost of less than a cent."""
    return f"${usd:.4f}" if 0.00005 <= usd < 0.01 else f"${usd:,.2f}"


def costs_fields(
    budget: MonthBudget,
    cap: float,
    lines: Sequence[CostRow],
    savings: Savings,
    projection: CostProjection | None,
) -> dict[str, Any]:
    """The month, as output=json gives it."""
    share = savings.spot_hours / savings.hours if savings.hours else None
    spot = {"share": share, "saved_usd": savings.saved_usd, "unknown_hours": savings.unknown_hours}
    month = {"cap_usd": cap, **asdict(budget), "left_usd": budget.left_usd(cap)}
    spending = list(_totals(lines, "month", "model", "provider"))
    projected = projection and _projection_fields(projection)
    return month | {"spending": spending, "spot": spot, "projection": projected}


def _projection_fields(projection: CostProjection) -> dict[str, Any]:
    hours, rent = projection.hours, projection.rent

    def sums(model: CostModel) -> dict[str, float]:
        usd = model.month_usd(hours)
        return {"month_usd": round(usd, 6), "year_usd": round(12 * usd, 6)}

    fields: dict[str, Any] = {"month_hours": hours, "usd_per_hour": rent.usd_per_hour}
    fields |= sums(rent) | {"reserve": None, "buy": None}
    for name, model in projection.others.items():
        fields[name] = sums(model) | {"break_even_hours": model.break_even_hours(rent.usd_per_hour)}
    if bought := projection.others.get("buy"):
        fields["buy"]["electricity_month_usd"] = round(bought.usd_per_hour * hours, 6)
    return fields


def projection_view(projection: CostProjection) -> RenderableType:
    fields, hours = _projection_fields(projection), f"{round(projection.hours, 2):,g} hours a month"
    table = _table(Column(hours), "a month", "a year", "beats renting above")
    table.add_row("rent", cents(fields["month_usd"]), cents(fields["year_usd"]))
    for name in projection.others:
        even = fields[name]["break_even_hours"]
        when = "never" if even is None else f"{even:,.0f} hours a month"
        table.add_row(name, cents(fields[name]["month_usd"]), cents(fields[name]["year_usd"]), when)
    if fields["buy"]:
        usd = fields["buy"]["electricity_month_usd"]
        table.add_row("  of it, electricity", cents(usd), cents(12 * usd))
    notes = Table.grid(padding=(0, 2))
    for name, note in projection.notes.items():
        notes.add_row(name, note)
    return Group(table, "", notes)


def spending_view(
    lines: Sequence[CostRow], month: str, savings: Savings
) -> Iterator[RenderableType]:
    """Spending by month, model and provider, and what spot saved."""
    if not lines:
        yield "Nothing has been rented yet."
        return
    for by in ("month", "model", "provider"):
        titles = ["hours", "cost"] if by == "month" else ["hours", "cost", "this month"]
        table = _table(Column(by, min_width=12, overflow="fold"), *titles)
        for total in _totals(lines, by):
            cells = [total[by], f"{total['hours']:,.2f}", cents(total["cost_usd"])]
            if by != "month":
                own = (line for line in lines if getattr(line, by) == total[by])
                cells.append(cents(sum(line.usd for line in own if line.month == month)))
            table.add_row(*cells)
        yield table
    if savings.hours:
        yield _on_spot(savings)


def _totals(lines: Sequence[CostRow], *keys: str) -> Iterator[dict[str, Any]]:
    """The hours and the cost of each group of lines that agree in `keys`, sorted by those."""
    key = attrgetter(*keys)
    for _, members in groupby(sorted(lines, key=key), key):
        group = list(members)
        hours, usd = sum(line.seconds for line in group) / 3600, sum(line.usd for line in group)
        yield {name: getattr(group[0], name) for name in keys} | {"hours": hours, "cost_usd": usd}


def _table(first: Column, *titles: str) -> Table:
    figures = (Column(title, justify="right", min_width=9, no_wrap=True) for title in titles)
    return Table(first, *figures, box=None, pad_edge=False)


def _on_spot(savings: Savings) -> str:
    text = f"{savings.spot_hours / savings.hours:.0%} of all hours were on spot."
    if savings.saved_usd is None:
        unknown = " What that saved is unknown: no launch had an on-demand price to compare with."
        return text + (unknown if savings.spot_hours else "")
    usd = cents(abs(savings.saved_usd))
    verb = f"saved {usd} against" if savings.saved_usd >= 0 else f"cost {usd} more than"
    text += f" That {verb} on-demand."
    if hours := savings.unknown_hours:
        text += f"\nLeft out: {hours:,.2f} spot hours with no on-demand price known."
    return text
