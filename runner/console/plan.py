"""A plan, as a table with its facts and as JSON."""

from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table

from runner.cloud.backends.skypilot.controller import SETTING, config_file, controller_state
from runner.cloud.pricing.billing import START_UP_SECONDS, keeping_usd
from runner.cloud.pricing.offers import Market
from runner.cloud.pricing.plan import NOT_SET_UP, LaunchOptions, Plan, Proposal, Quote
from runner.cloud.providers import PROVIDERS, SKY_PROVIDERS
from runner.console.output import Rows, duration, grid
from runner.events import Json, question_of
from runner.ledger.records import Offer
from runner.store import cipher
from runner.wording import counted
from runner.wording import listed as listed_names

_MOST_ROWS = 12
_COMMUNITY = (
    "Such a machine belongs to a third party, who could read your bars and your model. For data "
    "centres only, add provider.tier=secure."
)


def plan_fields(proposal: Proposal) -> dict[str, Any]:
    """The plan, as output=json gives it."""
    plan, shown = proposal.plan, proposal.plan.shown
    return {
        "offers": [_offer_fields(quote, proposal.market) for quote in plan.quotes],
        "pick": plan.quotes.index(plan.pick) if plan.pick else None,
        "price_source": proposal.market.source,
        "price_date": proposal.market.dated,
        "hours": shown and shown.offer.hours,
        "hours_source": proposal.source_on(shown.offer.gpu if shown else proposal.gpu),
        "hours_estimated": shown and proposal.is_estimate(shown),
        "local_hours": proposal.local_hours,
        "sooner_here": shown and proposal.sooner_here(shown),
        "expected_usd": shown and shown.total_usd,
        "worst_case_usd": plan.worst_case_usd,
        "fits_budget": shown is not None and plan.allows(shown),
        "trial_vram_gb": max(estimate.trial_vram_gb for estimate in proposal.estimates),
        "parallel": shown and shown.parallel,
        "files": sorted({name for estimate in proposal.estimates for name in estimate.sent}),
        "withheld": {name: why for e in proposal.estimates for name, why in e.withheld.items()},
    }


def plan_view(event: Json) -> RenderableType:
    """Draw a `planned` event."""
    (first, *titles, last), *rows = event["table"]
    table = Table(box=None, pad_edge=False)
    table.add_column(first)
    for title in titles:
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column(last)
    for row in rows:
        table.add_row(*row, style="bold" if row[-1] == "chosen" else None)
    return Group(table, "", grid(event["facts"]))


def plan_event(proposal: Proposal, shown: Quote) -> Json:
    """The fields of `planned`: the table of offers, and the facts about the one that is `shown`."""
    plan, offer = proposal.plan, shown.offer
    fields, facts = plan_fields(proposal), Rows()
    facts.add_row("Prices", f"Estimates, from {proposal.market.about}.")
    facts.add_row("Time", _time(proposal, shown))
    facts.add_row("Here", _here(proposal, shown))
    facts.add_row(
        "Trials", f"{shown.parallel} at a time, each up to {fields['trial_vram_gb']:.1f} GB."
    )
    if (idle := offer.nodes - shown.parallel) > 0:
        facts.add_row("Idle", f"{idle} of the nodes, paid all the same. Lower gpu.nodes.")
    facts.add_row("Expected", f"${shown.total_usd:.2f} for {offer.label}.")
    month = f"${max(plan.limits.month_usd, 0):.2f} is left of this month"
    facts.add_row("Worst case", f"${plan.worst_case_usd:.2f}; {month}.")
    listed = plan.quotes[:_MOST_ROWS]
    if hourly := sorted({q.offer.provider for q in listed if q.offer.billing_seconds == 3600}):
        facts.add_row("Start-up", f"Includes rounding up to whole hours at {', '.join(hourly)}.")
    if any(quote.offer.is_community for quote in plan.launchable or listed):
        facts.add_row("Community", _COMMUNITY)
    if PROVIDERS[offer.provider].recovers and offer.spot:
        facts.add_row(
            "Spot", "Listed at the full price. The discount is known, and booked, at the end."
        )
    if {quote.obstacle for quote in plan.quotes} == {NOT_SET_UP}:
        facts.add_row("To rent", "Set up a provider; task=doctor shows how.")
    if offer.provider in SKY_PROVIDERS:
        facts.add_row("Controller", _controller(offer))
    facts.add_row("Asleep", _asleep(offer, plan.options))
    if sent := {name: size for each in proposal.estimates for name, size in each.sent.items()}:
        tops = sorted({"".join(name.partition("/")[:2]) for name in sent})
        size = f"{counted(len(sent), 'file')}, {sum(sent.values()) / 1e6:.2f} MB"
        facts.add_row("Travels", f"{listed_names(tops, 20)} ({size}).")
    if withheld := fields["withheld"]:
        names = "; ".join(f"{name} ({why})" for name, why in list(withheld.items())[:8])
        more = f"; and {len(withheld) - 8:,} more" * (len(withheld) > 8)
        facts.add_row("Stays here", f"{names}{more}. To send one, name it under include.")
    if cipher.is_on():
        facts.add_row("Encrypted", "Bars and results. The machine gets keys for these alone.")
    table, question = _table(plan, proposal.local_hours), question_of(plan)
    return {"plan": fields, "question": question, "table": table, "facts": facts}


