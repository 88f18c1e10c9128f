"""What is worth a notification, and its words."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from runner.errors import SpotswarmError
from runner.ledger.home import has_ledger
from runner.ledger.records import Event, Launch
from runner.serve import notify
from runner.tasks.output import Output

_NOTICE_SHARE = 0.8  # of the month's budget


def announce_results(out: Output) -> None:
    """One message for all that a command has finished, promoted and failed at."""
    runs = [record for record in out.records if "verdict_text" in record]
    promoted = [record for record in out.records if record.get("promoted")]
    if not runs and not out.errors:
        return
    title = f"{len(runs)} finished, for {cost_text(total_cost(runs))}"
    if out.errors:
        title = f"failed, with {title}" if runs else "failed"
    lines = [
        *(text for text, _ in out.errors),
        *map(_about_run, runs),
        *(f"{record['name']} is now run {record['run_id']}." for record in promoted),
        *(f"{r['name']} stays as it is: {worse}." for r in out.records if (worse := _worse(r))),
    ]
    notify.notify(title, "\n\n".join(lines), good=not out.errors)


def announce_fallback(launch: Launch, event: Event) -> None:
    if event.kind == "fallback":
        before, after = (launch.offer_of(leg) for leg in launch.legs[-2:])
        if before.spot and not after.spot:
            limit = f"It stays within its limit of ${launch.reserved_usd:.2f}."
            notify.notify("fell back to on-demand", f"{event.text} {limit}")


def announce_budget(month_usd: float) -> None:
    """Once a month, and once more for each new cap. What is only reserved does not count."""
    if not (notify.is_on() and has_ledger()):
        return
    from runner.ledger.ledger import Ledger  # SQLAlchemy is slow to import
    from runner.ledger.rows import month_of
    from runner.ledger.standing import Standing

    with suppress(SpotswarmError):  # whatever needs the ledger reports its outage
        ledger, now = Ledger(), time.time()
        month = month_of(now)
        spent = Standing.of(ledger.current(now), month).spent_usd
        if spent >= _NOTICE_SHARE * month_usd > 0 and ledger.once(f"budget {month} {month_usd}"):
            notify.notify(
                f"{spent / month_usd:.0%} of the month's budget is spent",
                f"${spent:.2f} of ${month_usd:.2f} is spent in {month}. Nothing is rented beyond "
                "that cap. To see where it went: spotswarm task=costs",
            )


def total_cost(runs: Sequence[Mapping[str, Any]]) -> float | None:
    costs = [run["cost_usd"] for run in runs]
    return None if None in costs else sum(costs)


def cost_text(usd: float | None, unknown: str = "an unknown cost") -> str:
    return unknown if usd is None else f"${usd:.2f}"


def _about_run(run: Mapping[str, Any]) -> str:
    synthetic = " Its bars were synthetic." if run["synthetic"] else ""
    return (
        f"{run['model']} on {run['dataset']}, run {run['run_id']}, for "
        f"{cost_text(run['cost_usd'])}: {run['verdict_text']}{synthetic}\n{run['report']}"
    )


def _worse(record: Mapping[str, Any]) -> str | None:
    return None if record.get("promoted", True) else (record.get("contest") or {}).get("worse")
