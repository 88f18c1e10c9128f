"""The times of a schedule, and what came of each. Times are Unix seconds."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo

from cronsim import CronSim

from runner.serve.spec import ServeSpec

# "unchanged": no job had new bars, so nothing ran.
SlotOutcome = Literal["done", "unchanged", "failed"]
_LONGEST_SLEEP_SECONDS = 370 * 86400  # a clock that was at 1970 is no reason to count from there


@dataclass(frozen=True)
class Slot:
    due: float
    began: float
    ended: float | None = None
    outcome: SlotOutcome | None = None  # None while it runs


def next_due(spec: ServeSpec, after: float) -> float:
    """As in Debian's cron, a time of day that a clock change skips or repeats comes once."""
    assert spec.cron is not None
    # In the hour that repeats, the times of day that are still to come may have been already.
    times = CronSim(spec.cron, datetime.fromtimestamp(after, ZoneInfo(spec.zone)))
    return next(stamp for time in times if (stamp := time.timestamp()) > after)


def latest_due(spec: ServeSpec, after: float, now: float) -> float | None:
    """The last time that has come since `after`. However many were missed, they count as one."""
    latest, after = None, max(after, now - _LONGEST_SLEEP_SECONDS)
    while (after := next_due(spec, after)) <= now:
        latest = after
    return latest
