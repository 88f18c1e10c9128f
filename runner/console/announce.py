"""Notifications to Slack, email and whatever else apprise reaches. They never fail a run."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from runner.console.output import Output, cost_text
from runner.credentials import NOTIFY, listed, redact
from runner.errors import SpotswarmError
from runner.ledger.lookup import existing_ledger
from runner.ledger.records import Event, Launch, MonthBudget, month_of

_NOTICE_SHARE = 0.8  # of the month's budget
log = logging.getLogger(__name__)
# A cloud's SDK gives the root logger a handler, which would print apprise's lines and addresses.
logging.getLogger("apprise").propagate = False


def notify(title: str, body: str, *, good: bool = False) -> None:
    """Send a message to every address. Addresses are secrets, so warnings give their number."""
    for number, address in enumerate(listed(NOTIFY), 1):
        if fault := _send(address, redact(f"spotswarm: {title}"), redact(body), good):
            log.warning("Address %d of %s %s.", number, NOTIFY, fault)


def announce_results(runs: Sequence[Mapping[str, Any]], out: Output) -> None:
    """Send one message about all that a command has finished, promoted and failed at."""
    if not runs and not out.errors:
        return
    costs = [run["cost_usd"] for run in runs]
    title = f"{len(runs)} finished, for {cost_text(None if None in costs else sum(costs))}"
    if out.errors:
        title = f"failed, with {title}" if runs else "failed"
    lines = [
        *(run["live"]["text"] for run in runs if "live" in run),
        *(text for text, _ in out.errors),
        *map(_about_run, runs),
        *(run["promotion_text"] for run in runs if "promotion_text" in run),
    ]
    notify(title, "\n\n".join(lines), good=not out.errors)


def announce_fallback(launch: Launch, event: Event) -> None:
    """Tell the user when a launch moves from spot to on-demand."""
    if event.kind == "fallback":
        before, after = (launch.offer_of(submission) for submission in launch.submissions[-2:])
        if before.spot and not after.spot:
            limit = f"It stays within its limit of ${launch.reserved_usd:.2f}."
            notify("fell back to on-demand", f"{event.text} {limit}")


def announce_budget(month_usd: float) -> None:
    """Say once for each month and cap that most of the budget is spent, not counting reserves."""
    with suppress(SpotswarmError):  # whatever needs the ledger reports its outage
        if not listed(NOTIFY) or (ledger := existing_ledger()) is None:
            return
        month = month_of(now := time.time())
        spent = MonthBudget.of(ledger.current(now), month).spent_usd
        if spent >= _NOTICE_SHARE * month_usd > 0 and ledger.once(f"budget {month} {month_usd}"):
            notify(
                f"{spent / month_usd:.0%} of the month's budget is spent",
                f"${spent:.2f} of ${month_usd:.2f} is spent in {month}. Nothing is rented beyond "
                "that cap. To see where it went: spotswarm task=costs",
            )


def is_address(text: str) -> bool:
    """Whether apprise understands a URL."""
    from apprise import Apprise

    return bool(Apprise().add(text))


def _send(address: str, title: str, body: str, good: bool) -> str | None:
    try:
        from apprise import Apprise, NotifyFormat, NotifyType

        service = Apprise()
        if not service.add(address):
            return "is no URL that apprise knows"
        kind = NotifyType.SUCCESS if good else NotifyType.WARNING
        taken = service.notify(body, title, kind, body_format=NotifyFormat.TEXT)
    except Exception as error:  # a plugin may raise anything, and its text may hold the address
        return f"could not be notified ({type(error).__name__})"
    return None if taken else "did not take the notification"


def _about_run(run: Mapping[str, Any]) -> str:
    synthetic = " Its bars were synthetic." if run["synthetic"] else ""
    return (
        f"{run['model']} on {run['dataset']}, run {run['run_id']}, for "
        f"{cost_text(run['cost_usd'])}: {run['verdict_text']}{synthetic}\n{run['report']}"
    )
