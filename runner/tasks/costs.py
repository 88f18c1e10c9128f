"""task=costs: what has been spent, what is left, and what a schedule would cost."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict

from rich.console import Group
from rich.table import Column, Table

from runner.cloud.pricing.cost_projection import (
    MONTH_HOURS,
    CostModel,
    CostProjection,
    bought,
    rented,
    reserved,
)
from runner.cloud.pricing.offers import find_offers
from runner.cloud.pricing.savings import Savings, savings_of
from runner.console.output import Output, grid
from runner.cron import runs_a_month
from runner.errors import InputError
from runner.events import Json
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.records import CostRow, Launch, MonthBudget, month_of

_RTX_4090 = (1600.0, 450.0)  # about its list price, and its watts
_RECENT_LAUNCHES = 4
_HINT = (
    "For a projection, give the hours and a card or its price, as in:\n"
    "spotswarm task=costs costs.month_hours=10 gpu=rtx4090"
)


def execute(jobs: Sequence[Job], out: Output) -> None:
    ledger, month = Ledger(), month_of(time.time())
    launches, lines = ledger.all_launches(), ledger.lines()
    budget, savings = MonthBudget.of(launches, month), savings_of(launches)
    _show_spending(lines, month, savings, out)
    share = savings.spot_hours / savings.hours if savings.hours else None
    spot = {"share": share, "saved_usd": savings.saved_usd, "unknown_hours": savings.unknown_hours}
    spending = {"spending": _totals(lines, "month", "model", "provider"), "spot": spot}

    # An experiment's jobs make one projection. A sweep over cards or prices makes several.
    commands = defaultdict(list)
    for job in jobs:
        terms = (job.gpu, job.provider, job.costs, job.serve, job.budget, job.plan.prices)
        commands[repr(terms)].append(job)
    for command in commands.values():
        cap = command[0].budget.month_usd
        projection, left = _project(command, launches), budget.left_usd(cap)
        money = {"month": month, "cap_usd": cap, **asdict(budget), "left_usd": left}
        out.record(money | spending | {"projection": projection and _fields(projection)})
        out.show(
            f"This month: {_cents(budget.spent_usd)} spent, {_cents(budget.reserved_usd)} "
            f"reserved, {_cents(left)} of {_cents(cap)} left.\n"
        )
        out.show(_projection_view(projection) if projection else _HINT)
        if projection and projection.month_usd > cap:
            out.warn(f"Renting that much would pass budget.month_usd, which is {_cents(cap)}.")


def _show_spending(lines: Sequence[CostRow], month: str, savings: Savings, out: Output) -> None:
    """By month, model and provider, and what spot saved."""
    if not lines:
        return out.show("Nothing has been rented yet.\n")
    for by in ("month", "model", "provider"):
        titles = ["hours", "cost"] if by == "month" else ["hours", "cost", "this month"]
        table = _table(Column(by, min_width=12, overflow="fold"), *titles)
        for total in _totals(lines, by):
            own = (line for line in lines if (getattr(line, by), line.month) == (total[by], month))
            lately = [] if by == "month" else [_cents(sum(line.usd for line in own))]
            table.add_row(total[by], f"{total['hours']:,.2f}", _cents(total["cost_usd"]), *lately)
        out.show(Group(table, ""))
    if savings.hours:
        out.show(f"{_on_spot(savings)}\n")


def _totals(lines: Sequence[CostRow], *keys: str) -> list[Json]:
    """The hours and the cost of each group of lines that agree in `keys`, sorted by those."""
    totals: dict[tuple[str, ...], Json] = {}
    for line in lines:
        names = {key: getattr(line, key) for key in keys}
        total = totals.setdefault(tuple(names.values()), names | {"hours": 0.0, "cost_usd": 0.0})
        total["hours"] += line.seconds / 3600
        total["cost_usd"] += line.usd
    return [totals[group] for group in sorted(totals)]


def _on_spot(savings: Savings) -> str:
    text = f"{savings.spot_hours / savings.hours:.0%} of all hours were on spot."
    if savings.saved_usd is None:
        unknown = " What that saved is unknown: no launch had an on-demand price to compare with."
        return text + (unknown if savings.spot_hours else "")
    usd = _cents(abs(savings.saved_usd))
    verb = f"saved {usd} against" if savings.saved_usd >= 0 else f"cost {usd} more than"
    text += f" That {verb} on-demand."
    if hours := savings.unknown_hours:
        text += f"\nLeft out: {hours:,.2f} spot hours with no on-demand price known."
    return text


def _project(jobs: Sequence[Job], launches: Sequence[Launch]) -> CostProjection | None:
    """Project a month's cost. None if neither config nor ledger gives the hours and a price."""
    done = [launch for launch in launches if launch.outcome == "done" and launch.rented_hours]
    recent = done[-_RECENT_LAUNCHES:]
    hours, price = _hours(jobs, recent), _price(jobs[0], recent)
    if hours is None or price is None:
        return None
    notes = {"Hours": hours[1], "Rent": price[1]}
    others: dict[str, CostModel] = {}
    for name, (model, note) in {"reserve": _reserving(jobs[0]), "buy": _buying(jobs[0])}.items():
        # More hours than a month has take several cards, which neither figure is for.
        if model and hours[0] > MONTH_HOURS:
            model, note = None, f"Not compared: one card has only {MONTH_HOURS} hours a month."
        notes[name.title()] = note
        others |= {name: model} if model else {}
    return CostProjection(hours[0], rented(price[0]), others, notes)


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
        market = find_offers(job.gpu, job.provider, job.plan.prices)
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
        return usd, f"{_cents(usd)} an hour in all, {_as_in(recent)}."
    return None


