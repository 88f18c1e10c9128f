"""task=costs: what has been spent, what is left, and what a schedule would cost."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.console import RenderableType
from rich.table import Table

from runner.cloud.savings import Savings, savings_of
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.records import Line
from runner.ledger.rows import month_of
from runner.ledger.standing import Standing
from runner.tasks.outlook import HINT, Outlook, dollars
from runner.tasks.output import Output


def execute(jobs: Sequence[Job], out: Output) -> None:
    ledger, month = Ledger(), month_of(time.time())
    launches, lines = ledger.all_launches(), ledger.lines()
    standing, savings = Standing.of(launches, month), savings_of(launches)
    for part in _history(lines, month, savings):
        out.show(part)
        out.show("")

    for command in _commands(jobs):
        cap = command[0].budget.month_usd
        outlook = Outlook.of(command, launches)
        out.record(
            {
                "month": month,
                "cap_usd": cap,
                "spent_usd": standing.spent_usd,
                "reserved_usd": standing.reserved_usd,
                "left_usd": standing.left_usd(cap),
                "spending": _spending(lines),
                "spot": {
                    "share": savings.spot_hours / savings.hours if savings.hours else None,
                    "saved_usd": savings.saved_usd,
                    "unknown_hours": savings.unknown_hours,
                },
                "projection": outlook and outlook.fields(),
            }
        )
        out.show(
            f"This month: {dollars(standing.spent_usd)} spent, {dollars(standing.reserved_usd)} "
            f"reserved, {dollars(standing.left_usd(cap))} of {dollars(cap)} left.\n"
        )
        out.show(outlook.view() if outlook else HINT)
        if outlook and outlook.month_usd > cap:
            out.warn(f"Renting that much would pass budget.month_usd, which is {dollars(cap)}.")


def _commands(jobs: Sequence[Job]) -> list[list[Job]]:
    """An experiment's jobs make one projection. A sweep over cards or prices makes several."""
    groups = defaultdict(list)
    for job in jobs:
        terms = (job.gpu, job.provider, job.costs, job.serve, job.budget, job.plan.prices)
        groups[repr(terms)].append(job)
    return list(groups.values())


def _spending(lines: Sequence[Line]) -> list[dict[str, Any]]:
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


def _history(lines: Sequence[Line], month: str, savings: Savings) -> Iterator[RenderableType]:
    if not lines:
        yield "Nothing has been rented yet."
        return
    yield _table("month", lines, None)
    yield _table("model", lines, month)
    yield _table("provider", lines, month)
    if savings.hours:
        yield _on_spot(savings)


def _table(by: str, lines: Sequence[Line], month: str | None) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(by, min_width=12, overflow="fold")
    for title in ("hours", "cost", *(["this month"] if month else [])):
        table.add_column(title, justify="right", min_width=9, no_wrap=True)
    for (name,), group in _grouped(lines, lambda line: (getattr(line, by),)):
        sums = [sum(line.usd for line in group)]
        sums += [sum(line.usd for line in group if line.month == month)] if month else []
        hours = sum(line.seconds for line in group) / 3600
        table.add_row(name, f"{hours:,.2f}", *map(dollars, sums))
    return table


def _on_spot(savings: Savings) -> str:
    text = f"{savings.spot_hours / savings.hours:.0%} of all hours were on spot."
    if savings.saved_usd is None:
        unknown = " What that saved is unknown: no launch had an on-demand price to compare with."
        return text + (unknown if savings.spot_hours else "")
    usd = dollars(abs(savings.saved_usd))
    text += (
        f" That saved {usd} against" if savings.saved_usd >= 0 else f" That cost {usd} more than"
    )
    text += " on-demand."
    if savings.unknown_hours:
        text += (
            f"\nLeft out: {savings.unknown_hours:,.2f} spot hours with no on-demand price known."
        )
    return text


def _grouped(
    lines: Sequence[Line], key: Callable[[Line], tuple[str, ...]]
) -> list[tuple[tuple[str, ...], list[Line]]]:
    groups = defaultdict(list)
    for line in lines:
        groups[key(line)].append(line)
    return [(name, groups[name]) for name in sorted(groups)]
