"""A command's plan, put together from its jobs, the market and the ledger, and shown."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table

from runner.cloud.allowance import START_UP_SECONDS, VOLUME_DAYS, volume_usd
from runner.cloud.controller import SETTING, config_file, controller_state
from runner.cloud.effort import Effort
from runner.cloud.market import Market, survey
from runner.cloud.plan import SWITCHED_OFF, Limits, Plan, Quote, Setting, make_plan
from runner.cloud.providers import PROVIDERS, set_up
from runner.job import Job
from runner.ledger.home import has_ledger
from runner.ledger.records import Launch, Offer
from runner.run import Run
from runner.store import cipher
from runner.store.files import Store, is_bucket
from runner.tasks.estimate import local_hours
from runner.tasks.output import duration

_MOST_ROWS = 12


@dataclass(frozen=True)
class Proposal:
    job: Job  # any of the command's: they agree on where to run and what to spend
    market: Market
    efforts: Sequence[Effort]
    plan: Plan
    local_hours: float | None  # None if it is not known, or a trial does not fit here

    @classmethod
    def of(cls, runs: Sequence[Run], efforts: Sequence[Effort], prices: str) -> "Proposal":
        job = runs[0].job
        market = survey(job.gpu, job.provider, prices)
        setting = Setting(
            bucket=is_bucket(job.store),
            controller=controller_state() != "off",
            volume_gb=job.provider.volume_gb,
            keep_alive=job.keep_alive,
            detach=job.detach,
        )
        plan = make_plan(market.offers, market.cards, efforts, setting, limits_of(runs), set_up())
        return cls(job, market, efforts, plan, local_hours(efforts))

    def source_on(self, card: str) -> str:
        return " and ".join(dict.fromkeys(effort.source_on(card) for effort in self.efforts))

    def is_estimate(self, quote: Quote) -> bool:
        """Whether its hours rest on our model of a card."""
        return any(e.hours is None and quote.offer.gpu not in e.measured for e in self.efforts)

    def sooner_here(self, quote: Quote) -> bool:
        return self.local_hours is not None and self.local_hours <= _hours_with_start_up(quote)

    def fields(self) -> dict[str, Any]:
        plan, shown = self.plan, self.plan.shown
        return {
            "offers": [_offer_fields(quote) for quote in plan.quotes],
            "pick": plan.quotes.index(plan.pick) if plan.pick else None,
            "price_source": self.market.source,
            "price_date": self.market.dated,
            "hours": shown and shown.offer.hours,
            "hours_source": self.source_on(shown.offer.gpu if shown else self.job.gpu.name),
            "hours_estimated": shown and self.is_estimate(shown),
            "local_hours": self.local_hours,
            "sooner_here": shown and self.sooner_here(shown),
            "expected_usd": shown and shown.total_usd,
            "worst_case_usd": plan.worst_case_usd,
            "fits_budget": shown is not None and plan.allows(shown),
            "trial_vram_gb": max(effort.trial_vram_gb for effort in self.efforts),
            "parallel": shown and shown.parallel,
        }

    def refusal(self, quote: Quote) -> str:
        """Why the budget does not allow an offer, and the fix."""
        limits, budget = self.plan.limits, self.job.budget
        if quote.needs_usd <= limits.usd:
            return (
                f"This needs about {quote.offer.hours:.2f} hours and a start-up, and budget.hours "
                f"leaves {max(limits.hours, 0):.2f}. Raise it, or lower search.trials."
            )
        needs = f"This needs ${quote.needs_usd:.2f}, with a reserve for shutting down, and"
        if limits.month_usd < limits.run_usd:
            left = f"${limits.usd:.2f} is left of budget.month_usd={budget.month_usd:g}"
        elif limits.run_usd < budget.run_usd:
            left = f"earlier attempts left ${limits.usd:.2f} of budget.run_usd={budget.run_usd:g}"
        else:
            left = f"budget.run_usd is {budget.run_usd:g}"
        return f"{needs} {left}. Raise that limit, or lower search.trials."

    def view(self, shown: Quote) -> RenderableType:
        plan, offer = self.plan, shown.offer
        vram = max(effort.trial_vram_gb for effort in self.efforts)
        facts = Table.grid(padding=(0, 2))
        facts.add_column(no_wrap=True)
        facts.add_row("Prices", f"Estimates, from {self.market.about}.")
        facts.add_row("Time", self._time(shown))
        facts.add_row("Here", self._here(shown))
        facts.add_row("Trials", f"{shown.parallel} at a time, each up to {vram:.1f} GB.")
        if (idle := offer.nodes - shown.parallel) > 0:
            facts.add_row("Idle", f"{idle} of the nodes, paid all the same. Lower gpu.nodes.")
        facts.add_row("Expected", f"${shown.total_usd:.2f} for {offer.label}.")
        month = f"${max(plan.limits.month_usd, 0):.2f} is left of this month"
        facts.add_row("Worst case", f"${plan.worst_case_usd:.2f}; {month}.")
        listed = plan.quotes[:_MOST_ROWS]
        if hourly := sorted({q.offer.provider for q in listed if q.offer.billing_seconds == 3600}):
            facts.add_row(
                "Start-up", f"Includes rounding up to whole hours at {', '.join(hourly)}."
            )
        for provider in (PROVIDERS[name] for name in sorted({q.offer.provider for q in listed})):
            if provider.refusal:
                facts.add_row(provider.title, provider.refusal)
        if {quote.obstacle for quote in plan.quotes} - {SWITCHED_OFF} == {"not set up"}:
            facts.add_row("To rent", "Set up a provider; task=doctor shows how.")
        facts.add_row("Controller", _controller(offer))
        facts.add_row("Asleep", _asleep(offer, plan.setting))
        if cipher.is_on():
            facts.add_row("Encrypted", "Bars and results. The machine gets keys for these alone.")
        return Group(_table(plan, self.local_hours), "", facts)

    def _time(self, quote: Quote) -> str:
        text = (
            f"{duration(quote.offer.hours * 3600)} after {duration(START_UP_SECONDS)} of start-up, "
            f"from {self.source_on(quote.offer.gpu)}."
        )
        estimate = " This is an estimate, until a run on that card replaces it."
        return text + estimate * self.is_estimate(quote)

    def _here(self, quote: Quote) -> str:
        if self.local_hours is None:
            if self.job.plan.hours is not None:
                return "Not timed, because plan.hours is given."
            return "A trial does not fit this machine's GPU."
        text = f"About {duration(self.local_hours * 3600)}, from {self.source_on('local')}."
        if self.sooner_here(quote):
            text += " Running here is sooner than renting, and free: use gpu=local."
        return text


def _hours_with_start_up(quote: Quote) -> float:
    return quote.offer.hours + START_UP_SECONDS / 3600


def limits_of(runs: Sequence[Run]) -> Limits:
    budget = runs[0].job.budget
    if not has_ledger():
        return Limits(budget.run_usd, budget.month_usd, budget.hours)
    from runner.ledger.ledger import Ledger  # SQLAlchemy is slow to import

    ledger = Ledger()
    earlier: list[Launch] = []
    for launch in ledger.of_runs([run.id for run in runs], Store.at(runs[0].job.store).root):
        # A search that is extended after it finished is a new piece of work.
        earlier = [] if launch.outcome == "done" else [*earlier, launch]
    return Limits(
        budget.run_usd - sum(launch.cost_usd for launch in earlier),
        budget.month_usd - ledger.held_usd(time.time()),
        budget.hours - sum(launch.rented_hours for launch in earlier),
    )


def _offer_fields(quote: Quote) -> dict[str, Any]:
    return {
        **{key: getattr(quote.offer, key) for key in ("provider", "gpu", "spot", "usd_per_hour")},
        "hours": quote.offer.hours,
        "gpu_usd": round(quote.gpu_usd, 6),
        "total_usd": round(quote.total_usd, 6),
        "obstacle": quote.obstacle,
    }


def _table(plan: Plan, local_hours: float | None) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("offer")
    for title in ("time", "$/hour", "GPU", "start-up", "storage", "total"):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("")
    for index, quote in enumerate(plan.quotes):
        picked = quote is plan.pick
        if index < _MOST_ROWS or picked:
            sums = (quote.gpu_usd, quote.start_up_usd, quote.storage_usd, quote.total_usd)
            remark = quote.obstacle or ("" if plan.allows(quote) else "over budget")
            table.add_row(
                quote.offer.label,
                duration(_hours_with_start_up(quote) * 3600),
                f"{quote.offer.usd_per_hour:.2f}",
                *(f"${usd:.2f}" for usd in sums),
                "chosen" if picked else remark,
                style="bold" if picked else None,
            )
    if local_hours is not None:
        table.add_row("this machine", duration(local_hours * 3600), "0.00", "", "", "", "$0.00")
    return table


def _controller(offer: Offer) -> str:
    if offer.managed:
        text = "SkyPilot's, on this machine, for $0."
        if controller_state() == "unset":
            text += f" Renting creates {config_file()} to say so."
        return text
    text = "None, for $0: this command replaces a preempted machine."
    if offer.keeping == "bucket" and controller_state() == "off":
        text += f" For SkyPilot to do it, set {SETTING} to true in {config_file()}."
    return text


def _asleep(offer: Offer, setting: Setting) -> str:
    if offer.keeping == "laptop":
        return (
            "This computer must stay awake: without a bucket, what it has not copied is lost "
            "when the machine ends."
        )
    place = "your bucket"
    if offer.keeping == "volume":
        daily = volume_usd(setting.volume_gb, 86400)
        place = (
            f"a network volume (${daily:.3f} a day until fetched, with {VOLUME_DAYS} days "
            "reserved; fetching may rent a machine for a few minutes)"
        )
    return (
        f"Once the machine is up, this computer may sleep: the machine saves to {place} and ends "
        "itself. A preempted one is replaced only after this computer wakes."
    )
