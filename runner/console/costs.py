"""Spending and its projection, as tables and as JSON."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table

from runner.cloud.pricing.cost_projection import CostModel, CostProjection
from runner.cloud.pricing.savings import Savings
from runner.ledger.records import CostRow, MonthBudget

HINT = (
    "For a projection, give the hours and a card or its price, as in:\n"
    "spotswarm task=costs costs.month_hours=10 gpu=rtx4090"
)


def cents(usd: float) -> str:
    """In cents, unless that would show a cost as nothing."""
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
    projected = projection and _projection_fields(projection)
    return month | {"spending": _spending_fields(lines), "spot": spot, "projection": projected}


def _projection_fields(projection: CostProjection) -> dict[str, Any]:
    rent = projection.rent
    fields: dict[str, Any] = {"month_hours": projection.hours, "usd_per_hour": rent.usd_per_hour}
    fields |= _sums(projection, projection.rent) | {"reserve": None, "buy": None}
    for name, model in projection.others.items():
        even = model.break_even_hours(projection.rent.usd_per_hour)
        fields[name] = _sums(projection, model) | {"break_even_hours": even}
    if "buy" in projection.others:
        fields["buy"]["electricity_month_usd"] = _electricity_usd(projection)
    return fields


def projection_view(projection: CostProjection) -> RenderableType:
    table = Table(box=None, pad_edge=False)
    table.add_column(f"{round(projection.hours, 2):,g} hours a month")
    for title in ("a month", "a year", "beats renting above"):
        table.add_column(title, justify="right", min_width=9, no_wrap=True)
    table.add_row("rent", *map(cents, _sums(projection, projection.rent).values()))
    for name, model in projection.others.items():
        even = model.break_even_hours(projection.rent.usd_per_hour)
        when = "never" if even is None else f"{even:,.0f} hours a month"
        table.add_row(name, *map(cents, _sums(projection, model).values()), when)
    if "buy" in projection.others:
        usd = _electricity_usd(projection)
        table.add_row("  of it, electricity", cents(usd), cents(12 * usd))
    notes = Table.grid(padding=(0, 2))
    for name, note in projection.notes.items():
        notes.add_row(name, note)
    return Group(table, "", notes)


def _spending_fields(lines: Sequence[CostRow]) -> list[dict[str, Any]]:
    groups = _grouped(lines, lambda line: (line.month, line.model, line.provider))
    return [
        {
            "month": month,
            "model": model,
            "provider": provider,
            "hours": sum(line.seconds for line in group) / 3600,
            "cost_usd": sum(line.usd for line in group),
        }
        for (month, model, provider), group in groups
    ]


def spending_view(
    lines: Sequence[CostRow], month: str, savings: Savings
) -> Iterator[RenderableType]:
    """Spending by month, model and provider, and what spot saved."""
    if not lines:
        yield "Nothing has been rented yet."
        return
    yield _table("month", lines, None)
    yield _table("model", lines, month)
    yield _table("provider", lines, month)
    if savings.hours:
        yield _on_spot(savings)


def _sums(projection: CostProjection, model: CostModel) -> dict[str, float]:
    usd = model.month_usd(projection.hours)
    return {"month_usd": round(usd, 6), "year_usd": round(12 * usd, 6)}


def _electricity_usd(projection: CostProjection) -> float:
    return round(projection.others["buy"].usd_per_hour * projection.hours, 6)


def _table(by: str, lines: Sequence[CostRow], month: str | None) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(by, min_width=12, overflow="fold")
    for title in ("hours", "cost", *(["this month"] if month else [])):
        table.add_column(title, justify="right", min_width=9, no_wrap=True)
    for (name,), group in _grouped(lines, lambda line: (getattr(line, by),)):
        sums = [sum(line.usd for line in group)]
        sums += [sum(line.usd for line in group if line.month == month)] if month else []
        hours = sum(line.seconds for line in group) / 3600
        table.add_row(name, f"{hours:,.2f}", *map(cents, sums))
    return table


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


def _grouped(
    lines: Sequence[CostRow], key: Callable[[CostRow], tuple[str, ...]]
) -> list[tuple[tuple[str, ...], list[CostRow]]]:
    groups = defaultdict(list)
    for line in lines:
        groups[key(line)].append(line)
    return [(name, groups[name]) for name in sorted(groups)]
