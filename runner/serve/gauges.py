"""What each metric means, and its value from plain data. What is unknown has no sample."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from runner.cloud.backend import Heartbeat
from runner.cloud.policy import STALE_SECONDS
from runner.ledger.records import CostRow, Launch, MonthBudget, month_of
from runner.serve.timetable import Slot

GAUGES = {
    "training_duration_seconds": (("model", "gpu"), "Rented time in the latest launch."),
    "training_cost_usd": (("model", "gpu"), "Cost in the latest launch."),
    "gpu_utilization_percent": (("gpu",), "Of the least busy rented machine, by NVML."),
    "instance_uptime_seconds": (("gpu",), "Of the oldest rented machine that still runs."),
    "spotswarm_run_age_seconds": (("source",), "Of the oldest run under way; 0 if none is."),
    "spotswarm_last_failure_timestamp_seconds": (("source",), "Of a run; 0 if none is known."),
    "spotswarm_month_spent_usd": ((), "In this UTC month."),
    "spotswarm_month_reserved_usd": ((), "What open launches hold beyond what they have spent."),
    "spotswarm_month_cap_usd": ((), "budget.month_usd."),
    "spotswarm_ledger_up": ((), "1 if the ledger could be read, else 0."),
}


@dataclass(frozen=True)
class Sample:
    name: str
    value: float
    labels: tuple[str, ...] = ()


def of_training(lines: Sequence[CostRow]) -> Iterator[Sample]:
    """`lines` are oldest first."""
    latest = {(line.model, line.gpu): line.launch for line in lines}
    for labels, launch in latest.items():
        own = [line for line in lines if (line.model, line.gpu, line.launch) == (*labels, launch)]
        yield Sample("training_duration_seconds", sum(line.seconds for line in own), labels)
        yield Sample("training_cost_usd", sum(line.usd for line in own), labels)


def of_schedule(slot: Slot | None, now: float) -> Iterator[Sample]:
    age = now - slot.began if slot and slot.outcome is None else 0.0
    failure = (slot.ended or slot.began) if slot and slot.outcome == "failed" else 0.0
    yield Sample("spotswarm_run_age_seconds", age, ("schedule",))
    yield Sample("spotswarm_last_failure_timestamp_seconds", failure, ("schedule",))


def of_launches(launches: Sequence[Launch], now: float) -> Iterator[Sample]:
    standing = MonthBudget.of(launches, month_of(now))
    yield Sample("spotswarm_month_spent_usd", standing.spent_usd)
    yield Sample("spotswarm_month_reserved_usd", standing.reserved_usd)
    ages = [now - launch.created for launch in launches if not launch.outcome]
    yield Sample("spotswarm_run_age_seconds", max(ages, default=0.0), ("launch",))
    failed = [launch for launch in launches if launch.outcome in ("failed", "unavailable")]
    ends = [each.ended or each.started for launch in failed for each in launch.submissions]
    latest = max([0.0, *ends, *(launch.created for launch in failed)])
    yield Sample("spotswarm_last_failure_timestamp_seconds", latest, ("launch",))


def of_machines(
    launches: Sequence[Launch], heartbeats: Mapping[str, Sequence[Heartbeat]], now: float
) -> Iterator[Sample]:
    """Of several machines with one card, the one that an alert is looking for."""
    uptimes, percents = defaultdict(list), defaultdict(list)
    for launch in launches:
        for rental in launch.rentals:
            if not (rental.running and rental.confirmed):
                continue
            gpu = launch.offer_of(rental).gpu
            uptimes[gpu].append(now - rental.start)
            beats = heartbeats.get(launch.name, ())
            heard = [heartbeat for heartbeat in beats if heartbeat.submission == rental.submission]
            last = max(heard, key=lambda heartbeat: heartbeat.beat, default=None)
            is_fresh = last is not None and last.beat > max(rental.start, now - STALE_SECONDS)
            if last and is_fresh and last.gpu_percent is not None:
                percents[gpu].append(last.gpu_percent)
    yield from (Sample("instance_uptime_seconds", max(v), (gpu,)) for gpu, v in uptimes.items())
    yield from (Sample("gpu_utilization_percent", min(v), (gpu,)) for gpu, v in percents.items())