def _time(proposal: Proposal, quote: Quote) -> str:
    text = (
        f"{duration(quote.offer.hours * 3600)} after {duration(START_UP_SECONDS)} of start-up, "
        f"from {proposal.source_on(quote.offer.gpu)}."
    )
    estimate = " This is an estimate, until a run on that card replaces it."
    return text + estimate * proposal.is_estimate(quote)


def _here(proposal: Proposal, quote: Quote) -> str:
    if proposal.local_hours is None:
        if proposal.estimates[0].is_guess:
            return "Not timed."
        if proposal.estimates[0].hours is not None:
            return "Not timed, because plan.hours is given."
        return "A trial does not fit this machine's GPU."
    text = f"About {duration(proposal.local_hours * 3600)}, from {proposal.source_on('local')}."
    if proposal.sooner_here(quote):
        text += " Running here is sooner than renting, and free: use gpu=local."
    return text


def _offer_fields(quote: Quote, market: Market) -> dict[str, Any]:
    names = ("provider", "gpu", "spot", "usd_per_hour", "hours", "tier")
    fields = {name: getattr(quote.offer, name) for name in names}
    fields |= {"gpu_usd": round(quote.gpu_usd, 6), "total_usd": round(quote.total_usd, 6)}
    return fields | {"obstacle": quote.obstacle, "live": quote.offer.provider in market.live}


def _table(plan: Plan, local_hours: float | None) -> Rows:
    table = Rows([("offer", "time", "$/hour", "GPU", "start-up", "data", "total", "")])
    for index, quote in enumerate(plan.quotes):
        picked = quote is plan.pick
        if index < _MOST_ROWS or picked:
            sums = (quote.gpu_usd, quote.start_up_usd, quote.storage_usd, quote.total_usd)
            remark = quote.obstacle or ("" if plan.allows(quote) else "over budget")
            cells = [quote.offer.label, duration(quote.total_hours * 3600)]
            cells += [f"{quote.offer.usd_per_hour:.2f}", *(f"${usd:.2f}" for usd in sums)]
            table.add_row(*cells, "chosen" if picked else remark)
    if local_hours is not None:
        table.add_row("this machine", duration(local_hours * 3600), "0.00", "", "", "", "$0.00", "")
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


def _asleep(offer: Offer, options: LaunchOptions) -> str:
    """What happens to the job and its results if this computer sleeps."""
    provider = PROVIDERS[offer.provider]
    if provider.owned:
        return "This computer may sleep: the job goes on, and the same command fetches it."
    if provider.recovers:
        return f"This computer may sleep: {provider.title} itself recovers the job, and ends it."
    if offer.keeping == "laptop" and options.hold_days:
        return (
            f"At {provider.title}, only a bucket keeps results while this computer is away. Set "
            "store to one, or give such results up with provider.hold_days=0."
        )
    if offer.keeping == "laptop":
        return (
            "This computer must stay awake: with provider.hold_days=0, what it has not copied is "
            "lost when the machine ends."
        )
    daily, days = keeping_usd(offer, options.volume_gb, 86400), offer.hold_days
    rent = f"${daily:.3f} a day until fetched, with {days} day{'s' * (days > 1)} reserved"
    if offer.keeping == "disk":
        return (
            f"This computer is kept awake. If it goes away, the machine stops and keeps the "
            f"results ({rent}). Fetching them starts it again, which needs its card to be free."
        )
    place = "your bucket"
    if offer.keeping == "volume":
        place = f"a network volume ({rent}; fetching may rent a machine for a few minutes)"
    return (
        f"Once the machine is up, this computer may sleep: the machine saves to {place} and ends "
        "itself. A preempted one is replaced only after this computer wakes."
    )
