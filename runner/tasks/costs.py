"""task=costs: what has been spent, what is left, and what a schedule would cost."""

import time
from collections import defaultdict
from collections.abc import Sequence

from runner.cloud.pricing.cost_projection import (
    MONTH_HOURS,
    CostModel,
    CostProjection,
    bought,
    rented,
    reserved,
)
from runner.cloud.pricing.offers import find_offers
from runner.cloud.pricing.savings import savings_of
from runner.console.costs import HINT, cents, costs_fields, projection_view, spending_view
from runner.console.output import Output
from runner.cron import runs_a_month
from runner.errors import InputError
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.records import Launch, MonthBudget, month_of

_RTX_4090 = (1600.0, 450.0)  # about its list price, and its watts
_RECENT_LAUNCHES = 4


def execute(jobs: Sequence[Job], out: Output) -> None:
    ledger, month = Ledger(), month_of(time.time())
    launches, lines = ledger.all_launches(), ledger.lines()
    budget, savings = MonthBudget.of(launches, month), savings_of(launches)
    for part in spending_view(lines, month, savings):
        out.show(part)
        out.show("")

    # An experiment's jobs make one projection. A sweep over cards or prices makes several.
    commands = defaultdict(list)
    for job in jobs:
        terms = (job.gpu, job.provider, job.costs, job.serve, job.budget, job.plan.prices)
        commands[repr(terms)].append(job)
    for command in commands.values():
        cap = command[0].budget.month_usd
        projection = _project(command, launches)
        out.record({"month": month, **costs_fields(budget, cap, lines, savings, projection)})
        out.show(
            f"This month: {cents(budget.spent_usd)} spent, {cents(budget.reserved_usd)} "
            f"reserved, {cents(budget.left_usd(cap))} of {cents(cap)} left.\n"
        )
        out.show(projection_view(projection) if projection else HINT)
        if projection and projection.month_usd > cap:
            out.warn(f"Renting that much would pass budget.month_usd, which is {cents(cap)}.")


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
        return usd, f"{cents(usd)} an hour in all, {_as_in(recent)}."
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
        f"{card} for {cents(usd)} that lasts {costs.years:g} years, and draws {watts:g} W at "
        f"${costs.usd_per_kwh:g} a kWh while it trains."
    )