def _as_in(recent: Sequence[Launch]) -> str:
    several = f"{len(recent)} finished launches"
    return f"as in the last {several if len(recent) > 1 else 'finished launch'}"


def _reserving(job: Job) -> tuple[CostModel | None, str]:
    if usd := job.costs.reserved_usd_per_hour:
        return reserved(usd), f"${usd:g} an hour, paid for all {MONTH_HOURS} hours of a month."
    return None, "To compare, give your provider's costs.reserved_usd_per_hour."


def _buying(job: Job) -> tuple[CostModel | None, str]:
    costs, gpu = job.costs, job.gpu
    usd, watts, card = costs.card_usd, costs.watts, "A card"
    if gpu.name in ("local", "rtx4090") and gpu.count * gpu.nodes == 1:
        card = "An RTX 4090" if usd is None and watts is None else card
        usd = _RTX_4090[0] if usd is None else usd
        watts = _RTX_4090[1] if watts is None else watts
    if usd is None or watts is None:
        return None, "To compare, give costs.card_usd and costs.watts."
    return bought(usd, watts, costs.usd_per_kwh, costs.years), (
        f"{card} for {_cents(usd)} that lasts {costs.years:g} years, and draws {watts:g} W at "
        f"${costs.usd_per_kwh:g} a kWh while it trains."
    )


def _fields(projection: CostProjection) -> Json:
    hours, rent = projection.hours, projection.rent

    def sums(model: CostModel) -> dict[str, float]:
        usd = model.month_usd(hours)
        return {"month_usd": round(usd, 6), "year_usd": round(12 * usd, 6)}

    fields: Json = {"month_hours": hours, "usd_per_hour": rent.usd_per_hour}
    fields |= sums(rent) | {"reserve": None, "buy": None}
    for name, model in projection.others.items():
        fields[name] = sums(model) | {"break_even_hours": model.break_even_hours(rent.usd_per_hour)}
    if bought := projection.others.get("buy"):
        fields["buy"]["electricity_month_usd"] = round(bought.usd_per_hour * hours, 6)
    return fields


def _projection_view(projection: CostProjection) -> Group:
    fields, hours = _fields(projection), f"{round(projection.hours, 2):,g} hours a month"
    table = _table(Column(hours), "a month", "a year", "beats renting above")
    table.add_row("rent", _cents(fields["month_usd"]), _cents(fields["year_usd"]))
    for name in projection.others:
        sums, even = fields[name], fields[name]["break_even_hours"]
        when = "never" if even is None else f"{even:,.0f} hours a month"
        table.add_row(name, _cents(sums["month_usd"]), _cents(sums["year_usd"]), when)
    if fields["buy"]:
        usd = fields["buy"]["electricity_month_usd"]
        table.add_row("  of it, electricity", _cents(usd), _cents(12 * usd))
    return Group(table, "", grid([*projection.notes.items()]))


def _table(first: Column, *titles: str) -> Table:
    figures = (Column(title, justify="right", min_width=9, no_wrap=True) for title in titles)
    return Table(first, *figures, box=None, pad_edge=False)


def _cents(usd: float) -> str:
    """Dollars to the cent, or to four decimals for a cost of less than a cent."""
    return f"${usd:.4f}" if 0.00005 <= usd < 0.01 else f"${usd:,.2f}"
